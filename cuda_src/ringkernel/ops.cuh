// rk::ops, for bodies of block or grid scope. docs/reference/ops.md has the terms.
//
// Every thread of the scope calls an op with the same arguments, and it ends in a barrier.
#pragma once

#include "../ops/channels.cuh"
#include "../ops/flash.cuh"
#include "../ops/gemm.cuh"
#include "handler/context.cuh"

namespace rk::ops {
namespace routines {

constexpr int kUnfit = -1;  // The code of a message whose workspace or size does not suit its op.

// Inside one function with the rest, the large routines would take a minute to compile.
template <class Routine, class P>
RK_APART void run_apart(Routine routine, P part) {
  routine(part);
}

// Calls routine(this block's part), and waits for the other parts.
template <u32 kBytes = 0, template <Scope, class> class Ctx, Scope kScope, class Shape,
          class Routine>
RK_DEVICE void together(const Ctx<kScope, Shape>& ctx, Routine routine, void* workspace = nullptr) {
  static_assert(kScope != Scope::kThread, "an op on arrays needs block or grid scope");
  constexpr int kThreads = Shape::kThreads;
  const Part<kThreads, kBytes> part{ctx.rank() / kThreads, ctx.size() / kThreads, workspace};
  if constexpr (kBytes > 0) {
    if (u64(workspace) % 16) return ctx.fail(kUnfit);
    run_apart(routine, part);
  } else {
    routine(part);
  }
  ctx.sync();
}

// Each block folds a share of x, and then the blocks fold those.
template <class Operation, Scope kScope, class Shape, class T>
RK_DEVICE float total(const Team<kScope, Shape>& ctx, Operation (&operation)(), const T* x, i64 n) {
  static_assert(kScope != Scope::kThread, "an op on arrays needs block or grid scope");
  constexpr i64 kBlocks = Team<kScope, Shape>::size() / Shape::kThreads, kLongest = 1 << 20;
  const i64 each = least(pieces(pieces(n, kBlocks), kPack) * kPack, kLongest);
  float share = Operation::template identity<float>();
  const auto add = [&](auto& row, i64) {
    const float some = row.template fold<Operation>([](float value, u32) { return value; });
    if (row.leads()) share = Operation::combine(share, some);
  };
  for (i64 start = ctx.rank() / Shape::kThreads * each; start < n; start += kBlocks * each)
    each_row(Part<Shape::kThreads>{0, 1}, x + start, 1, least(each, n - start), 1, true, add);
  return ctx.all_reduce(operation, share);
}

}  // namespace routines

// An array that takes its type from another argument, so that it can be null.
template <class T>
using Optional = decltype((const T*)nullptr);

#define RK_TOGETHER(routine, ...) \
  routines::together(ctx, [&](auto part) { routine(part, __VA_ARGS__); })
#define RK_IN_WORKSPACE(routine, ...)    \
  routines::together<sizeof(Workspace)>( \
      ctx, [=](auto part) { routine(part, __VA_ARGS__); }, &workspace)
#define RK_AS(routine, ...) routines::routine<decltype(part), __VA_ARGS__>

#define RK_UNARY(name)                                             \
  template <class Ctx, class T>                                    \
  RK_DEVICE void name(const Ctx& ctx, const T* x, T* out, i64 n) { \
    RK_TOGETHER((RK_AS(unary, T, name)), x, out, n);               \
  }
RK_UNARY(relu)
RK_UNARY(sigmoid)
RK_UNARY(gelu)
RK_UNARY(gelu_tanh)

template <class Ctx, class T>
RK_DEVICE void add(const Ctx& ctx, const T* a, const T* b, T* out, i64 n) {
  RK_TOGETHER((RK_AS(binary, T, sum_t)), a, b, out, n, n);
}
template <class Ctx, class T>
RK_DEVICE void multiply(const Ctx& ctx, const T* a, const T* b, T* out, i64 n) {
  RK_TOGETHER((RK_AS(binary, T, product_t)), a, b, out, n, n);
}

template <class Ctx, class T>
RK_DEVICE float sum(const Ctx& ctx, const T* x, i64 n) {
  return routines::total(ctx, rk::sum, x, n);
}
template <class Ctx, class T>
RK_DEVICE float max(const Ctx& ctx, const T* x, i64 n) {
  return routines::total(ctx, rk::max, x, n);
}
template <class Ctx, class T>
RK_DEVICE void softmax(const Ctx& ctx, const T* x, T* out, i64 rows, i64 columns) {
  RK_TOGETHER(routines::softmax, x, out, rows, columns);
}

template <class Ctx, class T>
RK_DEVICE void layer_norm(const Ctx& ctx, const T* x, T* out, i64 rows, i64 columns,
                          Optional<T> weight = nullptr, Optional<T> bias = nullptr,
                          float eps = 1e-5f) {
  RK_TOGETHER((RK_AS(norm, T, true)), x, weight, bias, out, rows, columns, eps);
}
template <class Ctx, class T>
RK_DEVICE void rms_norm(const Ctx& ctx, const T* x, T* out, i64 rows, i64 columns,
                        Optional<T> weight = nullptr, float eps = 1e-5f) {
  RK_TOGETHER((RK_AS(norm, T, false)), x, weight, nullptr, out, rows, columns, eps);
}
template <class Ctx, class T>
RK_DEVICE void channel_moments(const Ctx& ctx, const T* x, float* mean, float* variance, i64 batch,
                               i64 channels, i64 inner) {
  RK_TOGETHER(routines::channel_moments, x, mean, variance, batch, channels, inner);
}
template <class Ctx, class T>
RK_DEVICE void batch_norm(const Ctx& ctx, const T* x, T* out, i64 batch, i64 channels, i64 inner,
                          const float* mean, const float* variance, const float* weight = nullptr,
                          const float* bias = nullptr, float eps = 1e-5f) {
  RK_TOGETHER(routines::batch_norm, x, mean, variance, weight, bias, out, batch, channels, inner,
              eps);
}

template <class Ctx, class T>
RK_DEVICE void gemm(const Ctx& ctx, const T* a, const T* b, T* out, i64 m, i64 n, i64 k,
                    float alpha = 1, float beta = 0) {
  RK_TOGETHER(routines::gemm_plain, a, b, out, m, n, k, alpha, beta);
}
template <class Ctx, class Workspace, class T>
RK_DEVICE void gemm_tiled(const Ctx& ctx, Workspace& workspace, const T* a, const T* b, T* out,
                          i64 m, i64 n, i64 k, float alpha = 1, float beta = 0) {
  RK_IN_WORKSPACE((RK_AS(gemm_tiled, T, 64)), a, b, out, m, n, k, alpha, beta);
}

// These two are BLAS's, for a row-major `a` of m by n.
template <class Ctx, class T>
RK_DEVICE void gemv(const Ctx& ctx, bool transposed, i64 m, i64 n, Wide<T> alpha, const T* a,
                    i64 lda, const T* x, i64 incx, Wide<T> beta, T* y, i64 incy) {
  routines::together(ctx, [&](auto part) {
    if (transposed) {
      RK_AS(gemv, T, true)(part, a, m, n, lda, x, incx, y, incy, alpha, beta, 1);
    } else {
      RK_AS(gemv, T, false)(part, a, m, n, lda, x, incx, y, incy, alpha, beta, 1);
    }
  });
}
template <class Ctx, class T>
RK_DEVICE void ger(const Ctx& ctx, i64 m, i64 n, Wide<T> alpha, const T* x, i64 incx, const T* y,
                   i64 incy, T* a, i64 lda) {
  RK_TOGETHER(routines::ger, a, m, n, lda, x, incx, y, incy, alpha);
}

// The shape of an attention. A `scale` of zero stands for one over the root of `size`.
struct Attention {
  i64 heads;
  int queries, keys, size;
  bool causal = false;
  float scale = 0;

  RK_DEVICE float factor() const { return scale ? scale : 1 / sqrtf(float(size)); }
};

template <class Ctx, class Workspace, class T>
RK_DEVICE void attention(const Ctx& ctx, Workspace& workspace, Attention s, const T* q, const T* k,
                         const T* v, T* out) {
  if (s.keys * sizeof(float) > sizeof(Workspace)) return ctx.fail(routines::kUnfit);
  RK_IN_WORKSPACE(routines::attention, q, k, v, out, s.heads, s.queries, s.keys, s.size, s.size,
                  s.factor(), s.causal);
}

template <u32 kSize, class Ctx, class Workspace, class T>
RK_DEVICE void flash_attention(const Ctx& ctx, Workspace& workspace, Attention s, const T* q,
                               const T* k, const T* v, T* out, float* logsumexp = nullptr) {
  static_assert(kSize == 64 || kSize == 128);
  if (s.size > kSize) return ctx.fail(routines::kUnfit);
  RK_IN_WORKSPACE((RK_AS(flash_forward, T, kSize)), q, k, v, out, logsumexp, s.heads, s.queries,
                  s.keys, s.size, s.factor(), s.causal);
}

// `scratch` has a float for each query.
template <u32 kSize, class Ctx, class Workspace, class T>
RK_DEVICE void flash_attention_backward(const Ctx& ctx, Workspace& workspace, Attention s,
                                        const T* q, const T* k, const T* v, const T* out,
                                        const float* logsumexp, const T* grad_out, T* grad_q,
                                        T* grad_k, T* grad_v, float* scratch) {
  static_assert(kSize == 64 || kSize == 128);
  if (s.size > kSize) return ctx.fail(routines::kUnfit);
  RK_TOGETHER(routines::flash_dots, out, grad_out, scratch, s.heads * s.queries, s.size);
  RK_IN_WORKSPACE((RK_AS(flash_backward, T, kSize, false)), q, k, v, grad_out, logsumexp, scratch,
                  grad_q, nullptr, s.heads, s.queries, s.keys, s.size, s.factor(), s.causal);
  RK_IN_WORKSPACE((RK_AS(flash_backward, T, kSize, true)), q, k, v, grad_out, logsumexp, scratch,
                  grad_k, grad_v, s.heads, s.queries, s.keys, s.size, s.factor(), s.causal);
}

#undef RK_UNARY
#undef RK_AS
#undef RK_IN_WORKSPACE
#undef RK_TOGETHER

}  // namespace rk::ops
