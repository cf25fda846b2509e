// Products of several rows with weights that are halves, on the tensor cores.
//
// A half is exact in TF32, and a float32 is nearly the sum of two such numbers. So each row is
// multiplied in two parts, and the answer is as good as one in float32.
#pragma once

#include "tiles.cuh"

namespace rk::graph {

using Four = Pack<float, 4>;

// One warp's 16 outputs for 8 rows. With `group` as lane / 4, and `place` as lane % 4, element n of
// a lane is output `group + n / 2 * 8` for row `2 * place + n % 2`.
struct Product {
  Four coarse{}, fine{};

  RK_DEVICE float operator[](int n) const { return coarse.at[n] + fine.at[n]; }

  // Adds 16 terms, of which each lane has the four from `4 * place`: of the weights for the outputs
  // `group` and `group + 8`, and of the row `group`.
  RK_DEVICE void add(const Four& upper, const Four& lower, const Four& row) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    RK_UNROLL
    for (int k = 0; k < 4; k += 2) {
      const float weights[] = {upper.at[k], lower.at[k], upper.at[k + 1], lower.at[k + 1]};
      add_eight(coarse, weights, coarse_part(row.at[k]), coarse_part(row.at[k + 1]));
      add_eight(fine, weights, fine_part(row.at[k]), fine_part(row.at[k + 1]));
    }
#else
    const int lane = threadIdx.x % kWarp;
    for (int place = 0; place < 4; ++place) {
      for (int k = 0; k < 4; ++k) {
        const auto of = [&](const Four& four, int group) {
          return __shfl_sync(kAllLanes, four.at[k], 4 * group + place);
        };
        const float weights[] = {of(upper, lane / 4), of(lower, lane / 4)};
        const float rows[] = {of(row, lane % 4 * 2), of(row, lane % 4 * 2 + 1)};
        for (int n = 0; n < 4; ++n) coarse.at[n] = fma(weights[n / 2], rows[n % 2], coarse.at[n]);
      }
    }
#endif
  }

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
 private:
  static RK_DEVICE float coarse_part(float x) {
    return bit_cast<float>(bit_cast<u32>(x) & ~0x1fff);
  }
  // An infinity has none.
  static RK_DEVICE float fine_part(float x) { return x == coarse_part(x) ? 0 : x - coarse_part(x); }

  static RK_DEVICE void add_eight(Four& sums, const float (&weights)[4], float first,
                                  float second) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums.at[0]), "+f"(sums.at[1]), "+f"(sums.at[2]), "+f"(sums.at[3])
        : "r"(bit_cast<u32>(weights[0])), "r"(bit_cast<u32>(weights[1])),
          "r"(bit_cast<u32>(weights[2])), "r"(bit_cast<u32>(weights[3])), "r"(bit_cast<u32>(first)),
          "r"(bit_cast<u32>(second)));
  }
#endif
};

}  // namespace rk::graph
