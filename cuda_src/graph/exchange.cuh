// How blocks hand values to each other: as cells in device memory, each four bytes under the number
// of its exchange. Whoever finds the stamp has the value, so nothing is fenced.
//
// Every block posts at least one cell in every exchange, and exchanges use two rows by turns. So a
// block that has all of one exchange knows that the others are done with the row of the one before.
#pragma once

#include "tiles.cuh"

namespace rk::graph {

struct Exchange {
  u64* cells;
  u32 stamp;

  // A value of eight bytes takes two cells.
  template <class T>
  RK_DEVICE void post(int cell, T value) const {
    if constexpr (sizeof(T) == 8) {
      post(cell, u32(bit_cast<u64>(value)));
      post(cell + 1, u32(bit_cast<u64>(value) >> 32));
    } else {
      store_relaxed_device(cells + cell, stamped(bit_cast<u32>(to_slot(value)), stamp));
    }
  }

  // Calls take(cell, bits) for the first `kCells`, on some thread each. A thread gives up and
  // returns false if `is_over` says that they will never come.
  template <u32 kCells, class Take, class IsOver>
  RK_DEVICE bool gather(Take take, IsOver is_over) const {
    constexpr u32 kThreads = rk_shape::kThreads, kEach = (kCells + kThreads - 1) / kThreads;
    constexpr u32 kRounds = (kEach + 15) / 16, kAtOnce = (kEach + kRounds - 1) / kRounds;
    // Every poll delays the stores that it waits for, so a warp with no cell stays away.
    if (kCells < kThreads && threadIdx.x >= round_up(kCells, kWarp)) return true;
    constexpr int kUnrolled = kRounds == 2 ? 2 : 1;  // Then `take` has few branches left.
    RK_UNROLL_BY(kUnrolled)
    for (u32 first = 0; first < kCells; first += kAtOnce * kThreads) {
      u64 found[kAtOnce];
      for (u32 polls = 1;; ++polls, relax()) {
        RK_UNROLL
        for (u32 k = 0; k < kAtOnce; ++k)
          found[k] =
              load_relaxed_device(cells + least(first + k * kThreads + threadIdx.x, kCells - 1));
        // In flight with the cells, so that it delays no message. A handover waits for this answer.
        const bool gives_up = polls % 2 == 0 && is_over();
        bool has_all = true;
        RK_UNROLL
        for (u32 k = 0; k < kAtOnce; ++k) has_all &= stamp_of(found[k]) == stamp;
        if (has_all) break;
        if (gives_up) return false;
      }
      RK_UNROLL
      for (u32 k = 0; k < kAtOnce; ++k) {
        const u32 cell = first + k * kThreads + threadIdx.x;
        if (cell < kCells) take(int(cell), u32(found[k]));
      }
    }
    return true;
  }

  template <u32 kCells, class Take>
  RK_DEVICE void gather(Take take) const {
    if constexpr (kCells >= 4096) {  // Polls of so many would hold up the blocks that still work.
      const u64* one = cells + threadIdx.x / kWarp * kWarp * (kCells / rk_shape::kThreads);
      while (stamp_of(load_relaxed_device(one)) != stamp) relax();
    }
    gather<kCells>(take, [] { return false; });
  }

  // A barrier of the grid, across which ordinary loads and stores are ordered.
  RK_DEVICE void meet() const {
    __syncthreads();
    if (threadIdx.x == 0) {
      fence_device();  // Releases this block's stores. Pairs with the others' fence below.
      post(blockIdx.x, 0);
    }
    gather<rk_shape::kBlocks>([](int, u32) {});
    fence_device();
    __syncthreads();
  }
};

// Between posting and polling. When many blocks poll too soon, that costs more than this wait.
RK_DEVICE void wait_since(u32 posted_at, u32 wait) {
#ifndef RINGKERNEL_CPU
  while (cycles() - posted_at < wait) relax();
#endif
}

// Stores what a cell had, which for eight bytes is one half.
template <class T>
RK_DEVICE void put(T* to, int half, u32 bits) {
  if constexpr (sizeof(T) == 8) {
    ((u32*)to)[half] = bits;
  } else {
    *to = from_slot<T>(bit_cast<float>(bits));
  }
}

}  // namespace rk::graph
