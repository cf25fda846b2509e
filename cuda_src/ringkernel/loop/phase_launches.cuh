// Jobs with one launch a phase. No block ever waits for another, so there may be any number.
//
// If a job is under way, every block of a launch runs its next phase. The last block to
// finish then leads: it answers a finished job, or stages the next one and leaves it unfinished.
#pragma once

#include "body.cuh"

namespace rk {

// Outcome::job is zero, or 1 + the tag of a job under way, or this once its last phase has run.
constexpr u32 kLastPhaseRun = ~0u;

// True for the block that is to lead. The saved scratch is then up to date. Ends in a barrier.
template <class Actor>
RK_DEVICE bool run_phase_launch(const Surroundings<Actor>& around) {
  __shared__ bool is_last;
  const wire::Launch& launch = around.crew.launch;
  wire::ResumeState& resume_state = resume_state_of(launch);
  Outcome &mine = around.crew.outcome, &saved = saved_outcome_of(launch);
  const bool under_way = resume_state.unfinished && saved.job && saved.job != kLastPhaseRun;
  if (under_way) {
    if (threadIdx.x == 0) {
      mine.step = saved.step;
      mine.instance = saved.instance;
      mine.clock = saved.clock;
    }
    __syncthreads();
    join_in(saved.job - 1, nullptr, around);
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    if (mine.flags & Outcome::kFailed) saved.fail(mine.code);
    if (mine.flags & Outcome::kStranded) saved.mark(Outcome::kStranded);
    if (mine.emitted) atomicExch(&saved.emitted, 1u);
    // With the add, these two release this block's writes and acquire the earlier blocks'.
    fence_device();
    is_last =
        atomicInc(&resume_state.arrivals, Actor::Shape::kBlocks - 1) == Actor::Shape::kBlocks - 1;
    fence_device();
    if (is_last && under_way) {
      saved.step = mine.step;
      if (!(mine.flags & Outcome::kUnfinished)) saved.job = kLastPhaseRun;
    }
  }
  __syncthreads();
  return is_last;
}

}  // namespace rk
