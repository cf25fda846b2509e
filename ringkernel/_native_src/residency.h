// The one state machine that launches a kernel.
//
// The kernel reports three generations: `entered`, `parked` and `left`. With the latest generation
// launched, they say where it is:
//
//   entered < launched    queued      nothing more is launched, so at most one launch waits
//   parked == launched    parked      launched again as soon as there is a message
//   left == launched      away        evicted, or its lease ran out: launched again at once
//   otherwise             resident    before its lease ends, the next generation is launched
//
// A resident kernel that overlaps gets a successor halfway through its lease, and serves until that
// has been placed beside it. Any other launch is in turn: it queues behind the last and evicts
// that, so it waits for microseconds and does not hold up other streams. The kernel's own clock
// ends the lease if nothing else has, as when a neighbour holds the driver and waits for an idle
// GPU.
//
// While there is a hold the kernel is evicted and nothing is launched, with one exception: unless a
// hold is urgent, a kernel that left in the middle of a message is launched to finish just that.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "host.h"
#include "stream.h"

namespace rk {

enum class Hold { kBetweenMessages, kUrgent };

class Residency {
 public:
  Residency(wire::Control& control, const wire::Launch& launch)
      : control_(control), launch_(launch) {}

  bool needs_waking() const {
    return load_relaxed(&control_.parked) == launched() && holds_.load() == 0;
  }
  // Launches the kernel if its state calls for it. May block in the driver. True if it launched.
  bool advance(bool has_work);
  // Asks the driver for errors and looks for a stall. Returns when to call `advance` and this
  // again.
  u64 watch(bool has_work, u64 finished);

  void hold(Hold kind);
  void release(Hold kind);
  // After this nothing is launched, and the region is not written.
  void end();
  // Queues a copy behind the launches so far.
  void copy(u64 to, u64 from, u64 bytes);
  // As Stream::is_idle. False if the kernel has no stream any more.
  bool is_idle(void* other);
  // For once the stream is quiet, with a hold or after `end`.
  void replace_stream(std::unique_ptr<Stream> stream);
  // Likewise. Later launches get the addresses in `to`.
  void relocate(const wire::Launch& to);
  // For a held kernel whose device is no more: it counts as parked, with no stream and no error.
  void reset();
  // For the launches from the next one on.
  void trace(u64 address);
  // These two likewise. A kernel with a timer does not park.
  void arrange(bool overlaps, bool is_crowded);
  void set_timers(u32 timers);
  // The time until the next launch does not count as time away.
  void excuse_absence();

  // True if no generation is running or queued. Pairs with the release in hand_over().
  bool gone() const { return load_acquire(&control_.left) == launched(); }
  // The same, and it left between two messages.
  bool still() const {
    const u64 latest = launched();
    return load_acquire(&control_.left) == latest && !left_unfinished(latest);
  }
  bool is_held() const { return holds_.load(); }
  bool half_done() const { return left_unfinished(launched()); }
  // True once the backend has finished with the kernel's memory and code, and always after an
  // error.
  bool quiet();
  u64 entered() const { return load_relaxed(&control_.entered); }
  bool resident() const { return entered() > load_relaxed(&control_.left); }
  u64 launched() const { return launched_.load(); }
  int error() const { return error_.load(); }
  // How long the kernel has owed a reply, or its leaving, without any sign of life.
  u64 stalled_ns() const { return stalled_ns_.load(); }
  u64 longest_away_ns();
  bool overlaps() const { return overlaps_.load(); }
  u32 timers() const { return timers_.load(); }
  // From a launch to the next, for a kernel that stays.
  u64 renewal_ns() const;
  // For the keeper: whether one has since it last asked.
  bool has_timer_failed();

 private:
  // Also true if a later generation has.
  bool left_unfinished(u64 generation) const {
    return generation && load_relaxed(&control_.unfinished) >= generation;
  }
  void note_time_away();
  void evict(u64 generation);
  template <class Call>
  int call_stream(std::unique_lock<std::mutex>& lock, Call call);

  wire::Control& control_;

  std::mutex mutex_;  // Never held across a call to the stream.
  wire::Launch launch_;
  std::shared_ptr<Stream> stream_;  // Whoever is calling it holds a copy.
  std::atomic<u64> launched_{0};
  std::atomic<u32> holds_{1};  // A kernel is born held.
  std::atomic<u32> urgent_holds_{0};
  std::atomic<int> error_{0};
  bool ended_ = false;
  u32 calls_in_flight_ = 0;
  std::atomic<bool> overlaps_{false};
  std::atomic<u32> timers_{0};
  bool hands_over_ = false;  // What the latest launch was told.
  bool is_excused_ = true;
  u64 longest_away_ = 0;
  u64 evicted_ = 0, to_evict_ = 0;  // The latter is what a launch in turn waits behind.
  u64 launched_at_ = 0, renew_at_ = kNever;

  // Written by the keeper alone.
  u64 queried_at_ = 0, progress_ = 0, progress_at_ = 0, timer_failed_at_ = 0;
  std::atomic<u64> stalled_ns_{0};
};

}  // namespace rk
