// Batch norm, on an array of shape (batch, channels, inner).
#pragma once

#include "elementwise.cuh"

namespace rk::ops::routines {

// Each channel's mean and biased variance.
template <class P, class T>
RK_DEVICE void channel_moments(P part, const T* x, float* mean, float* variance, i64 batch,
                               i64 channels, i64 inner) {
  constexpr u32 kThreads = P::kThreads, kDeep = 4;
  // Where channels lie side by side, so do the lanes that read them.
  const u32 side_by_side = inner == 1 ? power_of_two(channels, kWarp) : 1,
            ranks = kThreads / side_by_side;
  const bool aligned = is_aligned(x, inner);
  const i64 packs_in_run = pieces(inner, kPack), packs = batch * packs_in_run;
  Pack<double>* const of_warp = pack_for_each_thread<kThreads, double>();
  for (i64 first = part.index * side_by_side; first < channels;
       first += part.count * side_by_side) {
    const i64 channel = least(first + threadIdx.x % side_by_side, channels - 1);
    // Sums about one of the values cannot cancel as sums about zero would.
    const double origin = float(x[channel * inner]);
    double sum = 0, squares = 0;
    RK_NO_UNROLL
    for (i64 base = threadIdx.x / side_by_side; base < packs; base += kDeep * ranks) {
      Pack<T> some[kDeep];
      i64 left[kDeep];
      RK_UNROLL
      for (u32 k = 0; k < kDeep; ++k) {
        const i64 pack = base + k * ranks, run = packs_in_run == 1 ? pack : pack / packs_in_run;
        const i64 at = kPack * (pack - run * packs_in_run);
        left[k] = pack < packs ? inner - at : 0;
        some[k] = load(x + (run * channels + channel) * inner + at, left[k], aligned);
      }
      RK_UNROLL
      for (u32 k = 0; k < kDeep * kPack; ++k) {
        if (k % kPack >= left[k / kPack]) continue;
        const double offset = some[k / kPack][k % kPack] - origin;
        sum += offset;
        squares += offset * offset;
      }
    }
    for (u32 by = kWarp / 2; by >= side_by_side; by /= 2) {
      sum += __shfl_xor_sync(kAllLanes, sum, by);
      squares += __shfl_xor_sync(kAllLanes, squares, by);
    }
    of_warp[threadIdx.x] = {sum, squares};
    __syncthreads();
    if (threadIdx.x < side_by_side && first + threadIdx.x < channels) {
      for (u32 other = threadIdx.x + kWarp; other < kThreads; other += kWarp) {
        sum += of_warp[other][0];
        squares += of_warp[other][1];
      }
      const double each = 1.0 / double(batch * inner), shift = sum * each;
      mean[channel] = float(origin + shift);
      variance[channel] = float(squares * each - shift * shift);
    }
    __syncthreads();
  }
}

// `weight` and `bias` may be null.
template <class P, class T>
RK_DEVICE void batch_norm(P part, const T* x, const float* mean, const float* variance,
                          const float* weight, const float* bias, T* out, i64 batch, i64 channels,
                          i64 inner, float eps) {
  struct Channel {
    float mean, variance, weight, bias;
  };
  struct OfOne {
    Channel channel;
    RK_DEVICE Channel operator[](u32) const { return channel; }
  };
  struct OfSeveral {
    Pack<float> mean, variance, weight, bias;
    RK_DEVICE Channel operator[](u32 k) const { return {mean[k], variance[k], weight[k], bias[k]}; }
  };
  const auto of_one = [&](i64 at) {
    const i64 c = at / inner % channels;
    return OfOne{{mean[c], variance[c], weight ? weight[c] : 1, bias ? bias[c] : 0}};
  };
  const auto of_several = [&](i64 at) {
    const i64 c = at % channels;
    return OfSeveral{pack_at<kPack>(mean + c), pack_at<kPack>(variance + c),
                     weight ? pack_at<kPack>(weight + c) : Pack<float>{{1, 1, 1, 1}},
                     bias ? pack_at<kPack>(bias + c) : Pack<float>{}};
  };
  const auto apply = [&](float value, Channel c) {
    return standardise(value, c.mean, c.variance, eps) * c.weight + c.bias;
  };
  const i64 n = batch * channels * inner;
  const bool aligned = is_aligned(x) && is_aligned(out);
  if (aligned && inner % kPack == 0) {
    each<kPack>(part, x, out, 0, n, of_one, apply);
  } else if (aligned && inner == 1 && is_aligned(mean, channels) && is_aligned(variance) &&
             is_aligned(weight) && is_aligned(bias)) {
    each<kPack, 2>(part, x, out, 0, n, of_several, apply);
  } else {
    each<1>(part, x, out, 0, n, of_one, apply);
  }
}

}  // namespace rk::ops::routines
