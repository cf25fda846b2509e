// A body's printf. CUDA's own holds its output until the kernel has left, which may be never, so
// this hands the format and the arguments to the host, as wire/console.h says.
#pragma once

#include "../wire/console.h"
#include "reduce.cuh"

namespace rk {

RK_DEVICE wire::Console*& console() {
  __shared__ wire::Console* console;
  return console;
}

struct Printout {
  static constexpr u32 kRoom = sizeof(wire::ConsoleSlot::text);
  u8* text;
  u32 length = 0;

  RK_DEVICE void put(u8 byte) {
    if (length < kRoom) text[length++] = byte;
  }
  RK_DEVICE void put(char kind, u64 bits) {
    put(u8(kind));
    RK_NO_UNROLL
    for (u32 shift = 0; shift < 64; shift += 8) put(u8(bits >> shift));
  }
  RK_DEVICE void add(const char* string) {
    put(u8('s'));
    for (string = string ? string : "(null)"; *string && length < kRoom; ++string) put(u8(*string));
    put(0);
  }
  RK_DEVICE void add(char* string) { add((const char*)string); }
  RK_DEVICE void add(float number) { add(double(number)); }
  RK_DEVICE void add(double number) { put('d', bit_cast<u64>(number)); }
  template <class T>
  RK_DEVICE void add(T integer_or_pointer) {
    put('q', u64(integer_or_pointer));
  }
};

template <class... Arguments>
RK_APART int print(const char* format, Arguments... arguments) {
  wire::Console& own = *console();
  auto& ring = *(wire::ConsoleRing*)own.ring;
  u64 number = load_relaxed_device(&own.claimed);
  for (u64 seen;; number = seen) {
    // Pairs with the host's store after it has read a slot.
    if ((long long)(number - load_acquire(&ring.read)) >= wire::ConsoleRing::kSlots) {
      store_relaxed(&ring.dropped, atomicAdd(&own.dropped, 1ull) + 1);
      return -1;
    }
    if ((seen = atomicCAS(&own.claimed, number, number + 1)) == number) break;
  }
  wire::ConsoleSlot& slot = ring.slots[number % wire::ConsoleRing::kSlots];
  Printout printout{slot.text};
  printout.add(format);
  (printout.add(arguments), ...);
  slot.length = printout.length;
  store_release(&slot.number, number + 1);
  return sizeof...(arguments);
}

}  // namespace rk

template <class... Arguments>
RK_DEVICE int rk_printf(const char* format, Arguments... arguments) {
  return rk::print(format, arguments...);
}

namespace std {
using ::rk_printf;
}
