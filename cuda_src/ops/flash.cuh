// Flash attention (Dao et al., 2022), on arrays of shape (heads, queries or keys, size).
//
// A block keeps 128 rows of one sequence, 16 for each warp, and streams the other past them, so no
// more than a tile of scores ever exists. `kSize` is the size rounded up. With `causal`, query i
// sees keys 0 to i.
#pragma once

#include "rows.cuh"
#include "tiles.cuh"

namespace rk::ops::routines {

// How many rows stream at a time: as many as the workspace has room for.
template <class P, class T, u32 kSize, bool kIsBackward>
constexpr u32 streamed_rows() {
  u32 rows = kMostStreamed;
  while (rows > kFewestStreamed && flash_bytes(kSize * sizeof(T), kIsBackward, rows) > P::kBytes)
    rows /= 2;
  return rows;
}

// `logsumexp`, of each query's scores, may be null.
template <class P, class T, u32 kSize>
RK_DEVICE void flash_forward(P part, const T* q, const T* k, const T* v, T* out, float* logsumexp,
                             i64 heads, int queries, int keys, int size, float scale, bool causal) {
  static_assert(P::kThreads == kTileThreads, "flash attention needs blocks of 256 threads");
  constexpr int kStep = streamed_rows<P, T, kSize, false>();
  struct Layout {
    Tile<T, kOwnRows, kSize> q;
    Tile<T, kStep, kSize> k, v;
  };
  Layout& tiles = part.template claim<Layout>();
  const u32 each = u32(pieces(queries, kOwnRows)), warp_row = threadIdx.x / kWarp * 16;

  for (i64 item = part.index; item < heads * each; item += part.count) {
    // Under a causal mask the last queries take longest, so they start first.
    const i64 head = item / each;
    const int first = int(each - 1 - (item - head * each)) * kOwnRows, own = first + warp_row;
    const int end = causal ? least<int>(keys, least<int>(queries, first + kOwnRows)) : keys;
    const i64 base = head * keys * size;
    tiles.q.fetch(q + (head * queries + first) * size, size, queries - first, size);
    tiles.k.fetch(k + base, size, end, size);
    close_group();
    Sums<1, kSize / 8> sums;
    float top[2] = {lowest<float>(), lowest<float>()}, total[2] = {};

    RK_NO_UNROLL
    for (int at = 0; at < end; at += kStep) {
      await_groups<0>();
      tiles.v.fetch(v + base + i64(at) * size, size, end - at, size);
      close_group();
      Sums<1, kStep / 8> scores;
      scores.template add_product<kSize, true>(tiles.q.at + warp_row, tiles.k.at);
      await_groups<0>();
      if (const int next = at + kStep; next < end)
        tiles.k.fetch(k + base + i64(next) * size, size, end - next, size);
      close_group();

      scores.each([&](float& score, u32, u32, u32) { score *= scale * kLog2E; });
      if (at + kStep > (causal ? least(end, own) : end)) {
        scores.each([&](float& score, int i, int j, u32) {
          if (at + j >= end || (causal && at + j > own + i)) score = lowest<float>();
        });
      }
      float higher[2] = {top[0], top[1]}, shift[2], shrink[2];
      scores.each([&](float score, u32, u32, u32 h) { higher[h] = fmaxf(higher[h], score); });
      RK_UNROLL
      for (u32 h = 0; h < 2; ++h) {
        higher[h] = across_lanes<Higher>(higher[h], 4);
        shift[h] = higher[h] == lowest<float>() ? 0 : higher[h];
        shrink[h] = quick_exp2(top[h] - shift[h]);
        top[h] = higher[h];
        total[h] *= shrink[h];
      }
      scores.each(
          [&](float& score, u32, u32, u32 h) { total[h] += score = quick_exp2(score - shift[h]); });
      sums.each([&](float& sum, u32, u32, u32 h) { sum *= shrink[h]; });
      sums.add_product(scores, tiles.v.at);
    }

    float share[2];
    RK_UNROLL
    for (u32 h = 0; h < 2; ++h) {
      total[h] = across_lanes<sum_t>(total[h], 4);
      share[h] = 1 / total[h];
      if (const int query = own + sums.row(0, 2 * h);
          logsumexp && threadIdx.x % 4 == 0 && query < queries)
        logsumexp[head * queries + query] = (top[h] + log2f(total[h])) / kLog2E;
    }
    sums.each([&](float& sum, u32, u32, u32 h) { sum *= share[h]; });
    sums.store(out + (head * queries + own) * size, size, queries - own, size);
    await_groups<0>();
  }
}

// The backward pass begins with each query's dot product of its output and that one's gradient.
template <class P, class T>
RK_DEVICE void flash_dots(P part, const T* out, const T* grad_out, float* dots, i64 rows,
                          i64 size) {
  each_row(part, out, rows, size, 1, true, [&](auto& row, i64 number) {
    const T* const other = grad_out + number * size;
    const float dot =
        row.template fold<sum_t>([&](float value, u32 i) { return value * float(other[i]); });
    if (row.leads()) dots[number] = dot;
  });
}

// Gives the queries' gradient, or with `kForKeys` those of the keys and the values. Working the
// scores out once for each needs no atomics, so the bits are the same on every run.
template <class P, class T, u32 kSize, bool kForKeys>
RK_DEVICE void flash_backward(P part, const T* q, const T* k, const T* v, const T* grad_out,
                              const float* logsumexp, const float* dots, T* grad, T* grad_v,
                              i64 heads, int queries, int keys, int size, float scale,
                              bool causal) {
  static_assert(P::kThreads == kTileThreads, "flash attention needs blocks of 256 threads");
  constexpr int kStep = streamed_rows<P, T, kSize, true>();
  // Queries go with the output's gradient, and keys with values.
  struct Stage {
    Tile<T, kStep, kSize> first, second;
    float logsumexp[kStep], dots[kStep];
  };
  struct Layout {
    Tile<T, kOwnRows, kSize> first, second;
    Stage stages[2];
  };
  Layout& tiles = part.template claim<Layout>();
  const int owned = kForKeys ? keys : queries, streamed = kForKeys ? queries : keys;
  const u32 each = u32(pieces(owned, kOwnRows)), warp_row = threadIdx.x / kWarp * 16;

  for (i64 item = part.index; item < heads * each; item += part.count) {
    const i64 head = item / each, turn = item - head * each;
    const int first = int(kForKeys ? turn : each - 1 - turn) * kOwnRows, own = first + warp_row;
    const int begin = kForKeys && causal ? first : 0;
    const int end = !kForKeys && causal ? least<int>(keys, first + kOwnRows) : streamed;
    const i64 corner = (head * owned + first) * size;
    tiles.first.fetch((kForKeys ? k : q) + corner, size, owned - first, size);
    tiles.second.fetch((kForKeys ? v : grad_out) + corner, size, owned - first, size);
    Sums<1, kSize / 8> sums;
    Sums<1, kForKeys ? kSize / 8 : 1> value_sums;
    float own_logsumexp[2] = {}, own_dots[2] = {};
    RK_UNROLL
    for (u32 h = 0; h < 2; ++h) {
      if (kForKeys) break;
      const i64 query = head * queries + least<int>(own + sums.row(0, 2 * h), queries - 1);
      own_logsumexp[h] = logsumexp[query];
      own_dots[h] = dots[query];
    }

    RK_NO_UNROLL
    for (int at = begin - kStep, side = 0; at < end; at += kStep, side ^= 1) {
      if (at >= begin) await_groups<0>();
      if (const int next = at + kStep; next < end) {
        Stage& stage = tiles.stages[side ^ 1];
        const i64 row = head * streamed + next;
        stage.first.fetch((kForKeys ? q : k) + row * size, size, end - next, size);
        stage.second.fetch((kForKeys ? grad_out : v) + row * size, size, end - next, size);
        if (const int i = threadIdx.x; kForKeys && i < kStep) {
          const bool wanted = next + i < end;
          start_copy<4>(stage.logsumexp + i, logsumexp + row + i * wanted, wanted);
          start_copy<4>(stage.dots + i, dots + row + i * wanted, wanted);
        }
      }
      close_group();
      if (at < begin) continue;

      const Stage& stage = tiles.stages[side];
      Sums<1, kStep / 8> weights, slopes;
      weights.template add_product<kSize, true>(tiles.first.at + warp_row, stage.first.at);
      weights.each([&](float& score, u32, u32 j, u32 h) {
        const float whole = kForKeys ? stage.logsumexp[j] : own_logsumexp[h];
        score = quick_exp2((score * scale - whole) * kLog2E);
      });
      if (at + kStep > end || (causal && (kForKeys ? at < own + 16 : at + kStep > own))) {
        weights.each([&](float& weight, int i, int j, u32) {
          if (at + j >= end || (causal && (kForKeys ? own + i > at + j : at + j > own + i)))
            weight = 0;
        });
      }
      if constexpr (kForKeys) value_sums.add_product(weights, stage.second.at);
      slopes.template add_product<kSize, true>(tiles.second.at + warp_row, stage.second.at);
      RK_UNROLL
      for (u32 n = 0; n < kStep / 2; ++n) {
        const float dot = kForKeys ? stage.dots[slopes.column(n / 4, n % 4)] : own_dots[n % 4 / 2];
        float& slope = slopes.at[0][n / 4][n % 4];
        slope = weights.at[0][n / 4][n % 4] * (slope - dot);
      }
      sums.add_product(slopes, stage.first.at);
    }

    const i64 to = corner + i64(warp_row) * size;
    sums.each([&](float& sum, u32, u32, u32) { sum *= scale; });
    sums.store(grad + to, size, owned - own, size);
    if constexpr (kForKeys) value_sums.store(grad_v + to, size, owned - own, size);
    close_group();
    await_groups<0>();
  }
}

}  // namespace rk::ops::routines
