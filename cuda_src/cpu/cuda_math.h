// CUDA's vector types and the mathematical functions that the C library lacks.
#pragma once

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define RK_VECTORS(name, T)                                                     \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
  struct name##3 { T x, y, z; };                                                \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                    \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }            \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
RK_VECTORS(char, signed char)
RK_VECTORS(uchar, unsigned char)
RK_VECTORS(short, short)
RK_VECTORS(ushort, unsigned short)
RK_VECTORS(int, int)
RK_VECTORS(uint, unsigned)
RK_VECTORS(longlong, long long)
RK_VECTORS(ulonglong, unsigned long long)
RK_VECTORS(float, float)
RK_VECTORS(double, double)
#undef RK_VECTORS

// A NaN loses to a number, as in fmin and fmax.
template <class A, class B>
auto min(A a, B b) -> decltype(a + b) {
  const decltype(a + b) x = a, y = b;
  return y < x || x != x ? y : x;
}
template <class A, class B>
auto max(A a, B b) -> decltype(a + b) {
  const decltype(a + b) x = a, y = b;
  return x < y || x != x ? y : x;
}

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float normcdff(float x) { return erfcf(-x * float(M_SQRT1_2)) / 2; }
inline double normcdf(double x) { return erfc(-x * M_SQRT1_2) / 2; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline int __float2int_rn(float x) { return int(nearbyintf(x)); }

// The C library declares these names and does not export them.
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __sincosf sincosf
#define __powf powf
#define sinpif(x) float(sin(M_PI * (x)))
#define cospif(x) float(cos(M_PI * (x)))
#define sinpi(x) sin(M_PI * (x))
#define cospi(x) cos(M_PI * (x))

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed |= (x >> bit & 1) << (31 - bit);
  return reversed;
}

#define RK_SAME_BITS(name, To, From) \
  inline To name(From from) {        \
    To to;                           \
    memcpy(&to, &from, sizeof to);   \
    return to;                       \
  }
RK_SAME_BITS(__float_as_int, int, float)
RK_SAME_BITS(__float_as_uint, unsigned, float)
RK_SAME_BITS(__int_as_float, float, int)
RK_SAME_BITS(__uint_as_float, float, unsigned)
RK_SAME_BITS(__double_as_longlong, long long, double)
RK_SAME_BITS(__longlong_as_double, double, long long)
#undef RK_SAME_BITS
