// The kernel's end of the ring of emitted values. Any thread may emit; none ever waits.
#pragma once

#include "outcome.cuh"

namespace rk {

class Emitter {
 public:
  RK_DEVICE Emitter(const wire::Launch& launch, Outcome& outcome)
      : launch_(launch), outcome_(outcome) {}

  // False if the ring was full and the value was dropped.
  template <class P>
  RK_DEVICE bool send(u32 tag, const void* value) const {
    const wire::Geometry& geometry = launch_.geometry;
    atomicExch(&outcome_.emitted, 1u);
    typename P::Lengths lengths, touched;
    P::measure(value, lengths, touched);
    u64 sequence;
    if (!claim(sequence)) {
      atomicAdd(&resume_state().dropped, 1ull);
      return false;
    }
    u8* slot = (u8*)launch_.region + geometry.emits +
               sequence % geometry.emit_capacity * geometry.emit_bytes;
    const u32 bytes = P::each_piece(lengths, [&](u32 from, u32 at, u32 count) {
      write<alignof(typename P::Type)>(slot + wire::kUnitBytes + at, (const u8*)value + from,
                                       count);
    });
    // Pairs with the acquire in EmitRing::take.
    const auto header = wire::Header::make(tag, 4, wire::emit_stamp(sequence, geometry));
    store_release((u64*)slot, wire::make_cell(bytes, header));
    return true;
  }

 private:
  RK_DEVICE wire::ResumeState& resume_state() const { return resume_state_of(launch_); }

  RK_DEVICE bool claim(u64& sequence) const {
    const u64 capacity = launch_.geometry.emit_capacity;
    // Pairs with the fence below, in whichever thread last refreshed this copy of the host's count.
    u64 read = load_acquire(&resume_state().emits_read);
    for (sequence = load_relaxed(&resume_state().emitted);;) {
      if (sequence >= read + capacity) {
        // Pairs with the release in EmitRing::take: the host has finished with these slots.
        read = load_acquire(&((const wire::Control*)launch_.region)->emits_read);
        if (sequence >= read + capacity) return false;
        fence_acquire_release();
        atomicMax(&resume_state().emits_read, read);
      }
      const u64 seen = atomicCAS(&resume_state().emitted, sequence, sequence + 1);
      if (seen == sequence) return true;
      sequence = seen;
    }
  }

  // Each store is a PCIe packet, so the bytes are gathered into units first.
  template <u32 kAlign>
  static RK_DEVICE void write(u8* to, const u8* from, u32 bytes) {
    constexpr u32 kStep = least<u32>(kAlign, sizeof(Unit));
    for (u32 at = 0; at < bytes; at += sizeof(Unit)) {
      Unit unit{};
      RK_UNROLL
      for (u32 k = 0; k < sizeof(Unit); k += kStep)
        if (at + k < bytes) memcpy((u8*)&unit + k, from + at + k, kStep);
      *(Unit*)(to + at) = unit;
    }
  }

  const wire::Launch& launch_;
  Outcome& outcome_;
};

}  // namespace rk
