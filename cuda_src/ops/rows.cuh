// Reductions, softmax and norms along the last axis. `out` may be the input, but for a reduction's.
#pragma once

#include "elementwise.cuh"

namespace rk::ops::routines {

// A thread's share of a row. A team of 1 to all threads has the row, in registers if it fits.
template <u32 kThreads, class T>
class Row {
  static constexpr u32 kDeep = 4;
  static constexpr u32 kWidest = kThreads & -kThreads;

 public:
  static RK_DEVICE u32 width_for(i64 rows, i64 length) {
    const u32 narrowest = power_of_two(pieces(length, kDeep * kPack), kWidest);
    // With threads to spare, spread out as far as needs no barrier.
    const bool are_few = rows * kWarp <= kThreads;
    return most(narrowest, are_few ? power_of_two(pieces(length, kPack), kWarp) : 1u);
  }

  // A team with no row has a length of zero, and still takes part in the barriers.
  RK_DEVICE Row(const T* from, i64 length, u32 width)
      : from_(from), length_(length), width_(width), aligned_(is_aligned(from)) {
    if (is_held()) fetch(first());
  }

  RK_DEVICE bool leads() const { return length_ > 0 && first() == 0; }

  // Combines function(value, column) over the row.
  template <class Operation, class Function>
  RK_DEVICE float fold(Function function) {
    float total = Operation::template identity<float>();
    sweep([&](i64 start) {
      float some = Operation::template identity<float>();
      RK_UNROLL
      for (u32 k = 0; k < kDeep * kPack; ++k) {
        const u32 offset = k / kPack * step() + k % kPack;
        if (offset < left_from(start))
          some = Operation::combine(some, function(packs_[k / kPack][k % kPack], start + offset));
      }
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
    const bool aligned = is_aligned(out) && is_aligned(weight) && is_aligned(bias);
    sweep([&](i64 start) {
      Pack<T> results[kDeep];
      RK_UNROLL
      for (u32 k = 0; k < kDeep; ++k) {
        const i64 at = start + k * step(), left = length_ - at;
        const Pack<T> weights = load(weight + at, weight ? left : 0, aligned);
        const Pack<T> biases = load(bias + at, bias ? left : 0, aligned);
        RK_UNROLL
        for (u32 i = 0; i < kPack; ++i)
          results[k].at[i] = T(function(packs_[k][i]) * (weight ? weights[i] : 1) + biases[i]);
      }
      RK_UNROLL
      for (u32 k = 0; k < kDeep; ++k) {
        const i64 at = start + k * step();
        store(out + at, results[k], length_ - at, aligned);
      }
    });
  }

 private:
  RK_DEVICE u32 first() const { return kPack * (threadIdx.x & (width_ - 1)); }
  RK_DEVICE u32 step() const { return kPack * width_; }
  RK_DEVICE bool is_held() const { return length_ <= kDeep * step(); }
  RK_DEVICE u32 left_from(i64 start) const { return u32(least<i64>(length_ - start, 1 << 30)); }

  RK_DEVICE void fetch(i64 start) {
    RK_UNROLL
    for (u32 k = 0; k < kDeep; ++k) {
      const i64 at = start + k * step();
      packs_[k] = load(from_ + at, length_ - at, aligned_);
    }
  }

  template <class Visit>
  RK_DEVICE void sweep(Visit visit) {
    RK_NO_UNROLL
    for (i64 start = first(); start < length_; start += kDeep * step()) {
      if (!is_held()) fetch(start);
      visit(start);
    }
  }

  const T* const from_;
  const i64 length_;
  const u32 width_;
  const bool aligned_;
  Pack<T> packs_[kDeep] = {};
};

// Calls visit(row, its number) for this part's rows. With `splits`, each row counts as so many.
template <class P, class T, class Visit>
RK_DEVICE void each_row(P part, const T* x, i64 rows, i64 columns, i64 splits, Visit visit) {
  using Share = Row<P::kThreads, T>;
  const i64 each = splits == 1 ? columns : pieces(pieces(columns, splits), kPack) * kPack;
  const u32 width = Share::width_for(rows * splits, each), shift = __ffs(width) - 1;
  const u32 teams = P::kThreads >> shift;
  RK_NO_UNROLL
  for (i64 first = part.index * teams; first < rows * splits; first += part.count * teams) {
    const i64 number = first + (threadIdx.x >> shift);
    const i64 row = splits == 1 ? number : number / splits, start = (number - row * splits) * each;
    Share share(x + row * columns + start, row < rows ? least(each, columns - start) : 0, width);
    visit(share, number);
  }
}

// Where a reduction's results go, which may be a reply in shared memory.
struct Totals {
  float* at;
};

// Gives `splits` results for each row, none of which may be empty.
template <class P, class T, class Operation>
RK_DEVICE void reduce(P part, const T* x, Totals out, i64 rows, i64 columns, i64 splits) {
  each_row(part, x, rows, columns, splits, [&](auto& row, i64 number) {
    const float total = row.template fold<Operation>([](float value, i64) { return value; });
    const bool stands_for_empty = columns == 0 && number < rows;
    if (row.leads() || stands_for_empty) out.at[number] = total;
  });
}

template <class P, class T>
RK_DEVICE void softmax(P part, const T* x, T* out, i64 rows, i64 columns) {
  each_row(part, x, rows, columns, 1, [&](auto& row, i64 number) {
    const float top = row.template fold<max_t>([](float value, i64) { return value; });
    const float share =
        1 / row.template fold<sum_t>([&](float value, i64) { return expf(value - top); });
    row.write(out + number * columns, nullptr, nullptr,
              [&](float value) { return expf(value - top) * share; });
  });
}

// Layer norm, or without `kCentred` RMS norm.
template <class P, class T, bool kCentred>
RK_DEVICE void norm(P part, const T* x, const T* weight, const T* bias, T* out, i64 rows,
                    i64 columns, float eps) {
  each_row(part, x, rows, columns, 1, [&](auto& row, i64 number) {
    float mean = 0;
    if (kCentred) mean = row.template fold<sum_t>([](float value, i64) { return value; }) / columns;
    const auto square = [&](float value, i64) { return (value - mean) * (value - mean); };
    const float variance = row.template fold<sum_t>(square) / columns;
    row.write(out + number * columns, weight, bias,
              [&](float value) { return standardise(value, mean, variance, eps); });
  });
}

}  // namespace rk::ops::routines
