// What a kernel records while it is profiled, shared by the GPU, the host and the CPU backend.
//
// A trace lies in device memory, where a store costs a message nothing: a Trace, and then room for
// `limit` Events. Thread 0 of the leading block writes it, and the host reads it once the kernel
// has left. Events past the limit are counted and not kept. Times are on the GPU's clock.
#pragma once

#include "wire.h"

namespace rk::wire {

struct alignas(32) Trace {
  u64 count, limit;
};

struct alignas(32) Event {
  enum Kind : u8 {
    kHandled = 1,  // A body ran, to the end of its message.
    kFailed,
    kGaveWay,
    kSent,    // By the body that began at `begin`.
    kLease,   // From before `resume` until after `suspend`.
    kParked,  // The same, for a lease that ended for want of work.
  };

  u64 begin, end;
  u64 sequence;  // A message's number in its ring, link or timer, or a lease's generation.
  u32 link;      // Zero for the host's ring, up to kMaxTimers for a timer, or Link::number.
  Kind kind;
  u8 tag;
};

// The host's record of a message in its ring, on its own clock.
struct Passage {
  u64 sent, collected;
  u32 tag, verdict;
};

static_assert(sizeof(Trace) == 32 && sizeof(Event) == 32 && sizeof(Passage) == 24);

}  // namespace rk::wire
