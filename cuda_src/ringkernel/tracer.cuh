// Writes the trace of trace.h. Unless the launch has one, each call is a test of a constant.
#pragma once

#include "platform.cuh"
#include "trace.h"

namespace rk {

// In shared memory, so that it takes no registers from a body.
class Tracer {
  using Event = wire::Event;

 public:
  static RK_DEVICE bool is_on(const wire::Launch& launch) {
#ifdef RK_WITHOUT_TRACER  // For measuring what the tests cost.
    return false;
#endif
    return __builtin_expect(launch.trace != 0, 0);
  }

  // For any block that may lead.
  static RK_DEVICE void enter(const wire::Launch& launch) {
    if (!writes(launch)) return;
    get().entered_ = clock_ns();
    get().began_ = 0;
    get().limit_ = ((const wire::Trace*)launch.trace)->limit;
    // No launch overlaps another, and one block of each leads, so this stays the latest count.
    get().count_ = ((const wire::Trace*)launch.trace)->count;
  }

  // For the whole block. A relay's leg has run already, since the start of the launch.
  static RK_DEVICE void begin_body(const wire::Launch& launch, bool is_leg) {
    if (!is_on(launch)) return;
    if (threadIdx.x == 0) get().began_ = is_leg ? get().entered_ : clock_ns();
    __syncthreads();
  }
  static RK_DEVICE void end_body(const wire::Launch& launch) {
    if (writes(launch)) get().ended_ = clock_ns();
  }

  // Once the reply has left.
  static RK_DEVICE void note_message(const wire::Launch& launch, Event::Kind kind, u32 tag,
                                     u32 lane, u64 sequence) {
    if (!writes(launch) || !get().began_) return;
    add(launch, {get().began_, get().ended_, sequence, lane, kind, u8(tag)});
    get().began_ = 0;
  }

  static RK_DEVICE void note_send(const wire::Launch& launch, u32 tag, u32 lane, u64 sequence) {
    if (writes(launch))
      add(launch, {get().began_, get().ended_, sequence, lane, Event::kSent, u8(tag)});
  }

  static RK_DEVICE void leave(const wire::Launch& launch) {
    if (!writes(launch)) return;
    const u64 now = clock_ns();
    const bool parked = load_relaxed(&((wire::Control*)launch.region)->parked) == launch.generation;
    add(launch,
        {get().entered_, now, launch.generation, 0, parked ? Event::kParked : Event::kLease, 0});
  }

 private:
  static RK_DEVICE Tracer& get() {
    __shared__ Tracer tracer;
    return tracer;
  }
  static RK_DEVICE bool writes(const wire::Launch& launch) {
    return is_on(launch) && threadIdx.x == 0;
  }

  static RK_DEVICE void add(const wire::Launch& launch, const Event& event) {
    wire::Trace* const trace = global_pointer<wire::Trace>(launch.trace);
    const u64 index = get().count_++;
    if (index < get().limit_) ((Event*)(trace + 1))[index] = event;
    trace->count = index + 1;
  }

  u64 entered_, began_, ended_, count_, limit_;
};

}  // namespace rk
