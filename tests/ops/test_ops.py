"""Elementwise ops, reductions and norms, against float64 NumPy and SciPy."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from ops_helpers import assert_close, bench_fixture, normal
from scipy import special

import ringkernel as rk

ops = rk.ops
bench = bench_fixture(
    *(ops.add, ops.multiply, ops.relu, ops.gelu, ops.sigmoid, ops.sum, ops.max, ops.softmax),
    *(ops.layer_norm, ops.rms_norm, ops.batch_norm),
)
quick = settings(max_examples=12)
seeds, dtypes, shifts = st.integers(0, 99), st.sampled_from(["f4", "f2"]), st.integers(0, 1)
lengths = st.one_of(st.integers(1, 70), st.sampled_from([128, 257, 1024, 4096, 4100, 9001]))
EXTREMES = np.array([0, -0.0, 1e-40, -1e-40, 20, -20, 100, -100, 3e38, -3e38, np.inf, np.nan], "f4")


def gelu_tanh(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


UNARY = {
    "relu": (ops.relu, lambda x: np.maximum(x, 0)),
    "sigmoid": (ops.sigmoid, special.expit),
    "gelu": (ops.gelu, lambda x: x * special.ndtr(x)),
    "gelu_tanh": (lambda x, out: ops.gelu(x, out, approximate="tanh"), gelu_tanh),
}


def standardised(x, axis, eps=1e-5):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_activations_match_on_random_and_extreme_values(bench, dtype):
    with np.errstate(over="ignore"):
        values = np.concatenate([3 * normal(0, 9001), EXTREMES]).astype(dtype)
    values[values == -np.inf] = -60_000  # Where GELU would be infinity times zero.
    for shift, (op, reference) in enumerate(UNARY.values()):
        x = bench.put(values, shift=shift % 2)
        bench.run(op(x, x))
        assert_close(bench.get(x), reference(values.astype("f8")))


@quick
@given(seeds, st.integers(0, 5), lengths, dtypes, shifts, st.sampled_from([0, 1, 2]))
def test_add_and_multiply_are_exact_and_repeat_over_the_first_axes(
    bench, seed, rows, columns, dtype, shift, axes
):
    a = normal(seed, (rows, columns), dtype)
    b = normal(seed + 1, a.shape[2 - axes :], dtype)
    for op, reference in ((ops.add, np.add), (ops.multiply, np.multiply)):
        out = bench.blank(a.shape, dtype)
        bench.run(op(bench.put(a), bench.put(b, shift=shift) if axes else float(b), out))
        assert np.array_equal(bench.get(out), reference(a, b))


@quick
@given(seeds, st.integers(0, 9), lengths, dtypes, shifts)
@example(0, 2, 70_001, "f2", 0)
@example(0, 300, 3, "f4", 0)
def test_sum_and_max_reduce_rows_or_everything(bench, seed, rows, columns, dtype, shift):
    values = normal(seed, (rows, columns), dtype) - 5
    x, sums, tops = bench.put(values, shift=shift), bench.blank(rows), bench.blank(rows)
    totals = bench.run([ops.sum(x), ops.sum(x, sums), ops.max(x, tops), *[ops.max(x)] * (rows > 0)])
    assert_close(bench.get(sums), values.sum(1, "f8"))
    assert np.array_equal(bench.get(tops), values.max(1))
    assert_close(totals, np.array([values.sum(dtype="f8"), *([values.max()] if rows else [])]))


def test_a_zero_keeps_its_sign(bench):
    x, out = bench.put([1], "f4"), bench.blank(1)
    for zero in (0.0, -0.0):
        bench.run(ops.multiply(x, zero, out))
        assert np.signbit(bench.get(out)) == np.signbit(zero)


def test_a_nan_wins_a_maximum_and_an_empty_row_sums_to_zero(bench):
    values, out = np.full(5000, -np.inf, "f4"), bench.blank(3)
    assert bench.run(ops.max(bench.put(values))).tolist() == [-np.inf]
    values[4321] = np.nan
    assert np.isnan(bench.run(ops.max(bench.put(values)))).tolist() == [True]
    bench.run(ops.sum(bench.blank((3, 0)), out))
    assert bench.get(out).tolist() == [0, 0, 0]


@quick
@given(seeds, st.integers(0, 20), lengths, dtypes, shifts)
@example(0, 700, 5, "f4", 0)
@example(0, 2, 9001, "f4", 1)
def test_softmax_and_norms_match_in_place_or_not(bench, seed, rows, columns, dtype, shift):
    values, weight, bias = (
        normal(seed + n, s, dtype) for n, s in enumerate([(rows, columns), columns, columns])
    )
    x = values.astype("f8")
    given_weight, given_bias = bench.put(weight), bench.put(bias, shift=shift)
    rms = x / np.sqrt((x**2).mean(1, keepdims=True) + 0.25)
    cases = [
        (ops.softmax, {}, special.softmax(x, 1) if rows else x),
        (ops.layer_norm, {"eps": 0.5}, standardised(x, 1, 0.5)),
        (
            ops.layer_norm,
            {"weight": given_weight, "bias": given_bias, "eps": 0.1},
            standardised(x, 1, 0.1) * weight + bias,
        ),
        (ops.rms_norm, {"weight": given_weight, "eps": 0.25}, rms * weight),
    ]
    for op, options, expected in cases:
        source = bench.put(values, shift=shift)
        out = source if seed % 2 else bench.blank(values.shape, dtype)
        bench.run(op(source, out, **options))
        assert_close(bench.get(out), expected, 1 / columns if op is ops.softmax else 1)


def test_softmax_and_layer_norm_survive_huge_offsets_and_masks(bench):
    values = np.array([[3e38, 3e38, -3e38, 0], [-np.inf, -1e4, -1e4, -np.inf], [np.nan, 0, 0, 0]])
    x = bench.put(values, "f4")
    bench.run(ops.softmax(x, x))
    assert_close(bench.get(x), np.array([[0.5, 0.5, 0, 0], [0, 0.5, 0.5, 0], [np.nan] * 4]))
    values = 4096 + np.arange(256.0).reshape(2, 128) % 8
    x = bench.put(values, "f4")
    bench.run(ops.layer_norm(x, x))
    assert_close(bench.get(x), standardised(values, 1))


@quick
@given(
    seeds, st.integers(2, 40), st.integers(1, 40), st.sampled_from([(), (1,), (3,), (4, 6)]), dtypes
)
def test_batch_norm_takes_running_or_its_own_moments(bench, seed, batch, channels, inner, dtype):
    values = normal(seed, (batch, channels, *inner), dtype) + 3
    mean, variance, weight, bias = vectors = np.abs(normal(seed + 1, (4, channels))) + 0.1
    given_vectors = dict(
        zip(["mean", "variance", "weight", "bias"], map(bench.put, vectors), strict=True)
    )
    x, running, own = bench.put(values), bench.blank(values.shape, dtype), bench.put(values)
    bench.run([ops.batch_norm(x, running, **given_vectors), ops.batch_norm(own, own, eps=0.1)])
    last = np.moveaxis(values.astype("f8"), 1, -1)
    expected = (last - mean) / np.sqrt(variance + 1e-5) * weight + bias
    assert_close(bench.get(running), np.moveaxis(expected, -1, 1))
    assert_close(
        bench.get(own), standardised(values.astype("f8"), (0, *range(2, values.ndim)), 0.1)
    )


def test_a_chain_runs_in_order_and_an_op_can_be_run_again(bench):
    values = normal(0, (40, 300))
    x, y = bench.runtime.array(values), bench.runtime.zeros(values.shape)
    chain = [ops.multiply(x, x, y), ops.add(y, x, x), ops.softmax(x, y), ops.max(y), ops.sum(y)]
    for _ in range(2):
        values = values * values + values
        expected = special.softmax(values.astype("f8"), 1)
        assert_close(bench.run(chain), np.array([expected.max(), 40]), 10)
        assert_close(y.read(), expected, 10)
    assert bench.run([]).shape == (0,)
