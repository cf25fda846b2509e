// The scalar part of CUDA's half-precision header, for the CPU backend.
#pragma once

#include <math.h>

struct __half {
  unsigned short bits;

  __half() = default;
  // Rounds to the nearest value, ties to even.
  __half(double value) {
    const unsigned sign = signbit(value) ? 0x8000 : 0;
    const double size = fabs(value);
    if (!(size < 65520)) {
      bits = sign | (isnan(value) ? 0x7E00 : 0x7C00);
      return;
    }
    const int exponent = size < 0x1p-14 ? -14 : ilogb(size);
    // A significand that rounds up to 2048 carries into the exponent, as it should.
    bits = sign | (((exponent + 14) << 10) + unsigned(nearbyint(ldexp(size, 10 - exponent))));
  }
  operator float() const {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = exponent == 31  ? (fraction ? NAN : INFINITY)
                       : exponent == 0 ? ldexpf(fraction, -24)
                                       : ldexpf(fraction + 1024, exponent - 25);
    return bits & 0x8000 ? -size : size;
  }
};
using half = __half;

#define RK_HALF_OPERATOR(symbol, name)                                                     \
  inline __half operator symbol(__half a, __half b) { return double(a) symbol double(b); } \
  inline __half& operator symbol## = (__half & a, __half b) { return a = a symbol b; }     \
  inline __half name(__half a, __half b) { return a symbol b; }
RK_HALF_OPERATOR(+, __hadd)
RK_HALF_OPERATOR(-, __hsub)
RK_HALF_OPERATOR(*, __hmul)
RK_HALF_OPERATOR(/, __hdiv)
#undef RK_HALF_OPERATOR

inline __half operator-(__half a) { return -double(a); }
inline __half __hneg(__half a) { return -a; }
inline __half __habs(__half a) { return fabs(double(a)); }
inline __half __hfma(__half a, __half b, __half c) { return double(a) * double(b) + double(c); }
inline __half __hmin(__half a, __half b) { return fmin(double(a), double(b)); }
inline __half __hmax(__half a, __half b) { return fmax(double(a), double(b)); }
inline float __half2float(__half a) { return a; }
inline __half __float2half(float a) { return a; }
inline __half __float2half_rn(float a) { return a; }
inline __half __double2half(double a) { return a; }
inline unsigned short __half_as_ushort(__half a) { return a.bits; }
inline __half __ushort_as_half(unsigned short bits) {
  __half a;
  a.bits = bits;
  return a;
}
