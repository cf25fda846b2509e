"""GEMM against float64 NumPy, and attention with its gradients against float64 PyTorch."""

import functools

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from ops_helpers import Bench, assert_close, bench_fixture, draw, normal, reference

import ringkernel as rk
from ringkernel._definitions.definition import DeviceLimits

ops = rk.ops
bench = bench_fixture(ops.gemm, ops.attention, ops.flash_attention, ops.flash_attention_backward)
# As docs/reference/ops.md has it, for sizes up to 64 and up to 128.
BACKWARD_KIB = {"float16": (46, 86), "float32": (86, 166)}
seeds, dtypes = st.integers(0, 99), st.sampled_from(["f4", "f2"])
sides = st.one_of(st.integers(0, 20), st.sampled_from([64, 65, 72, 136]))


@settings(max_examples=12)
@given(seeds, sides, sides, sides, dtypes, st.sampled_from([0, 1, -0.5]), st.integers(0, 1))
@example(0, 70, 72, 328, "f2", 0, 0)
@example(0, 70, 72, 164, "f4", 0, 0)
def test_gemm_matches_for_any_shape(bench, seed, m, n, k, dtype, beta, shift):
    a, b, c = (normal(seed + i, s, dtype) for i, s in enumerate([(m, k), (k, n), (m, n)]))
    expected = 0.5 * a.astype("f8") @ b + beta * c.astype("f8")
    for method in ("tiled", "plain"):
        out = bench.put(c, shift=shift) if beta else bench.blank(c.shape, dtype, shift)
        operands = bench.put(a), bench.put(b, shift=shift), out
        bench.run(ops.gemm(*operands, alpha=0.5, beta=beta, method=method))
        assert_close(bench.get(out), expected, 1 + k**0.5)


def test_gemm_reads_no_factor_if_alpha_is_zero_and_sums_float16_in_float32(bench):
    out = bench.put(np.ones((3, 3)), "f4")
    bench.run(ops.gemm(bench.blank((3, 2)), bench.blank((2, 3)), out, alpha=0, beta=2))
    assert (bench.get(out) == 2).all()
    a, out = bench.put([[60_000] * 100 + [-60_000] * 99], "f2"), bench.blank((1, 1), "f2")
    bench.run(ops.gemm(a, bench.put(np.ones((199, 1)), "f2"), out))
    assert bench.get(out).tolist() == [[60_000]]


@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize("cublas", [False, True])
def test_a_large_gemm_is_right_in_large_tiles_and_by_cublas(runtime, dtype, cublas):
    m, n, k = (1100, 1160, 520) if runtime.backend == "cuda" else (8200, 8, 8)
    a, b, c = (normal(i, shape, dtype) for i, shape in enumerate([(m, k), (k, n), (m, n)]))
    out = runtime.array(c)
    op = ops.gemm(runtime.array(a), runtime.array(b), out, alpha=2, beta=-1)
    ops.launch(runtime, op, cublas=cublas)
    assert_close(out.read(), 2 * a.astype("f8") @ b - c, 2 * k**0.5)


@settings(max_examples=8)
@given(seeds, st.integers(1, 4), st.integers(1, 300), st.integers(1, 70), dtypes, st.booleans())
@example(0, 1, 256, 64, "f4", False)
@example(1, 2, 4200, 132, "f4", False)
def test_standard_attention_matches(bench, seed, queries, keys, size, dtype, causal):
    *inputs, grad = draw(seed, (2,), queries, keys, size, dtype, size + seed % 3 * 4)
    out, scale = bench.blank(grad.shape, dtype), 0.3 if seed % 2 else None
    bench.run(ops.attention(*map(bench.put, inputs), out, causal=causal, scale=scale))
    assert_close(bench.get(out), reference(*inputs, grad, causal, scale)[0])


def check_flash(bench, q, k, v, grad_out, causal, scale=None, slack=1):
    inputs, options = [bench.put(x) for x in (q, k, v)], {"causal": causal, "scale": scale}
    out, *grads = (bench.blank(x.shape, x.dtype) for x in (q, q, k, v))
    options["logsumexp"] = bench.blank(q.shape[:-1])
    named = dict(zip(["grad_q", "grad_k", "grad_v"], grads, strict=True))
    chain = [
        ops.flash_attention(*inputs, out, **options),
        ops.flash_attention_backward(
            *inputs, out, grad_out=bench.put(grad_out), **named, **options
        ),
    ]
    results = list(zip([out, *grads], reference(q, k, v, grad_out, causal, scale), strict=True))
    if BACKWARD_KIB[q.dtype.name][q.shape[-1] > 64] << 10 > bench.room:
        with pytest.raises(rk.MessageError, match="bytes of shared memory"):
            bench.run(chain)
        chain, results = chain[:1], results[:1]
    bench.run(chain)
    for found, expected in results:
        assert_close(bench.get(found), expected, slack * (1 + np.abs(expected).max()))


@pytest.mark.parametrize(
    ("heads", "queries", "keys", "size", "dtype", "causal"),
    [
        ((), 1, 1, 1, "f4", False),
        ((2,), 20, 67, 13, "f4", False),
        ((), 150, 140, 64, "f4", True),
        ((1, 2), 5, 133, 8, "f2", True),
        ((), 130, 33, 61, "f2", False),
        ((), 37, 40, 128, "f2", True),
    ],
)
def test_flash_attention_and_its_gradients_match(bench, heads, queries, keys, size, dtype, causal):
    check_flash(bench, *draw(0, heads, queries, keys, size, dtype), causal)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cuda"])
@settings(max_examples=25)
@given(
    seeds,
    st.integers(1, 700),
    st.integers(1, 700),
    st.sampled_from([24, 64, 80, 128]),
    st.booleans(),
)
def test_flash_attention_on_tensor_cores_matches_at_any_length(
    bench, seed, queries, keys, size, causal
):
    check_flash(bench, *draw(seed, (3,), queries, keys, size, "f2"), causal)


def test_flash_attention_survives_scores_whose_exponentials_overflow(bench):
    check_flash(bench, *draw(0, (), 9, 70, 4, "f4"), False, scale=-60.0, slack=100)


def test_flash_attention_needs_memory_linear_in_the_sequence(runtime):
    is_roomy = runtime._backend.limits.shared_bytes >= BACKWARD_KIB["float32"][1] << 10
    q, k, v, grad = draw(0, (), 140, 20, 128 if is_roomy else 64, "f4")
    inputs, (out, *grads) = map(runtime.array, (q, k, v)), map(runtime.array, (q, q, k, v))
    inputs, logsumexp = [*inputs, out], runtime.zeros(140)
    named = dict(zip(["grad_q", "grad_k", "grad_v"], grads, strict=True))
    backward = ops.flash_attention_backward(
        *inputs, logsumexp=logsumexp, grad_out=runtime.array(grad), **named
    )
    ops.launch(runtime, [ops.flash_attention(*inputs, logsumexp=logsumexp), backward])
    assert runtime._pool.scratch.usage().peak_bytes == 4096  # The smallest allocation.
    for found, expected in zip([out, *grads], reference(q, k, v, grad, False), strict=True):
        assert_close(found.read(), expected, 1 + np.abs(expected).max())


@pytest.mark.parametrize(("size", "dtype"), [(128, "f2"), (64, "f4"), (128, "f4")])
def test_a_launch_of_flash_attention_has_all_of_a_small_cards_shared_memory(
    runtime, monkeypatch, size, dtype
):
    monkeypatch.setattr(runtime._backend, "limits", DeviceLimits(3, 99 << 10))
    bench = Bench(runtime, functools.partial(ops.launch, runtime), 99 << 10)
    check_flash(bench, *draw(0, (), 20, 40, size, dtype), False)
