#include "ring.h"

#include <utility>

#include "cells.h"
#include "clock.h"

namespace rk {
namespace {

constexpr size_t kFailuresKept = 16;

// Behind a backlog, slots are fetched this far ahead. The kernel polls the next 16.
constexpr u32 kWritesAhead = 24, kReadsAhead = 4;

constexpr u32 kLeastDemotedLines = 16;

u32 power_of_two_from(u32 count) { return count > 1 ? 2 * power_of_two_from((count + 1) / 2) : 1; }

// Publishes the other cells, the arena and any scrub. Pairs with the acquire in
// Tail::poll_first_row.
void release_request(wire::Cell* cells, u32 first, wire::Header header) {
  store_release(cells, wire::make_cell(first, header));
  if (header.has(wire::Header::kBacklog)) return;  // The kernel is busy, and the host is not idle.
  for (u32 k = 0; k < header.cells(); k += kCellsPerLine) demote_line(cells + k);
}

// A payload as plain bytes, padded with zeroes to a multiple of `unit`.
void flatten(const Request& request, u8* to, u32 unit) {
  const u32 vector_head[wire::kUnitBytes / 4] = {request.length};
  const u32 head_bytes = request.is_vector ? sizeof vector_head : 0;
  std::memcpy(to, vector_head, head_bytes);
  std::memcpy(to + head_bytes, request.data, request.bytes);
  std::memset(to + head_bytes + request.bytes, 0, -request.bytes % unit);
}

}  // namespace

Ring::Ring(u8* region, const wire::Geometry& geometry, Format format,
           std::function<void()> on_failure)
    : region_(region),
      geometry_(geometry),
      slots_((wire::Cell*)(region + geometry.slots)),
      format_(format),
      on_failure_(std::move(on_failure)),
      claims_(power_of_two_from(geometry.capacity)),
      request_words_(geometry.request_cells),
      reply_words_(geometry.reply_cells) {
  failures_.reserve(kFailuresKept);
}

void Ring::expect_call() const {
  if (has_unfinished()) return;  // Then the oldest slot is not the next, and is still being read.
  prefetch_to_write(request_cells(oldest_.load(std::memory_order_relaxed).slot));
}

void Ring::demote_last_reply() const {
  const Extent last = last_reply_.load(std::memory_order_relaxed);
  if (last.cells < kLeastDemotedLines * kCellsPerLine) return;
  for (u32 k = 0; k < last.cells; k += kCellsPerLine) demote_line(reply_cells(last.slot) + k);
}

Ring::Answer Ring::send(const Request& request, Ticket* ticket) {
  const bool outside = request.payload_bytes() > format_.inline_request_bytes;
  const u32 arena_bytes = outside ? round_up(request.payload_bytes(), 128) : 0;
  std::lock_guard lock(mutex_);
  if (closed_ || ended_) return kClosed;
  if (lost_ || (borrowing_barred_ && request.epoch)) return kFull;
  if (request.epoch && request.epoch != epoch()) return kStale;
  u32 offset = 0, taken = 0;
  while (!find_room(arena_bytes, offset, taken))
    if (!take_reply()) return kFull;

  // Nothing can fail from here on.
  if (ticket) {
    ticket->handler = request.handler;
    ticket->sequence = head_.sequence;
  }
  if (request.epoch) lent_until_ = head_.sequence + 1;
  if (wire::Passage* const passage = passage_of(head_.sequence))
    *passage = {now_ns(), 0, request.handler, kPending};
  const bool backlog = head_.sequence != tail_.sequence;
  const u32 flags =
      request.flags | outside * wire::Header::kOutside | backlog * wire::Header::kBacklog;
  if (format_.has_instances || format_.has_clock) {
    write_with_trailer(request, flags, offset);
  } else {
    write_request(request, flags, offset);
  }
  if (backlog) prefetch_to_write(request_cells(slot_after(head_, kWritesAhead)));
  claim_of(head_.sequence) = {ticket, request.handler, request.weight, taken, backlog};
  head_.advance(geometry_, backlog);
  accepted_.store(head_.sequence, std::memory_order_release);
  return kAccepted;
}

// The arena is used and freed in the ring's order. It starts again from the front whenever it is
// empty, so that one caller at a time keeps to the same cache lines and pages.
bool Ring::find_room(u32 arena_bytes, u32& offset, u32& taken) {
  if (head_.sequence - tail_.sequence == geometry_.capacity) return false;
  if (arena_bytes == 0) return true;
  if (arena_used_ == 0) arena_head_ = 0;
  const u32 to_end = geometry_.request_arena_bytes - arena_head_;
  const bool wraps = arena_bytes > to_end;
  taken = arena_bytes + (wraps ? to_end : 0);
  if (arena_used_ + taken > geometry_.request_arena_bytes) return false;
  offset = wraps ? 0 : arena_head_;
  arena_head_ = offset + arena_bytes;
  arena_used_ += taken;
  return true;
}

void Ring::write_request(const Request& request, u32 flags, u32 arena_offset) {
  wire::Cell* const cells = request_cells(head_.slot());
  const u8* const data = (const u8*)request.data;
  const bool outside = flags & wire::Header::kOutside;
  const auto header = wire::Header::make(request.handler | flags,
                                         outside ? 8 : request.payload_bytes(), head_.stamp());
  u32 first = 0;
  if (outside) {
    write_outside(request, arena_offset);
    store_relaxed(cells + 1, wire::make_cell(arena_offset, header));
    first = round_up(request.payload_bytes(), 4);
  } else if (request.is_vector) {
    const u32 elements = wire::kUnitBytes / 4, padding = elements + (request.bytes + 3) / 4;
    for (u32 k = 1; k < elements; ++k) store_relaxed(cells + k, wire::make_cell(0, header));
    write_cells(cells + elements, data, request.bytes, header);
    for (u32 k = padding; k < header.words(); ++k)
      store_relaxed(cells + k, wire::make_cell(0, header));
    first = request.length;
  } else if (request.bytes >= 4) {
    write_cells(cells + 1, data + 4, request.bytes - 4, header);
    std::memcpy(&first, data, 4);
  } else {
    std::memcpy(&first, data, request.bytes);
  }
  release_request(cells, first, header);
}

void Ring::write_outside(const Request& request, u32 arena_offset) {
  flatten(request, region_ + geometry_.request_arena + arena_offset, wire::kUnitBytes);
}

void Ring::write_with_trailer(const Request& request, u32 flags, u32 arena_offset) {
  u32* const words = request_words_.data();
  u32 count = (request.payload_bytes() + 3) / 4;
  if (flags & wire::Header::kOutside) {
    write_outside(request, arena_offset);
    words[0] = 4 * count;
    words[1] = arena_offset;
    count = 2;
  } else {
    flatten(request, (u8*)words, request.is_vector ? wire::kUnitBytes : 4);
  }
  if (format_.has_instances) words[count++] = request.instance;
  if (format_.has_clock) {
    const u64 stamp = Clock::tick();
    words[count++] = u32(stamp);
    words[count++] = u32(stamp >> 32);
  }
  wire::Cell* const cells = request_cells(head_.slot());
  const auto header = wire::Header::make(request.handler | flags, 4 * count, head_.stamp());
  write_cells(cells + 1, (const u8*)(words + 1), 4 * (count - 1), header);
  release_request(cells, words[0], header);
}

bool Ring::oldest_has_arrived() const {
  const Place oldest = oldest_.load(std::memory_order_relaxed);
  return wire::header_of(load_relaxed(reply_cells(oldest.slot))).stamp() == oldest.stamp;
}

void Ring::collect_now() {
  std::lock_guard lock(mutex_);
  take_replies();
}

void Ring::take_replies() {
  while (take_reply()) {
  }
}

bool Ring::take_reply() {
  if (tail_.sequence == head_.sequence) return false;
  const wire::Cell* const cells = reply_cells(tail_.slot());
  // Pairs with the release in Message::publish, which covers a reply buffer and what the handler
  // emitted.
  const wire::Cell first = load_acquire(cells);
  const wire::Header header = wire::header_of(first);
  if (header.stamp() != tail_.stamp()) return false;
  if (head_.sequence - tail_.sequence > kReadsAhead)
    prefetch_to_read(reply_cells(slot_after(tail_, kReadsAhead)));
  if (format_.has_clock) Clock::observe(*(wire::Control*)region_);

  const bool outside = header.has(wire::Header::kOutside);
  if (outside ? !geometry_.reply_buffer_count || wire::data_of(first) > geometry_.reply_buffer_bytes
              : header.words() > geometry_.reply_cells) {
    settle(wire::kMalformed, 0, nullptr, 0);
  } else if (outside) {
    const u8* buffer =
        region_ + geometry_.reply_buffers +
        u32(reply_buffers_freed_) % geometry_.reply_buffer_count * geometry_.reply_buffer_bytes;
    settle(header.tag(), 0, buffer, wire::data_of(first));
    // The reply buffer has been read. Pairs with the load of the orders in Poller::wait.
    store_release(&((wire::Control*)region_)->reply_buffers_freed, ++reply_buffers_freed_);
  } else {
    words_read_ = read_cells(cells, reply_words_.data(), words_read_, header.words(), header);
    if (words_read_ < header.words()) return false;
    words_read_ = 0;
    last_reply_.store({tail_.slot(), header.words()}, std::memory_order_relaxed);
    settle(header.tag(), int(wire::data_of(first)), reply_words_.data(), 4 * header.words());
  }
  return true;
}

// Finishes the oldest message and frees its slot.
void Ring::settle(u32 verdict, int code, const void* payload, u32 bytes) {
  const Claim claim = claim_of(tail_.sequence);
  Ticket* const ticket = claim.ticket;
  if (ticket && verdict == wire::kOk) {
    if (ticket->may_be_shorter)
      ticket->destination_bytes = std::min(bytes, ticket->destination_bytes);
    if (!ticket->destination) {
      ticket->payload.assign(payload, bytes);
    } else if (bytes == round_up(ticket->destination_bytes, 4)) {
      std::memcpy(ticket->destination, payload, ticket->destination_bytes);
    } else {
      verdict = wire::kMalformed;
    }
  }
  if (wire::Passage* const passage = passage_of(tail_.sequence)) {
    passage->collected = now_ns();
    passage->verdict = verdict;
  }
  handled_ += verdict == wire::kOk ? claim.weight : verdict < kUnhandled;
  spent_ += verdict != kUnhandled;
  if (verdict != wire::kOk) count_failure(claim, verdict);
  arena_used_ -= claim.arena_bytes;
  if (geometry_.scrubs(tail_.stamp()) && !lost_) {
    wire::Cell* const cells = request_cells(tail_.slot());
    for (u32 k = 0; k < geometry_.slot_cells(); ++k) store_relaxed(cells + k, 0);
  }
  tail_.advance(geometry_, claim.backlog);
  oldest_.store({tail_.slot(), tail_.stamp()}, std::memory_order_relaxed);

  if (ticket) {
    ticket->code = code;
    // Pairs with the acquire in Ticket::done. The ticket's owner may free it from here on.
    ticket->verdict.store(verdict, std::memory_order_release);
  } else if (verdict != wire::kOk) {
    if (failures_.size() < kFailuresKept) failures_.push_back({claim.handler, verdict, code});
    if (unreported_++ == 0) on_failure_();
  }
  finished_.store(tail_.sequence, std::memory_order_release);
}

bool Ring::hand_over(Ticket& ticket, Ticket* heir) {
  std::lock_guard lock(mutex_);
  if (ticket.done()) return false;
  if (heir) {
    heir->handler = ticket.handler;
    heir->sequence = ticket.sequence;
  }
  claim_of(ticket.sequence).ticket = heir;
  return true;
}

void Ring::set_closed(bool closed) {
  std::lock_guard lock(mutex_);
  closed_ = closed;
}

void Ring::end() {
  std::lock_guard lock(mutex_);
  ended_ = true;
  abandon(kUnhandled, 0);
}

void Ring::abandon(u32 verdict, int code) {
  take_replies();
  lost_ = true;
  while (tail_.sequence < head_.sequence) settle(verdict, code, nullptr, 0);
}

u64 Ring::bar_borrowing(bool barred) {
  std::lock_guard lock(mutex_);
  borrowing_barred_ = barred;
  return lent_until_;
}

void Ring::lose(int code) {
  std::lock_guard lock(mutex_);
  abandon(kLost, code);
}

void Ring::reopen() {
  std::lock_guard lock(mutex_);
  lost_ = ended_;
}

void Ring::reset() {
  std::lock_guard lock(mutex_);
  if (ended_) return;
  const u32 cells = (wire::kFrontSlots + geometry_.capacity) * geometry_.slot_cells();
  for (u32 k = 0; k < cells; ++k) store_relaxed(slots_ + k, 0);
  store_relaxed(&((wire::Control*)region_)->reply_buffers_freed, reply_buffers_freed_ = 0);
  store_relaxed(&((wire::Control*)region_)->batch, 0);
  head_ = tail_ = {head_.sequence, 0, 0, 0, 0};
  oldest_.store({tail_.slot(), tail_.stamp()}, std::memory_order_relaxed);
  words_read_ = 0;
}

u64 Ring::trace(wire::Passage* passages, u64 count) {
  std::lock_guard lock(mutex_);
  take_replies();
  passages_ = passages;
  traced_ = count;
  return first_traced_ = head_.sequence;
}

u64 Ring::spent() {
  std::lock_guard lock(mutex_);
  return spent_;
}

// The oldest of the messages that a kernel leaves at its end may be a batch that it had begun.
void Ring::count_failure(const Claim& claim, u32 verdict) {
  failed_ += claim.weight;
  if (verdict != kUnhandled || std::exchange(has_left_some_, true)) return;
  const u64 progress = batch_progress(), handled = std::min(u32(progress), claim.weight);
  handled_ += handled;
  failed_ += (progress >> 32) - handled;
}

Ring::Counts Ring::counts() {
  std::lock_guard lock(mutex_);
  take_replies();
  u64 queued = 0;
  for (u64 sequence = tail_.sequence; sequence < head_.sequence; ++sequence)
    queued += claim_of(sequence).weight;
  return {queued, handled_, failed_};
}

u64 Ring::take_failures(std::vector<Failure>& failures) {
  std::lock_guard lock(mutex_);
  failures = failures_;
  failures_.clear();
  return std::exchange(unreported_, 0);
}

}  // namespace rk
