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

template <class Actor>
RK_DEVICE void lead(const wire::Launch& launch, Desk<Actor::kInlineReplyBytes>& desk,
                    const Surroundings<Actor>& around) {
  constexpr u32 kCells = wire::request_cells_for(Actor::kInlineRequestBytes);
  constexpr bool kHasTails = kCells > kWarp;
  __shared__ Window<kCells> window;
  __shared__ bool window_is_old;

  wire::Ledger& ledger = *(wire::Ledger*)launch.ledger;
  wire::Position next = ledger.next;
  u64 bays_taken = ledger.bays_taken;
  u32 last_cells = kHasTails ? ledger.last_cells : 0;
  Poller<kCells, Actor::kHasBays> poller(launch, ledger, window);
  if (kHasTails) {
    if (threadIdx.x == 0) window.number = 0;
    __syncthreads();
  }

  bool just_handled = false;
  for (u32 number = 0;; ++number, just_handled = true) {
    // Worked out before the wait, while time is free.
    u64* const slot = request_cells_at(launch, next);
    u64* reply_cells = settled(slot + launch.geometry.request_cells);
    const u32 stamp = next.stamp();
    Tail<kCells, Actor::kThreads> tail(window, slot, stamp);
    if (threadIdx.x < kWarp) {
      const bool wide = next.is_back && last_cells <= kWarp;
      const u32 count = poller.wait(next, slot, wide, bays_taken, just_handled);
      if (threadIdx.x == 0) window.count = count;
      if (threadIdx.x == 0 && kHasTails) store_volatile(&window.number, number + 1);
    } else if (last_cells > kWarp) {
      tail.guess(last_cells, number);
    }
    __syncthreads();

    const u32 count = window.count;
    wire::Header header{window.headers[0]};
    if (count == 0) break;
    if (kHasTails && (last_cells = least(header.words(), kCells)) > kWarp)
      tail.complete(last_cells);
    for (u32 k = 0;;) {
      Message<Actor>(launch, desk, header, window.row(k), reply_cells, stamp, bays_taken)
          .handle(around);
      next.advance(launch.geometry, header.has(wire::Header::kBacklog));
      if (++k == count) break;
      if (threadIdx.x == 0) window_is_old = clock_ns() - poller.active_at() > kWindowNs;
      header = {window.headers[k]};
      reply_cells += launch.geometry.slot_cells();
      __syncthreads();
      if (window_is_old) break;
    }
  }

  if (threadIdx.x == 0) {
    ledger.next = next;
    ledger.active_at = poller.active_at();
    ledger.bays_taken = bays_taken;
    ledger.last_cells = last_cells;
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
                                   *(typename Actor::Shared*)dynamic_shared(),
                                   local,
                                   {Emitter(launch, desk.outcome)}};

  zero_units<Actor::kThreads>(&desk, sizeof desk);
  if constexpr (Actor::kHasResume) {
    __syncthreads();
    Actor::resume(around.state, around.shared, local, around.emit);
    finish_body<true>();
  }
  grid_barrier(ledger);

  if (blockIdx.x == 0) lead<Actor>(launch, desk, around);

  grid_barrier(ledger);
  if constexpr (Actor::kHasSuspend) {
    Actor::suspend(around.state, around.shared, local, around.emit);
    finish_body<true>();
    grid_barrier(ledger);
  }
  if (speaks) {
    store_relaxed(&control.entered, launch.generation);
    if (Actor::kEmits) store_relaxed(&control.dropped, load_relaxed(&ledger.dropped));
    // Pairs with the acquire in Residency::gone: the last replies and `parked` are visible first.
    store_release(&control.left, launch.generation);
  }
}

}  // namespace rk
