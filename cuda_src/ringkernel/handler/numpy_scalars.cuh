// What translated Python calls, where C++'s own operators give other results than NumPy's.
//
// Pickles and actor files hold translations, so every name that one has used must stay.
#pragma once

#include "../platform.cuh"

namespace rk::py {

template <class T>
constexpr bool kIsSigned = T(-1) < T(0);
template <class T>
constexpr bool kIsFloat = T(0.5) != T(0);

// A 16-bit result is worked out in 32 bits, and the compiler is kept from narrowing that: where it
// negates in 16 bits and then widens, CUDA 13.0 makes 32768 of -(-32768).
template <class T>
RK_DEVICE T wrapped(u64 value) {
  return sizeof(T) == 2 ? T(opaque(u32(value))) : T(value);
}

// Integers wrap. A product of floats is rounded, and never fused with a sum.
template <class T>
RK_DEVICE T add(T a, T b) {
  return wrapped<T>(u64(a) + u64(b));
}
template <class T>
RK_DEVICE T subtract(T a, T b) {
  return wrapped<T>(u64(a) - u64(b));
}
template <class T>
RK_DEVICE T multiply(T a, T b) {
  return wrapped<T>(u64(a) * u64(b));
}
RK_DEVICE float multiply(float a, float b) { return __fmul_rn(a, b); }
RK_DEVICE double multiply(double a, double b) { return __dmul_rn(a, b); }

template <class T>
RK_DEVICE T negative(T a) {
  return subtract(T(0), a);
}
template <class T>
RK_DEVICE T absolute(T a) {
  return a < 0 ? negative(a) : a;
}
template <class T>
RK_DEVICE T sign(T a) {
  return a != a ? a : T((a > 0) - (a < 0));
}

// An integer divided by zero gives zero.
template <class T>
RK_DEVICE T truncated_remainder(T a, T b) {
  return b == 0 || (kIsSigned<T> && b == T(-1)) ? 0 : a % b;
}

// It has the divisor's sign.
template <class T>
RK_DEVICE T remainder(T a, T b) {
  T rest;
  if constexpr (kIsFloat<T>) {
    if ((rest = fmod(a, b)) == 0) return copysign(T(0), b);
  } else {
    rest = truncated_remainder(a, b);
  }
  return rest != 0 && (rest < 0) != (b < 0) ? T(rest + b) : rest;
}

template <class T>
RK_DEVICE T floor_divide(T a, T b) {
  if constexpr (kIsFloat<T>) {
    if (b == 0) return a / b;
    // By way of the exact remainder, so that the two agree where a / b rounds up to a whole number.
    const T rest = fmod(a, b), near = (a - rest) / b - T(rest != 0 && (rest < 0) != (b < 0));
    if (near == 0) return copysign(T(0), a / b);
    return floor(near) + T(near - floor(near) > T(0.5));
  } else {
    if (b == 0) return 0;
    if (kIsSigned<T> && b == T(-1)) return negative(a);
    return T(a / b - (a % b != 0 && (a < 0) != (b < 0)));
  }
}

// Of integers. NumPy refuses a negative exponent; here that gives zero.
template <class T>
RK_DEVICE T power(T base, T exponent) {
  T result = exponent >= 0;
  for (; exponent > 0; exponent >>= 1, base = multiply(base, base))
    if (exponent & 1) result = multiply(result, base);
  return result;
}

template <class T>
RK_DEVICE T left_shift(T a, T by) {
  return u64(by) < 8 * sizeof(T) ? T(u64(a) << by) : T(0);
}
template <class T>
RK_DEVICE T right_shift(T a, T by) {
  return u64(by) < 8 * sizeof(T) ? T(a >> by) : T(a < 0 ? -1 : 0);
}

// These pass a NaN on. Python's own min and max are `least` and `most`.
template <class T>
RK_DEVICE T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}
template <class T>
RK_DEVICE T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}

// Less than, equal to or more than zero, as `a` is to `b`.
RK_DEVICE int order(long long a, u64 b) { return a < 0 || u64(a) < b ? -1 : u64(a) > b; }

// The lesser of these fits the one type, and the greater the other.
RK_DEVICE long long least_of_signs(long long a, u64 b) {
  return order(a, b) < 0 ? a : (long long)b;
}
RK_DEVICE u64 most_of_signs(long long a, u64 b) { return order(a, b) > 0 ? u64(a) : b; }

RK_DEVICE long long from_start(long long index, long long length) {
  return index < 0 ? index + length : index;
}

template <class Pointer>
struct ElementOf;
template <class T>
struct ElementOf<T*> {
  using Type = T;
};

template <class T>
RK_DEVICE void copy(T& to, const T& from) {
  to = from;
}
template <class T, u64 N>
RK_DEVICE void copy(T (&to)[N], const T (&from)[N]) {
  for (u64 i = 0; i < N; ++i) copy(to[i], from[i]);
}

template <class T>
RK_DEVICE void swap(T& a, T& b) {
  const T first = a;
  a = b;
  b = first;
}
template <class T, u64 N>
RK_DEVICE void swap(T (&a)[N], T (&b)[N]) {
  for (u64 i = 0; i < N; ++i) swap(a[i], b[i]);
}

// A copy of a field that is about to be replaced, for the names that still refer to it.
template <class T>
struct Kept {
  T value;

  RK_DEVICE explicit Kept(const T& field) { copy(value, field); }
  // The copy of a part of that field.
  template <class Part>
  RK_DEVICE Part& of(Part& part, const T& field) {
    return *(Part*)((u8*)&value + ((const u8*)&part - (const u8*)&field));
  }
};

}  // namespace rk::py
