// The host's end of the ring of requests and replies.
//
// Host threads take a mutex among themselves, and never hold it while they wait or call out. The
// kernel takes no part in it. Whoever wants a reply or a free slot collects every finished reply
// into its ticket, so no sender can hold up another.
#pragma once

#include <atomic>
#include <cstring>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "host.h"

namespace rk {

// A wire::Status, or what the host knows instead. A message is kLost with a device that is
// replaced.
enum Verdict : u32 { kUnhandled = 16, kLost, kPending };

// Bytes that need no allocation if they are few.
class Payload {
 public:
  Payload() {}  // Leaves `few_` unwritten.

  void assign(const void* bytes, u32 size) {
    if ((size_ = size) > sizeof few_) many_.reset(new u8[size]);
    if (size) std::memcpy(many_ ? many_.get() : few_, bytes, size);
  }
  void clear() { size_ = 0, many_.reset(); }
  const u8* data() const { return many_ ? many_.get() : few_; }
  u32 size() const { return size_; }

 private:
  u8 few_[128];
  std::unique_ptr<u8[]> many_;
  u32 size_ = 0;
};

// Where the result of one message goes. Its owner keeps it alive until it is done or forgotten.
struct Ticket {
  std::atomic<u32> verdict{kPending};  // Stored last, with release.
  int code = 0;
  u32 handler = 0;
  u64 sequence = 0;
  void* destination = nullptr;  // Room for a reply of exactly `destination_bytes`, or null.
  u32 destination_bytes = 0;
  bool may_be_shorter = false;  // If so, `destination_bytes` becomes the reply's own size.
  Payload payload;              // The reply, if there is no destination.

  bool done() const { return verdict.load(std::memory_order_acquire) != kPending; }
};

struct Request {
  u32 handler = 0, flags = 0, instance = 0;
  const void* data = nullptr;
  u32 bytes = 0;
  bool is_vector = false;  // If so `data` is the elements alone, and the ring adds the head.
  u32 length = 0;
  u32 weight = 1;  // How many messages it counts as: a batch is many.
  u32 epoch = 0;   // If it refers to arrays: the ring's, from before they were checked.

  u32 payload_bytes() const {
    return is_vector ? wire::kUnitBytes + round_up(bytes, wire::kUnitBytes) : bytes;
  }
};

// What a kernel's requests look like.
struct Format {
  u32 inline_request_bytes;
  int has_instances, has_clock;
};

// A failed message that has no ticket to tell.
struct Failure {
  u32 handler, verdict;
  int code;
};

class Ring {
 public:
  enum Answer { kAccepted, kFull, kClosed, kStale };
  struct Counts {
    u64 queued, handled, failed;
  };

  // `on_failure` is called, under the mutex, whenever `take_failures` has something new.
  Ring(u8* region, const wire::Geometry& geometry, Format format, std::function<void()> on_failure);

  // Starts to fetch the slot that a lone caller is about to write, which takes longer than all else
  // that it has to do first.
  void expect_call() const;
  // For a caller with time to spare. The device writes a long reply sooner if the last one in its
  // slot is no longer in this core's cache.
  void demote_last_reply() const;
  Answer send(const Request& request, Ticket* ticket);
  // Moves finished replies into their tickets. Takes no lock unless there is one, and calls
  // `on_arrival` before it does.
  template <class OnArrival>
  void collect(OnArrival on_arrival) {
    if (!oldest_has_arrived()) return;
    on_arrival();
    collect_now();
  }
  void collect() {
    collect([] {});
  }

  // Gives an unfinished ticket's place to `heir`, or to nobody. False if it had finished.
  bool hand_over(Ticket& ticket, Ticket* heir);
  void set_closed(bool closed);
  // Fails whatever is unfinished. After this the region is never written again.
  void end();

  // While barred, requests that refer to arrays find no room. Returns the count of messages up to
  // the last of them.
  u64 bar_borrowing(bool barred);
  // Makes kStale of every request whose arrays have been checked so far.
  void next_epoch() { ++epoch_; }
  u32 epoch() const { return epoch_.load(); }
  // Fails whatever is unfinished as kLost with this code. No request finds room until `reopen`.
  void lose(int code);
  // After that, once nothing writes the region: makes it as new but for the sequence number.
  void reset();
  void reopen();

  // Records messages from the next one on, whose sequence number this returns. Null stops it.
  u64 trace(wire::Passage* passages, u64 count);

  u64 accepted() const { return accepted_.load(std::memory_order_acquire); }
  u64 finished() const { return finished_.load(std::memory_order_acquire); }
  bool has_unfinished() const { return finished() < accepted(); }
  // The count of messages up to the last whose arrays no device can still be using.
  u64 spent();
  Counts counts();
  u64 batch_progress() const { return load_relaxed(&((wire::Control*)region_)->batch); }
  // Returns how many there were since the last call; only the first few are kept.
  u64 take_failures(std::vector<Failure>& failures);

 private:
  struct Claim {
    Ticket* ticket;
    u32 handler, weight;
    u32 arena_bytes;  // With any gap that was skipped before the payload.
    bool backlog;
  };

  void count_failure(const Claim& claim, u32 verdict);

  wire::Cell* request_cells(u32 slot) const { return slots_ + slot * geometry_.slot_cells(); }
  wire::Cell* reply_cells(u32 slot) const { return request_cells(slot) + geometry_.request_cells; }
  u32 slot_after(const wire::Position& position, u32 count) const {
    return wire::kFrontSlots + (position.back_slot + count) % geometry_.capacity;
  }
  bool oldest_has_arrived() const;
  void collect_now();
  bool find_room(u32 arena_bytes, u32& offset, u32& taken);
  void write_request(const Request& request, u32 flags, u32 arena_offset);
  void write_with_trailer(const Request& request, u32 flags, u32 arena_offset);
  void write_outside(const Request& request, u32 arena_offset);
  Claim& claim_of(u64 sequence) { return claims_[sequence & (claims_.size() - 1)]; }
  wire::Passage* passage_of(u64 sequence) const {
    return sequence - first_traced_ < traced_ ? passages_ + (sequence - first_traced_) : nullptr;
  }
  bool take_reply();
  void take_replies();
  void abandon(u32 verdict, int code);
  void settle(u32 verdict, int code, const void* payload, u32 bytes);

  u8* const region_;
  const wire::Geometry geometry_;
  wire::Cell* const slots_;
  const Format format_;
  const std::function<void()> on_failure_;

  std::mutex mutex_;
  wire::Position head_{}, tail_{};
  std::vector<Claim> claims_;
  u32 arena_head_ = 0, arena_used_ = 0;
  u64 reply_buffers_freed_ = 0;
  std::vector<u32> request_words_;  // Where a request and its trailer are put together.
  std::vector<u32> reply_words_;    // The oldest reply, as far as `words_read_`.
  u32 words_read_ = 0;
  bool closed_ = false, ended_ = false, lost_ = false, borrowing_barred_ = false;
  std::atomic<u32> epoch_{1};
  u64 lent_until_ = 0;
  wire::Passage* passages_ = nullptr;
  u64 first_traced_ = 0, traced_ = 0;
  u64 spent_ = 0, handled_ = 0, failed_ = 0, unreported_ = 0;
  bool has_left_some_ = false;
  std::vector<Failure> failures_;

  // Copies for readers without the mutex.
  std::atomic<u64> accepted_{0}, finished_{0};
  struct alignas(8) Place {
    u32 slot, stamp;
  };
  std::atomic<Place> oldest_{Place{0, 1}};
  struct alignas(8) Extent {
    u32 slot, cells;
  };
  std::atomic<Extent> last_reply_{Extent{0, 0}};
};

}  // namespace rk
