// How a value of a message type maps to its payload, in which Vectors have no unused elements.
#pragma once

#include "../platform.cuh"

namespace rk {

struct __attribute__((aligned(wire::kUnitBytes), may_alias)) Unit {
  u32 words[4];
};
using Word = u32 __attribute__((may_alias));

// Copies with a whole block. Every thread issues several loads before its first store, because
// the speed of a copy from the host is set by the number of reads in flight.
template <u32 kThreads, u32 kBatch = (kThreads <= 256 ? 8 : 4)>
RK_DEVICE void copy_units(void* to, const void* from, u32 bytes) {
  const u32 count = round_up(bytes, sizeof(Unit)) / sizeof(Unit);
  RK_NO_UNROLL
  for (u32 first = threadIdx.x; first < count; first += kBatch * kThreads) {
    Unit units[kBatch];
    RK_UNROLL
    for (u32 k = 0; k < kBatch; ++k)
      if (first + k * kThreads < count) units[k] = ((const Unit*)from)[first + k * kThreads];
    RK_UNROLL
    for (u32 k = 0; k < kBatch; ++k)
      if (first + k * kThreads < count) ((Unit*)to)[first + k * kThreads] = units[k];
  }
}

template <u32 kThreads>
RK_DEVICE void zero_units(void* to, u32 bytes) {
  RK_NO_UNROLL
  for (u32 i = threadIdx.x; i * sizeof(Unit) < bytes; i += kThreads) ((Unit*)to)[i] = Unit{};
}

// A Vector at `kOffset` in a message type.
template <u32 kOffset, u32 kElementBytes, u32 kMax>
struct VectorAt {
  static constexpr u32 offset = kOffset, max = kMax;
  static constexpr u32 end(u32 length) {
    return kOffset + wire::kUnitBytes + round_up(length * kElementBytes, wire::kUnitBytes);
  }
};

// A message type of `kSize` bytes with its Vectors, in order of offset.
template <class T, u32 kSize, class... Vectors>
struct Payload {
  static_assert(kSize == 0 || sizeof(T) == kSize, "C++ and NumPy disagree on a layout");
  using Type = T;
  static constexpr u32 kBytes = kSize;
  static constexpr u32 kVectors = sizeof...(Vectors);
  // True if the payload is the start of the value, so that a handler can read it where it lands.
  static constexpr bool kContiguous =
      kVectors == 0 || (kVectors == 1 && ((Vectors::end(Vectors::max) == kSize) && ...));

  struct Lengths {
    u32 of[kVectors + 1];
  };

  // Calls piece(offset in the value, offset in the payload, bytes) for each run of bytes that
  // travels. Returns the size of the payload.
  template <class Piece>
  static RK_DEVICE u32 each_piece(const Lengths& lengths, Piece piece) {
    u32 from = 0, at = 0, index = 0;
    const auto up_to = [&](u32 end, u32 next) {
      if (end > from) piece(from, at, end - from);
      at += end - from;
      from = next;
    };
    (up_to(Vectors::end(lengths.of[index++]), Vectors::end(Vectors::max)), ...);
    up_to(kSize, kSize);
    return at;
  }

  static RK_DEVICE u32 size(const Lengths& lengths) {
    return each_piece(lengths, [](u32, u32, u32) {});
  }

  // Reads the lengths of a value that a handler has filled. False if a Vector overflowed.
  static RK_DEVICE bool measure(const void* value, Lengths& lengths, Lengths& touched) {
    bool fits = true;
    u32 index = 0;
    [[maybe_unused]] const auto read = [&](u32 offset, u32 max) {
      const Word* head = (const Word*)((const u8*)value + offset);
      lengths.of[index] = least<u32>(head[0], max);
      touched.of[index++] = least<u32>(most<u32>(head[0], head[1]), max);
      fits &= head[1] <= max;
    };
    (read(Vectors::offset, Vectors::max), ...);
    return fits;
  }

  // Only the part of a Vector that has been in use is zeroed again, so the rest must be untouched.
  static RK_DEVICE void expect_clean(const u8* value, const Lengths& touched) {
    [[maybe_unused]] u32 index = 0;
    (expect_zeroes(value + Vectors::end(touched.of[index++]), value + Vectors::end(Vectors::max)),
     ...);
  }

  // Reads the lengths of a payload that the host sent. False unless they add up to `bytes`.
  static RK_DEVICE bool parse(const void* payload, u32 bytes, Lengths& lengths) {
    u32 cut = 0, index = 0;
    [[maybe_unused]] const auto read = [&](auto vector) {
      using V = decltype(vector);
      if (V::offset - cut + wire::kUnitBytes > bytes) return false;
      const u32 length = lengths.of[index++] = *(const Word*)((const u8*)payload + V::offset - cut);
      cut += V::end(V::max) - V::end(length);
      return length <= V::max;
    };
    return (read(Vectors{}) && ...) && bytes == round_up(kSize - cut, 4);
  }
};

}  // namespace rk
