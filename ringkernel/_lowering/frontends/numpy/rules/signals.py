"""Convolution and interpolation."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ....._core.code import require
from .... import arrays
from .... import graph as g
from ....graph import FLOAT64, INT32, Node
from ..traced import Parts, Traced, as_traced, ask, cast_parts, fixed, like, rule


def _slid(x: Node, taps: Node, start: int, count: int) -> Node:
    """That many elements of the full convolution. `x` is the longer."""
    n, stop = taps.size, start + count
    before, after = max(n - 1 - start, 0), max(stop - x.size, 0)
    frames = arrays.unfold(arrays.pad(x, [(before, after)]), 0, n, 1)
    taps = arrays.flip(taps, [0])
    if x.dtype.kind != "f":
        return g.contract(frames, taps)

    def at_an_end(first: int, last: int) -> Node:
        """The zeros there must not be multiplied, since a tap may be infinite or NaN."""
        places = g.add(g.add(g.expand_dims(g.iota(last - first), 1), first - before), g.iota(n))
        is_in = g.apply("less", places, x.size) if first else g.apply("less_equal", 0, places)
        products = g.multiply(g.slice_along(frames, 0, first, last), taps)
        return arrays.sum_of(g.where(is_in, products, 0), [1])

    inside = g.contract(arrays.unfold(x, 0, n, 1), taps)
    return g.concatenate([at_an_end(0, before), inside, at_an_end(count - after, count)], 0)


def _convolved(function: Callable[..., Any], a: Any, v: Any, mode: str) -> Traced:
    a, v = as_traced(a), as_traced(v)
    model = ask(function, a, v, mode)
    x, y = (
        tuple(
            g.reshape(part, (-1,)) for part in cast_parts(each.parts, _working(each, model.dtype))
        )
        for each in (a, v)
    )
    if function is np.correlate:
        y = tuple(
            arrays.flip(part, [0]) for part in (y[0], *(g.apply("negative", z) for z in y[1:]))
        )
    # Of an odd number left out, the last has one more, unless a correlation's arrays are swapped.
    start = (a.size + v.size - 1 - model.size + (function is np.correlate and a.size < v.size)) // 2
    x, y = (x, y) if a.size >= v.size else (y, x)
    sums = [_slid(left, right, start, model.size) for left in x for right in y]
    if len(sums) == 4:
        sums = [g.subtract(sums[0], sums[3]), g.add(sums[1], sums[2])]
    return like(model, tuple(sums))


def _working(x: Traced, dtype: Any) -> Any:
    """A real array stays real beside a complex one."""
    if dtype.kind == "c" and x.dtype.kind != "c":
        return np.finfo(dtype).dtype
    return INT32 if dtype.kind == "b" else dtype


@rule(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Traced:
    return _convolved(np.convolve, a, v, mode)


@rule(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Traced:
    return _convolved(np.correlate, a, v, mode)


@rule(np.interp)
def _interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Traced:
    x, xp, fp = map(as_traced, (x, xp, fp))
    model = ask(np.interp, x, xp, fp, left, right)
    at, knots = (cast_parts((each.node,), FLOAT64)[0] for each in (x, xp))
    values = cast_parts(fp.parts, model.dtype)
    if period is not None:
        require(period := abs(fixed(period, "a period")), "a period cannot be zero")
        knots, order = arrays.sort(g.apply("remainder", knots, period))
        turns = np.array([-period, *[0] * knots.size, period], FLOAT64)
        knots = g.add(arrays.pad(knots, [(1, 1)], "circular"), g.constant(turns))
        values = tuple(arrays.pad(arrays.take(y, order), [(1, 1)], "circular") for y in values)
        at, left, right = g.apply("remainder", at, period), None, None

    def beyond(given: Any, end: int) -> Parts:
        if given is None:
            return tuple(g.select(y, 0, end) for y in values)
        return cast_parts(as_traced(given).parts, model.dtype)

    is_left = g.apply("less", at, g.select(knots, 0, 0))
    is_right = g.apply("less", g.select(knots, 0, -1), at)
    sides = zip(values, beyond(left, 0), beyond(right, -1), strict=True)
    parts = (
        g.where(is_right, high, g.where(is_left, low, _between(at, knots, y)))
        for y, low, high in sides
    )
    return like(model, tuple(parts))


def _between(x: Node, knots: Node, values: Node) -> Node:
    if knots.size == 1:
        return g.select(values, 0, 0)
    low = g.cast(arrays.searchsorted(g.slice_along(knots, 0, 1, -1), x, right=True), INT32)
    x0, x1, y0, y1 = (arrays.pick(y, [at]) for y in (knots, values) for at in (low, g.add(low, 1)))
    slope = g.divide(g.subtract(y1, y0), g.subtract(x1, x0))
    ahead, back = (g.add(g.multiply(slope, g.subtract(x, a)), b) for a, b in ((x0, y0), (x1, y1)))
    # As in NumPy, an infinity on one side is approached from the other.
    back = g.where(arrays.both(arrays.isnan(back), g.apply("equal", y0, y1)), y0, back)
    y = g.where(g.apply("equal", x, x0), y0, g.where(arrays.isnan(ahead), back, ahead))
    return g.where(arrays.isnan(x), x, g.where(g.apply("equal", x, x1), y1, y))
