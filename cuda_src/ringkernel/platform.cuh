// The few operations that the ring needs from a GPU. cpu/platform.h has the CPU backend's twins.
// No CUDA header is included: that keeps a compilation at a tenth of a second.
#pragma once

#include "wire/wire.h"

#ifdef RINGKERNEL_CPU
#include "../cpu/platform.h"
#else

#define RK_DEVICE __device__ __forceinline__
#define RK_OFFSET(record, field) ((rk::u64)__INTADDR__(&((record*)0)->field))
#define RK_ASSUME __builtin_assume
#define RK_UNROLL _Pragma("unroll")
#define RK_NO_UNROLL _Pragma("unroll 1")
#define RK_APART __device__ __noinline__
// For a lambda. A long one would become a call, and all that it reaches would leave the registers.
#define RK_INLINE __attribute__((always_inline))
#define RK_ENTRY(threads, blocks_together, Parameter, name) \
  extern "C" __global__ __launch_bounds__(                  \
      threads, blocks_together) void ringkernel_serve(const __grid_constant__ Parameter name)

namespace rk {

RK_DEVICE u64 load_relaxed(const u64* from) {
  u64 value;
  asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
  return value;
}

// Also empties this SM's L1, which nothing else does while a kernel stays resident.
RK_DEVICE u64 load_acquire(const u64* from) {
  u64 value;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
  return value;
}

RK_DEVICE void store_relaxed(u64* to, u64 value) {
  asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(to), "l"(value) : "memory");
}

RK_DEVICE void store_release(u64* to, u64 value) {
  asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(to), "l"(value) : "memory");
}

// The same between blocks, which is cheaper.
RK_DEVICE u64 load_relaxed_device(const u64* from) {
  u64 value;
  asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
  return value;
}
RK_DEVICE u64 load_acquire_device(const u64* from) {
  u64 value;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
  return value;
}
RK_DEVICE void store_relaxed_device(u64* to, u64 value) {
  asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(to), "l"(value) : "memory");
}
RK_DEVICE void store_release_device(u64* to, u64 value) {
  asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(to), "l"(value) : "memory");
}
RK_DEVICE void fence_device() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

// For a flag in shared memory that orders nothing else.
RK_DEVICE u32 load_volatile(const u32* from) { return *(const volatile u32*)from; }
RK_DEVICE void store_volatile(u32* to, u32 value) { *(volatile u32*)to = value; }

RK_DEVICE void fence_acquire_release() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }

// The only fence that orders a store before a later load.
RK_DEVICE void fence_sequential() { asm volatile("fence.sc.sys;" ::: "memory"); }

RK_DEVICE u64 clock_ns() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// For short spans within one block. It is much quicker to read, at one or two a nanosecond.
RK_DEVICE u32 cycles() { return u32(clock()); }

// Since 1970, more or less.
RK_DEVICE u64 wall_clock_ns() { return clock_ns(); }

// Every spin calls this. A poll over PCIe is slow enough by itself.
RK_DEVICE void relax() {}

// For a clock that times a whole block. Warps leave a barrier together, and fibers do not.
RK_DEVICE void line_up() {}

// A block barrier that returns how many voted yes. Whole warps may reach it from different places,
// as a producer and a consumer do. It is the aligned kind, which also brings a diverged warp
// together.
RK_DEVICE u32 barrier_count(bool vote) { return __syncthreads_count(vote); }

RK_DEVICE void* dynamic_shared() {
  extern __shared__ __align__(16) u8 rk_dynamic_shared[];
  return rk_dynamic_shared;
}

// Keeps the compiler from putting off the work of computing a value until it is used.
RK_DEVICE u32 settled(u32 value) {
  asm volatile("" : "+r"(value));
  return value;
}
RK_DEVICE u64* settled(u64* value) {
  asm volatile("" : "+l"(value));
  return value;
}
RK_DEVICE u64 settled(u64 value) {
  asm volatile("" : "+l"(value));
  return value;
}

// A variable in shared memory, with its address kept in a register. Otherwise the address is worked
// out at each use from a special register, which is slow to read. One struct of several variables
// needs only one register.
template <class T>
RK_DEVICE T& anchored(T& variable) {
  const u32 zero = u32(clock_ns() >> 63);
  return *(T*)__cvta_shared_to_generic(u32(__cvta_generic_to_shared(&variable)) + 16 * zero);
}

// Hides from the compiler where a value came from.
RK_DEVICE u32 opaque(u32 value) {
  asm("" : "+r"(value));
  return value;
}

// Tells the compiler that a pointer is not to shared or local memory.
template <class T>
RK_DEVICE T* as_global(T* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// Not by __cvta_global_to_generic, on which the optimiser of NVRTC 13.0 can loop for ever.
template <class T>
RK_DEVICE T* global_pointer(u64 address) {
  return as_global((T*)address);
}

// These feed the CPU backend's checks: that storage has undefined contents, that it should be all
// zeroes, and that this thread has or has not returned from a body.
RK_DEVICE void poison(void*, u64) {}
RK_DEVICE void expect_zeroes(const u8*, const u8*) {}
RK_DEVICE void mark_returned(bool) {}
RK_DEVICE void mark_grid_barrier() {}

}  // namespace rk

#endif

namespace rk {

constexpr u32 kWarp = 32;
constexpr u32 kAllLanes = ~0u;

// A cell between blocks or kernels, whose stamp has all of its high half.
constexpr u64 stamped(u32 data, u32 stamp) { return u64(stamp) << 32 | data; }
constexpr u32 stamp_of(u64 cell) { return u32(cell >> 32); }

template <class T>
constexpr T least(T a, T b) {
  return b < a ? b : a;
}
template <class T>
constexpr T most(T a, T b) {
  return a < b ? b : a;
}

}  // namespace rk
