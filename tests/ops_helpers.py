"""Runs an op in each of the ways that there are, on arrays with guards around them."""

import functools

import numpy as np
import pytest
from helpers import import_torch, shared_array, to_numpy

import ringkernel as rk

GUARD, MARGIN = 77, 8
WAYS = {"message": {}, "grid": {"blocks": 3}, "launch": None}


class Bench:
    def __init__(self, runtime, run, room):
        self.runtime, self.run, self.room = runtime, run, room
        self._guarded = []

    def put(self, values, dtype=None, shift=0):
        """An array of another library, `shift` elements off its alignment."""
        values = np.asarray(values, dtype)
        start = MARGIN + shift
        padded = np.pad(values.ravel(), (start, MARGIN), constant_values=GUARD)
        whole = shared_array(self.runtime, padded)
        self._guarded.append((whole, start))
        return whole[start : start + values.size].reshape(values.shape)

    def blank(self, shape, dtype="f4", shift=0):
        return self.put(np.full(shape, np.nan), dtype, shift)

    def get(self, array):
        while self._guarded:
            whole, start = self._guarded.pop()
            whole = to_numpy(whole)
            assert (whole[:start] == GUARD).all()
            assert (whole[-MARGIN:] == GUARD).all()
        return to_numpy(array)


def bench_fixture(*functions):
    @pytest.fixture(params=WAYS)
    def bench(request, runtime):
        if (options := WAYS[request.param]) is None:
            return Bench(
                runtime,
                functools.partial(rk.ops.launch, runtime),
                runtime._backend.limits.shared_bytes,
            )
        kernel = runtime.launch(rk.ops.Worker(*functions), **options)
        return Bench(runtime, functools.partial(kernel.call, "run"), kernel._life.plan.shared_bytes)

    return bench


def normal(seed, shape, dtype="f4"):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def assert_close(found, expected, scale=1.0):
    """To a few roundings of `found`'s type, in a result made from terms of size `scale`."""
    tolerance = {2: 2e-3, 4: 4e-6, 8: 1e-14}[found.dtype.itemsize]
    with np.errstate(over="ignore"):
        expected = np.where(
            np.isinf(expected.astype(found.dtype)), expected.astype(found.dtype), expected
        )
    assert found.shape == expected.shape
    np.testing.assert_allclose(found.astype("f8"), expected, rtol=tolerance, atol=tolerance * scale)


def reference(q, k, v, grad_out, causal, scale=None):
    torch = import_torch()
    q, k, v = (torch.tensor(x.astype("f8"), requires_grad=True) for x in (q, k, v))
    out = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)
    out.backward(torch.tensor(grad_out.astype("f8")))
    return [x.detach().numpy() for x in (out, q.grad, k.grad, v.grad)]


def draw(seed, heads, queries, keys, size, dtype, value_size=None):
    value_size = value_size or size
    shapes = [(queries, size), (keys, size), (keys, value_size), (queries, value_size)]
    return [normal(seed + n, (*heads, *shape), dtype) for n, shape in enumerate(shapes)]


matrix = rk.Tensor("f4", 2)

EVERY_OP = """
    namespace ops = rk::ops;
    const auto& r = request;
    const int rows = r.x.shape(0), size = r.x.shape(1), n = rows * size;
    const float *x = r.x.data(), *w = r.w.data();
    const auto out = [&](int k) { return &r.out(k, 0); };
    ops::add(ctx, x, x, out(0), n);
    ops::multiply(ctx, x, x, out(1), n);
    ops::relu(ctx, x, out(2), n);
    ops::gelu(ctx, x, out(3), n);
    ops::sigmoid(ctx, x, out(4), n);
    ops::softmax(ctx, x, out(5), rows, size);
    ops::layer_norm(ctx, x, out(6), rows, size, w, nullptr, 0.5f);
    ops::rms_norm(ctx, x, out(7), rows, size);
    ops::channel_moments(ctx, x, out(9), out(9) + size, rows, size, 1);
    ops::batch_norm(ctx, x, out(8), rows, size, 1, out(9), out(9) + size);
    ops::gemm(ctx, x, w, out(9), rows, size, size);
    ops::gemv(ctx, true, size, size, 1, w, size, x, 1, 0, out(10), 1);
    ops::ger(ctx, rows - 1, size, 2, x, size, w, 1, out(10) + size, size);
    const ops::Attention shape{1, rows, rows, size, true};
    ops::attention(ctx, shared, shape, x, x, x, out(11));
    #if TILED
    ops::gemm_tiled(ctx, shared, x, w, out(12), rows, size, size);
    ops::flash_attention<64>(ctx, shared, shape, x, x, x, out(13), out(17));
    ops::flash_attention_backward<64>(ctx, shared, shape, x, x, x, out(13), out(17), x, out(14),
                                      out(15), out(16), out(17) + rows);
    #endif
    const float sum = ops::sum(ctx, x, n), top = ops::max(ctx, x, n);
    if (ctx.rank() == ctx.size() - 1) reply[0] = sum, reply[1] = top, reply[2] = ops::relu(-1);
"""


def every_op(scope, tiled):
    request = [("x", matrix), ("w", matrix), ("out", matrix)]
    return rk.Actor(
        {"all": rk.Handler(EVERY_OP, request=request, reply=("f4", 3), scope=scope)},
        preamble='#include "ringkernel/ops.cuh"',
        shared=("u1", 86 << 10),
        defines={"TILED": tiled},
    )
