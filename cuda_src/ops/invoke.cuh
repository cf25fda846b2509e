// Calls a routine with arguments from the host: a word for each parameter after the Part, which is
// an address, an integer or a double.
#pragma once

#include "channels.cuh"
#include "flash.cuh"
#include "gemm.cuh"

namespace rk::ops::routines {

struct Arguments {
  const u64* words;
  float* total;  // Stands in for null Totals.

  template <class T>
  RK_DEVICE T* take(T**) {
    return global_pointer<T>(*words++);
  }
  RK_DEVICE Totals take(Totals*) { return {*words++ ? (float*)words[-1] : total}; }
  RK_DEVICE double take(double*) { return bit_cast<double>(*words++); }
  RK_DEVICE float take(float*) { return float(bit_cast<double>(*words++)); }
  RK_DEVICE i64 take(i64*) { return i64(*words++); }
  RK_DEVICE int take(int*) { return int(*words++); }
  RK_DEVICE bool take(bool*) { return *words++; }
};

template <class Function>
struct Invoker;

template <class P, class... Parameters>
struct Invoker<void (*)(P, Parameters...)> {
  template <void (*kRoutine)(P, Parameters...)>
  static RK_DEVICE void run(P part, Arguments arguments) {
    // Braces, unlike parentheses, take the arguments in order.
    struct InOrder {
      RK_DEVICE InOrder(P part, Parameters... values) { kRoutine(part, values...); }
    };
    InOrder{part, arguments.take((Parameters*)nullptr)...};
  }
};

template <auto kRoutine, class P>
RK_DEVICE void invoke(P part, Arguments arguments) {
  Invoker<decltype(kRoutine)>::template run<kRoutine>(part, arguments);
}

}  // namespace rk::ops::routines
