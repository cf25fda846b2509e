// The layers of a network. Each reads and writes vectors in shared memory, of which every block has
// its own copy, and ends in a barrier.
#pragma once

#include "exchange.cuh"

namespace rk::nn {

using ops::gelu, ops::gelu_tanh, ops::relu, ops::sigmoid, ops::standardise;

// One block's part in one step of the network.
struct Step {
  Shared& shared;
  Local& local;
  u64* cells;

  RK_DEVICE float* values() const { return shared.values; }
  // The weights that are vectors.
  RK_DEVICE const float* vectors() const {
    return RK_VECTORS_ON_CHIP ? shared.vectors : global_pointer<const float>(shared.weights);
  }
};

// Works out `kSums` sums for each unit, from which finish(unit, sums, results) makes `kResults`.
// Result j goes to out[j * padded units + unit], in every block unless `kIsLast` leaves that to
// block 0.
template <class D, u32 kCellsAt, bool kIsLast, u32 kSums, u32 kResults, class Multiply,
          class Finish>
RK_DEVICE void run_units(const Step& step, float* out, Multiply multiply, Finish finish) {
  constexpr u32 kPadded = round_up(D::kUnits, kPack), kSpan = rk_shape::kBlocks * D::kOwn;
  const Exchange exchange{step.cells + kCellsAt, step.local.stamp};
  D::each_pass([&](auto pass) {
    if (!D::warp_has_units(pass.number)) return;
    float sums[D::kTogether][kSums] = {};
    multiply(pass, sums);
    // While a team has units to share out, each half takes half of them, which saves shuffles.
    RK_UNROLL
    for (u32 by = 1; by < D::kWidth; by *= 2) {
      const bool is_upper = D::lane() & by;
      RK_UNROLL
      for (u32 n = 0; n < most(1u, D::kTogether / (2 * by)) * kSums; ++n) {
        const u32 k = n / kSums, s = n % kSums;
        const float lower = sums[2 * k][s], upper = sums[by < D::kTogether ? 2 * k + 1 : 0][s];
        sums[k][s] =
            (is_upper ? upper : lower) + __shfl_xor_sync(kAllLanes, is_upper ? lower : upper, by);
      }
    }
    if (D::lane() >= D::kTogether || D::own(pass.number, D::lane()) >= D::kOwn) return;
    const u32 unit = D::unit(pass.number, D::lane());
    float results[kResults] = {};
    if (!D::kIsSpread || kSpan == D::kUnits || unit < D::kUnits) finish(unit, sums[0], results);
    RK_UNROLL
    for (u32 j = 0; j < kResults; ++j) {
      if constexpr (D::kIsSpread) {
        exchange.post(j * kSpan + unit, results[j]);
      } else {
        out[j * kPadded + unit] = results[j];
      }
    }
  });
  if constexpr (D::kIsSpread) {
    const auto take = [&](u32 cell, float value) {
      if (cell % kSpan < D::kUnits) out[cell / kSpan * kPadded + cell % kSpan] = value;
    };
    if (!kIsLast || blockIdx.x == 0) exchange.gather<kResults * kSpan>(take, [] { return false; });
  }
  __syncthreads();
}

template <class D, u32 kCellsAt, bool kIsLast, class Weights>
struct Linear {
  static RK_DEVICE void fetch(Shared& shared, Local& local) { Weights::fetch(shared, local); }

  // out[i] = finish(i, row i times x)
  template <class Finish>
  static RK_DEVICE void run(const Step& step, const float* x, float* out, Finish finish) {
    run_units<D, kCellsAt, kIsLast, 1, 1>(
        step, out,
        [&](auto pass, auto& sums) {
          Weights::multiply(step.shared, step.local, pass, x,
                            [&](u32 k, u32) -> float& { return sums[k][0]; });
        },
        [&](u32 unit, const float* sum, float* result) { *result = finish(unit, *sum); });
  }
};

// An LSTM's `old` and `out` are h and then c, and a GRU's are h. A bias may be null.
template <class D, u32 kCellsAt, bool kIsLast, class Inputs, class Hidden, bool kIsLstm>
struct Recurrent {
  static RK_DEVICE void fetch(Shared& shared, Local& local) {
    Inputs::fetch(shared, local);
    Hidden::fetch(shared, local);
  }

  static RK_DEVICE void run(const Step& step, const float* x, const float* old, float* out,
                            const float* input_bias, const float* hidden_bias) {
    // A GRU's reset gate comes between the two halves of its third gate, so those stay apart.
    const auto place = [](u32 gate) { return gate + (!kIsLstm && gate == 2); };
    const auto multiply = [&](auto pass, auto& sums) {
      Inputs::multiply(step.shared, step.local, pass, x,
                       [&](u32 k, u32 gate) -> float& { return sums[k][gate]; });
      Hidden::multiply(step.shared, step.local, pass, old,
                       [&](u32 k, u32 gate) -> float& { return sums[k][place(gate)]; });
    };
    const auto finish = [&](u32 unit, float* sums, float* results) {
      RK_UNROLL
      for (u32 gate = 0; gate < 3 + kIsLstm; ++gate) {
        if (input_bias) sums[gate] += input_bias[gate * D::kUnits + unit];
        if (hidden_bias) sums[place(gate)] += hidden_bias[gate * D::kUnits + unit];
      }
      const float first = sigmoid(sums[0]), second = sigmoid(sums[1]);
      if constexpr (kIsLstm) {
        results[1] = second * old[round_up(D::kUnits, kPack) + unit] + first * tanhf(sums[2]);
        results[0] = sigmoid(sums[3]) * tanhf(results[1]);
      } else {
        results[0] = (1 - second) * tanhf(sums[2] + first * sums[3]) + second * old[unit];
      }
    };
    run_units<D, kCellsAt, kIsLast, 4, 1 + kIsLstm>(step, out, multiply, finish);
  }
};

template <u32 kWidth, class Visit>
RK_DEVICE void each_index(Visit visit) {
  for (u32 first = 0; first < kWidth; first += rk_shape::kThreads)
    if (first + threadIdx.x < kWidth) visit(first + threadIdx.x);
}

template <u32 kWidth, class Function>
RK_DEVICE void pointwise(float* out, Function function) {
  each_index<kWidth>([&](u32 i) { out[i] = function(i); });
  __syncthreads();
}

using Whole = ops::Part<rk_shape::kThreads>;

template <u32 kWidth>
RK_DEVICE void softmax(const float* x, float* out) {
  ops::routines::softmax(Whole{0, 1}, x, out, 1, kWidth);
  __syncthreads();
}

template <u32 kWidth, bool kCentred>
RK_DEVICE void norm(const float* x, float* out, const float* weight, const float* bias, float eps) {
  ops::routines::norm<Whole, float, kCentred>(Whole{0, 1}, x, weight, bias, out, 1, kWidth, eps);
  __syncthreads();
}

}  // namespace rk::nn
