// What the code of a stage is made from. _lowering/schedule/tiling.py explains teams and tiles.
#pragma once

#include "scalars.cuh"

#ifdef RINGKERNEL_CPU
#define RK_UNROLL_BY(times)
#else
#define RK_PRAGMA(text) _Pragma(#text)
#define RK_UNROLL_BY(times) RK_PRAGMA(unroll times)
#endif

namespace rk::graph {

// Tells the compiler that neighbouring loads or stores can be one.
template <class T, int kCount>
struct alignas(kCount * sizeof(T)) Pack {
  T at[kCount];
};

template <int kCount, class T>
RK_DEVICE Pack<T, kCount> load(const T* from) {
  return *(const Pack<T, kCount>*)from;
}
template <int kCount, class T>
RK_DEVICE Pack<T, kCount> load(const T* from, bool is_needed) {
  Pack<T, kCount> pack{};
  if (is_needed) pack = load<kCount>(from);
  return pack;
}

// Left to itself, ptxas gives masked loads the same registers, so that each waits for the last.
RK_DEVICE void keep_loads_above() {
#ifndef RINGKERNEL_CPU
  __syncwarp(__activemask());
#endif
}

// For weights, which do not change while a kernel runs. They take no room in the L1 cache.
template <int kCount, class T>
RK_DEVICE Pack<T, kCount> stream(const T* from) {
#ifndef RINGKERNEL_CPU
  if constexpr (sizeof(Pack<T, kCount>) == 16) {
    Pack<u32, 4> words;
    asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
                 : "l"(from));
    return bit_cast<Pack<T, kCount>>(words);
  }
#endif
  return load<kCount>(from);
}
template <class T>
RK_DEVICE void store(T* to, T a, T b, T c, T d) {
  *(Pack<T, 4>*)to = {{a, b, c, d}};
}

// A value of up to four bytes, as a slot or a cell has it.
template <class T>
RK_DEVICE float to_slot(T value) {
  return bit_cast<float>(u32(value));
}
RK_DEVICE float to_slot(float value) { return value; }
template <class T>
RK_DEVICE T from_slot(float slot) {
  return T(bit_cast<u32>(slot));
}
template <>
RK_DEVICE float from_slot<float>(float slot) {
  return slot;
}

// Two halves in one slot. Taking them out is not to be done once and for all, in more registers.
RK_DEVICE float paired(u16 low, u16 high = 0) { return bit_cast<float>(low | u32(high) << 16); }
RK_DEVICE u32 pair_in(float slot) { return settled(bit_cast<u32>(slot)); }

template <int kCount>
RK_DEVICE void clear(float* slots) {
  RK_UNROLL
  for (int n = 0; n < kCount; ++n) slots[n] = 0;
}

// Asks for `kEnd - kFirst` bytes of an array to be brought to the L2 cache: each block for the same
// part of its own share. Calls with different numbers start on different warps, from the last.
template <u64 kBytes, u64 kFirst, u64 kEnd, u32 kNumber>
RK_DEVICE void bring_near(const void* array, int thread) {
#ifndef RINGKERNEL_CPU
  constexpr u32 kLine = 128, kThreads = rk_shape::kThreads, kAll = rk_shape::kBlocks * kLine;
  constexpr u32 kLines = (kBytes + kLine - 1) / kLine, kShare = (kBytes + kAll - 1) / kAll;
  constexpr u32 kFrom = (kFirst + kAll - 1) / kAll, kTo = (kEnd + kAll - 1) / kAll;
  const u32 own = kThreads - 1 - (thread + kNumber * kWarp) % kThreads;
  RK_UNROLL
  for (u32 first = kFrom; first < kTo; first += kThreads) {
    const u32 line = blockIdx.x * kShare + first + own;
    if (first + own < kTo && line < kLines)
      asm volatile("prefetch.global.L2 [%0];" ::"l"((const u8*)array + u64(line) * kLine));
  }
#endif
}

template <class T>
RK_DEVICE T across(T value, int by) {
  if constexpr (sizeof(T) < 4) {
    return T(__shfl_xor_sync(kAllLanes, int(value), by));
  } else {
    return __shfl_xor_sync(kAllLanes, value, by);
  }
}

// Combines what the lanes of a team have for each element of a tile. While there are elements to
// share out, each half of the team takes half of them, which saves shuffles. So with n as the
// lesser of the lanes and the elements, `parts[j]` is then element `j * n + lane % n`.
template <int kLanes, class T, int kCount, class Combine>
RK_DEVICE void fold(T (&parts)[kCount], int lane, Combine combine) {
  RK_UNROLL
  for (int by = 1; by < kLanes; by *= 2) {
    const bool is_upper = lane & by;
    RK_UNROLL
    for (int j = 0; j < most(1, kCount / (2 * by)); ++j) {
      const T lower = parts[2 * j], upper = parts[by < kCount ? 2 * j + 1 : 0];
      parts[j] = combine(is_upper ? upper : lower, across(is_upper ? lower : upper, by));
    }
  }
}

}  // namespace rk::graph
