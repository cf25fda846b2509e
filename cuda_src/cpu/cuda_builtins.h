// CUDA C++'s keywords, thread variables, barriers, warp functions and atomics for a host compiler.
#pragma once

#include <stdio.h>
#include <string.h>
#include <time.h>

#include <cstdio>  // Now, because it undefines printf, which a kernel with a console defines.

#include "abi.h"

#define __device__
#define __host__
#define __global__
#define __constant__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)
// A block has a host thread to itself. Each launch poisons all thread-local storage, so a thread's
// own records belong in `Thread`.
#define __shared__ static thread_local

#include "cuda_math.h"

namespace rk::cpu {

inline thread_local Thread* current;

// Reaches the scheduler, and puts `current` back once the other fibers have had their turn.
struct Self {
  Thread* const thread = current;
  ~Self() { current = thread; }
  Thread* operator->() const { return thread; }
};

template <u32 Thread::* kField, u32 kOthers>
struct Coordinates {
  const u32 x = current->*kField, y = kOthers, z = kOthers;
};

inline u32 barrier(bool vote) {
  ++current->barriers;
  return Self()->barrier(vote);
}

inline u32 lane() { return current->index % 32; }

// What every lane of a mask gave.
template <class T>
struct Exchange {
  static_assert(sizeof(T) <= sizeof(u64));
  u64 values[32] = {};
  u32 lanes;

  Exchange(u32 mask, T value) {
    u64 bits = 0;
    memcpy(&bits, &value, sizeof value);
    ++current->exchanges;
    lanes = Self()->exchange(mask, bits, values);
  }
  T operator[](u32 from) const {
    T value;
    memcpy((void*)&value, &values[from], sizeof value);
    return value;
  }
  template <class Test>
  u32 where(Test test) const {
    u32 found = 0;
    for (u32 i = 0; i < 32; ++i) found |= u32((lanes >> i & 1) && test((*this)[i])) << i;
    return found;
  }
  template <class Combine>
  T reduce(Combine combine) const {
    T total = (*this)[lane()];
    for (u32 i = 0; i < 32; ++i)
      if (i != lane() && (lanes >> i & 1)) total = combine(total, (*this)[i]);
    return total;
  }
};

// Keeps an argument out of template deduction, so that `atomicAdd(&a_float, 1)` compiles.
template <class T>
struct Same {
  using Type = T;
};

template <class T, class Change>
T atomic_change(T* at, Change change) {
  T seen, next;
  __atomic_load(at, &seen, __ATOMIC_SEQ_CST);
  do next = change(seen);
  while (!__atomic_compare_exchange(at, &seen, &next, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
  return seen;
}

}  // namespace rk::cpu

#define threadIdx (::rk::cpu::Coordinates<&::rk::cpu::Thread::index, 0>{})
#define blockIdx (::rk::cpu::Coordinates<&::rk::cpu::Thread::block, 0>{})
#define blockDim (::rk::cpu::Coordinates<&::rk::cpu::Thread::threads, 1>{})
#define gridDim (::rk::cpu::Coordinates<&::rk::cpu::Thread::blocks, 1>{})
constexpr int warpSize = 32;

inline void __syncthreads() { rk::cpu::barrier(true); }
inline int __syncthreads_count(int vote) { return int(rk::cpu::barrier(!vote)); }
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return !__syncthreads_or(!vote); }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_block() { __threadfence(); }
inline void __threadfence_system() { __threadfence(); }
inline void __nanosleep(unsigned) { rk::cpu::Self()->yield(true); }
[[noreturn]] inline void __trap() {
  rk::cpu::current->fault(rk::cpu::kTrap);
  __builtin_unreachable();
}
#define assert(condition)                                                                    \
  ((condition)                                                                               \
       ? void()                                                                              \
       : (fprintf(stderr, "%s:%d: assertion `%s` failed\n", __FILE__, __LINE__, #condition), \
          __trap()))

inline long long clock64() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000ll + now.tv_nsec;
}

inline void __syncwarp(unsigned mask = ~0u) { rk::cpu::Exchange<int>(mask, 0); }
// Fibers never run in step, and CUDA promises no more.
inline unsigned __activemask() { return 1u << rk::cpu::lane(); }
inline unsigned __ballot_sync(unsigned mask, int vote) {
  return rk::cpu::Exchange<int>(mask, vote).where([](int v) { return v != 0; });
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return !__any_sync(mask, !vote); }
template <class T>
unsigned __match_any_sync(unsigned mask, T value) {
  return rk::cpu::Exchange<T>(mask, value).where([&](T v) {
    return !memcmp(&v, &value, sizeof v);
  });
}

template <class T>
T __shfl_sync(unsigned mask, T value, int from, int width = 32) {
  return rk::cpu::Exchange<T>(mask, value)[(rk::cpu::lane() & -width) | (from & (width - 1))];
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned by, int width = 32) {
  const unsigned lane = rk::cpu::lane();
  return rk::cpu::Exchange<T>(mask, value)[lane % width >= by ? lane - by : lane];
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned by, int width = 32) {
  const unsigned lane = rk::cpu::lane();
  return rk::cpu::Exchange<T>(mask, value)[lane % width + by < unsigned(width) ? lane + by : lane];
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
  const unsigned lane = rk::cpu::lane(), from = (lane ^ bits) % 32;
  return rk::cpu::Exchange<T>(mask, value)[from / width <= lane / width ? from : lane];
}

#define RK_REDUCE(name, combined)                                                       \
  template <class T>                                                                    \
  T __reduce_##name##_sync(unsigned mask, T value) {                                    \
    return rk::cpu::Exchange<T>(mask, value).reduce([](T a, T b) { return combined; }); \
  }
RK_REDUCE(add, a + b)
RK_REDUCE(min, b < a ? b : a)
RK_REDUCE(max, a < b ? b : a)
RK_REDUCE(and, a& b)
RK_REDUCE(or, a | b)
RK_REDUCE(xor, a ^ b)
#undef RK_REDUCE

#define RK_ATOMIC(name, changed)                                          \
  template <class T>                                                      \
  T atomic##name(T* at, typename rk::cpu::Same<T>::Type b) {              \
    return rk::cpu::atomic_change(at, [&](T a) -> T { return changed; }); \
  }
RK_ATOMIC(Add, a + b)
RK_ATOMIC(Sub, a - b)
RK_ATOMIC(Min, b < a ? b : a)
RK_ATOMIC(Max, a < b ? b : a)
RK_ATOMIC(And, a& b)
RK_ATOMIC(Or, a | b)
RK_ATOMIC(Xor, a ^ b)
RK_ATOMIC(Inc, a >= b ? 0 : a + 1)
RK_ATOMIC(Dec, a == 0 || a > b ? b : a - 1)
#undef RK_ATOMIC

// Locks are made of these two, so they let the other fibers run.
template <class T>
T atomicExch(T* at, typename rk::cpu::Same<T>::Type value) {
  rk::cpu::Self()->yield(false);
  return rk::cpu::atomic_change(at, [&](T) { return value; });
}
template <class T>
T atomicCAS(T* at, typename rk::cpu::Same<T>::Type expected,
            typename rk::cpu::Same<T>::Type value) {
  rk::cpu::Self()->yield(false);
  __atomic_compare_exchange_n(at, &expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  return expected;
}

template <class T>
T __ldg(const T* from) {
  return *from;
}
template <class T>
T __ldcg(const T* from) {
  return *from;
}
