// How the blocks of a network hand values to each other: as cells in device memory, each a float
// under the number of its step. Whoever finds the stamp has the value, so nothing is fenced.
//
// Block 0 begins a step by posting its inputs, and then every block posts its units of each layer
// that is spread out. A cell is written once in a step. Block 0 begins the next only when it has a
// cell of the last such layer from every block, and by then they have all read what they need.
#pragma once

#include "matrix.cuh"

namespace rk::nn {

struct Exchange {
  u64* cells;
  u32 stamp;

  RK_DEVICE void post(u32 cell, float value) const {
    store_relaxed_device(cells + cell, stamped(bit_cast<u32>(value), stamp));
  }

  // Calls take(cell, value) for the first `kCells`, on some thread each. Gives up and returns
  // false, on all threads alike, if `is_over` says that they will never come.
  template <u32 kCells, class Take, class IsOver>
  RK_DEVICE bool gather(Take take, IsOver is_over) const {
    constexpr u32 kThreads = rk_shape::kThreads;
    constexpr u32 kAtOnce = least(8u, (kCells + kThreads - 1) / kThreads);
    RK_NO_UNROLL
    for (u32 first = 0; first < kCells; first += kAtOnce * kThreads) {
      u64 found[kAtOnce];
      for (u32 polls = 1;; ++polls, relax()) {
        // A thread with no cell of its own watches the last, so that it knows the outcome too.
        RK_UNROLL
        for (u32 k = 0; k < kAtOnce; ++k)
          found[k] =
              load_relaxed_device(cells + least(first + k * kThreads + threadIdx.x, kCells - 1));
        // In flight with the cells, so that it delays no step. A handover waits for this answer.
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
        if (cell < kCells) take(cell, bit_cast<float>(u32(found[k])));
      }
    }
    return true;
  }
};

}  // namespace rk::nn
