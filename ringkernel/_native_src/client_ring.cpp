#include "client_ring.h"

#include <sys/mman.h>

#include "cells.h"

namespace rk {

ClientRing::ClientRing(u8* region, const ClientFormat& format, Channel& channel)
    : region_(region),
      format_(format),
      channel_(channel),
      errands_(new Errand[format.geometry.capacity]),
      words_(format.geometry.request_cells) {}

ClientRing::~ClientRing() {
  for (; answered_ < next_.sequence; ++answered_)
    channel_.ring.hand_over(errand(answered_).ticket, nullptr);
  munmap(region_, format_.geometry.bytes);
}

bool ClientRing::has_request() const {
  return wire::header_of(load_relaxed(cells(next_.slot()))).stamp() == next_.stamp();
}

bool ClientRing::stage() {
  // Pairs with release_request in ring.cpp.
  const wire::Header header = wire::header_of(load_acquire(cells(next_.slot())));
  if (header.stamp() != next_.stamp()) {
    // A request of two lines then costs one miss, and not one after another.
    __builtin_prefetch(cells(next_.slot()) + kCellsPerLine);
    return false;
  }
  channel_.ring.expect_call();
  backlog_ = header.has(wire::Header::kBacklog);
  sound_ = check(header);
  return staged_ = true;
}

// Makes `request_` of a private copy. The kernel checks the lengths within it.
bool ClientRing::check(wire::Header header) {
  const wire::Geometry& geometry = format_.geometry;
  const u32 trailer = format_.instances > 1;
  u32 words = header.words();
  if (header.tag() >= format_.handlers.size() || words > geometry.request_cells ||
      words < trailer || read_cells(cells(next_.slot()), words_.data(), 0, words, header) < words)
    return false;
  const ClientFormat::Handler handler = format_.handlers[header.tag()];
  request_.handler = handler.tag;
  request_.flags = header.bits & wire::Header::kOneWay;
  request_.instance = trailer ? words_[--words] : 0;
  request_.data = words_.data();
  const bool outside = header.has(wire::Header::kOutside);
  if (request_.instance >= format_.instances || (outside && words != 2)) return false;
  const u32 bytes = outside ? words_[0] : 4 * words;
  if (bytes > round_up(handler.bytes, 4)) return false;
  request_.bytes = std::min(bytes, handler.bytes);
  if (!outside) return true;
  if (bytes == 0 || u64(words_[1]) + bytes > geometry.request_arena_bytes) return false;
  const u8* const from = region_ + geometry.request_arena + words_[1];
  outside_.assign(from, from + bytes);
  request_.data = outside_.data();
  return true;
}

bool ClientRing::pass_request() {
  if (evicted_ || next_.sequence - answered_ == format_.geometry.capacity) return false;
  if (!staged_ && !stage()) return false;
  Errand& fresh = errand(next_.sequence);
  const Ring::Answer answer = sound_ ? channel_.send(request_, &fresh.ticket) : Ring::kClosed;
  if (answer == Ring::kFull) return false;
  if (answer != Ring::kAccepted)
    fresh.ticket.verdict.store(sound_ ? u32(kUnhandled) : u32(wire::kMalformed));
  fresh.slot = next_.slot();
  fresh.stamp = next_.stamp();
  next_.advance(format_.geometry, backlog_);
  staged_ = false;
  if (channel_.residency.needs_waking()) channel_.wake();
  return true;
}

void ClientRing::expect_reply() {
  if (owes_replies()) prefetch_to_write(reply_cells(errand(answered_).slot));
}

bool ClientRing::pass_reply() {
  if (!owes_replies()) return false;
  Errand& oldest = errand(answered_);
  Ticket& ticket = oldest.ticket;
  if (!ticket.done()) return false;
  const wire::Geometry& geometry = format_.geometry;
  wire::Cell* const reply = reply_cells(oldest.slot);
  const Payload& payload = ticket.payload;
  u32 verdict = ticket.verdict.load(std::memory_order_relaxed), first = u32(ticket.code);
  if (verdict == kUnhandled && channel_.residency.error()) verdict = kLost;
  const bool fits = payload.size() <= 4 * geometry.reply_cells;
  if (!fits && (!geometry.reply_buffer_count || payload.size() > geometry.reply_buffer_bytes))
    verdict = wire::kMalformed;

  auto header = wire::Header::make(verdict, 4, oldest.stamp);
  if (verdict == wire::kOk && fits) {
    header = wire::Header::make(verdict, payload.size(), oldest.stamp);
    if (payload.size()) std::memcpy(&first, payload.data(), 4);
    if (payload.size() > 4) write_cells(reply + 1, payload.data() + 4, payload.size() - 4, header);
  } else if (verdict == wire::kOk) {
    // Pairs with the release in Ring::take_reply.
    if (reply_buffers_taken_ - load_acquire(&control().reply_buffers_freed) >=
        geometry.reply_buffer_count)
      return false;
    u8* const buffer =
        region_ + geometry.reply_buffers +
        reply_buffers_taken_++ % geometry.reply_buffer_count * geometry.reply_buffer_bytes;
    std::memcpy(buffer, payload.data(), first = payload.size());
    header.bits |= wire::Header::kOutside;
  }
  // Pairs with the acquire in Ring::take_reply.
  store_release(reply, wire::make_cell(first, header));
  ticket.payload.clear();
  ticket.verdict.store(kPending, std::memory_order_relaxed);
  ++answered_;
  return true;
}

void ClientRing::tend(u64 now, u64 idle_ns) {
  if (const u64 launched = launched_.load(); launched != generation_) {
    store_relaxed(&control().entered, generation_ = launched);
    awake_ = true;
    active_at_ = now;
  }
  if (!awake_) return;
  evicted_ = load_relaxed(&control().evict) >= generation_;
  if (std::exchange(answered_when_tended_, answered_) != answered_) active_at_ = now;
  if (owes_replies()) return;
  if (evicted_) return leave();
  if (now - active_at_ < idle_ns || has_request()) return;
  store_relaxed(&control().parked, generation_);
  // Publish `parked` before the last look at the ring. Pairs with the fence in the client's
  // Channel::send: one of the two always sees the other.
  fence_sequential();
  has_request() ? store_relaxed(&control().parked, 0) : leave();
}

void ClientRing::leave() {
  awake_ = false;
  // Pairs with the acquire in the client's Residency::gone.
  store_release(&control().left, generation_);
  left_.store(generation_);
}

}  // namespace rk
