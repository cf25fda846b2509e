// Ops in which an element's result depends on that element alone. `out` may be an input.
#pragma once

#include "part.cuh"

namespace rk::ops {

RK_DEVICE float relu(float x) { return x < 0 ? 0 : x; }  // Unlike fmaxf, this keeps a NaN.
RK_DEVICE float sigmoid(float x) { return 1 / (1 + expf(-x)); }
RK_DEVICE float gelu(float x) { return 0.5f * x * (1 + erff(0.70710678f * x)); }
RK_DEVICE float gelu_tanh(float x) {
  return 0.5f * x * (1 + tanhf(0.79788456f * x * (1 + 0.044715f * x * x)));
}
RK_DEVICE float standardise(float x, float mean, float variance, float eps) {
  return (x - mean) * rsqrtf(variance + eps);
}

namespace routines {

// out[i] = function(x[i], other[i]), where `fetch` gives the others for the pack at an index.
template <u32 kDeep = 4, class P, class T, class Fetch, class Function>
RK_DEVICE void each(P part, const T* x, T* out, i64 n, Fetch fetch, Function function) {
  constexpr u32 kStep = kPack * P::kThreads;
  const bool aligned = is_aligned(x) && is_aligned(out);
  RK_NO_UNROLL
  for (i64 first = part.index * kDeep * kStep + kPack * threadIdx.x; first < n;
       first += part.count * kDeep * kStep) {
    // All loads come before the first store, which for all the compiler knows could change them.
    Pack<T> packs[kDeep] = {};
    decltype(fetch(first)) others[kDeep] = {};
    RK_UNROLL
    for (u32 k = 0; k < kDeep; ++k) {
      const i64 at = first + k * kStep;
      if (at >= n) break;
      packs[k] = load(x + at, n - at, aligned);
      others[k] = fetch(at);
    }
    RK_UNROLL
    for (u32 k = 0; k < kDeep; ++k) {
      const i64 at = first + k * kStep;
      if (at >= n) break;
      RK_UNROLL
      for (u32 i = 0; i < kPack; ++i) packs[k].at[i] = T(function(packs[k][i], others[k][i]));
      store(out + at, packs[k], n - at, aligned);
    }
  }
}

template <class P, class T, float (&kFunction)(float)>
RK_DEVICE void unary(P part, const T* x, T* out, i64 n) {
  each(
      part, x, out, n, [](i64) { return Pack<float>{}; },
      [](float value, float) { return kFunction(value); });
}

// `b` repeats after `period` elements.
template <class P, class T, class Operation>
RK_DEVICE void binary(P part, const T* a, const T* b, T* out, i64 n, i64 period) {
  const bool aligned = is_aligned(b, period == n ? 0 : period);
  const auto fetch = [&](i64 at) {
    if (period != n) at %= period;
    if (aligned) return load(b + at, period - at, true);
    Pack<T> pack;
    RK_UNROLL
    for (u32 k = 0; k < kPack; ++k, at = at + 1 == period ? 0 : at + 1) pack.at[k] = b[at];
    return pack;
  };
  each(part, a, out, n, fetch, [](float x, float y) { return Operation::combine(x, y); });
}

template <class P, class T, class Operation>
RK_DEVICE void with_number(P part, const T* a, float b, T* out, i64 n) {
  each(
      part, a, out, n, [](i64) { return Pack<float>{}; },
      [&](float x, float) { return Operation::combine(x, b); });
}

}  // namespace routines
}  // namespace rk::ops
