// Checked mode. ringkernel/_compiler/checks.py turns `a[i]` into `rk::checked(a, code)[i]`, and
// puts RK_USE or RK_WRITE around each use of memory that threads share.
#pragma once

#include "outcome.cuh"
#include "types.cuh"

namespace rk {

// The block's, for code that has no `ctx`.
RK_DEVICE Outcome*& checked_outcome() {
  __shared__ Outcome* outcome;
  return outcome;
}

// Fails the message, and gives somewhere harmless to read or write. A large element is an array or
// a record, of which a first one always exists.
template <class T>
RK_DEVICE T& astray(T* first, int code) {
  checked_outcome()->fail(code);
  if constexpr (sizeof(T) > (64 << 10)) return *first;
  alignas(wire::kUnitBytes) static u8 sink[least<u64>(sizeof(T), 64 << 10)];
  return *(T*)sink;
}

template <class T>
struct CheckedArray {
  T* first;
  long long length;
  int code;

  RK_DEVICE T& operator[](long long i) const {
    return i >= 0 && i < length ? first[i] : astray(first, code);
  }
};

template <class T, u32 kAxes>
struct CheckedTensor : CheckedArray<T> {
  const Tensor<T, kAxes>& tensor;

  template <class... Index>
  RK_DEVICE T& operator()(Index... index) const {
    int axis = 0;
    const bool is_inside = ((u64((long long)index) < u64(tensor.shape(axis++))) && ...);
    return is_inside ? tensor(index...) : astray(this->first, this->code);
  }
};

template <class T, u64 N>
RK_DEVICE CheckedArray<T> check(T (&array)[N], int code, int) {
  return {array, N, code};
}
template <class T, u32 N>
RK_DEVICE CheckedArray<T> check(Vector<T, N>& vector, int code, int) {
  return {vector.data(), vector.size(), code};
}
template <class T, u32 N>
RK_DEVICE CheckedArray<const T> check(const Vector<T, N>& vector, int code, int) {
  return {vector.data(), vector.size(), code};
}
template <class T, u32 kAxes>
RK_DEVICE CheckedTensor<T, kAxes> check(const Tensor<T, kAxes>& tensor, int code, int) {
  return {{tensor.data(), tensor.size(), code}, tensor};
}
template <class T, u32 kAxes>
RK_DEVICE CheckedTensor<T, kAxes> check(Tensor<T, kAxes>& tensor, int code, int) {
  return {{tensor.data(), tensor.size(), code}, tensor};
}
// Anything else has no bounds to check. A long makes this the last resort.
template <class T>
RK_DEVICE T& check(T& other, int, long) {
  return other;
}

template <class T>
RK_DEVICE decltype(auto) checked(T&& indexed, int code) {
  return check(indexed, code, 0);
}

}  // namespace rk

// Only the CPU backend looks for races.
#if defined(RINGKERNEL_CPU) && !defined(RK_WITHOUT_RACES)
#include "cpu/races.h"
#define RK_FIND_RACES(is_grid) const ::rk::races::Scope rk_races(ctx, is_grid);
#define RK_USE(location, kind, extent, ...) \
  (::rk::races::use(location, ::rk::races::kind, ::rk::races::extent, __VA_ARGS__))
#define RK_WRITE(location, ...) (::rk::races::Write(location)(__VA_ARGS__))
#else
#define RK_FIND_RACES(is_grid)
#define RK_USE(location, kind, extent, ...) __VA_ARGS__
#define RK_WRITE(location, ...) __VA_ARGS__
#endif
