// A message as a C struct, and as a payload: wire.h has the Vectors' unused elements cut out.
#pragma once

#include <cstring>
#include <vector>

#include "host.h"

namespace rk::client {

struct Layout {
  struct Vector {
    u32 offset, element_bytes, max_length;

    // With its head.
    u32 bytes_for(u32 length) const {
      return wire::kUnitBytes + round_up(length * element_bytes, wire::kUnitBytes);
    }
    u32 end() const { return offset + bytes_for(max_length); }
  };

  u32 bytes;
  std::vector<Vector> vectors;  // By offset.

  static u32 length_at(const u8* head) {
    u32 length;
    std::memcpy(&length, head, sizeof length);
    return length;
  }

  const Vector* too_long_in(const u8* value) const {
    for (const Vector& vector : vectors)
      if (length_at(value + vector.offset) > vector.max_length) return &vector;
    return nullptr;
  }

  // Returns the payload's size.
  u32 pack(const u8* value, u8* payload) const {
    u32 from = 0, to = 0;
    for (const Vector& vector : vectors) {
      const u32 count = vector.offset + used(vector, value + vector.offset) - from;
      std::memcpy(payload + to, value + from, count);
      // The kernel keeps a flag behind the length, where a C struct has only a gap.
      std::memset(payload + to + (vector.offset - from) + 4, 0, wire::kUnitBytes - 4);
      from = vector.end();
      to += count;
    }
    std::memcpy(payload + to, value + from, bytes - from);
    return to + bytes - from;
  }

  // Makes the struct of a payload, in place. `cut` bytes were left out before the Vector `first`.
  void unpack(u8* value, size_t first = 0, u32 cut = 0) const {
    if (first == vectors.size()) return;
    const Vector& vector = vectors[first];
    cut += vector.bytes_for(vector.max_length) - used(vector, value + vector.offset - cut);
    // What follows this Vector, to the end of the next one's elements. The later parts move first.
    u32 end = bytes;
    if (first + 1 < vectors.size()) {
      const Vector& next = vectors[first + 1];
      end = next.offset + used(next, value + next.offset - cut);
    }
    unpack(value, first + 1, cut);
    std::memmove(value + vector.end(), value + vector.end() - cut, end - vector.end());
  }

 private:
  static u32 used(const Vector& vector, const u8* head) {
    return vector.bytes_for(std::min(length_at(head), vector.max_length));
  }
};

}  // namespace rk::client
