// Comes before CUDA C++ that the CPU backend compiles for ordinary launches, or links to an actor.
#pragma once

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <utility>

// Each library keeps its own of these, even if it exports all that the user wrote.
#pragma GCC visibility push(hidden)
#include "../ringkernel/platform.cuh"
#pragma GCC visibility pop
#include "../ringkernel/prelude.cuh"

#ifdef RK_ORDINARY

namespace rk::cpu {

inline thread_local const Call* call __attribute__((visibility("hidden")));

inline uint3 extents(const u32 (&axes)[3]) { return {axes[0], axes[1], axes[2]}; }

inline uint3 unravel(u32 index, uint3 shape) {
  return {index % shape.x, index / shape.x % shape.y, index / shape.x / shape.y};
}

// The scheduler runs whole warps, so the last may have lanes that are not in the block.
extern "C" inline __attribute__((used, visibility("default"))) void rk_enter(Thread* thread,
                                                                             const Call* given) {
  current = thread;
  call = given;
  if (thread->index < call->block[0] * call->block[1] * call->block[2])
    call->invoke(call->function, call->arguments);
}

template <class Function>
struct Signature;

template <class... Parameters>
struct Signature<void(Parameters...)> {
  static constexpr u32 kSizes[] = {sizeof(Parameters)..., 0};

  template <size_t... kIndex>
  static void invoke(void* function, const Argument* arguments, std::index_sequence<kIndex...>) {
    ((void (*)(Parameters...))function)(*(const Parameters*)arguments[kIndex]...);
  }
  static void invoke(void* function, const Argument* arguments) {
    invoke(function, arguments, std::index_sequence_for<Parameters...>());
  }
};

}  // namespace rk::cpu

// Tells the host how to call a function. The sizes end with a zero.
#define RK_DESCRIBE(name)                                                       \
  extern "C" __attribute__((visibility("default"))) const rk::u32* rk_sizes() { \
    return rk::cpu::Signature<decltype(name)>::kSizes;                          \
  }                                                                             \
  extern "C" __attribute__((visibility("default"))) void rk_invoke(             \
      void* function, const rk::cpu::Argument* arguments) {                     \
    rk::cpu::Signature<decltype(name)>::invoke(function, arguments);            \
  }

#undef threadIdx
#undef blockIdx
#undef blockDim
#undef gridDim
#define blockDim (::rk::cpu::extents(::rk::cpu::call->block))
#define gridDim (::rk::cpu::extents(::rk::cpu::call->grid))
#define threadIdx (::rk::cpu::unravel(::rk::cpu::current->index, blockDim))
#define blockIdx (::rk::cpu::unravel(::rk::cpu::current->block, gridDim))

#endif
