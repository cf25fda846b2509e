// A layer's weights: how they are shared out to threads, where each thread keeps its own, and
// their products with a vector in shared memory.
#pragma once

#include "../ops/rows.cuh"

namespace rk::nn {

using ops::kPack;
using Floats = ops::Pack<float>;

enum class Home { kRegisters, kShared, kDevice };

template <Home kWhere>
struct Pass {
  static constexpr Home kHome = kWhere;
  u32 number;
};

// A unit is one output of a layer. A block has `kEach` of the `kAll`, or with `kEach == kAll` every
// block has them all. In a pass, each team of `kLanes` threads works out `kRowsPerTeam` units. The
// weights of the first `kInRegisters` passes are in registers, and of the next `kCached` in shared
// memory.
template <u32 kAll, u32 kEach, u32 kLanes, u32 kRowsPerTeam, u32 kInRegisters, u32 kCached>
struct Tiling {
  static constexpr u32 kThreads = rk_shape::kThreads;
  static constexpr u32 kUnits = kAll, kOwn = kEach, kWidth = kLanes, kTogether = kRowsPerTeam;
  static constexpr bool kIsSpread = kEach < kAll;
  static constexpr u32 kInPass = kThreads / kLanes * kRowsPerTeam;
  static constexpr u32 kPasses = (kEach + kInPass - 1) / kInPass;
  static constexpr u32 kRegisterPasses = kInRegisters, kChipPasses = kInRegisters + kCached;
  static_assert(kRowsPerTeam <= kLanes && kChipPasses <= kPasses);

  static RK_DEVICE u32 lane() { return threadIdx.x % kLanes; }
  static RK_DEVICE u32 own(u32 pass, u32 k) {
    return pass * kInPass + threadIdx.x / kLanes * kRowsPerTeam + k;
  }
  static RK_DEVICE u32 unit(u32 pass, u32 k) {
    return (kIsSpread ? blockIdx.x * kEach : 0) + own(pass, k);
  }
  static RK_DEVICE bool warp_has_units(u32 pass) {
    return kEach % kInPass == 0 ||
           pass * kInPass + threadIdx.x / kWarp * (kWarp / kLanes * kRowsPerTeam) < kEach;
  }

  // An index into registers has to be a constant, so those passes are unrolled.
  template <u32 kEnd = kPasses, class Visit>
  static RK_DEVICE void each_pass(Visit visit) {
    RK_UNROLL
    for (u32 pass = 0; pass != kInRegisters; ++pass) visit(Pass<Home::kRegisters>{pass});
    RK_NO_UNROLL
    for (u32 pass = kInRegisters; pass != kChipPasses; ++pass) visit(Pass<Home::kShared>{pass});
    RK_NO_UNROLL
    for (u32 pass = kChipPasses; pass != kEnd; ++pass) visit(Pass<Home::kDevice>{pass});
  }
};

// `kGates` rows for each unit, in PyTorch's order, `kAt` floats into the weights and each padded to
// whole packs. A thread's own start at packs `kRegistersAt` of its registers and `kCachedAt` of its
// share of the cache.
template <class D, u32 kGates, u32 kColumns, u64 kAt, u32 kRegistersAt, u32 kCachedAt>
class Matrix {
  static constexpr u32 kStride = round_up(kColumns, kPack), kStep = kPack * D::kWidth;
  static constexpr u32 kChunks = (kColumns + kStep - 1) / kStep, kRows = D::kTogether * kGates;

 public:
  static RK_DEVICE void fetch(Shared& shared, Local& local) {
    D::template each_pass<D::kChipPasses>([&](auto pass) {
      each_chunk(pass, [&](u32 chunk) {
        RK_UNROLL
        for (u32 row = 0; row < kRows; ++row) {
          const Floats pack = read(shared, pass.number, row, chunk);
          if constexpr (decltype(pass)::kHome == Home::kRegisters) {
            RK_UNROLL
            for (u32 i = 0; i < kPack; ++i)
              in_registers(local, pass.number, row, chunk)[i] = pack[i];
          } else {
            cached(shared, pass.number, row, chunk) = pack;
          }
        }
      });
    });
  }

  // Adds this thread's share of each row's product with x to sum(unit of the team, gate).
  template <Home kHome, class Sum>
  static RK_DEVICE void multiply(Shared& shared, Local& local, Pass<kHome> pass, const float* x,
                                 Sum sum) {
    // A lone running sum would wait for itself.
    constexpr u32 kWays = kRows >= 4 ? 1 : kRows >= 2 ? 2 : 4;
    float sums[kRows][kWays] = {};
    each_chunk(pass, [&](u32 chunk) {
      const u32 column = chunk * kStep + kPack * D::lane();
      const bool may_overhang = kColumns % kStep && chunk == kChunks - 1;
      Floats xs = *(const Floats*)(x + (may_overhang ? least(column, kStride - kPack) : column));
      RK_UNROLL
      for (u32 i = 0; i < kPack; ++i)
        if (may_overhang && column + i >= kColumns) xs.at[i] = 0;
      RK_UNROLL
      for (u32 row = 0; row < kRows; ++row) {
        Floats weights;
        if constexpr (kHome == Home::kShared) weights = cached(shared, pass.number, row, chunk);
        if constexpr (kHome == Home::kDevice) weights = read(shared, pass.number, row, chunk);
        RK_UNROLL
        for (u32 i = 0; i < kPack; ++i) {
          if constexpr (kHome == Home::kRegisters)
            weights.at[i] = in_registers(local, pass.number, row, chunk)[i];
          sums[row][i % kWays] += weights[i] * xs[i];
        }
      }
    });
    RK_UNROLL
    for (u32 row = 0; row < kRows; ++row) {
      const float* const s = sums[row];
      sum(row / kGates, row % kGates) +=
          kWays == 1   ? s[0]
          : kWays == 2 ? s[0] + s[1 % kWays]
                       : (s[0] + s[1 % kWays]) + (s[2 % kWays] + s[3 % kWays]);
    }
  }

 private:
  template <Home kHome, class Visit>
  static RK_DEVICE void each_chunk(Pass<kHome>, Visit visit) {
    constexpr u32 kAtOnce = kHome == Home::kRegisters ? kChunks : most(1u, 16 / kRows);
    constexpr u32 kWhole = kChunks / kAtOnce * kAtOnce;
    RK_NO_UNROLL
    for (u32 first = 0; first != kWhole; first += kAtOnce) {
      RK_UNROLL
      for (u32 k = 0; k < kAtOnce; ++k) visit(kAtOnce == kChunks ? k : first + k);
    }
    RK_UNROLL
    for (u32 chunk = kWhole; chunk != kChunks; ++chunk) visit(chunk);
  }

  static constexpr u32 index(u32 pass, u32 row, u32 chunk) {
    return (pass * kChunks + chunk) * kRows + row;
  }
  static RK_DEVICE float* in_registers(Local& local, u32 pass, u32 row, u32 chunk) {
    return local.in_registers + kPack * (kRegistersAt + index(pass, row, chunk));
  }
  static RK_DEVICE Floats& cached(Shared& shared, u32 pass, u32 row, u32 chunk) {
    const u32 own = kCachedAt + index(pass - D::kRegisterPasses, row, chunk);
    return ((Floats*)shared.cached)[own * D::kThreads + threadIdx.x];
  }

  // Past the last unit lie copies of it, whose results are dropped. Past the last column lie
  // zeroes.
  static RK_DEVICE Floats read(const Shared& shared, u32 pass, u32 row, u32 chunk) {
    const u32 unit = least(D::unit(pass, row / kGates), D::kUnits - 1);
    const u32 column = chunk * kStep + kPack * D::lane();
    if (kColumns % kStep && column >= kColumns) return {};
    const float* const weights = global_pointer<const float>(shared.weights) + kAt;
    return *(const Floats*)(weights + u64(row % kGates * D::kUnits + unit) * kStride + column);
  }
};

}  // namespace rk::nn
