// How one launch of a kernel passes the region and the state on to the next.
#pragma once

#include "../handler/outcome.cuh"

namespace rk {

// For every block, before it touches either. A launch that follows the last in its stream has
// nothing to wait for.
template <class Shape>
RK_DEVICE void take_over(const wire::Launch& launch) {
  if (!launch.is_successor) return;
  wire::ResumeState& resume_state = resume_state_of(launch);
  const u64 predecessor = launch.generation - 1;
  __syncthreads();
  if (threadIdx.x == 0) {
    if (atomicInc(&resume_state.arrivals, Shape::kBlocks - 1) == Shape::kBlocks - 1)
      store_relaxed_device(&resume_state.relieved, predecessor);
    // The predecessor may have left unrelieved. The count must be whole before the next begins.
    while (load_relaxed_device(&resume_state.relieved) < predecessor) relax();
    // Pairs with the release in `hand_over`.
    while (load_acquire_device(&resume_state.released) < predecessor) relax();
  }
  __syncthreads();
}

// For the leader, as it begins to look at the ring.
RK_DEVICE void count_time_away(const wire::Launch& launch, u64 now) {
  wire::ResumeState& resume_state = resume_state_of(launch);
  if (!launch.counts_away || now - resume_state.left_at <= resume_state.longest_away) return;
  resume_state.longest_away = now - resume_state.left_at;
  store_relaxed(&((wire::Control*)launch.region)->longest_away, resume_state.longest_away);
}

// The leader's last act.
RK_DEVICE void hand_over(const wire::Launch& launch) {
  wire::ResumeState& resume_state = resume_state_of(launch);
  // The host has no use for `left` while a later launch is to store it, and the fence is slow.
  if (!launch.hands_over || load_relaxed_device(&resume_state.relieved) != launch.generation) {
    // Pairs with the acquire in Residency::gone: the last replies and `parked` are visible first.
    store_release(&((wire::Control*)launch.region)->left, launch.generation);
  }
  // After `left`, which the successor's own must come on top of.
  if (launch.hands_over) store_release_device(&resume_state.released, launch.generation);
}

}  // namespace rk
