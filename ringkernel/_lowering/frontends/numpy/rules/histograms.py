"""Counts and histograms. How many bins there are must be known when compiling."""

import math
from typing import Any

import numpy as np

from ....._core.code import require
from .... import arrays
from .... import graph as g
from ....graph import FLOAT64, INT32, Node
from ..traced import (
    Traced,
    as_traced,
    ask,
    bounds_of,
    cast_parts,
    fixed,
    has_traced,
    like,
    rule,
    shadow,
)
from .picked import prefix
from .sorting import ascending, in_common

# Within these, each bin looks at every value. Otherwise one thread takes the values in turn.
_MOST_BINS, _MOST_PAIRS = 2048, 2**27
_OPEN_BINS = 1024  # For np.bincount, if nothing tells how many there can be.


def _totals(places: Node, weights: Node, length: int) -> Node:
    """For each bin. A place of -1 is in none."""
    if length <= _MOST_BINS and length * places.size <= _MOST_PAIRS:
        is_in = g.apply("equal", places, g.expand_dims(g.iota(length), 1))
        return arrays.sum_of(g.where(is_in, weights, 0), [-1])
    totals = g.scatter(g.full((length + 1,), 0, weights.dtype), g.add(places, 1), weights, "add")
    return g.slice_along(totals, 0, 1)


def _weights(weights: Traced | None) -> Node:
    if weights is None:
        return g.constant(1, INT32)
    return g.reshape(g.cast(weights.node, "f8" if weights.dtype.kind == "f" else "i8"), (-1,))


@rule(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Traced:
    x, length = as_traced(x), fixed(minlength, "`minlength`")
    weights = None if weights is None else as_traced(weights)
    dtype, values = ask(np.bincount, x, weights, length).dtype, g.cast(x.node, g.INT64)
    if (given := g.known(values)) is not None:
        length = max(length, given.max(initial=-1) + 1)
    is_open = not length and x.size
    limit = "`minlength`"
    if is_open:
        top = bounds_of(values)[1]
        length, limit = top + 1 if 0 <= top < _MOST_BINS else _OPEN_BINS, "the default `minlength`"
    is_in = arrays.both(g.apply("less_equal", 0, values), g.apply("less", values, length))
    problem = f"np.bincount got a value that is negative, or not below {limit} ({length:,})"
    places = g.check(g.where(is_in, g.cast(values, INT32), -1), is_in, problem)
    counts = Traced.of(g.cast(_totals(places, _weights(weights), length), dtype))
    if not is_open:
        return counts
    refusal = "the length of np.bincount depends on the data: give `minlength`, above every value"
    return prefix(counts, 0, g.add(g.reduce("maximum", places), 1), refusal)


def _even_edges(low: Node, high: Node, count: int) -> Node:
    is_fit = arrays.both(
        arrays.both(*map(arrays.isfinite, (low, high))), g.apply("less_equal", low, high)
    )
    spare = g.where(g.apply("equal", low, high), g.constant(0.5, low.dtype), 0)
    low, high = g.subtract(low, spare), g.add(high, spare)
    # A difference is not fused with its product, so values on an edge fall as they do in NumPy.
    back = g.multiply(g.iota(count + 1, low.dtype), g.divide(g.subtract(low, high), count))
    edges = g.where(g.apply("equal", g.iota(count + 1), count), high, g.subtract(low, back))
    return g.check(edges, is_fit, "the range of a histogram is backward, or not finite")


@rule(np.histogram_bin_edges)
def _edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Traced:
    require(not isinstance(bins, str), f"{bins!r} bins depend on the data: give their number")
    a = as_traced(a)
    if (given := as_traced(bins)).ndim:
        ask(np.histogram_bin_edges, a, given)
        return Traced.of(ascending(given.node, "the bins are not in order"))
    count = fixed(bins, "the number of bins")
    if not has_traced(range) and (range is not None or not a.size):
        return as_traced(ask(np.histogram_bin_edges, a, count, range))
    if range is None:
        ends = [Traced.of(g.reduce(name, a.node)) for name in ("minimum", "maximum")]
    else:
        ends = [as_traced(each) for each in range]
    model = ask(np.histogram_bin_edges, a, count, ends)
    low, high = (g.cast(each.node, ask(np.linspace, *ends).dtype) for each in ends)
    return like(model, (_even_edges(low, high, count),))


@rule(np.histogram)
def _histogram(
    a: Any,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Any = None,
) -> tuple[Traced, Traced]:
    a, weights = as_traced(a), None if weights is None else as_traced(weights)
    given, density = _edges(a, bins, range), fixed(density)
    model = ask(np.histogram, a, given, density=density, weights=weights)[0]
    return like(model, (_histogram_of([(a, given)], weights, density),)), given


@rule(np.histogram2d)
def _histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Traced, Traced, Traced]:
    x, y, weights = as_traced(x), as_traced(y), None if weights is None else as_traced(weights)
    is_a_pair = (isinstance(bins, tuple | list) or np.ndim(shadow(bins))) and len(bins) == 2
    dtype, ranges = np.result_type(x.dtype, y.dtype), (None, None) if range is None else range
    axes = []
    for values, count, ends in zip((x, y), bins if is_a_pair else [bins] * 2, ranges, strict=True):
        # Unlike `histogram`, it does not give the edges of a range the type of the values.
        source = Traced.of(*cast_parts(values.parts, dtype if ends is None else FLOAT64))
        axes.append((values, _edges(source, count, ends)))
    model = ask(np.histogram2d, x, y, [edges for _, edges in axes], weights=weights)[0]
    return like(model, (_histogram_of(axes, weights, fixed(density)),)), axes[0][1], axes[1][1]


def _histogram_of(axes: list[tuple[Traced, Traced]], weights: Traced | None, density: Any) -> Node:
    """From the values and the edges of each axis."""
    places, is_in, shape = g.constant(0, INT32), g.constant(True), [e.size - 1 for _, e in axes]
    for axis, count in zip(axes, shape, strict=True):
        values, edges = (g.reshape(each, (each.size,)) for each in in_common(*axis))
        # The last bin has both of its edges.
        passed = arrays.searchsorted(g.slice_along(edges, 0, 0, -1), values, right=True)
        is_below = g.apply("less_equal", values, g.select(edges, 0, -1))
        is_in = arrays.both(is_in, arrays.both(g.apply("less", 0, passed), is_below))
        places = g.add(g.multiply(places, count), g.subtract(g.cast(passed, INT32), 1))
    totals = _totals(g.where(is_in, places, -1), _weights(weights), math.prod(shape))
    totals = g.reshape(g.cast(totals, FLOAT64) if density else totals, shape)
    if not density:
        return totals
    totals = g.divide(totals, arrays.sum_of(totals))
    for number, (_, given) in enumerate(axes):
        edges = g.cast(given.node, FLOAT64)
        widths = g.subtract(g.slice_along(edges, 0, 1), g.slice_along(edges, 0, 0, -1))
        totals = g.divide(totals, arrays.along(widths, number, len(axes)))
    return totals
