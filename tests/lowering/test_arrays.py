"""Composite ops against NumPy: shapes, products, reductions, indexing, sorting and transforms."""

import math

import numpy as np
import pytest
from composites import assert_as_numpy, integers, kinds_in, normal, run
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import ringkernel as rk
from ringkernel._core.code import RefusalError
from ringkernel._lowering import arrays as a
from ringkernel._lowering import graph as g


def with_ties(dtype, *shape, seed=0):
    values = {"f": [-np.inf, -1, -0.0, 0, 2, np.inf, np.nan], "b": [False, True]}
    choices = values.get(np.dtype(dtype).kind) or [np.iinfo(dtype).min, 1, np.iinfo(dtype).max]
    return np.array(choices, dtype)[integers(0, len(choices), *shape, seed=seed)]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *(("tile", [counts]) for counts in [(2,), (2, 1, 3), (2, 1, 1, 2), (0, 1)]),
        *(("repeat", [count, axis]) for count, axis in [(3, 1), (1, 0), (2, -1), (0, 0)]),
        *(("roll", [shift, axis]) for shift, axis in [(1, 2), (-7, 1), (0, 0), (5, -1)]),
        *((name, [offset]) for name in ("tril", "triu") for offset in (-9, -1, 0, 2, 2**40)),
        *(("diagonal", each) for each in [(0, 0, 1), (1, 2, 1), (-2, 1, 2), (7, 0, 2)]),
        ("flip", [(0, -1)]),
    ],
)
def test_arrangements(name, arguments):
    ours, theirs = getattr(a, name), getattr(np, name)
    assert_as_numpy(lambda x: ours(x, *arguments), lambda x: theirs(x, *arguments), normal(2, 4, 5))


def test_stack_split_eye_and_frames():
    x = normal(3, 9)
    assert_as_numpy(lambda x: a.stack([x, x], -1), lambda x: np.stack([x, x], -1), x)
    assert_as_numpy(lambda x: a.split(x, [2, 0, 7], 1), lambda x: np.split(x, [2, 2], 1), x)
    assert_as_numpy(lambda: a.eye(3, 4, "f4", 1), lambda: np.eye(3, 4, 1, "f4"))
    assert_as_numpy(a.tril, lambda x, offset: np.tril(x, int(offset)), x, np.array(-1))
    assert_as_numpy(
        lambda x, window: a.frames(x, 5, 2, window),
        lambda x, w: np.lib.stride_tricks.sliding_window_view(x, 5, -1)[:, ::2] * np.pad(w, (1, 2)),
        x,
        normal(2),
    )


@given(
    st.sampled_from(["constant", "reflect", "symmetric", "replicate", "circular"]),
    hnp.array_shapes(min_dims=2, max_dims=3, max_side=4),
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=2, max_size=2),
)
def test_padding_may_be_longer_than_the_array(mode, shape, pads):
    name = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)

    def theirs(x):
        for axis, amounts in enumerate(pads, x.ndim - 2):
            places = np.pad(np.arange(1, x.shape[axis] + 1), amounts, name)
            x = np.take(np.insert(x, 0, 0, axis), places, axis)
        return x

    assert_as_numpy(lambda x: a.pad(x, pads, mode), theirs, normal(*shape))


@given(
    hnp.mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=3, max_side=4),
    st.sampled_from(["f4", "i8", "?"]),
)
def test_matmul(shapes, dtype):
    x, y = (integers(-1, 3, *shape, seed=n).astype(dtype) for n, shape in enumerate(shapes[0]))
    assert_as_numpy(a.matmul, np.matmul, x, y)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("Ba", [(2, 3)]),
        ("ba", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("i,j", [(2,), (3,)]),
        ("bij, bjk -> kb", [(2, 3, 4), (1, 4, 5)]),
        ("ij,jk", [(2, 1), (3, 4)]),
        ("a...b,...b", [(2, 3, 1, 4), (5, 4)]),
        ("bi,oij,bj->bo", [(2, 3), (5, 3, 4), (2, 4)]),
        ("iij,j,,jk->ik", [(3, 3, 2), (2,), (), (2, 4)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [normal(*shape, seed=n) for n, shape in enumerate(shapes)]
    assert_as_numpy(
        lambda *x: a.einsum(equation, *x), lambda *x: np.einsum(equation, *x), *operands
    )


@pytest.mark.parametrize("equation", ["ij,jk", "ijk", "i", "ii", "ij->k", "ij->ii", "i1"])
def test_an_equation_that_does_not_fit_is_refused(equation):
    with pytest.raises(RefusalError, match="does not fit"):
        a.einsum(equation, g.placeholder((2, 3), "f4"))


@pytest.mark.parametrize("axes", [None, (1,), (0, -1), ()])
@pytest.mark.parametrize("keepdims", [False, True])
def test_reductions(axes, keepdims):
    pairs = {a.sum_of: np.sum, a.product_of: np.prod, a.mean: np.mean, a.variance: np.var}
    pairs |= {a.any_of: np.any, a.all_of: np.all, a.logsumexp: np.logaddexp.reduce}
    assert_as_numpy(
        lambda x: [ours(x, axes, keepdims) for ours in pairs],
        lambda x: [theirs(x, axes, keepdims=keepdims) for theirs in pairs.values()],
        np.maximum(normal(2, 3, 4), 0),
    )


def test_variance_is_exact_far_from_zero():
    x = normal(64) + 10_000
    assert_as_numpy(a.variance, lambda x: x.var(dtype="f8").astype("f4"), x, tolerance=1e-4)


@pytest.mark.parametrize("dtype", ["f4", "i8", "u1", "?"])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_argmax_takes_the_first_or_last_and_a_nan(dtype, axis):
    def theirs(x):
        last = x.size - 1 if axis is None else x.shape[axis] - 1
        return x.argmax(axis), x.argmin(axis, keepdims=True), last - np.flip(x, axis).argmax(axis)

    assert_as_numpy(
        lambda x: (a.argmax(x, axis), a.argmin(x, axis, True), a.argmax(x, axis, last=True)),
        theirs,
        with_ties(dtype, 9, 5),
    )


@pytest.mark.parametrize("length", [1, 7, 48, 49, 131, 1009])
def test_scans(length):
    assert_as_numpy(
        lambda x: (
            a.cumsum(x, 0),
            a.cumprod(x, 0),
            a.cumsum(x, 0, exclusive=True, reverse=True),
            a.logcumsumexp(x, 0),
        ),
        lambda x: (
            x.cumsum(0),
            x.cumprod(0),
            x[::-1].cumsum(0)[::-1] - x,
            np.logaddexp.accumulate(x),
        ),
        1 + normal(length, 2, dtype="f8") / 8,
    )


def work_of(*roots):
    """How many elements the sums and their like go over."""
    return sum(n.inputs[0].size for n in g.in_order(roots) if n.kind in ("reduce", "contract"))


def test_long_axes_do_not_cost_their_square():
    x = g.placeholder((2**15,), "f4")
    assert work_of(a.cumsum(x, 0)) < 32 * x.size
    assert work_of(*a.top_k(x, 10)) < 4 * x.size
    assert work_of(*a.rfft(x)) < 400 * x.size


@pytest.mark.parametrize("dtype", ["f4", "i4", "?"])
@pytest.mark.parametrize(
    ("length", "k"), [(1, 1), (9, 0), (9, 9), (50, 1), (130, 130), (131, 7), (700, 1), (2003, 40)]
)
@pytest.mark.parametrize("largest", [False, True])
def test_top_k_is_stable(dtype, length, k, largest):
    def theirs(x):
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
        order = np.argsort(-ranks if largest else ranks, 0, kind="stable")[:k]
        return np.take_along_axis(x, order, 0), order

    x = with_ties(dtype, length, 3)
    x[:, 1], x[:, 2] = normal(length) * 100, np.nan if dtype == "f4" else x.max()
    assert_as_numpy(lambda x: a.top_k(x, k, 0, largest=largest), theirs, x)


@pytest.mark.parametrize("length", [0, 1, 2, 7, 8, 100])
@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(length, side):
    edges, values = np.sort(with_ties("f4", 2, length)), with_ties("f4", 2, 30, seed=1)
    assert_as_numpy(
        lambda *x: a.searchsorted(*x, right=side == "right"),
        lambda *x: np.stack([np.searchsorted(*row, side) for row in zip(*x, strict=True)]),
        edges,
        values,
    )


@pytest.mark.parametrize(
    "index", [2, [1, 3], [[4, 2], [3, 1]], [0, 0, 0], [1, 1, 2, 2], [-1, -2], [3, 0, 1], []]
)
def test_take_is_a_view_where_it_can_be(index):
    x, index = normal(2, 5, 3), np.array(index, "i8")
    assert_as_numpy(lambda x, at: a.take(x, at, 1), lambda x, at: x.take(at, 1), x, index)
    assert_as_numpy(lambda x: a.take(x, g.constant(index), 1), lambda x: x.take(index, 1), x)
    taken = a.take(g.placeholder(x.shape, x.dtype), g.constant(index), 1)
    assert ("gather" in kinds_in(taken)) == (index.tolist() == [3, 0, 1])


@given(st.data(), st.lists(st.booleans(), min_size=1, max_size=4).filter(any), st.booleans())
def test_advanced_indexing_reads_and_writes(data, are_given, is_known):
    x, axes = normal(3, 4, 2, 5), np.flatnonzero(are_given)
    shapes = data.draw(hnp.mutually_broadcastable_shapes(num_shapes=len(axes), max_dims=2))[0]
    arrays = [
        integers(-x.shape[n], x.shape[n], *s, seed=n) for n, s in zip(axes, shapes, strict=True)
    ]

    def spread(indices, whole):
        indices = iter(indices)
        return tuple(next(indices) if is_given else whole for is_given in are_given)

    def ours(x, values, *indices):
        indices = spread(map(g.constant, arrays) if is_known else indices, None)
        puts = [a.index_put(x, indices, values, combine) for combine in (None, "add", "maximum")]
        return a.advanced_index(x, indices), *puts

    def theirs(x, values, *indices):
        at, results = spread(indices, slice(None)), [x.copy() for _ in range(3)]
        results[0][at] = values
        np.add.at(results[1], at, values)
        np.maximum.at(results[2], at, values)
        return x[at], *results

    assert_as_numpy(ours, theirs, x, normal(*x[spread(arrays, slice(None))].shape), *arrays)


def test_masks():
    x, mask = normal(2, 3, 4), normal(2, 3) > 0
    assert_as_numpy(lambda x: a.advanced_index(x, [g.constant(mask)]), lambda x: x[mask], x)
    assert_as_numpy(
        lambda x, mask, row: a.index_put(x, [mask], row),
        lambda x, mask, row: np.where(mask[..., None], row, x),
        x,
        mask,
        normal(1, 4),
    )
    with pytest.raises(RefusalError, match="depends on the data"):
        run(lambda x, mask: a.advanced_index(x, [mask]), x, mask)


def test_coordinates_in_the_last_axis():
    x, index = normal(2, 3, 4, 5), integers(-3, 3, 2, 6, 2)
    rows = np.arange(2)[:, None]
    assert_as_numpy(
        lambda x, at: a.gather_nd(x, at, 1), lambda x, at: x[rows, at[..., 0], at[..., 1]], x, index
    )

    def added(x, at, values):
        np.add.at(x := x.copy(), (at[..., 0], at[..., 1]), values)
        return x

    assert_as_numpy(lambda *x: a.scatter_nd(*x, "add"), added, x[0], index, normal(2, 6, 5))


@given(st.sampled_from([6, 1500]), st.slices(6))
def test_slice_assignment(length, picked):
    def theirs(x, values):
        x, y = x.copy(), x.copy()
        x[:, picked], y[:, -2] = values, values[:, 0]
        return x, y

    def ours(x, values):
        put = a.put_slice(x, values, -1, picked.start, picked.stop, picked.step or 1)
        return put, a.put_selected(x, g.select(values, 1, 0), 1, -2)

    assert_as_numpy(ours, theirs, normal(2, length), normal(2, 1))


@pytest.mark.parametrize("stray", [4, -5, 2**32, -(2**63)])
@pytest.mark.parametrize(
    "use",
    [
        a.take,
        lambda x, at: a.take_along_axis(x, at, 0),
        lambda x, at: a.gather_nd(x, at),
        lambda x, at: a.one_hot(at, 4),
        lambda x, at: a.scatter_along_axis(x, at, x, 0),
        lambda x, at: a.put_along(x, at, g.constant(1, "f4"), 0, "add"),
        lambda x, at: a.embedding_bag(g.reshape(x, (4, 1)), at),
    ],
)
def test_a_stray_index_fails(use, stray):
    with pytest.raises(rk.HandlerError, match="out of bounds for a length of 4"):
        run(use, normal(4), np.array([stray]))


def test_one_hot():
    index = np.array([[0, 2], [1, 1]], "u1")
    assert_as_numpy(lambda at: a.one_hot(at, 3, "f4"), lambda at: np.eye(3, dtype="f4")[at], index)
    assert run(lambda at: a.one_hot(at, 2, is_checked=False), index)[0].sum() == 3


def parts(z):
    return z.real, z.imag


@pytest.mark.parametrize("length", [1, 2, 3, 16, 33, 45, 67, 71, 142, 256, 400, 1369, 4096])
@pytest.mark.parametrize("change", [0, -5, 9])
def test_fourier_transforms(length, change):
    real, imag = (normal(max(length + change, 1), 2, dtype="f8", seed=n) for n in range(2))
    root = math.sqrt(length)
    assert_as_numpy(
        lambda x, y: (
            *a.fft(x, y, 0, length),
            *a.ifft(x, y, 0, length),
            *a.fft(x, None, 0, length, 1 / root),
            *a.rfft(x, 0, length),
            a.irfft(x, y, 0, length),
        ),
        lambda x, y: (
            *parts(np.fft.fft(x + 1j * y, length, 0)),
            *parts(np.fft.ifft(x + 1j * y, length, 0)),
            *parts(np.fft.fft(x, length, 0, "ortho")),
            *parts(np.fft.rfft(x, length, 0)),
            np.fft.irfft(x + 1j * y, length, 0),
        ),
        real,
        imag,
        tolerance=1e-10,
    )


def test_a_real_transform_wastes_no_products_and_has_exact_ends():
    x, half = g.placeholder((256,), "f4"), g.placeholder((129,), "f4")
    assert kinds_in(*a.rfft(x)).count("contract") == 3
    assert kinds_in(a.irfft(half, half)).count("contract") == 3
    ends = run(a.rfft, normal(9, 256))[1][:, [0, -1]]
    assert ends.tobytes() == bytes(ends.nbytes)
