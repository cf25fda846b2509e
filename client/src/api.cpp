// The functions of ringkernel.h. They refuse what needs no offer to tell.
#include <sys/mman.h>

#include <cerrno>
#include <new>

#include "client.h"

using namespace rk;
using namespace rk::client;

namespace {

rk_status to_nanoseconds(double seconds, u64& nanoseconds, rk_error* error) {
  if (!(seconds >= 0) && seconds != RK_FOREVER)
    return fail(error, RK_INVALID, "a time is 0 seconds or more, or RK_FOREVER, not %g", seconds);
  nanoseconds = seconds == RK_FOREVER || seconds >= 1e9 ? kNever : u64(seconds * 1e9);
  return RK_OK;
}

rk_status is_null(const char* what, rk_error* error) {
  return fail(error, RK_INVALID, "`%s` is NULL", what);
}

template <class Act>
rk_status with_patience(const rk_client* client, double timeout, rk_error* error, Act act) {
  if (!client) return is_null("client", error);
  if (!client->connection.is_local())
    return fail(error, RK_INVALID,
                "this client belongs to the process that this one was forked from; connect again");
  u64 nanoseconds = 0;
  if (const rk_status status = to_nanoseconds(timeout, nanoseconds, error)) return status;
  return act(Patience(nanoseconds));
}

rk_status call(rk_client* client, const rk_client::Message& message, void* reply, size_t reply_size,
               double timeout, rk_error* error) {
  return with_patience(client, timeout, error, [&](Patience patience) {
    return client->call(message, reply, reply_size, patience, error);
  });
}

rk_status submit(rk_client* client, const rk_client::Message& message, double timeout,
                 rk_ticket* ticket, rk_error* error) {
  if (!ticket) return is_null("ticket", error);
  *ticket = 0;
  return with_patience(client, timeout, error, [&](Patience patience) {
    return client->submit(message, patience, ticket, error);
  });
}

rk_status open_client(const char* path, u64 timeout_ns, rk_client** client, rk_error* error) {
  Welcome welcome;
  if (const rk_status status = shake_hands(path, timeout_ns, welcome, error)) return status;
  const size_t bytes = welcome.offer.geometry.bytes;
  // With all of its pages, so that no message waits for one.
  void* const region = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE,
                            welcome.region.get(), 0);
  if (region == MAP_FAILED)
    return fail(error, RK_SYSTEM, "cannot map the ring of %s: %s", path, std::strerror(errno));
  madvise(region, bytes, MADV_DONTFORK);
  *client = new rk_client(path, (u8*)region, welcome);
  return RK_OK;
}

}  // namespace

rk_status rk_connect(const char* path, double timeout, rk_client** client, rk_error* error) {
  if (!client) return is_null("client", error);
  *client = nullptr;
  if (!path) return is_null("path", error);
  u64 timeout_ns = 0;
  if (const rk_status status = to_nanoseconds(timeout, timeout_ns, error)) return status;
  try {
    return open_client(path, timeout_ns, client, error);
  } catch (const std::bad_alloc&) {
    return fail(error, RK_SYSTEM, "cannot connect to %s: this process is out of memory", path);
  }
}

rk_status rk_close(rk_client* client, rk_error* error) {
  const bool can_wait = client && client->connection.is_local();
  const rk_status status = can_wait ? client->connection.drain() : RK_OK;
  delete client;
  if (status == RK_OK) return status;
  const char* const why = status == RK_GONE ? "has gone" : "finished none for 5 s";
  return after_sending(error, fail(error, status, "messages were left, since the server %s", why));
}

rk_status rk_find(const rk_client* client, const char* name, const char* types,
                  const rk_handler** handler, rk_error* error) {
  if (!handler) return is_null("handler", error);
  *handler = nullptr;
  if (!client || !name) return is_null(client ? "name" : "client", error);
  return client->find(name, types, handler, error);
}

const rk_handler* rk_handler_at(const rk_client* client, size_t index) {
  return client && index < client->handlers.size() ? &client->handlers[index] : nullptr;
}

rk_status rk_call(rk_client* client, const rk_handler* handler, const void* request,
                  size_t request_size, void* reply, size_t reply_size, double timeout,
                  rk_error* error) {
  return call(client, {handler, {}, request, request_size}, reply, reply_size, timeout, error);
}

rk_status rk_call_instance(rk_client* client, const rk_handler* handler, uint32_t instance,
                           const void* request, size_t request_size, void* reply, size_t reply_size,
                           double timeout, rk_error* error) {
  return call(client, {handler, instance, request, request_size}, reply, reply_size, timeout,
              error);
}

rk_status rk_submit(rk_client* client, const rk_handler* handler, const void* request,
                    size_t request_size, double timeout, rk_ticket* ticket, rk_error* error) {
  return submit(client, {handler, {}, request, request_size}, timeout, ticket, error);
}

rk_status rk_submit_instance(rk_client* client, const rk_handler* handler, uint32_t instance,
                             const void* request, size_t request_size, double timeout,
                             rk_ticket* ticket, rk_error* error) {
  return submit(client, {handler, instance, request, request_size}, timeout, ticket, error);
}

rk_status rk_poll(rk_client* client, rk_ticket ticket, void* reply, size_t reply_size,
                  double timeout, rk_error* error) {
  return with_patience(client, timeout, error, [&](Patience patience) {
    return client->poll(ticket, reply, reply_size, patience, error);
  });
}

uint32_t rk_instances(const rk_client* client) { return client ? client->offer.instances : 0; }

uint32_t rk_capacity(const rk_client* client) {
  return client ? client->offer.geometry.capacity : 0;
}

rk_status rk_set_spin(rk_client* client, double seconds, rk_error* error) {
  if (!client) return is_null("client", error);
  u64 nanoseconds = 0;
  if (const rk_status status = to_nanoseconds(seconds, nanoseconds, error)) return status;
  client->connection.set_spin(nanoseconds);
  return RK_OK;
}

const char* rk_status_name(rk_status status) {
  static constexpr const char* kNames[] = {
      "RK_OK",          "RK_PENDING",    "RK_INVALID", "RK_NO_SERVER", "RK_REFUSED",
      "RK_MISMATCH",    "RK_NO_HANDLER", "RK_FULL",    "RK_TIMEOUT",   "RK_FAILED",
      "RK_DEVICE_LOST", "RK_GONE",       "RK_SYSTEM"};
  static_assert(std::size(kNames) == RK_SYSTEM + 1);
  return size_t(status) < std::size(kNames) ? kNames[status] : "an unknown status";
}
