// The operations of a reduction, and a block's reduction. Values are always combined in one order,
// so a result depends on the number of threads and never on their timing.
#pragma once

#include "outcome.cuh"

namespace rk {

template <u32 kBytes>
struct Unsigned {
  static_assert(kBytes == 4, "a reduction takes 32- or 64-bit integers or floats");
  using Type = u32;
};
template <>
struct Unsigned<8> {
  using Type = u64;
};
template <class T>
using Bits = typename Unsigned<sizeof(T)>::Type;

template <class To, class From>
RK_DEVICE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
RK_DEVICE T highest() {
  if constexpr (T(0.5) != 0) return T(bit_cast<float>(0x7f800000));
  return T(~Bits<T>(0) >> (T(-1) < 0));
}
template <class T>
RK_DEVICE T lowest() {
  return T(0.5) != 0 ? -highest<T>() : T(-1) - highest<T>();
}

// An operation is a function, so that `rk::sum` can be given as an argument. A NaN wins a minimum
// and a maximum, as in NumPy. The bitwise ones take a float's bits.
#define RK_OPERATION(name, neutral, combined) \
  struct name##_t {                           \
    template <class T>                        \
    static RK_DEVICE T identity() {           \
      return neutral;                         \
    }                                         \
    template <class T>                        \
    static RK_DEVICE T combine(T a, T b) {    \
      return combined;                        \
    }                                         \
  };                                          \
  RK_DEVICE name##_t name() { return {}; }
#define RK_BITWISE(symbol) bit_cast<T>(bit_cast<Bits<T>>(a) symbol bit_cast<Bits<T>>(b))
RK_OPERATION(sum, T(0), a + b)
RK_OPERATION(product, T(1), a* b)
RK_OPERATION(min, highest<T>(), b < a || b != b ? b : a)
RK_OPERATION(max, lowest<T>(), a < b || b != b ? b : a)
RK_OPERATION(bit_and, bit_cast<T>(~Bits<T>(0)), RK_BITWISE(&))
RK_OPERATION(bit_or, T(0), RK_BITWISE(|))
RK_OPERATION(bit_xor, T(0), RK_BITWISE(^))
#undef RK_BITWISE
#undef RK_OPERATION

// A barrier inside a body. Warps that have returned from the body wait in `finish_body`, where they
// count as arrived, just as warps that have left an ordinary kernel do. Part of a warp cannot do
// that: the GPU holds its lanes where the paths join, until the rest of the warp is there too.
RK_DEVICE bool sync_body() { return barrier_count(false) == 0; }

// A barrier that needs every thread of the block.
RK_DEVICE void muster(Outcome& outcome) {
  if (!sync_body()) outcome.mark(Outcome::kStranded);
}

// A body with no barrier in it gets the plain one, which is measurably faster.
template <bool kMayReturn>
RK_DEVICE void finish_body() {
  mark_returned(true);
  if (kMayReturn) {
    while (barrier_count(true) != blockDim.x) {
    }
  } else {
    __syncthreads();
  }
  mark_returned(false);
}

// Lane 0 gets the result.
template <class Operation, class T>
RK_DEVICE T reduce_warp(T value) {
  RK_UNROLL
  for (u32 by = kWarp / 2; by; by /= 2)
    value = Operation::combine(value, __shfl_down_sync(kAllLanes, value, by));
  return value;
}

// Every thread gets the result. It is also a barrier.
template <class Operation, u32 kThreads, class T>
RK_DEVICE T reduce_block(T value, Outcome& outcome) {
  constexpr u32 kWarps = kThreads / kWarp;
  __shared__ T of_warp[kWarps];
  const u32 lane = threadIdx.x % kWarp;
  value = reduce_warp<Operation>(value);
  if (lane == 0) of_warp[threadIdx.x / kWarp] = value;
  muster(outcome);
  if constexpr (kWarps <= 8) {
    value = of_warp[0];
    RK_UNROLL
    for (u32 warp = 1; warp < kWarps; ++warp) value = Operation::combine(value, of_warp[warp]);
  } else {
    value = lane < kWarps ? of_warp[lane] : Operation::template identity<T>();
    value = __shfl_sync(kAllLanes, reduce_warp<Operation>(value), 0);
  }
  sync_body();
  return value;
}

}  // namespace rk
