#include "client.h"

using namespace rk;
using namespace rk::client;

rk_client::rk_client(const char* path, u8* region, Welcome& welcome)
    : connection(region, welcome.socket, welcome.offer),
      offer(std::move(welcome.offer)),
      path_(path),
      tickets_(offer) {
  for (const Offer::Handler& each : offer.handlers) {
    handlers.push_back({each.name.c_str(), each.request.description.c_str(),
                        each.reply.description.c_str(), each.request.layout.bytes,
                        each.reply.layout.bytes});
    abouts_.push_back(offer.about + ", handler '" + each.name + "'");
  }
}

rk_status rk_client::find(const char* name, const char* types, const rk_handler** found,
                          rk_error* error) const {
  for (const rk_handler& handler : handlers) {
    if (std::strcmp(handler.name, name)) continue;
    const size_t length = std::strlen(handler.request_type);
    if (types && (std::strncmp(types, handler.request_type, length) ||
                  std::strncmp(types + length, " -> ", 4) ||
                  std::strcmp(types + length + 4, handler.reply_type)))
      return fail(error, RK_MISMATCH,
                  "%s has other types than this program was built for, so write its header again: "
                  "it is %s -> %s, not %s",
                  abouts_[&handler - handlers.data()].c_str(), handler.request_type,
                  handler.reply_type, types);
    *found = &handler;
    return RK_OK;
  }
  const char* const about = offer.about.c_str();
  for (const Offer::Withheld& each : offer.withheld)
    if (each.name == name)
      return fail(error, RK_NO_HANDLER, "%s does not serve '%s': %s", about, name,
                  each.reason.c_str());
  char names[sizeof error->message] = {};
  for (size_t k = 0, used = 0; k < handlers.size() && used < sizeof names; ++k)
    used += std::snprintf(names + used, sizeof names - used, k ? ", %s" : "%s", handlers[k].name);
  return fail(error, RK_NO_HANDLER, "%s has no handler '%s'; it has %s", about, name, names);
}

rk_status rk_client::check_buffer(u32 tag, bool is_reply, const void* data, size_t size,
                                  rk_error* error) const {
  const Offer::Type& type = is_reply ? offer.handlers[tag].reply : offer.handlers[tag].request;
  const char *const about = abouts_[tag].c_str(), *const what = is_reply ? "reply" : "request";
  if (size != type.layout.bytes)
    return fail(error, RK_INVALID, "%s: the %s takes %u bytes, not %zu: it is %s", about, what,
                type.layout.bytes, size, type.description.c_str());
  return data || !size ? RK_OK : fail(error, RK_INVALID, "%s: the %s is NULL", about, what);
}

rk_status rk_client::check(const Message& message, rk_error* error) const {
  if (u64(message.handler) - u64(handlers.data()) >= handlers.size() * sizeof(rk_handler))
    return fail(error, RK_INVALID, "the handler is not this client's: get it from rk_find");
  const u32 tag = tag_of(message);
  if (!message.instance && offer.instances > 1)
    return fail(error, RK_INVALID,
                "%s has %u instances: choose one, with rk_call_instance or rk_submit_instance",
                offer.about.c_str(), offer.instances);
  if (message.instance.value_or(0) >= offer.instances)
    return fail(error, RK_INVALID, "%s has instances 0 to %u, and no %u", offer.about.c_str(),
                offer.instances - 1, *message.instance);
  if (const rk_status status =
          check_buffer(tag, false, message.request, message.request_size, error))
    return status;
  const u8* const request = (const u8*)message.request;
  if (const Layout::Vector* vector = offer.handlers[tag].request.layout.too_long_in(request))
    return fail(
        error, RK_INVALID, "%s: a Vector in the request has a length of %u, and room for %u",
        abouts_[tag].c_str(), Layout::length_at(request + vector->offset), vector->max_length);
  return RK_OK;
}

rk_status rk_client::send(const Message& message, Ticket& ticket, void* destination,
                          Patience& patience, rk_error* error) {
  const Offer::Handler& handler = offer.handlers[tag_of(message)];
  Request request;
  request.handler = tag_of(message);
  request.instance = message.instance.value_or(0);
  // The ring takes no null pointers, even for no bytes.
  request.data = message.request_size ? message.request : &request;
  request.bytes = message.request_size;
  ticket.destination = handler.reply.layout.bytes ? destination : &ticket;
  ticket.destination_bytes = handler.reply.layout.bytes;
  ticket.may_be_shorter = !handler.reply.layout.vectors.empty();
  const Ring::Answer answer = connection.send(request, handler.request.layout, ticket, patience);
  if (answer == Ring::kAccepted) return RK_OK;
  const char* const about = abouts_[request.handler].c_str();
  if (answer == Ring::kFull)
    return fail(error, RK_FULL, "%s: the ring had no room within %g s, so nothing was sent", about,
                patience.seconds());
  return fail(error, RK_GONE, "%s: nothing was sent, because the server at %s has gone", about,
              path_.c_str());
}

rk_status rk_client::finish(const Ticket& ticket, void* reply, rk_error* error) const {
  const Offer::Handler& handler = offer.handlers[ticket.handler];
  const u32 verdict = ticket.verdict.load(std::memory_order_relaxed);
  if (verdict == wire::kOk) return handler.reply.layout.unpack((u8*)reply), RK_OK;
  const char* const about = abouts_[ticket.handler].c_str();
  if (verdict == kLost)
    return fail(error, RK_DEVICE_LOST, "%s: no reply, because the server has lost its device",
                about);
  if (verdict >= offer.mistakes.size())
    return fail(error, RK_GONE, "%s: no reply, because the server at %s has gone", about,
                path_.c_str());
  if (verdict != wire::kFailed)
    return fail(error, RK_FAILED, "%s: %s", about, offer.mistakes[verdict].c_str());
  if (u32(ticket.code) - 1 < handler.problems.size()) {
    fail(error, RK_FAILED, "%s: %s", about, handler.problems[ticket.code - 1].c_str());
  } else {
    fail(error, RK_FAILED, "%s: failed with code %d", about, ticket.code);
  }
  if (error) error->code = ticket.code;
  return RK_FAILED;
}

rk_status rk_client::call(const Message& message, void* reply, size_t reply_size, Patience patience,
                          rk_error* error) {
  connection.expect_call();
  Ticket ticket;
  rk_status status;
  if ((status = check(message, error)) ||
      (status = check_buffer(tag_of(message), true, reply, reply_size, error)) ||
      (status = send(message, ticket, reply, patience, error)))
    return status;
  if (!connection.await(ticket, patience) && connection.abandon(ticket))
    status = fail(error, RK_TIMEOUT, "%s: no reply within %g s; the message may still be handled",
                  abouts_[ticket.handler].c_str(), patience.seconds());
  return after_sending(error, status ? status : finish(ticket, reply, error));
}

rk_status rk_client::submit(const Message& message, Patience patience, rk_ticket* ticket,
                            rk_error* error) {
  connection.expect_call();
  if (const rk_status status = check(message, error)) return status;
  Tickets::Entry* const entry = tickets_.hold_new();
  if (!entry)
    return fail(error, RK_FULL, "%s: all %u tickets are out, so nothing was sent; poll one first",
                abouts_[tag_of(message)].c_str(), offer.geometry.capacity);
  if (const rk_status status = send(message, entry->ticket, entry->reply, patience, error))
    return Tickets::free(*entry), status;
  *ticket = entry->id;
  Tickets::let_out(*entry);
  return RK_OK;
}

rk_status rk_client::poll(rk_ticket id, void* reply, size_t reply_size, Patience patience,
                          rk_error* error) {
  Tickets::Entry* const entry = tickets_.hold(id);
  if (!entry)
    return fail(error, RK_INVALID,
                "ticket %llu is spent, is not this client's, or is being polled by another thread",
                u64(id));
  const Ticket& ticket = entry->ticket;
  rk_status status = check_buffer(ticket.handler, true, reply, reply_size, error);
  if (!status && !connection.await(ticket, patience))
    status = fail(error, RK_PENDING, "%s: no reply yet", abouts_[ticket.handler].c_str());
  if (status) return Tickets::let_out(*entry), after_sending(error, status);
  if (ticket.verdict.load(std::memory_order_relaxed) == wire::kOk && reply_size)
    std::memcpy(reply, entry->reply, ticket.destination_bytes);
  status = finish(ticket, reply, error);
  Tickets::free(*entry);
  return after_sending(error, status);
}
