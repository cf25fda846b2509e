// Ops in which an element's result depends on that element alone. `out` may be an input.
#pragma once

#include "part.cuh"

namespace rk::ops {

RK_DEVICE float relu(float x) { return x < 0 ? 0 : x; }  // Unlike fmaxf, this keeps a NaN.
RK_DEVICE float sigmoid(float x) { return __fdividef(1, 1 + expf(-x)); }
RK_DEVICE float gelu(float x) { return 0.5f * x * (1 + erff(0.70710678f * x)); }
RK_DEVICE float gelu_tanh(float x) {
  return 0.5f * x * (1 + tanhf(0.79788456f * x * (1 + 0.044715f * x * x)));
}
RK_DEVICE float standardise(float x, float mean, float variance, float eps) {
  return (x - mean) * rsqrtf(variance + eps);
}

namespace routines {

// out[i] = function(x[i], other[i]) from `begin` to `end`, in whole packs of `kWide`. `fetch` gives
// the others for the pack at an index.
template <u32 kWide, u32 kDeep = 4, class P, class T, class Fetch, class Function>
RK_DEVICE void each(P part, const T* x, T* out, i64 begin, i64 end, Fetch fetch,
                    Function function) {
  constexpr u32 kStep = kWide * P::kThreads, kSpan = kDeep * kStep;
  RK_NO_UNROLL
  for (i64 first = begin + part.index * kSpan + kWide * threadIdx.x; first < end;
       first += part.count * kSpan) {
    const u32 left = u32(least<i64>(end - first, kSpan));
    // All loads come before the first store, which for all the compiler knows could change them.
    Pack<T, kWide> packs[kDeep] = {};
    decltype(fetch(first)) others[kDeep] = {};
    RK_UNROLL
    for (u32 k = 0; k < kDeep; ++k) {
      if (k * kStep >= left) continue;
      packs[k] = pack_at<kWide>(x + first + k * kStep);
      others[k] = fetch(first + k * kStep);
    }
    RK_UNROLL
    for (u32 k = 0; k < kDeep; ++k) {
      RK_UNROLL
      for (u32 i = 0; i < kWide; ++i) packs[k].at[i] = T(function(packs[k][i], others[k][i]));
      if (k * kStep < left) pack_at<kWide>(out + first + k * kStep) = packs[k];
    }
  }
}

template <class P, class T, class Function>
RK_DEVICE void transform(P part, const T* x, T* out, i64 n, Function function) {
  const auto nothing = [](i64) { return Pack<float>{}; };
  const auto apply = [&](float value, float) { return function(value); };
  const i64 packed = is_aligned(x) && is_aligned(out) ? n & -i64(kPack) : 0;
  each<kPack>(part, x, out, 0, packed, nothing, apply);
  each<1>(part, x, out, packed, n, nothing, apply);
}

template <class P, class T, float (&kFunction)(float)>
RK_DEVICE void unary(P part, const T* x, T* out, i64 n) {
  transform(part, x, out, n, [](float value) { return kFunction(value); });
}

template <class P, class T, class Operation>
RK_DEVICE void with_number(P part, const T* a, float b, T* out, i64 n) {
  transform(part, a, out, n, [&](float value) { return Operation::combine(value, b); });
}

// `b` repeats after `period` elements.
template <class P, class T, class Operation>
RK_DEVICE void binary(P part, const T* a, const T* b, T* out, i64 n, i64 period) {
  const auto combine = [](float x, float y) { return Operation::combine(x, y); };
  const auto place = [&](i64 at) { return b + (period == n ? at : at % period); };
  const bool aligned = is_aligned(a) && is_aligned(out) && is_aligned(b, period == n ? 0 : period);
  const i64 packed = aligned ? n & -i64(kPack) : 0;
  if (period == n) {
    each<kPack>(part, a, out, 0, packed, [&](i64 at) { return pack_at<kPack>(b + at); }, combine);
  } else {
    each<kPack>(
        part, a, out, 0, packed, [&](i64 at) { return pack_at<kPack>(place(at)); }, combine);
  }
  each<1>(part, a, out, packed, n, [&](i64 at) { return pack_at<1>(place(at)); }, combine);
}

}  // namespace routines
}  // namespace rk::ops
