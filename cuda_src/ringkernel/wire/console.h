// The format of what bodies print, shared by the GPU, the host and the CPU backend.
//
// A call of printf takes one slot of a ring in mapped host memory. Its text is the format, and then
// each argument as a letter for its kind and 8 bytes or a string. Strings end in a zero.
#pragma once

#include "wire.h"

namespace rk::wire {

// In device memory. The host sets `ring` before the kernel first runs.
struct Console {
  u64 ring, claimed, dropped;
};

struct ConsoleSlot {
  u64 number;  // Of the call, from 1. It is stored last, with release.
  u64 length;
  u8 text[496];
};

struct ConsoleRing {
  static constexpr u32 kSlots = 4096;

  u64 read;     // Written by the host.
  u64 dropped;  // Written by the kernel, like the slots.
  alignas(sizeof(ConsoleSlot)) ConsoleSlot slots[kSlots];
};

}  // namespace rk::wire
