// The CPU backend's twins of ringkernel/platform.cuh.
//
// Loads acquire and stores release even where the GPU's are relaxed. The GPU relies there on data
// and control dependencies, which C++ and ThreadSanitizer cannot express.
#pragma once

#include <time.h>

#include "cuda_builtins.h"

#define RK_DEVICE inline
#define RK_OFFSET __builtin_offsetof
#define RK_ASSUME(fact)
#define RK_UNROLL
#define RK_NO_UNROLL
#define RK_APART inline
#define RK_INLINE
#define RK_ENTRY(threads, blocks_together, Parameter, name)                                        \
  static void rk_kernel(const Parameter& name);                                                    \
  extern "C" __attribute__((visibility("default"))) void ringkernel_serve(rk::cpu::Thread* thread, \
                                                                          const void* parameter) { \
    thread->run = thread->barriers = 0;                                                            \
    rk::cpu::current = thread;                                                                     \
    rk_kernel(*(const Parameter*)parameter);                                                       \
  }                                                                                                \
  static void rk_kernel(const Parameter& name)

namespace rk {

inline u64 load_relaxed(const u64* from) { return __atomic_load_n(from, __ATOMIC_ACQUIRE); }
inline u64 load_acquire(const u64* from) { return __atomic_load_n(from, __ATOMIC_ACQUIRE); }
inline void store_relaxed(u64* to, u64 value) { __atomic_store_n(to, value, __ATOMIC_RELEASE); }
inline void store_release(u64* to, u64 value) { __atomic_store_n(to, value, __ATOMIC_RELEASE); }
inline u64 load_relaxed_device(const u64* from) { return load_acquire(from); }
inline u64 load_acquire_device(const u64* from) { return load_acquire(from); }
inline void store_relaxed_device(u64* to, u64 value) { store_release(to, value); }
inline void store_release_device(u64* to, u64 value) { store_release(to, value); }
inline void fence_device() { __atomic_thread_fence(__ATOMIC_ACQ_REL); }
inline u32 load_volatile(const u32* from) { return *(const volatile u32*)from; }
inline void store_volatile(u32* to, u32 value) { *(volatile u32*)to = value; }
inline void fence_acquire_release() { __atomic_thread_fence(__ATOMIC_ACQ_REL); }
inline void fence_sequential() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

inline u64 clock_ns(clockid_t clock = CLOCK_MONOTONIC) {
  timespec now;
  clock_gettime(clock, &now);
  return u64(now.tv_sec) * 1'000'000'000 + u64(now.tv_nsec);
}
inline u32 cycles() { return u32(2 * clock_ns()); }
inline u64 wall_clock_ns() { return clock_ns(CLOCK_REALTIME); }

inline void relax() { cpu::Self()->yield(true); }
inline void line_up() { __syncthreads(); }
inline u32 barrier_count(bool vote) { return cpu::barrier(!vote); }
inline void* dynamic_shared() { return cpu::current->dynamic_shared; }

template <class T>
T settled(T value) {
  return value;
}
template <class T>
T& anchored(T& variable) {
  return variable;
}
inline u32 opaque(u32 value) { return value; }
template <class T>
T* as_global(T* pointer) {
  return pointer;
}
template <class T>
T* global_pointer(u64 address) {
  return (T*)address;
}
inline void mark_returned(bool returned) { cpu::current->has_returned = returned; }
inline void mark_grid_barrier() { ++cpu::current->grid_barriers; }
inline void expect_zeroes(const u8* from, const u8* to) {
  if (from < to && (*from || memcmp(from, from + 1, to - from - 1)))
    cpu::current->fault(cpu::kPastTheSize);
}
inline void poison(void* storage, u64 bytes) { memset(storage, cpu::kPoison, bytes); }

}  // namespace rk
