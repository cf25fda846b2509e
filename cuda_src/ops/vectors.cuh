// Products of matrices and vectors, and standard attention, which is two of them for each query.
//
// A matrix here is `lines` runs of `length` elements, `stride` apart, whether those are its rows or
// its columns.
#pragma once

#include "rows.cuh"

namespace rk::ops::routines {

template <class T>
struct Lines {
  const T* at;
  i64 lines, length, stride;

  RK_DEVICE bool is_packed() const { return is_aligned(at, stride) && length % kPack == 0; }
};

// Calls finish(line, its dot product with x), on one thread.
template <class P, class T, class Finish>
RK_DEVICE void dot_lines(P part, Lines<T> a, const T* x, i64 step, Finish finish) {
  constexpr u32 kLines = sizeof(T) == 8 ? 4 : 8, kDeep = 2;
  const u32 lanes = power_of_two(pieces(a.length, kDeep * kPack), kWarp);
  const u32 shift = __ffs(lanes) - 1, teams = P::kThreads >> shift,
            rank = threadIdx.x & (lanes - 1);
  const bool in_packs = a.is_packed() && step == 1 && is_aligned(x);
  RK_NO_UNROLL
  for (i64 base = part.index * teams * kLines; base < a.lines;
       base += part.count * teams * kLines) {
    const i64 first = base + (threadIdx.x >> shift);
    const T* lines[kLines];
    const u32 rest = u32(most(0ll, least<i64>(a.lines - first, kLines * teams)));
    lines[0] = a.at + (rest ? first : 0) * a.stride;
    RK_UNROLL
    for (u32 n = 1; n < kLines; ++n)
      lines[n] = lines[n - 1] + (n * teams < rest ? teams * a.stride : 0);
    Wide<T> sums[kLines] = {};
    RK_NO_UNROLL
    for (i64 start = kPack * rank; in_packs && start < a.length; start += kDeep * kPack * lanes) {
      Pack<T> xs[kDeep] = {}, as[kDeep][kLines] = {};
      RK_UNROLL
      for (u32 k = 0; k < kDeep; ++k) {
        const i64 at = start + k * kPack * lanes;
        if (at >= a.length) continue;
        xs[k] = *(const Pack<T>*)(x + at);
        RK_UNROLL
        for (u32 n = 0; n < kLines; ++n) as[k][n] = *(const Pack<T>*)(lines[n] + at);
      }
      RK_UNROLL
      for (u32 k = 0; k < kDeep * kPack; ++k) {
        RK_UNROLL
        for (u32 n = 0; n < kLines; ++n)
          sums[n] += as[k / kPack][n][k % kPack] * xs[k / kPack][k % kPack];
      }
    }
    RK_NO_UNROLL
    for (i64 at = rank; !in_packs && at < a.length; at += lanes) {
      RK_UNROLL
      for (u32 n = 0; n < kLines; ++n) sums[n] += Wide<T>(lines[n][at]) * Wide<T>(x[at * step]);
    }
    for (u32 by = lanes / 2; by; by /= 2) {
      RK_UNROLL
      for (u32 n = 0; n < kLines; ++n) sums[n] += __shfl_xor_sync(kAllLanes, sums[n], by);
    }
    // Each lane finishes other lines, so that none waits for a load twice.
    RK_NO_UNROLL
    for (u32 n = rank; n < kLines; n += lanes) {
      Wide<T> sum = sums[0];
      RK_UNROLL
      for (u32 k = 1; k < kLines; ++k) sum = k == n ? sums[k] : sum;
      if (n * teams < rest) finish(first + n * teams, sum);
    }
  }
}

// The lanes that lie along a line in `mix_lines`.
RK_DEVICE u32 strip_lanes(i64 length) { return power_of_two(pieces(length, kPack), kWarp); }

// Calls finish(i, the sum of weight(line) * a[line][i]) for each i of a strip. Ends in a barrier.
template <u32 kThreads, class T, class Weight, class Finish>
RK_DEVICE void mix_lines(Lines<T> a, i64 strip, Weight weight, Finish finish) {
  constexpr u32 kDeep = sizeof(T) == 8 ? 8 : 16;
  const u32 lanes = strip_lanes(a.length), shift = __ffs(lanes) - 1, teams = kThreads >> shift;
  const i64 start = strip * lanes * kPack, at = start + kPack * (threadIdx.x & (lanes - 1));
  Pack<Wide<T>> sums = {};
  const auto add = [&](Wide<T> factor, const Pack<T>& pack) {
    RK_UNROLL
    for (u32 i = 0; i < kPack; ++i) sums.at[i] += factor * pack[i];
  };
  i64 line = at < a.length ? threadIdx.x >> shift : a.lines;
  const T* from = a.at + line * a.stride + at;
  const i64 hop = teams * a.stride;
  RK_NO_UNROLL
  for (; a.is_packed() && line < a.lines; line += kDeep * teams) {
    const u32 left = u32(least<i64>(a.lines - line, kDeep * teams));
    Pack<T> packs[kDeep] = {};
    Wide<T> weights[kDeep] = {};
    RK_UNROLL
    for (u32 k = 0; k < kDeep; ++k, from += hop) {
      if (k * teams >= left) continue;
      packs[k] = *(const Pack<T>*)from;
      weights[k] = weight(line + k * teams);
    }
    RK_UNROLL
    for (u32 k = 0; k < kDeep; ++k) add(weights[k], packs[k]);
  }
  RK_NO_UNROLL
  for (; line < a.lines; line += teams, from += hop)
    add(weight(line), load(from, a.length - at, false));
  Pack<Wide<T>>* const all = pack_for_each_thread<kThreads, Wide<T>>();
  all[threadIdx.x] = sums;
  __syncthreads();
  for (u32 i = threadIdx.x; i < lanes * kPack && start + i < a.length; i += kThreads) {
    Wide<T> sum = 0;
    for (u32 team = 0; team < teams; ++team) sum += all[team * lanes + i / kPack][i % kPack];
    finish(start + i, sum);
  }
  __syncthreads();
}

// With a beta of zero, `y` is not read.
template <class T>
RK_DEVICE void accumulate(T& y, Wide<T> value, Wide<T> beta) {
  y = T(beta == 0 ? value : value + beta * Wide<T>(y));
}

// As in BLAS, a vector with a negative step is stored backwards.
template <class T>
RK_DEVICE T* first_of(T* vector, i64 count, i64 step) {
  return step < 0 ? vector - (count - 1) * step : vector;
}

// BLAS's gemv, where `y` has an element for each line or, with `kAcross`, for each place in a line.
// In that case a null `x` is all ones, and with `splits` each share of the lines gives a `y` of its
// own, one after the other.
template <class P, class T, bool kAcross>
RK_DEVICE void gemv(P part, const T* a, i64 lines, i64 length, i64 stride, const T* x, i64 x_step,
                    T* y, i64 y_step, T alpha, T beta, i64 splits) {
  if (lines == 0 || length == 0 || (alpha == 0 && beta == 1)) return;
  x = first_of(x, kAcross ? lines : length, x_step);
  y = first_of(y, kAcross ? length : lines, y_step);
  if (alpha == 0) (kAcross ? lines : length) = 0;  // Neither `a` nor `x` may be read.
  const auto finish = [&](i64 i, T sum) { accumulate(y[i * y_step], alpha * sum, beta); };
  if constexpr (!kAcross) {
    dot_lines(part, Lines<T>{a, lines, length, stride}, x, x_step, finish);
  } else {
    const i64 strips = pieces(length, kPack * strip_lanes(length)), each = pieces(lines, splits);
    for (i64 item = part.index; item < strips * splits; item += part.count) {
      const i64 split = item / strips, first = split * each;
      mix_lines<P::kThreads>(
          Lines<T>{a + first * stride, least(each, lines - first), length, stride}, item % strips,
          [&](i64 line) { return x ? x[(first + line) * x_step] : T(1); },
          [&](i64 i, T sum) { finish(split * length + i, sum); });
    }
  }
}

// a[line] += alpha * outer[line] * inner. As in the reference BLAS, a zero leaves its line alone.
template <class P, class T>
RK_DEVICE void ger(P part, T* a, i64 lines, i64 length, i64 stride, const T* outer, i64 outer_step,
                   const T* inner, i64 inner_step, T alpha) {
  constexpr u32 kDeep = sizeof(T) == 8 ? 4 : 8;
  if (alpha == 0) return;
  outer = first_of(outer, lines, outer_step);
  inner = first_of(inner, length, inner_step);
  const auto run = [&](auto pack) {
    constexpr u32 kWide = sizeof pack / sizeof(T);
    const u32 lanes = power_of_two(length / kWide, P::kThreads & -P::kThreads);
    const u32 shift = __ffs(lanes) - 1, teams = P::kThreads >> shift;
    const i64 strips = (length / kWide + lanes - 1) >> shift;
    RK_NO_UNROLL
    for (i64 item = part.index; strips; item += part.count) {
      const i64 band = strips == 1 ? item : item / strips;
      const i64 at = kWide * ((item - band * strips) * lanes + (threadIdx.x & (lanes - 1)));
      const i64 first = band * teams * kDeep + (threadIdx.x >> shift);
      if (first >= lines) return;
      if (at >= length) continue;
      RK_UNROLL
      for (u32 i = 0; i < kWide; ++i) pack.at[i] = inner[(at + i) * inner_step];
      const u32 left = u32(least<i64>(lines - first, kDeep * teams));
      T* const corner = a + first * stride + at;
      const T* const factor = outer + first * outer_step;
      const i64 hop = teams * stride, factor_hop = teams * outer_step;
      Pack<T, kWide> packs[kDeep] = {};
      T factors[kDeep] = {};
      RK_UNROLL
      for (u32 k = 0; k < kDeep; ++k) {
        if (k * teams >= left) continue;
        factors[k] = factor[k * factor_hop];
        packs[k] = pack_at<kWide>(corner + k * hop);
      }
      RK_UNROLL
      for (u32 k = 0; k < kDeep; ++k) {
        RK_UNROLL
        for (u32 i = 0; i < kWide; ++i) packs[k].at[i] += alpha * factors[k] * pack[i];
        if (factors[k] != 0) pack_at<kWide>(corner + k * hop) = packs[k];
      }
    }
  };
  Lines<T>{a, lines, length, stride}.is_packed() ? run(Pack<T>{}) : run(Pack<T, 1>{});
}

// A query at a time, with all of its scores in the workspace: a float for each key.
template <class P, class T>
RK_DEVICE void attention(P part, const T* q, const T* k, const T* v, T* out, i64 heads, i64 queries,
                         i64 keys, i64 size, i64 value_size, float scale, bool causal) {
  const Part<P::kThreads> whole{0, 1};
  float* const scores = (float*)part.workspace;
  for (i64 item = part.index; item < heads * queries; item += part.count) {
    const i64 head = item / queries, seen = causal ? least(item % queries + 1, keys) : keys;
    dot_lines(whole, Lines<T>{k + head * keys * size, seen, size, size}, q + item * size, 1,
              [&](i64 key, float sum) { scores[key] = scale * sum; });
    __syncthreads();
    routines::softmax(whole, scores, scores, 1, seen);
    __syncthreads();
    const Lines<T> values{v + head * keys * value_size, seen, value_size, value_size};
    for (i64 strip = 0; strip * kPack * strip_lanes(value_size) < value_size; ++strip) {
      mix_lines<P::kThreads>(
          values, strip, [&](i64 key) { return scores[key]; },
          [&](i64 i, float sum) { out[item * value_size + i] = T(sum); });
    }
  }
}

}  // namespace rk::ops::routines
