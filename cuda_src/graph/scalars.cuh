// The functions of single elements that _lowering/graph/scalars.py names, where C++'s own differ.
#pragma once

#include "../ringkernel/handler/numpy_scalars.cuh"

#ifdef RINGKERNEL_CPU
#include <cuda_fp16.h>
#endif

namespace rk::graph {

using py::kIsFloat;

// Integers wrap. A product is fused with a sum only by `multiply_add`. Left to the compiler, that
// could differ between block 0's code and the others', and their copies of a value would too.
using py::multiply;
template <class T>
RK_DEVICE T add(T a, T b) {
  if constexpr (kIsFloat<T>) return a + b;
  return py::add(a, b);
}
template <class T>
RK_DEVICE T subtract(T a, T b) {
  if constexpr (kIsFloat<T>) return a - b;
  return py::subtract(a, b);
}
template <class T>
RK_DEVICE T multiply_add(T a, T b, T c) {
  if constexpr (kIsFloat<T>) {
    return fma(a, b, c);
  } else {
    return add(multiply(a, b), c);
  }
}
template <class T>
RK_DEVICE T negative(T a) {
  if constexpr (kIsFloat<T>) return -a;
  return py::negative(a);
}
template <class T>
RK_DEVICE T absolute(T a) {
  if constexpr (kIsFloat<T>) return fabs(a);
  return py::absolute(a);
}

template <class T>
RK_DEVICE T invert(T a) {
  return T(~a);
}
RK_DEVICE bool invert(bool a) { return !a; }

// These pass a NaN on.
using py::maximum, py::minimum;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
RK_DEVICE float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
RK_DEVICE float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

template <class T>
RK_DEVICE T truncated_remainder(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return fmod(a, b);
  } else {
    return py::truncated_remainder(a, b);
  }
}

// Exporters make a weight even of the 2 of a square. A negative power of an integer is rounded
// toward zero.
template <class T>
RK_DEVICE T power(T base, T exponent) {
  if constexpr (kIsFloat<T>) {
    return exponent == 2 ? multiply(base, base) : pow(base, exponent);
  } else {
    T result = exponent >= 0 || base == 1 || base == T(-1);
    // Every lane takes as many turns: see `assist` in handlers.cuh.
    RK_UNROLL
    for (u32 bit = 0; bit < 8 * sizeof(T); ++bit, base = multiply(base, base))
      if (exponent >> bit & 1) result = multiply(result, base);
    return result;
  }
}

// Threefry-2x32 with 20 rounds. The low half of each number is its first word.
RK_DEVICE u64 threefry(u64 key, u64 counter) {
  const u32 keys[] = {u32(key), u32(key >> 32), u32(key) ^ u32(key >> 32) ^ 0x1BD11BDAu};
  u32 a = u32(counter) + keys[0], b = u32(counter >> 32) + keys[1];
  const auto mix = [&](const int bits) {
    a += b;
    b = (b << bits | b >> (32 - bits)) ^ a;
  };
  RK_UNROLL
  for (int n = 1; n <= 5; ++n) {
    mix(n % 2 ? 13 : 17);
    mix(n % 2 ? 15 : 29);
    mix(n % 2 ? 26 : 16);
    mix(n % 2 ? 6 : 24);
    a += keys[n % 3];
    b += keys[(n + 1) % 3] + n;
  }
  return u64(b) << 32 | a;
}

RK_DEVICE float from_bfloat16(u16 bits) { return bit_cast<float>(u32(bits) << 16); }
RK_DEVICE u16 to_bfloat16(float x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  const u32 bits = bit_cast<u32>(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}
#ifdef RINGKERNEL_CPU
RK_DEVICE float from_float16(u16 bits) { return bit_cast<__half>(bits); }
RK_DEVICE u16 to_float16(float x) { return bit_cast<u16>(__half(x)); }
#else
RK_DEVICE float from_float16(u16 bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
RK_DEVICE u16 to_float16(float x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
#endif

RK_DEVICE float inverse_root(float x) { return rsqrtf(x); }
RK_DEVICE double inverse_root(double x) { return rsqrt(x); }
RK_DEVICE float sigmoid(float x) { return __fdividef(1, 1 + expf(-x)); }
RK_DEVICE double sigmoid(double x) { return 1 / (1 + exp(-x)); }

}  // namespace rk::graph
