// A block's shared memory for the message in hand.
#pragma once

#include "../wire/links.h"
#include "payload.cuh"

namespace rk {

// What became of the current message. Any thread of the handler writes it.
struct Outcome {
  static constexpr u32 kFailed = 1;
  static constexpr u32 kStranded = 2;    // Some threads waited for others that never came.
  static constexpr u32 kUnfinished = 4;  // The handler gave way, and will be entered again.
  static constexpr u32 kMissent = 8;     // It sent too much, or to an instance that is not there.
  static constexpr u32 kBits = 4;

  u32 flags;
  int code;
  u32 emitted;  // Or sent.
  u32 job;      // For phase_launches.cuh.
  u64 step;     // Where an unfinished handler goes on from.
  u64 clock;
  u32 instance;
  u32 sent[wire::kMaxOutlets];

  RK_DEVICE void mark(u32 flag) { atomicOr(&flags, flag); }
  RK_DEVICE bool has(u32 flag) const { return load_volatile(&flags) & flag; }
  RK_DEVICE void leave_unfinished(u64 next_step) {
    step = next_step;
    mark(kUnfinished);
  }
  // The first code given is the one that the sender gets.
  RK_DEVICE void fail(int failure) {
    if (!(atomicOr(&flags, kFailed) & kFailed)) code = failure;
  }
};

// All zeroes between two messages. That of an unfinished message waits for the next launch in
// device memory, as the saved scratch.
template <u32 kReplyBytes>
struct MessageScratch {
  Outcome outcome;
  Unit reply[round_up(most(kReplyBytes, 1u), sizeof(Unit)) / sizeof(Unit)];
};
static_assert(sizeof(MessageScratch<wire::kMaxInlineBytes>) <=
              wire::kWiringAt - wire::kSavedScratchAt);

RK_DEVICE wire::ResumeState& resume_state_of(const wire::Launch& launch) {
  return *(wire::ResumeState*)launch.resume_state;
}
RK_DEVICE Outcome& saved_outcome_of(const wire::Launch& launch) {
  return *(Outcome*)(launch.resume_state + wire::kSavedScratchAt);
}

}  // namespace rk
