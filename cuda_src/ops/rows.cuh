// Reductions, softmax and norms along the last axis. `out` may be the input, but for a reduction's.
#pragma once

#include "elementwise.cuh"

namespace rk::ops::routines {

// A thread's share of a row, in whole packs of `kWide`. A team of 1 to all threads has the row, in
// registers if it fits.
template <u32 kThreads, class T, u32 kWide>
class Row {
  static constexpr u32 kDeep = kWide == 1 ? 8 : 4;

 public:
  static RK_DEVICE u32 width_for(i64 rows, u32 length) {
    const u32 packs = length / kWide;
    const u32 narrowest = power_of_two((packs + kDeep - 1) / kDeep, kThreads & -kThreads);
    // With threads to spare, spread out as far as needs no barrier.
    return most(narrowest, rows <= kThreads / kWarp ? power_of_two(packs, kWarp) : 1u);
  }

  // A team with no row has a length of zero, and still takes part in the barriers.
  RK_DEVICE Row(const T* from, u32 length, u32 width)
      : from_(from), length_(length), width_(width) {
    if (is_held()) fetch(first());
  }

  RK_DEVICE bool leads() const { return length_ > 0 && first() == 0; }

  // Combines function(value, column) over the row.
  template <class Operation, class Function>
  RK_DEVICE float fold(Function function) {
    float total = Operation::template identity<float>();
    sweep([&](u32 start) {
      float some = Operation::template identity<float>();
      each_pack(start, [&](u32 k, u32 at) {
        float own = function(packs_[k][0], at);
        RK_UNROLL
        for (u32 i = 1; i < kWide; ++i)
          own = Operation::combine(own, function(packs_[k][i], at + i));
        some = Operation::combine(some, own);
      });
      total = Operation::combine(total, some);
    });
    total = across_lanes<Operation>(total, width_);
    if (width_ <= kWarp) return total;
    float* const of_warp = (float*)pack_for_each_thread<kThreads, float>();
    if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = total;
    __syncthreads();
    const u32 warps = width_ / kWarp, own = threadIdx.x / kWarp & -warps;
    total = across_lanes<Operation>(of_warp[own + (threadIdx.x & (warps - 1))], warps);
    __syncthreads();
    return total;
  }

  // out = function(value) * weight + bias. Either of those may be null.
  template <class Function>
  RK_DEVICE void write(T* out, const T* weight, const T* bias, Function function) {
    sweep([&](u32 start) {
      Pack<T, kWide> weights[kDeep] = {}, biases[kDeep] = {};
      if (weight)
        each_pack(start, [&](u32 k, u32 at) { weights[k] = pack_at<kWide>(weight + at); });
      if (bias) each_pack(start, [&](u32 k, u32 at) { biases[k] = pack_at<kWide>(bias + at); });
      each_pack(start, [&](u32 k, u32 at) {
        Pack<T, kWide> results;
        RK_UNROLL
        for (u32 i = 0; i < kWide; ++i)
          results.at[i] = T(function(packs_[k][i]) * (weight ? weights[k][i] : 1) + biases[k][i]);
        pack_at<kWide>(out + at) = results;
      });
    });
  }

 private:
  RK_DEVICE u32 first() const { return kWide * (threadIdx.x & (width_ - 1)); }
  RK_DEVICE u32 step() const { return kWide * width_; }
  RK_DEVICE bool is_held() const { return length_ <= kDeep * step(); }

  template <class Visit>
  RK_DEVICE void each_pack(u32 start, Visit visit) const {
    RK_UNROLL
    for (u32 k = 0; k < kDeep; ++k)
      if (const u32 at = start + k * step(); at < length_) visit(k, at);
  }
  RK_DEVICE void fetch(u32 start) {
    each_pack(start, [&](u32 k, u32 at) { packs_[k] = pack_at<kWide>(from_ + at); });
  }
  template <class Visit>
  RK_DEVICE void sweep(Visit visit) {
    RK_NO_UNROLL
    for (u32 start = first(); start < length_; start += kDeep * step()) {
      if (!is_held()) fetch(start);
      visit(start);
    }
  }

  const T* const from_;
  const u32 length_, width_;
  Pack<T, kWide> packs_[kDeep] = {};
};

// Calls visit(row, its number) for this part's rows. With `splits`, each row counts as so many, and
// those have up to 2^31 elements. `aligned` says whether the other arrays that it touches are.
template <class P, class T, class Visit>
RK_DEVICE void each_row(P part, const T* x, i64 rows, i64 columns, i64 splits, bool aligned,
                        Visit visit) {
  const u32 each = u32(splits == 1 ? columns : pieces(pieces(columns, splits), kPack) * kPack);
  const auto run = [&](auto pack) {
    using Share = Row<P::kThreads, T, sizeof pack / sizeof(T)>;
    const u32 width = Share::width_for(rows * splits, each), shift = __ffs(width) - 1;
    const u32 teams = P::kThreads >> shift;
    RK_NO_UNROLL
    for (i64 first = part.index * teams; first < rows * splits; first += part.count * teams) {
      const i64 number = first + (threadIdx.x >> shift);
      const i64 row = splits == 1 ? number : number / splits;
      const i64 start = splits == 1 ? 0 : (number - row * splits) * each;
      const u32 length = row < rows ? u32(least<i64>(each, columns - start)) : 0;
      Share share(x + row * columns + start, length, width);
      visit(share, number);
    }
  };
  aligned&& is_aligned(x, columns) ? run(Pack<T>{}) : run(Pack<T, 1>{});
}

// Where a reduction's results go, which may be a reply in shared memory.
struct Totals {
  float* at;
};

// Gives `splits` results for each row, none of which may be empty.
template <class P, class T, class Operation>
RK_DEVICE void reduce(P part, const T* x, Totals out, i64 rows, i64 columns, i64 splits) {
  each_row(part, x, rows, columns, splits, true, [&](auto& row, i64 number) {
    const float total = row.template fold<Operation>([](float value, u32) { return value; });
    const bool stands_for_empty = columns == 0 && number < rows;
    if (row.leads() || stands_for_empty) out.at[number] = total;
  });
}

// One instruction, where max_t takes three. A softmax gets its NaNs from the exponentials.
struct Higher {
  template <class T>
  static RK_DEVICE T identity() {
    return lowest<T>();
  }
  static RK_DEVICE float combine(float a, float b) { return fmaxf(a, b); }
};

constexpr float kLog2E = 1.44269504f;

// To two units in the last place. Results below the least normal float are zero.
RK_DEVICE float quick_exp2(float x) {
#ifdef RINGKERNEL_CPU
  return exp2f(x);
#else
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#endif
}

template <class P, class T>
RK_DEVICE void softmax(P part, const T* x, T* out, i64 rows, i64 columns) {
  each_row(part, x, rows, columns, 1, is_aligned(out), [&](auto& row, i64 number) {
    const float top = row.template fold<Higher>([](float value, u32) { return value; });
    const auto weight = [&](float value, u32 = 0) { return quick_exp2((value - top) * kLog2E); };
    const float share = __fdividef(1, row.template fold<sum_t>(weight));
    row.write(out + number * columns, nullptr, nullptr,
              [&](float value) { return weight(value) * share; });
  });
}

// Layer norm, or without `kCentred` RMS norm.
template <class P, class T, bool kCentred>
RK_DEVICE void norm(P part, const T* x, const T* weight, const T* bias, T* out, i64 rows,
                    i64 columns, float eps) {
  const bool aligned = is_aligned(out) && is_aligned(weight) && is_aligned(bias);
  const float count = float(u32(columns));
  each_row(part, x, rows, columns, 1, aligned, [&](auto& row, i64 number) {
    float mean = 0;
    if (kCentred) mean = row.template fold<sum_t>([](float value, u32) { return value; }) / count;
    const auto square = [&](float value, u32) { return (value - mean) * (value - mean); };
    const float variance = __fdividef(row.template fold<sum_t>(square), count);
    row.write(out + number * columns, weight, bias,
              [&](float value) { return standardise(value, mean, variance, eps); });
  });
}

}  // namespace rk::ops::routines
