// out = alpha a b + beta out, for row-major matrices of (m, k), (k, n) and (m, n).
// As in BLAS, what is multiplied by zero is not read.
#pragma once

#include "tiles.cuh"
#include "vectors.cuh"

namespace rk::ops::routines {

// A thread for each element.
template <class P, class T>
RK_DEVICE void gemm_plain(P part, const T* a, const T* b, T* out, i64 m, i64 n, i64 k, float alpha,
                          float beta) {
  for (i64 at = part.index * P::kThreads + threadIdx.x; at < m * n;
       at += part.count * P::kThreads) {
    const T *const row = a + at / n * k, *const column = b + at % n;
    float sum = 0;
    for (i64 i = 0; i < (alpha == 0 ? 0 : k); ++i) sum += float(row[i]) * float(column[i * n]);
    accumulate(out[at], alpha * sum, beta);
  }
}

// A block for each square of `kSide`, with its warps two down and four across.
template <class P, class T, u32 kSide>
RK_DEVICE void gemm_tiled(P part, const T* a, const T* b, T* out, i64 m, i64 n, i64 k, float alpha,
                          float beta) {
  static_assert(P::kThreads == kTileThreads, "a tiled product needs blocks of 256 threads");
  constexpr u32 kDepth = (P::kBytes >= 96 << 10 || kSide < 128 ? 128 : 64) / sizeof(T);
  constexpr u32 kBand = 8;  // Blocks that run together share so many rows of tiles, in L2.
  struct Stage {
    Tile<T, kSide, kDepth> a;
    Tile<T, kDepth, kSide> b;
  };
  constexpr u32 kStages = most<u32>(2, least<u32>(4, P::kBytes / sizeof(Stage)));
  auto& stages = part.template claim<Stage[kStages]>();
  const u32 top = threadIdx.x / kWarp / 4 * (kSide / 2),
            left = threadIdx.x / kWarp % 4 * (kSide / 4);
  const u32 down = u32(pieces(m, kSide)), across = u32(pieces(n, kSide));
  const u32 steps = alpha == 0 ? 0 : u32(pieces(k, kDepth));

  for (u32 tile = u32(part.index); tile < down * across; tile += u32(part.count)) {
    const u32 band = tile / (kBand * across) * kBand, within = tile - band * across;
    const u32 height = least(kBand, down - band);
    const i64 row = i64(band + within % height) * kSide, column = i64(within / height) * kSide;
    Sums<kSide / 32, kSide / 32> sums;
    RK_NO_UNROLL
    for (u32 step = 0; step < steps + kStages - 1; ++step) {
      const bool is_primed = step >= kStages - 1;
      if (is_primed) await_groups<kStages - 2>();
      if (const i64 at = i64(step) * kDepth; step < steps) {
        stages[step % kStages].a.fetch(a + row * k + at, k, m - row, k - at);
        stages[step % kStages].b.fetch(b + at * n + column, n, k - at, n - column);
      }
      close_group();
      const Stage& ready = stages[(step + 1) % kStages];
      if (is_primed) sums.template add_product<kDepth, false>(ready.a.at + top, ready.b.at, left);
    }
    T* const corner = out + (row + top) * n + column + left;
    const i64 rows = m - row - top, columns = n - column - left;
    sums.each([&](float& sum, u32, u32, u32) { sum *= alpha; });
    if (beta != 0) {
      sums.each([&](float& sum, u32 i, u32 j, u32) {
        if (i < rows && j < columns) sum += beta * float(corner[i * n + j]);
      });
    }
    sums.store(corner, n, rows, columns);
    __syncthreads();
  }
}

}  // namespace rk::ops::routines
