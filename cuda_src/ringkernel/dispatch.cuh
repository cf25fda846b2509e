// One lease of a kernel: resume, handle messages until the poller says leave, suspend.
//
// Block 0 leads. The other blocks run `resume` and `suspend` with it and wait in between.
#pragma once

#include "message.cuh"
#include "poll.cuh"
#include "types.cuh"

namespace rk {

template <class... Handlers>
struct List {};

// After this long on one window the kernel polls again, so that slow handlers cannot keep it
// from its orders or past its lease for more than one message.
constexpr u64 kWindowNs = 50'000;

RK_DEVICE void grid_barrier(wire::Ledger& ledger) {
  if (gridDim.x == 1) return;
  __syncthreads();
  if (threadIdx.x == 0) {
    // With the add, a release of this block's writes. Pairs with the acquire below in the others.
    fence_acquire_release();
    const u64 goal = (atomicAdd(&ledger.arrivals, 1ull) / gridDim.x + 1) * gridDim.x;
    while (load_acquire(&ledger.arrivals) < goal) relax();
  }
  __syncthreads();
}

RK_DEVICE u64* reply_cells_at(const wire::Launch& launch, const wire::Position& position) {
  const wire::Geometry& geometry = launch.geometry;
  return (u64*)(launch.region + geometry.slots) + position.slot * geometry.slot_cells() +
         geometry.request_cells;
}

template <class Actor>
RK_DEVICE void lead(const wire::Launch& launch, Desk<Actor::kInlineReplyBytes>& desk,
                    const Surroundings<Actor>& around) {
  constexpr u32 kCells = 1 + most((Actor::kInlineRequestBytes + 3) / 4, 1u);
  __shared__ Window<kCells> window;
  __shared__ bool window_is_old;

  wire::Ledger& ledger = *(wire::Ledger*)launch.ledger;
  wire::Position next = ledger.next;
  u64 bays_taken = ledger.bays_taken;
  Poller<kCells, Actor::kHasBays> poller(launch, ledger, window);

  for (bool just_handled = false;; just_handled = true) {
    // Worked out before the wait, while time is free.
    u64* reply_cells = settled(reply_cells_at(launch, next));
    if (threadIdx.x < kWarp) {
      const u32 count = poller.wait(next, bays_taken, just_handled);
      if (threadIdx.x == 0) window.count() = count;
    }
    __syncthreads();
    const u32 count = window.count();
    u32 header = *window.row(0);
    if (count == 0) break;
    for (u32 k = 0;;) {
      Message<Actor>(launch, desk, {header}, window.row(k) + 1, reply_cells, next.stamp(), bays_taken)
          .handle(around);
      next.advance(launch.geometry);
      if (++k == count) break;
      if (threadIdx.x == 0) window_is_old = clock_ns() - poller.window_opened_at() > kWindowNs;
      header = *window.row(k);
      reply_cells = reply_cells_at(launch, next);
      __syncthreads();
      if (window_is_old) break;
    }
  }

  if (threadIdx.x == 0) {
    ledger.next = next;
    ledger.bays_taken = bays_taken;
    poller.save(ledger);
  }
}

template <class Actor>
RK_DEVICE void serve(const wire::Launch& launch) {
  __shared__ Desk<Actor::kInlineReplyBytes> desk;
  wire::Control& control = *(wire::Control*)launch.region;
  wire::Ledger& ledger = *(wire::Ledger*)launch.ledger;
  const bool speaks = blockIdx.x == 0 && threadIdx.x == 0;

  RK_ASSUME(threadIdx.x < Actor::kThreads);
  typename Actor::Local local;
  poison(&local, sizeof local);
  const Surroundings<Actor> around{*(typename Actor::State*)launch.state,
                                   *(typename Actor::Shared*)dynamic_shared(), local,
                                   {Emitter(launch, desk.outcome)}};

  zero_units<Actor::kThreads>(&desk, sizeof desk);
  prepare_barrier_vote();
  __syncthreads();
  if constexpr (Actor::kHasResume) {
    Actor::resume(around.state, around.shared, local, around.emit);
    finish_body();
  }
  grid_barrier(ledger);
  if (speaks) store_relaxed(&control.entered, launch.generation);

  if (blockIdx.x == 0) lead<Actor>(launch, desk, around);

  grid_barrier(ledger);
  if constexpr (Actor::kHasSuspend) {
    Actor::suspend(around.state, around.shared, local, around.emit);
    finish_body();
    grid_barrier(ledger);
  }
  if (speaks) {
    if (Actor::kEmits) store_relaxed(&control.dropped, load_relaxed(&ledger.dropped));
    // Pairs with the acquire in Residency::gone: the last replies and `parked` are visible first.
    store_release(&control.left, launch.generation);
  }
}

}  // namespace rk
