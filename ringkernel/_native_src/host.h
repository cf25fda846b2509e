// The host's clock, its view of shared words, and how it waits.
#pragma once

#include <sched.h>
#include <time.h>

#include <algorithm>
#include <utility>

#include "ringkernel/wire/links.h"
#include "ringkernel/wire/trace.h"

namespace rk {

using wire::kNever;

inline u64 now_ns(clockid_t clock = CLOCK_MONOTONIC) {
  timespec now;
  clock_gettime(clock, &now);
  return u64(now.tv_sec) * 1'000'000'000 + u64(now.tv_nsec);
}

inline u64 after(u64 time, u64 delay) { return delay > kNever - time ? kNever : time + delay; }

inline u64 load_relaxed(const u64* from) { return __atomic_load_n(from, __ATOMIC_RELAXED); }
inline u64 load_acquire(const u64* from) { return __atomic_load_n(from, __ATOMIC_ACQUIRE); }
inline void store_relaxed(u64* to, u64 value) { __atomic_store_n(to, value, __ATOMIC_RELAXED); }
inline void store_release(u64* to, u64 value) { __atomic_store_n(to, value, __ATOMIC_RELEASE); }
inline void fence_sequential() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

// Asks for a line that is about to be written. This is x86's PREFETCHW, which compilers leave out
// unless they are told of a newer processor than they assume.
inline void claim_line(const void* line) {
#ifdef __x86_64__
  asm volatile("prefetchw %0" ::"m"(*(const char*)line));
#else
  __builtin_prefetch(line, 1);
#endif
}

// Pushes a line that was just written out to the shared cache, where a device's read finds it
// sooner. This is x86's CLDEMOTE, which processors without it take for a no-op.
inline void demote_line([[maybe_unused]] const void* line) {
#ifdef __x86_64__
  asm volatile(".byte 0x0f, 0x1c, 0x07" ::"D"(line) : "memory");
#endif
}

// One step of a wait that has lasted `waited_ns`. Sleeps are a small part of the time already
// waited, so a late answer is found only a little later and a long wait costs almost no CPU.
inline void back_off(u64 waited_ns, u64 yield_ns = 2'000'000) {
  constexpr u64 kLongestSleepNs = 2'000'000;
  if (waited_ns < yield_ns) {
    sched_yield();
    return;
  }
  const timespec sleep{0, long(std::min(waited_ns / 32, kLongestSleepNs))};
  nanosleep(&sleep, nullptr);
}

}  // namespace rk
