// What the routines share. A routine is one step of an op, cut into parts that need nothing from
// each other. A whole block runs a part, so the same routine serves a handler, a message and a
// launch.
#pragma once

#include "../ringkernel/handler/reduce.cuh"

namespace rk::ops {

using i64 = long long;

// Part `index` of `count`. Any count gives the same result. `workspace` is shared memory.
template <u32 kBlockThreads, u32 kWorkspaceBytes = 0>
struct Part {
  static constexpr u32 kThreads = kBlockThreads, kBytes = kWorkspaceBytes;
  i64 index, count;
  void* workspace;

  template <class Layout>
  RK_DEVICE Layout& claim() const {
    static_assert(sizeof(Layout) <= kBytes, "the workspace is too small for this op");
    return *(Layout*)workspace;
  }
};

constexpr i64 pieces(i64 whole, i64 each) { return (whole + each - 1) / each; }

// The type that arithmetic on T is done in.
template <class T>
struct Widened {
  using Type = float;
};
template <>
struct Widened<double> {
  using Type = double;
};
template <class T>
using Wide = typename Widened<T>::Type;

constexpr u32 kPack = 4;

// What one thread moves at a time.
template <class T, u32 kWide = kPack>
struct alignas(least<u64>(kWide * sizeof(T), 16)) Pack {
  T at[kWide];
  RK_DEVICE Wide<T> operator[](u32 k) const { return Wide<T>(at[k]); }
};

template <u32 kWide, class T>
RK_DEVICE const Pack<T, kWide>& pack_at(const T* first) {
  return *(const Pack<T, kWide>*)first;
}
template <u32 kWide, class T>
RK_DEVICE Pack<T, kWide>& pack_at(T* first) {
  return *(Pack<T, kWide>*)first;
}

// Whether rows that are `stride` apart can be moved in packs.
template <class T>
RK_DEVICE bool is_aligned(const T* first, i64 stride = 0) {
  return u64(first) % alignof(Pack<T>) == 0 && stride % kPack == 0;
}

// Elements from the `left`th on are not touched, and read as zero.
template <class T>
RK_DEVICE Pack<T> load(const T* from, i64 left, bool aligned) {
  if (aligned && left >= kPack) return *(const Pack<T>*)from;
  Pack<T> pack;
  RK_UNROLL
  for (u32 k = 0; k < kPack; ++k) pack.at[k] = k < left ? from[k] : T(0.f);
  return pack;
}

// The least power of two from `wanted` on, but no more than `limit`.
RK_DEVICE u32 power_of_two(i64 wanted, u32 limit) {
  return wanted >= limit ? limit : wanted <= 1 ? 1 : 1u << (32 - __clz(int(wanted - 1)));
}

// Over each run of `lanes` lanes, a power of two. All of them get the same bits.
template <class Operation, class T>
RK_DEVICE T across_lanes(T value, u32 lanes) {
  RK_UNROLL
  for (u32 by = kWarp / 2; by; by /= 2)
    if (by < lanes) value = Operation::combine(value, __shfl_xor_sync(kAllLanes, value, by));
  return value;
}

// A pack for each thread, in shared memory. Whoever uses it ends with a barrier.
template <u32 kThreads, class T>
RK_DEVICE Pack<T>* pack_for_each_thread() {
  __shared__ Pack<T> packs[kThreads];
  return packs;
}

}  // namespace rk::ops
