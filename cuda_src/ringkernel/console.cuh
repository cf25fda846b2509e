// A body's printf. CUDA's own holds its output until the kernel has left, which may be never, so
// this hands the format and the arguments to ringkernel/_console.py through a ring of its own.
//
// The ring is mapped host memory: a first slot with the counts, and then RK_CONSOLE_SLOTS. A slot
// is its number from 1, the length of its text, and the text: the format, then each argument as a
// letter for its kind and 8 bytes or a string. Strings end in a zero.
#pragma once

#include "reduce.cuh"

namespace rk {

// In device memory. The host sets `ring` before the kernel first runs.
struct Console {
  u64 ring, claimed, dropped;
};

RK_DEVICE Console*& console() {
  __shared__ Console* console;
  return console;
}

struct Printout {
  static constexpr u32 kRoom = RK_CONSOLE_SLOT_BYTES - 2 * sizeof(u64);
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
  Console& own = *console();
  u64* const counts = (u64*)own.ring;  // How many the host has read, and how many were dropped.
  u64 number = load_relaxed_device(&own.claimed);
  for (u64 seen;; number = seen) {
    // Pairs with the host's store after it has read a slot.
    if ((long long)(number - load_acquire(counts)) >= RK_CONSOLE_SLOTS) {
      store_relaxed(counts + 1, atomicAdd(&own.dropped, 1ull) + 1);
      return -1;
    }
    if ((seen = atomicCAS(&own.claimed, number, number + 1)) == number) break;
  }
  u64* const slot = counts + (1 + number % RK_CONSOLE_SLOTS) * (RK_CONSOLE_SLOT_BYTES / 8);
  Printout printout{(u8*)(slot + 2)};
  printout.add(format);
  (printout.add(arguments), ...);
  slot[1] = printout.length;
  store_release(slot, number + 1);
  return sizeof...(arguments);
}

}  // namespace rk

template <class... Arguments>
RK_DEVICE int rk_printf(const char* format, Arguments... arguments) {
  return rk::print(format, arguments...);
}
