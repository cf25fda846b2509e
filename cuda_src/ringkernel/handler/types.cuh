// The C++ side of the message types that C++ has no word for.
#pragma once

#include "../platform.cuh"

namespace rk {

// Up to N elements, stored in place. In a reply, new elements are zero.
template <class T, u32 N>
struct Vector {
  // Both are read by the dispatch loop; handlers use the functions below.
  u32 length_ = 0;
  u32 most_asked_ = 0;  // Tells an overflow, and how much of a reply needs zeroing again.
  alignas(wire::kUnitBytes) T data_[N];

  Vector() = default;
  RK_DEVICE Vector(const Vector& other) { *this = other; }
  RK_DEVICE Vector& operator=(const Vector& other) {
    resize(other.length_);
    for (u32 i = 0; i < length_; ++i) copy(data_[i], other.data_[i]);
    return *this;
  }

  RK_DEVICE int size() const { return int(length_); }
  RK_DEVICE bool empty() const { return length_ == 0; }
  static constexpr int max_size() { return int(N); }

  // A length past N is cut to N, and in a reply fails the message.
  // Threads may call this together if they all give the same length.
  RK_DEVICE void resize(u64 length) {
    length_ = u32(least<u64>(length, N));
    most_asked_ = most(most_asked_, u32(least<u64>(length, N + 1ull)));
  }
  RK_DEVICE void clear() { length_ = 0; }
  // For one thread at a time. False if the vector is full.
  RK_DEVICE bool push_back(const T& value) {
    const u32 at = length_;
    resize(at + 1ull);
    if (at < N) copy(data_[at], value);
    return at < N;
  }

  RK_DEVICE T& operator[](u32 i) { return data_[i]; }
  RK_DEVICE const T& operator[](u32 i) const { return data_[i]; }
  RK_DEVICE T* data() { return data_; }
  RK_DEVICE const T* data() const { return data_; }
  RK_DEVICE T* begin() { return data_; }
  RK_DEVICE const T* begin() const { return data_; }
  RK_DEVICE T* end() { return data_ + length_; }
  RK_DEVICE const T* end() const { return data_ + length_; }

 private:
  template <class E>
  static RK_DEVICE void copy(E& to, const E& from) {
    to = from;
  }
  template <class E, u64 M>
  static RK_DEVICE void copy(E (&to)[M], const E (&from)[M]) {
    for (u64 i = 0; i < M; ++i) copy(to[i], from[i]);
  }
};

// A view of a C-contiguous array in device or mapped memory. It cannot be assigned to: the host
// keeps an array alive for the message or the state field that it was given to, and no other.
template <class T, u32 kAxes>
struct Tensor {
  T* const data_;
  const long long shape_[kAxes];

  static constexpr int ndim() { return int(kAxes); }
  RK_DEVICE T* data() const { return as_global(data_); }
  RK_DEVICE long long shape(int axis) const { return shape_[axis]; }
  RK_DEVICE long long size() const {
    long long size = 1;
    for (long long length : shape_) size *= length;
    return size;
  }
  RK_DEVICE bool empty() const { return size() == 0; }

  RK_DEVICE T& operator[](long long i) const { return data()[i]; }
  template <class... Index>
  RK_DEVICE T& operator()(Index... index) const {
    static_assert(sizeof...(Index) == kAxes, "give a Tensor one index for each axis");
    long long at = 0;
    u32 axis = 0;
    ((at = at * shape_[axis++] + index), ...);
    return data()[at];
  }
  RK_DEVICE T* begin() const { return data(); }
  RK_DEVICE T* end() const { return data() + size(); }
};

// NumPy's complex64 and complex128, which are aligned as their parts are.
template <class T>
struct complex {
  T real, imag;

  complex() = default;
  constexpr complex(T re, T im = 0) : real(re), imag(im) {}
  template <class U>
  constexpr explicit complex(complex<U> z) : real(T(z.real)), imag(T(z.imag)) {}

  friend RK_DEVICE complex operator-(complex z) { return {-z.real, -z.imag}; }
  friend RK_DEVICE complex operator+(complex a, complex b) {
    return {a.real + b.real, a.imag + b.imag};
  }
  friend RK_DEVICE complex operator-(complex a, complex b) { return a + -b; }
  friend RK_DEVICE complex operator*(complex a, complex b) {
    return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
  }
  friend RK_DEVICE complex operator/(complex a, complex b) {
    // Scaled first, so that the square of a large or tiny divisor stays in range.
    const T scale = most(fabs(b.real), fabs(b.imag));
    const complex unit{b.real / scale, b.imag / scale}, top = a * conj(unit);
    return {top.real / norm(unit) / scale, top.imag / norm(unit) / scale};
  }
  friend RK_DEVICE bool operator==(complex a, complex b) {
    return a.real == b.real && a.imag == b.imag;
  }
  friend RK_DEVICE bool operator!=(complex a, complex b) { return !(a == b); }
  RK_DEVICE complex& operator+=(complex z) { return *this = *this + z; }
  RK_DEVICE complex& operator-=(complex z) { return *this = *this - z; }
  RK_DEVICE complex& operator*=(complex z) { return *this = *this * z; }
  RK_DEVICE complex& operator/=(complex z) { return *this = *this / z; }

  friend RK_DEVICE complex conj(complex z) { return {z.real, -z.imag}; }
  friend RK_DEVICE T norm(complex z) { return z.real * z.real + z.imag * z.imag; }
  friend RK_DEVICE T abs(complex z) { return hypot(z.real, z.imag); }
  friend RK_DEVICE T arg(complex z) { return atan2(z.imag, z.real); }
};

// Lets an array type be written before a name, like any other.
template <class T>
using Is = T;

// The type of a request, reply or state that the actor does not have.
struct None {};

}  // namespace rk
