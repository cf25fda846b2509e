// A kernel's timers. They take no registers and no shared memory, and have a lane each.
#pragma once

#include "../platform.cuh"
#include "../wire/timers.h"

namespace rk {

class Timers {
  static_assert(wire::kMaxTimers == kWarp);

 public:
  static constexpr u32 kNone = wire::kMaxTimers;

  RK_DEVICE explicit Timers(const wire::Launch& launch) : launch_(launch) {}

  RK_DEVICE wire::Timer& operator[](u32 index) const {
    return global_pointer<wire::Timer>(launch_.resume_state + wire::kTimersAt)[index];
  }

  // For the polling warp. Of the timers that are due and whose tag `admits` allows, it moves the
  // one that has waited longest on to its next tick. Returns that, or kNone.
  template <class Admits>
  RK_DEVICE u32 take_due(Admits admits) const {
    const u32 lane = threadIdx.x;
    wire::Timer& mine = (*this)[lane];
    // An acquire, like any poll, so that the handler reads no stale memory.
    const u64 due = launch_.timers >> lane & 1 ? load_acquire(&mine.due) : wire::kNever;
    const u64 now = clock_ns();
    if (due == 0) {
      mine.start = now;
      schedule(mine, 1);
    }
    u32 chosen = kNone;
    u64 earliest = wire::kNever;
    RK_NO_UNROLL
    for (u32 ready = __ballot_sync(kAllLanes, due && due <= now && admits(mine.tag)); ready;
         ready &= ready - 1) {
      const u32 other = __ffs(ready) - 1;
      if (const u64 its = __shfl_sync(kAllLanes, due, other); its < earliest) {
        earliest = its;
        chosen = other;
      }
    }
    if (lane == chosen) {
      const u64 latest = most(mine.tick, u64(double(now - mine.start) * mine.rate));
      mine.overruns += latest - mine.tick;
      schedule(mine, latest + 1);
    }
    return chosen;
  }

  // These two are for thread 0, around a run. `failure` is zero, or as Tally::failure.
  RK_DEVICE void begin() const { store_relaxed(&control().timer_ran_at, clock_ns() | 1); }
  RK_DEVICE void finish(u32 index, u64 failure) const {
    wire::Timer& timer = (*this)[index];
    wire::TimerCounts& counts = control().timers[index];
    store_relaxed(&control().timer_ran_at, clock_ns() & ~1ull);
    store_relaxed(&counts.overruns, timer.overruns);
    if (failure) {
      store_relaxed(&counts.failure, failure);
      store_release(&counts.failed, ++timer.failed);
      // Pairs with the acquire in Residency::has_timer_failed.
      store_release(&control().timer_failed_at, clock_ns());
    }
    // A host that sees this count also sees what the run wrote to mapped memory.
    store_release(&counts.runs, ++timer.runs);
  }

 private:
  RK_DEVICE wire::Control& control() const { return *(wire::Control*)launch_.region; }

  static RK_DEVICE void schedule(wire::Timer& timer, u64 tick) {
    timer.tick = tick;
    store_relaxed(&timer.due, timer.start + u64(double(tick) * timer.period));
  }

  const wire::Launch& launch_;
};

}  // namespace rk
