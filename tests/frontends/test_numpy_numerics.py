"""Linear algebra, transforms, sorting and signals on traced arrays, against NumPy."""

import functools
import itertools
import warnings
from typing import Annotated

import numpy as np
import pytest

import ringkernel as rk
from ringkernel._core.code import RefusalError
from ringkernel._lowering import graph as g
from ringkernel._lowering.frontends.numpy.rules.random import TracedGenerator
from ringkernel._lowering.frontends.numpy.traced import Traced, as_traced, call
from ringkernel._lowering.passes import simplify

la, fft = np.linalg, np.fft
needs_numpy_2 = pytest.mark.skipif(np.__version__ < "2", reason="needs NumPy 2")


def values(dtype, *shape, seed=0):
    real, imag = np.random.default_rng([seed, *shape]).standard_normal((2, *shape))
    kind = np.dtype(dtype).kind
    whole = real > 0 if kind == "b" else abs(4 * real) if kind == "u" else 4 * real
    return np.asarray(real + 1j * imag if kind == "c" else real if kind == "f" else whole, dtype)


def awkward(dtype, *shape, seed=0):
    """With ties, and all that a float can be."""
    x = values(dtype, *shape, seed=seed)
    if x.dtype.kind == "f":
        x = x.round(1)
        x[x == 0.5], x[x == 1], x[x == -1] = np.nan, np.inf, -np.inf
    return x


def traced(function, *arrays):
    given, inputs = {}, []
    for array in arrays:
        sides = [array.real, array.imag] if array.dtype.kind == "c" else [array]
        parts = [g.placeholder(side.shape, side.dtype) for side in sides]
        given |= dict(zip(parts, map(np.asarray, sides), strict=True))
        inputs.append(Traced.of(*parts))
    with g.collecting_checks() as checks:
        results = function(*inputs)
    found = []
    for result in results if isinstance(results, tuple) else [results]:
        _, *parts = g.evaluate([checks.passed, *result.parts], given)
        array = np.stack(parts, -1).view(result.dtype)[..., 0]
        found.append(array if result.kind == "array" else array[()])
    return found


def agrees(function, *arrays, tolerance=None):
    with warnings.catch_warnings(action="ignore"):
        wanted = function(*(each.copy() for each in arrays))
    wanted = wanted if isinstance(wanted, tuple) else [wanted]
    for ours, theirs in zip(traced(function, *arrays), wanted, strict=True):
        assert (type(ours), ours.shape, ours.dtype) == (type(theirs), theirs.shape, theirs.dtype)
        if ours.dtype.kind in "fc":
            within = tolerance or max(1e-10, 300 * np.finfo(ours.dtype).eps)
            np.testing.assert_allclose(ours, theirs, rtol=within, atol=within)
        else:
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        *itertools.product(["f4", "c16"], [(0, 0), (1, 1), (0, 3, 3), (3, 2, 3, 3), (2, 13, 13)]),
        *[("f8", (6, 6)), ("c8", (2, 2)), ("i4", (2, 2))],
    ],
)
def test_matrices_are_factored(dtype, shape):
    a, n = values(dtype, *shape), shape[-1]
    a[..., :1, :1] *= n == 1  # The first pivot must be another.
    agrees(lambda a: (la.inv(a), la.det(a), *la.slogdet(a)), a)
    for b in (values("f4", n), values("c8", n, 2), values("f8", *shape[:-2], n, n)):
        agrees(la.solve, a, b)
    square = a @ a.conj().swapaxes(-1, -2) + np.eye(n, dtype=dtype)
    agrees(la.cholesky, np.tril(square))
    if np.__version__ >= "2":
        agrees(lambda a: la.cholesky(a, upper=True), np.triu(square))


@pytest.mark.parametrize("n", [2, 4, 14])
@pytest.mark.parametrize("factor", [0, 1, -3, 1j])
def test_a_row_that_repeats_another_is_singular(n, factor):
    a = values("i8", n, n) + 0.0 * factor
    a[-1] = factor * a[0]
    for function in (la.inv, lambda a: la.solve(a, np.ones(n))):
        with pytest.raises(rk.HandlerError, match="singular"):
            traced(function, a)
    assert traced(lambda a: (la.det(a), *la.slogdet(a)), a) == [0, 0, -np.inf]


def test_a_matrix_that_is_only_nearly_singular_is_solved():
    agrees(la.inv, np.array([[1, 1], [1, 1 + 1e-14]]))
    agrees(la.inv, np.diag([1e-200, 1e200]))
    agrees(la.inv, np.full((2, 2), np.nan))
    agrees(la.inv, 1 / (1 + np.add.outer(*[np.arange(8.0)] * 2)), tolerance=1e-5)


@pytest.mark.parametrize("a", [[[0.0]], [[1.0, 1], [1, 1]], [[1.0, 2], [2, 1]], -np.eye(3)])
def test_cholesky_needs_a_positive_definite_matrix(a):
    with pytest.raises(rk.HandlerError, match="not positive definite"):
        traced(la.cholesky, np.array(a))


@pytest.mark.parametrize("dtype", ["f4", "c16", "i2"])
def test_norms(dtype):
    x = values(dtype, 3, 4, 5)
    agrees(lambda x: (la.norm(x), la.norm(x, keepdims=True)), x)
    for order in (None, 0, 1, 2, 3, -1, 0.5, np.inf, -np.inf):
        agrees(lambda x, o=order: (la.norm(x, o, 1), la.norm(x, o, -1, True)), x)
        agrees(lambda x, o=order: la.norm(x, o), x[0, 0])
    for order in (None, "fro", 1, -1, np.inf, -np.inf):
        agrees(lambda x, o=order: (la.norm(x, o, (2, 0)), la.norm(x, o, (1, -1), True)), x)
        agrees(lambda x, o=order: la.norm(x, o), x[0])
    if np.__version__ >= "2":
        agrees(lambda x: (la.vector_norm(x, axis=(0, 2), ord=1), la.matrix_norm(x)), x)


@pytest.mark.parametrize("dtype", ["f8", "c16"])
@pytest.mark.parametrize("spectrum", [np.logspace(0, -14, 15), np.repeat([2.0, 1, 0], 4)])
def test_orthogonal_factors_hold_for_tiny_and_repeated_values(dtype, spectrum):
    def factors(a):
        (w, v), (u, s, vh) = la.eigh(a), la.svd(a)
        return w, s, v * w @ v.conj().T, u * s @ vh, *(x @ x.conj().T for x in (u, v, vh))

    q = la.qr(values(dtype, spectrum.size, spectrum.size))[0]
    agrees(factors, q * spectrum @ q.conj().T)


def test_powers_and_chains_of_matrices():
    agrees(lambda a: tuple(la.matrix_power(a, n) for n in (0, 1, 6, -3)), values("f8", 2, 3, 3))
    shapes = [(3,), (3, 9), (9, 2), (2, 7), (7,)]
    for some in (shapes, shapes[1:4], shapes[:2], shapes[2:]):
        agrees(lambda *x: la.multi_dot(x), *(values("f8", *shape) for shape in some))


@needs_numpy_2
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_transforms_of_one_axis(name):
    types = ["f4", "f8", "i2"] + ["c8", "c16"] * (name not in ("rfft", "ihfft"))
    options = [{}, {"n": 5, "norm": "ortho"}, {"n": 90, "axis": 0, "norm": "forward"}, {"n": 71}]
    for dtype, each in itertools.product(types, options):
        agrees(lambda x, each=each: getattr(fft, name)(x, **each), values(dtype, 3, 40))
    for given, n in [(512, 1024), (513, None), (300, 480), (142, None), (2048, 4096)]:
        agrees(lambda x, n=n: getattr(fft, name)(x, n, norm="ortho"), values("f4", given))


@needs_numpy_2
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_transforms_of_several_axes(name):
    options = [{}, {"s": (4, 7), "axes": (2, 0)}, {"s": (-1, -1), "axes": (0, 2), "norm": "ortho"}]
    for rank, each in itertools.product("2n", options):
        x = values("f4" if name == "rfft" else "c8", 3, 4, 6)
        agrees(functools.partial(getattr(fft, name + rank), **each), x)


def test_shifts_and_frequencies():
    agrees(lambda x: (fft.fftshift(x), fft.ifftshift(x), fft.fftshift(x, 1)), values("c8", 4, 5))
    for function, n in itertools.product((fft.fftfreq, fft.rfftfreq), (6, 7)):
        ours = traced(lambda d, f=function, n=n: call(f, (n, d)), np.float64(0.1))
        np.testing.assert_array_equal(ours[0], function(n, 0.1))


@pytest.mark.parametrize(
    ("dtype", "length"), [("f4", 0), ("f8", 1), ("?", 9), ("i1", 200), ("f4", 1201), ("u8", 1100)]
)
def test_sorts_are_stable_with_nan_last(dtype, length):
    x = awkward(dtype, length, 2)
    agrees(lambda x: (np.sort(x, 0), np.argsort(x, None, "stable"), x.argsort(kind="stable")), x)
    agrees(lambda x: (x.sort(0), x)[1], x)
    order = np.argsort(x, 0, "stable")
    for kth in [0, length // 90, -1 - length // 90, [0, length // 2]] if length else []:
        found = traced(lambda x, k=kth: (np.argpartition(x, k, 0), np.partition(x, k, 0)), x)
        np.testing.assert_array_equal(found[0], order)
        np.testing.assert_array_equal(found[1], np.sort(x, 0))


def test_searches():
    x, edges = awkward("f4", 5, 40), np.sort(awkward("f8", 30))
    agrees(lambda a, v: (np.searchsorted(a, v), a.searchsorted(v, "right")), edges, x)
    agrees(lambda a: np.searchsorted(a, 0.5), np.arange(4))
    agrees(lambda a, v: np.searchsorted(a, v, sorter=np.argsort(a)), values("f8", 9), x)
    for bins, right in itertools.product(([-1, 0, 0, 2], [2, 0, -1], [0], []), (False, True)):
        agrees(lambda x, b, right=right: np.digitize(x, b, right), x, np.array(bins, "f8"))
    agrees(lambda a, b: (np.isin(a, b), np.isin(a, [0, 2], invert=True)), x, edges)
    agrees(np.isin, np.array([2**53 + 1, -1, 5]), np.array([2**53, 2**64 - 1, 5], "u8"))
    agrees(lambda a, b: np.lexsort((a, b)), values("i1", 50), values("?", 50))


@pytest.mark.parametrize(
    ("dtype", "axis"), [("f4", None), ("f4", -1), ("f8", 0), ("f8", (2, 0)), ("i4", 1)]
)
def test_medians_and_quantiles(dtype, axis):
    x = values(dtype, 4, 3, 11)
    if dtype == "f8":
        x[0, 0, :3], x[:, 1, 0] = np.nan, np.nan
    agrees(lambda x: (np.median(x, axis), np.nanmedian(x, axis, keepdims=True)), x)
    shares = np.array([[0, 0.3], [0.9, 1]])
    agrees(lambda x, q: np.quantile(x, q, axis, keepdims=True), x, shares, tolerance=1e-6)
    for method in ("linear", "lower", "higher", "nearest", "midpoint"):
        for function, q in [(np.percentile, 30), (np.quantile, 0.7), (np.nanpercentile, [25, 50])]:
            agrees(lambda x, f=function, q=q, m=method: f(x, q, axis, method=m), x, tolerance=1e-6)


def test_quantiles_beside_an_infinity():
    x = np.array([2, np.inf, -np.inf, 1, 3])
    agrees(lambda x: (np.quantile(x, [0, 1]), np.percentile(x, [0, 25, 50, 75, 100])), x)


@pytest.mark.parametrize("length", [30, 3000])
def test_counts(length):
    x, weights = values("u1", 50), values("f4", 50)
    agrees(lambda x, w: (np.bincount(x, minlength=length), np.bincount(x, w, length)), x, weights)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_histograms(dtype):
    x, weights = values(dtype, 9, 20).round(1), values("f4", 9, 20)
    agrees(lambda x: (*np.histogram(x), *np.histogram(x, 7, density=True)), x)
    agrees(np.histogram, np.full(3, 2, dtype))
    agrees(lambda x: np.histogram(x, 20, (-1, 1)), awkward(dtype, 200))
    agrees(lambda x, w: np.histogram(x, [-2, 0, 0, 1], weights=w), x, weights)
    agrees(lambda x, top: np.histogram(x, 4, (0, top)), x, np.float64(2))
    for options in ({}, {"bins": (3, [0, 1, 3]), "density": True}, {"range": [(-1, 1), (0, 2)]}):
        agrees(functools.partial(np.histogram2d, **options), x[0], x[1])


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("function", [np.convolve, np.correlate])
def test_convolutions(function, mode):
    for m, n in itertools.product((1, 4, 5), (1, 2, 3, 4, 8)):
        for first, second in [("f4", "f4"), ("c8", "c16"), ("i2", "c8"), ("i1", "u1"), ("?", "?")]:
            a, v = values(first, m), values(second, n, seed=1)
            a[0] = np.nan if first == "f4" else a[0]
            agrees(lambda a, v: function(a, v, mode), a, v)


@pytest.mark.parametrize("count", [1, 2, 9])
def test_interpolation(count):
    x, knots = awkward("f4", 3, 60), np.sort(values("f8", count).round(1))
    for y in (values("f4", count), np.where(values("?", count), np.inf, 1)):
        agrees(lambda x, xp, y: (np.interp(x, xp, y), np.interp(x, xp, y, -5, 7)), x, knots, y)
    agrees(lambda *x: np.interp(*x, period=1.5), values("f8", 40), *values("f8", 2, count))
    agrees(np.interp, np.float32(0.05), knots, values("c8", count))


@pytest.mark.parametrize(
    ("function", "x", "problem"),
    [
        (lambda x: np.bincount(x, minlength=3), [0, 3], "not below `minlength`"),
        (lambda x: np.bincount(x, minlength=3), [-1], "negative"),
        (lambda x: np.digitize(1, x), [0, 2, 1], "not in order"),
        (lambda x: np.histogram(x), [0, np.nan], "not finite"),
        (lambda x: np.quantile(x, x), [0.5, 2], "out of range"),
    ],
)
def test_what_numpy_raises_for_fails_the_message(function, x, problem):
    with pytest.raises(rk.HandlerError, match=problem):
        traced(function, np.array(x))


@pytest.mark.parametrize(
    ("function", "shape", "remedy"),
    [
        (la.svd, (300, 300), "in `__init__`"),
        (la.inv, (300, 300), "limit is 256"),
        (la.inv, (3, 2), "square"),
        (np.bincount, (3,), "give `minlength`"),
        (lambda x: np.histogram(x, "auto"), (3,), "give their number"),
    ],
)
def test_refusals_say_what_to_do(function, shape, remedy):
    with pytest.raises(RefusalError, match=remedy):
        traced(function, np.zeros(shape, "i4"))


class Mixture:
    def __init__(self):
        self.random = np.random.default_rng(0)

    def work(
        self, a: Annotated[np.ndarray, ("f8", (13, 13))], x: Annotated[np.ndarray, ("f4", 601)]
    ):
        solved = la.solve(a[:3, :3], a[0, :3]), la.inv(a), la.cholesky(a @ a.T)
        spectrum = fft.rfft(np.isnan(x) - np.float32(0.5), 256, norm="ortho")
        return *solved, spectrum, np.partition(x, 5)[5], np.bincount(x > 0, minlength=2)

    def draw(self):
        return self.random.standard_normal(40, "f4"), self.random.integers(-5, 2**40, 9)


def test_a_kernel_gives_what_the_graph_does(runtime):
    actor, a, x = rk.compile(Mixture()), values("f8", 13, 13), awkward("f4", 601)
    methods = runtime.launch(actor).methods
    for ours, theirs in zip(methods.work(a, x), Mixture().work(a, x), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    with pytest.raises(rk.HandlerError, match=r"singular at .*test_numpy_numerics"):
        methods.work(np.ones((13, 13)), x)
    on_the_host = Mixture()
    on_the_host.random = TracedGenerator(as_traced(TracedGenerator.first_state(on_the_host.random)))
    for _ in range(2):
        (normal, whole), wanted = methods.draw(), on_the_host.draw()
        np.testing.assert_allclose(normal, np.asarray(wanted[0]), atol=1e-5)
        np.testing.assert_array_equal(whole, np.asarray(wanted[1]))


@pytest.mark.parametrize(
    "search",
    [
        lambda d: (best := np.argpartition(d, 10)[:10])[np.argsort(d[best])],
        lambda d: np.sort(np.argpartition(d, -40)[-40:]),
        lambda d: np.argsort(d)[::-1][:10],
        lambda d: np.take_along_axis(np.sort(d.reshape(2, -1))[:, :3], np.array([[1], [2]]), 1),
    ],
)
def test_reading_an_end_of_a_sort_does_not_sort_the_rest(search):
    agrees(search, d := values("f4", 4000))
    roots = simplify([search(Traced.of(g.placeholder(d.shape, d.dtype))).node])
    assert "loop" not in {node.kind for node in g.in_order(roots)}
