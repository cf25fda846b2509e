"""`np.random.Generator`, with the same distributions and types, but numbers of its own."""

import contextlib
import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ....._core.code import RefusalError, require
from ....._core.convert import Array
from .... import arrays
from .... import graph as g
from ....arrays import linalg
from ....arrays.random import Stream
from ....graph import FLOAT64, INT64, Node, Shape
from ..traced import Traced, as_traced, ask, cast_parts, fixed, kind_of, like, with_bounds
from ..traced.conversion import fitted, has_traced
from .picked import Picked, aligned, filled

# It is asked for the types and shapes of results, and for what is an error.
_MODEL = np.random.default_rng(0)
_MOST_COUNTED = 10**9  # A count takes time by the root of its mean.
_REMEDIES = {
    "permuted": "order by `np.argsort(self.random.random(x.shape), axis)`",
    "multinomial": "use `np.bincount(self.random.choice(len(p), n, p=p), minlength=len(p))`",
}


def _double(value: Any) -> Node:
    return cast_parts((as_traced(value).node,), FLOAT64)[0]


def _positive(x: Node, name: str, test: str = "less") -> Node:
    """Or zero, by default. A NaN passes, as in NumPy."""
    problem = f"`{name}` is negative" if test == "less" else f"`{name}` is not positive"
    return g.check(x, g.apply("invert", g.apply(test, x, 0)), problem)


def _up_to(x: Node, name: str, most: int) -> Node:
    holds = arrays.both(g.apply("less_equal", 0, x), g.apply("less_equal", x, most))
    return g.check(g.where(holds, x, 0), holds, f"`{name}` is not between 0 and {most:,}")


def _model(name: str, size: Any, *parameters: Node, **options: Any) -> tuple[Any, Shape]:
    ones = (np.ones(each.shape) for each in parameters)
    model = ask(getattr(_MODEL, name), *ones, size=fixed(size, "a size"), **options)
    return model, np.shape(model)


def _bound(value: Any, less: int, dtype: Any) -> Node:
    """`value - less`, which the type must hold."""
    if not has_traced(value):
        exact = np.vectorize(lambda x: int(x) - less, otypes=[object])(np.array(value, object))
        limits = np.iinfo(dtype)
        require(np.all((limits.min <= exact) & (exact <= limits.max)), f"a bound is no {dtype}")
        return g.constant(exact.astype(dtype))
    x = as_traced(value).node
    x = x if x.dtype == "u8" else g.cast(fitted(x, INT64), INT64)
    if less:
        x = g.subtract(g.check(x, g.apply("less", np.iinfo(x.dtype).min, x), "low >= high"), 1)
    return g.cast(fitted(x, dtype), dtype)


class TracedGenerator:
    def __init__(self, state: Traced) -> None:
        self._state = state

    @staticmethod
    def first_state(generator: np.random.Generator) -> Array:
        """A key and a counter. The generator is left as it is."""
        return np.array([copy.deepcopy(generator).integers(2**64, dtype="u8"), 0], "u8")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.random.Generator, name):
            raise AttributeError(f"'Generator' has no attribute {name!r}")
        names = (each for each in vars(TracedGenerator) if hasattr(np.random.Generator, each))
        others = f"those that can are {', '.join(sorted(n for n in names if n[0] != '_'))}"
        raise RefusalError(f"Generator.{name} cannot be compiled: {_REMEDIES.get(name, others)}")

    @contextlib.contextmanager
    def _stream(self) -> Iterator[Stream]:
        yield (stream := Stream(self._state.node))
        self._state.write((stream.following(),))

    def _standard(self, name: str, draw: Any, size: Any, dtype: Any, out: Any) -> Traced:
        require(out is None or isinstance(out, Traced), "`out` must be an array")
        model, shape = _model(name, size, dtype=dtype, out=out)
        with self._stream() as stream:
            values = draw(stream, shape, np.dtype(dtype))
        if isinstance(out, Traced):
            out.write((values,))
            return out
        return like(model, (values,))

    def random(self, size: Any = None, dtype: Any = FLOAT64, out: Any = None) -> Traced:
        return self._standard("random", Stream.uniform, size, dtype, out)

    def standard_normal(self, size: Any = None, dtype: Any = FLOAT64, out: Any = None) -> Traced:
        return self._standard("standard_normal", Stream.normal, size, dtype, out)

    def standard_exponential(self, size: Any = None, dtype: Any = FLOAT64) -> Traced:
        return self._standard("standard_exponential", Stream.exponential, size, dtype, None)

    def _scaled(self, draw: Any, loc: Node, scale: Node, size: Any) -> Traced:
        model, shape = _model("normal", size, loc, scale)
        with self._stream() as stream:
            return like(model, (g.add(g.multiply(draw(stream, shape), scale), loc),))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Traced:
        span = _positive(g.subtract(_double(high), low := _double(low)), "high - low")
        span = g.check(span, arrays.isfinite(span), "`high - low` is not finite")
        return self._scaled(Stream.uniform, low, span, size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Traced:
        return self._scaled(Stream.normal, _double(loc), _positive(_double(scale), "scale"), size)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Traced:
        x = self.normal(mean, sigma, size)
        return Traced.of(g.apply("exp", x.node), kind=x.kind)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Traced:
        return self._scaled(
            Stream.exponential, _double(0), _positive(_double(scale), "scale"), size
        )

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Traced:
        def draw(stream: Stream, shape: Shape) -> Node:
            return g.subtract(stream.exponential(shape), stream.exponential(shape))

        return self._scaled(draw, _double(loc), _positive(_double(scale), "scale"), size)

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Traced:
        def draw(stream: Stream, shape: Shape) -> Node:
            return g.apply("negative", g.apply("log", stream.exponential(shape)))

        return self._scaled(draw, _double(loc), _positive(_double(scale), "scale"), size)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Traced:
        alpha, scale = _positive(_double(shape), "shape"), _positive(_double(scale), "scale")
        model, whole = _model("gamma", size, alpha, scale)
        with self._stream() as stream:
            return like(model, (g.multiply(g.apply("exp", stream.log_gamma(whole, alpha)), scale),))

    def standard_gamma(self, shape: Any, size: Any = None) -> Traced:
        return self.gamma(shape, 1.0, size)

    def chisquare(self, df: Any, size: Any = None) -> Traced:
        half = g.multiply(_positive(_double(df), "df", "less_equal"), 0.5)
        return self.gamma(Traced.of(half), 2.0, size)

    def standard_t(self, df: Any, size: Any = None) -> Traced:
        x = self.chisquare(df, size)
        scale = g.apply("sqrt", g.divide(_double(df), x.node))
        return self._scaled(Stream.normal, _double(0), scale, size)

    def rayleigh(self, scale: Any = 1.0, size: Any = None) -> Traced:
        def draw(stream: Stream, shape: Shape) -> Node:
            return g.apply("sqrt", g.multiply(stream.exponential(shape), 2))

        return self._scaled(draw, _double(0), _positive(_double(scale), "scale"), size)

    def standard_cauchy(self, size: Any = None) -> Traced:
        return self.standard_t(1, size)

    def _counted(self, draw: Any, size: Any, *parameters: Node) -> Traced:
        model, shape = _model("normal", size, *parameters)
        with self._stream() as stream:
            counts = g.cast(draw(stream, shape, *parameters), INT64)
        return Traced.of(counts, kind=kind_of(model))

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Traced:
        return self._counted(Stream.poisson, size, _up_to(_double(lam), "lam", _MOST_COUNTED))

    def binomial(self, n: Any, p: Any, size: Any = None) -> Traced:
        trials = _up_to(g.apply("trunc", _double(n)), "n", _MOST_COUNTED)
        return self._counted(Stream.binomial, size, trials, _up_to(_double(p), "p", 1))

    def beta(self, a: Any, b: Any, size: Any = None) -> Traced:
        a, b = _positive(_double(a), "a", "less_equal"), _positive(_double(b), "b", "less_equal")
        model, shape = _model("beta", size, a, b)
        with self._stream() as stream:
            odds = g.subtract(stream.log_gamma(shape, a), stream.log_gamma(shape, b))
        return like(model, (g.apply("sigmoid", odds),))

    def dirichlet(self, alpha: Any, size: Any = None) -> Traced:
        model, shape = _model("dirichlet", size, alpha := _positive(_double(alpha), "alpha"))
        with self._stream() as stream:
            return like(model, (arrays.softmax(stream.log_gamma(shape, alpha), -1),))

    def multivariate_normal(
        self, mean: Any, cov: Any, size: Any = None, *, method: str = "svd"
    ) -> Traced:
        given, mean, cov = as_traced(cov).dtype, _double(mean), _double(cov)
        model, shape = _model("multivariate_normal", size, mean, cov, check_valid="ignore")
        if method != "cholesky":  # The others take a singular matrix, as this does after a nudge.
            nudge = 4 * mean.size * float(np.finfo(given if given.kind == "f" else FLOAT64).eps)
            nudged = g.add(g.multiply(cov, 1 + nudge), 1e-300)
            cov = g.where(arrays.eye(mean.size, mean.size, g.BOOL), nudged, cov)
        (lower,) = linalg.cholesky((cov,))
        with self._stream() as stream:
            return like(model, (arrays.linear(stream.normal(shape), lower, mean),))

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = INT64,
        endpoint: Any = False,
    ) -> Traced:
        low, high = (0, low) if high is None else (low, high)
        ask(_MODEL.integers, 1, dtype=dtype)
        whole = np.dtype("u1" if np.dtype(dtype).kind == "b" else dtype)
        first, last = _bound(low, 0, whole), _bound(high, not fixed(endpoint), whole)
        model, shape = _model("integers", size, first, last, dtype=dtype, endpoint=True)
        is_in_order = g.apply("less_equal", first, last)
        start = g.cast(
            g.check(first, is_in_order, "low >= high") if math.prod(shape) else first, "u8"
        )
        with self._stream() as stream:
            steps = stream.below(shape, g.add(g.subtract(g.cast(last, "u8"), start), 1))
        result = like(model, (g.add(start, steps),))
        least, most = g.known(first), g.known(last)
        if least is None or most is None or not result.size or (least > most).any():
            return result
        return with_bounds(result, int(least.min()), int(most.max()))

    def choice(
        self,
        a: Any,
        size: Any = None,
        replace: Any = True,
        p: Any = None,
        axis: Any = 0,
        shuffle: Any = True,
    ) -> Traced:
        a, (size, replace, axis) = as_traced(a), fixed((size, replace, axis), "a size")
        if isinstance(a, Picked):
            require(replace and a.axis == axis == 0, a.choice.refusal)
            if p is None:
                return a[self.integers(a.count, size=size)]  # type: ignore[no-any-return]
            chances = filled(Picked(aligned(as_traced(p), 1, a.choice), 0, a.choice))
            return self.choice(a.whole, size, p=chances)
        if not a.ndim and p is None and replace and a.dtype.kind in "iu":
            drawn = self.integers(a, size=size)
            return drawn if size is not None else Traced.of(drawn.node, kind="python")
        among = a if a.ndim else fixed(a, "how many there are to choose from")
        model = ask(_MODEL.choice, among, size, replace, axis=axis)
        count, shape = a.shape[axis] if a.ndim else int(among), _model("random", size)[1]
        places = self._places(count, shape, replace, p)
        if not a.ndim:
            return with_bounds(like(model, (places,)), 0, count - 1)
        return like(model, tuple(arrays.take(part, places, axis) for part in a.parts))

    def _places(self, count: int, shape: Shape, replace: bool, p: Any) -> Node:
        if p is None and replace:
            return self.integers(max(count, 1), size=shape).node
        with self._stream() as stream:
            if p is None:
                keys = stream.bits((count,))
            elif replace:
                totals = arrays.cumsum(_chances(p, count), 0)
                drawn = g.multiply(stream.uniform(shape), g.select(totals, 0, -1))
                return g.apply("minimum", arrays.searchsorted(totals, drawn, right=True), count - 1)
            else:
                chances = _chances(p, count)
                possible = arrays.sum_of(g.cast(g.apply("less", 0, chances), INT64))
                is_enough = g.apply("less_equal", math.prod(shape), possible)
                chances = g.check(chances, is_enough, "`p` has too few that are not zero")
                keys = g.divide(stream.exponential((count,)), g.apply("absolute", chances))
        return g.reshape(arrays.top_k(keys, math.prod(shape), largest=False)[1], shape)

    def permutation(self, x: Any, axis: Any = 0) -> Traced:
        x, axis = as_traced(x), fixed(axis, "an axis")
        model = ask(_MODEL.permutation, x if x.ndim else fixed(x, "a length"), axis)
        order = self._places(model.shape[axis], (model.shape[axis],), False, None)
        parts = tuple(arrays.take(part, order, axis) for part in x.parts) if x.ndim else (order,)
        return like(model, parts)

    def shuffle(self, x: Any, axis: Any = 0) -> None:
        require(isinstance(x, Traced) and x.ndim, "only an array can be shuffled: use `np.array`")
        x.write(self.permutation(x, axis).parts)


def _chances(p: Any, count: int) -> Node:
    given, chances = as_traced(p).dtype, _double(p)
    require(chances.shape == (count,), f"`p` must have shape [{count}], not {list(chances.shape)}")
    tolerance = math.sqrt(np.finfo(given if given.kind == "f" else FLOAT64).eps)
    error = g.apply("absolute", g.subtract(arrays.sum_of(chances), 1))
    is_one = g.apply("less_equal", error, tolerance)
    return g.check(_positive(chances, "p"), is_one, "the probabilities do not sum to 1")
