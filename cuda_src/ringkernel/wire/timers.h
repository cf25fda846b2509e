// A kernel's timers, shared by the GPU, the host and the CPU backend.
//
// They lie in device memory, at kTimersAt. The host writes one while the kernel is away between two
// messages, and then sets its bit in Launch::timers. From there on it is the kernel's, which copies
// its counts to Control::timers after each run.
//
// Tick n is due n periods after `start`, so no error adds up. A run serves all the ticks that are
// due, and all but one of those are overruns.
#pragma once

#include "wire.h"

namespace rk::wire {

struct Timer {
  // The host zeroes these three. Times are on the GPU's clock.
  u64 start, tick, due;
  double period, rate;  // In nanoseconds, and its inverse.
  u32 tag, instance;
  u64 runs, overruns, failed;
  u64 earlier_runs;  // Of other timers. In a trace its own are numbered on from these.
};
static_assert(kMaxTimers * sizeof(Timer) <= kBoardAt - kTimersAt);

}  // namespace rk::wire
