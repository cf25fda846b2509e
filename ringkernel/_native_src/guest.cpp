#include "guest.h"

#include <sys/mman.h>

#include "cells.h"

namespace rk {

Guest::Guest(u8* region, const Terms& terms, Channel& channel)
    : region_(region),
      terms_(terms),
      channel_(channel),
      errands_(new Errand[terms.geometry.capacity]),
      words_(terms.geometry.request_cells) {}

Guest::~Guest() {
  for (; answered_ < next_.sequence; ++answered_)
    channel_.ring.hand_over(errand(answered_).ticket, nullptr);
  munmap(region_, terms_.geometry.bytes);
}

bool Guest::has_request() const {
  return wire::header_of(load_relaxed(cells(next_.slot()))).stamp() == next_.stamp();
}

bool Guest::stage() {
  // Pairs with release_request in ring.cpp.
  const wire::Header header = wire::header_of(load_acquire(cells(next_.slot())));
  if (header.stamp() != next_.stamp()) {
    // A request of two lines then costs one miss, and not one after another.
    __builtin_prefetch(cells(next_.slot()) + kCellsPerLine);
    return false;
  }
  backlog_ = header.has(wire::Header::kBacklog);
  sound_ = check(header);
  return staged_ = true;
}

// Makes `request_` of a private copy. The kernel checks the lengths within it.
bool Guest::check(wire::Header header) {
  const wire::Geometry& geometry = terms_.geometry;
  const u32 trailer = terms_.instances > 1;
  u32 words = header.words();
  if (header.tag() >= terms_.handlers.size() || words > geometry.request_cells || words < trailer ||
      read_cells(cells(next_.slot()), words_.data(), 0, words, header) < words)
    return false;
  const Terms::Handler handler = terms_.handlers[header.tag()];
  request_.handler = handler.tag;
  request_.flags = header.bits & wire::Header::kOneWay;
  request_.instance = trailer ? words_[--words] : 0;
  request_.data = words_.data();
  const bool outside = header.has(wire::Header::kOutside);
  if (request_.instance >= terms_.instances || (outside && words != 2)) return false;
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

bool Guest::pass_request() {
  if (evicted_ || next_.sequence - answered_ == terms_.geometry.capacity) return false;
  if (!staged_ && !stage()) return false;
  Errand& fresh = errand(next_.sequence);
  const Ring::Answer answer = sound_ ? channel_.send(request_, &fresh.ticket) : Ring::kClosed;
  if (answer == Ring::kFull) return false;
  if (answer != Ring::kAccepted)
    fresh.ticket.verdict.store(sound_ ? u32(kUnhandled) : u32(wire::kMalformed));
  fresh.slot = next_.slot();
  fresh.stamp = next_.stamp();
  next_.advance(terms_.geometry, backlog_);
  staged_ = false;
  if (channel_.residency.needs_waking()) channel_.wake();
  return true;
}

bool Guest::pass_reply() {
  if (!owes_replies()) return false;
  Errand& oldest = errand(answered_);
  Ticket& ticket = oldest.ticket;
  if (!ticket.done()) return false;
  const wire::Geometry& geometry = terms_.geometry;
  wire::Cell* const reply = cells(oldest.slot) + geometry.request_cells;
  const Payload& payload = ticket.payload;
  u32 verdict = ticket.verdict.load(std::memory_order_relaxed), first = u32(ticket.code);
  if (verdict == kUnhandled && channel_.residency.error()) verdict = kLost;
  const bool fits = payload.size() <= 4 * geometry.reply_cells;
  if (!fits && (!geometry.bay_count || payload.size() > geometry.bay_bytes))
    verdict = wire::kMalformed;

  auto header = wire::Header::make(verdict, 4, oldest.stamp);
  if (verdict == wire::kOk && fits) {
    header = wire::Header::make(verdict, payload.size(), oldest.stamp);
    if (payload.size()) std::memcpy(&first, payload.data(), 4);
    if (payload.size() > 4) write_cells(reply + 1, payload.data() + 4, payload.size() - 4, header);
  } else if (verdict == wire::kOk) {
    // Pairs with the release in Ring::take_reply.
    if (bays_taken_ - load_acquire(&control().bays_freed) >= geometry.bay_count) return false;
    u8* const bay =
        region_ + geometry.bays + bays_taken_++ % geometry.bay_count * geometry.bay_bytes;
    std::memcpy(bay, payload.data(), first = payload.size());
    header.bits |= wire::Header::kOutside;
  }
  // Pairs with the acquire in Ring::take_reply.
  store_release(reply, wire::make_cell(first, header));
  ticket.payload.clear();
  ticket.verdict.store(kPending, std::memory_order_relaxed);
  ++answered_;
  return true;
}

void Guest::tend(u64 now, u64 idle_ns) {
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

void Guest::leave() {
  awake_ = false;
  // Pairs with the acquire in the client's Residency::gone.
  store_release(&control().left, generation_);
  left_.store(generation_);
}

}  // namespace rk
