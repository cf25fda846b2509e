// Writes the trace of trace.h. Unless the launch has one, each call is a test of a constant.
#pragma once

#include "../platform.cuh"
#include "../wire/trace.h"

namespace rk {

// In shared memory, so that it takes no registers from a body.
class Tracer {
  using Event = wire::Event;

 public:
  // Whether this thread records anything.
  static RK_DEVICE bool writes(const wire::Launch& launch) {
#ifdef RK_WITHOUT_TRACER  // For measuring what the tests cost.
    return false;
#endif
    return launch.trace != 0 && threadIdx.x == 0;
  }

  // For any block that may lead.
  RK_DEVICE void enter(const wire::Launch& launch) {
    if (!writes(launch)) return;
    entered_ = clock_ns();
    began_ = 0;
    limit_ = ((const wire::Trace*)launch.trace)->limit;
    // One launch at a time gets this far, and one block of it leads, so this count stays the
    // latest.
    count_ = ((const wire::Trace*)launch.trace)->count;
  }

  // These two are for the whole block, and short enough to put no branch in a message's way.
  // With one launch a phase, the body has run already, since the start of the launch.
  RK_DEVICE void begin_body(const wire::Launch& launch, bool is_phase_launch) {
    if (writes(launch)) began_ = is_phase_launch ? entered_ : clock_ns();
    if (launch.trace) line_up();
  }
  RK_DEVICE void end_body(const wire::Launch& launch) {
    if (writes(launch)) ended_ = clock_ns();
  }

  // The next two are for the thread that `writes`. This one is for once the reply has left.
  RK_DEVICE void note_message(const wire::Launch& launch, Event::Kind kind, u32 tag, u32 link,
                              u64 sequence) {
    if (began_) add(launch, {began_, ended_, sequence, link, kind, u8(tag)});
    began_ = 0;
  }
  RK_DEVICE void note_send(const wire::Launch& launch, u32 tag, u32 link, u64 sequence) {
    add(launch, {began_, ended_, sequence, link, Event::kSent, u8(tag)});
  }

  RK_DEVICE void leave(const wire::Launch& launch) {
    if (!writes(launch)) return;
    const u64 now = clock_ns();
    const bool parked = load_relaxed(&((wire::Control*)launch.region)->parked) == launch.generation;
    add(launch, {entered_, now, launch.generation, 0, parked ? Event::kParked : Event::kLease, 0});
  }

 private:
  RK_DEVICE void add(const wire::Launch& launch, const Event& event) {
    wire::Trace* const trace = global_pointer<wire::Trace>(launch.trace);
    const u64 index = count_++;
    if (index < limit_) ((Event*)(trace + 1))[index] = event;
    trace->count = index + 1;
  }

  u64 entered_, began_, ended_, count_, limit_;
};

}  // namespace rk
