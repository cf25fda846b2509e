"""Sorting, searching and quantiles. A sort is always stable, and puts NaN last."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ....._core.code import require
from .... import arrays
from .... import graph as g
from ....graph import FLOAT64, INT32, Node
from ..traced import Traced, as_traced, ask, cast_parts, fixed, like, rule, with_bounds

_METHODS = ("linear", "lower", "higher", "nearest", "midpoint")
# `np.argsort(x)[:10]` is how many write a search, and finding the ends adds little to a long sort.
_LONG, _ENDS = 1025, 20


def in_common(*values: Traced) -> list[Node]:
    """Real numbers, in the type that arrays of them would be compared in."""
    dtype = np.result_type(*(each.dtype for each in values))
    return [cast_parts((each.node,), dtype)[0] for each in values]


def _ordered(function: Callable[..., Any], a: Any, axis: Any, *kth: Any) -> Traced:
    a, axis, kth = as_traced(a), fixed(axis, "an axis"), fixed(kth, "`kth`")
    model = ask(function, a, *kth, axis)
    x, axis = (g.reshape(a.node, (a.size,)), 0) if axis is None or not a.ndim else (a.node, axis)
    length = x.shape[axis]
    head = tail = _ENDS if length >= _LONG else 0
    if kth and np.size(kth) == 1 and length:
        place = int(np.ravel(kth)[0]) % length
        head, tail = (place + 1, 0) if 2 * place < length else (0, length - place)
    values, places = arrays.sort_in_parts(x, axis, head, tail)
    if function in (np.sort, np.partition):
        return like(model, (values,))
    return with_bounds(like(model, (places,)), 0, max(length - 1, 0))


@rule(np.sort)
def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Traced:
    return _ordered(np.sort, a, axis)


@rule(np.argsort, np.ndarray.argsort)
def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Traced:
    return _ordered(np.argsort, a, axis)


@rule(np.partition)
def _partition(a: Any, kth: Any, axis: Any = -1, kind: Any = None) -> Traced:
    return _ordered(np.partition, a, axis, kth)


@rule(np.argpartition, np.ndarray.argpartition)
def _argpartition(a: Any, kth: Any, axis: Any = -1, kind: Any = None) -> Traced:
    return _ordered(np.argpartition, a, axis, kth)


@rule(np.ndarray.sort)
def _sort_in_place(a: Traced, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    ask(np.ndarray.sort, a, fixed(axis, "an axis"))
    a.write(_sort(a, axis).parts)


@rule(np.ndarray.partition)
def _partition_in_place(a: Traced, kth: Any, axis: Any = -1, kind: Any = None) -> None:
    ask(np.ndarray.sort, a, fixed(axis, "an axis"))
    a.write(_partition(a, kth, axis).parts)


@rule(np.lexsort)
def _lexsort(keys: Any, axis: Any = -1) -> Traced:
    rows, axis = [as_traced(each) for each in keys], fixed(axis, "an axis")
    model, order = ask(np.lexsort, rows, axis), arrays.argsort(rows[0].node, axis)
    for row in rows[1:]:
        again = arrays.argsort(arrays.take_along_axis(row.node, order, axis), axis)
        order = arrays.take_along_axis(order, again, axis)
    return like(model, (order,))


@rule(np.searchsorted, np.ndarray.searchsorted)
def _searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Traced:
    a, v, sorter = as_traced(a), as_traced(v), None if sorter is None else as_traced(sorter)
    model, (edges, values) = ask(np.searchsorted, a, v, side, sorter), in_common(a, v)
    edges = edges if sorter is None else arrays.take(edges, sorter.node, wraps=False)
    places = arrays.searchsorted(edges, values, right=side == "right")
    return with_bounds(like(model, (places,)), 0, a.size)


def ascending(edges: Node, problem: str) -> Node:
    falls = g.apply("less", g.slice_along(edges, 0, 1), g.slice_along(edges, 0, 0, -1))
    return g.check(edges, g.apply("invert", falls), problem)


@rule(np.digitize)
def _digitize(x: Any, bins: Any, right: Any = False) -> Traced:
    x, bins = as_traced(x), as_traced(bins)
    model, (values, edges) = ask(np.digitize, x, bins), in_common(x, bins)
    if not edges.size:
        return like(model, (g.constant(0),))
    falls = g.apply("less", g.select(edges, 0, -1), g.select(edges, 0, 0))
    edges = ascending(g.where(falls, arrays.flip(edges, [0]), edges), "the bins are not in order")
    places = arrays.searchsorted(edges, values, right=not fixed(right))
    places = g.where(falls, g.subtract(edges.size, places), places)
    return with_bounds(like(model, (places,)), 0, edges.size)


@rule(np.isin)
def _isin(
    element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False
) -> Traced:
    require(not isinstance(test_elements, set | dict), "np.isin takes an array or a list")
    element, others = as_traced(element), as_traced(test_elements)
    dtype, tests = np.result_type(element.dtype, others.dtype), []
    if dtype.kind == "f" and element.dtype.kind != "f" != others.dtype.kind:
        # Only the same bits with the same sign are equal, where floats would round.
        signs = (g.apply("less", each.node, 0) for each in (element, others))
        dtype, tests = np.dtype("u8"), [tuple(signs)]
    tests += zip(cast_parts(element.parts, dtype), cast_parts(others.parts, dtype), strict=True)
    equal = (g.apply("equal", g.expand_dims(a, -1), g.reshape(b, (b.size,))) for a, b in tests)
    found = arrays.any_of(functools.reduce(arrays.both, equal), [-1])
    return Traced.of(g.apply("invert", found) if fixed(invert) else found, kind="array")


def _sorted_rows(a: Traced, axis: Any, skips_nan: bool) -> tuple[Node, Node]:
    """With the axes as one at the end, and the place of the last element that counts in each."""
    given = range(a.ndim) if axis is None else np.atleast_1d(axis).tolist()
    gone = [g.axis_in(each, a.ndim) for each in given]
    kept = [each for each in range(a.ndim) if each not in gone]
    length = math.prod(a.shape[each] for each in gone)
    require(length, "there is no median or quantile of nothing")
    rows = g.reshape(g.transpose(a.node, kept + gone), (*(a.shape[n] for n in kept), length))
    ordered = arrays.sort(rows)[0]
    if a.dtype.kind != "f":
        return ordered, g.constant(length - 1, INT32)
    if skips_nan:
        count = arrays.sum_of(g.cast(g.apply("equal", rows, rows), INT32), [-1])
        return ordered, g.apply("maximum", g.subtract(count, 1), 0)
    has_nan = arrays.isnan(g.slice_along(ordered, -1, -1))
    return g.where(has_nan, math.nan, ordered), g.constant(length - 1, INT32)


def _at(rows: Node, places: Node, dtype: Any) -> Node:
    outer = rows.shape[:-1]
    coordinates = [*(arrays.positions(outer, axis) for axis in range(len(outer))), places]
    return g.cast(arrays.pick(rows, coordinates), dtype)


def _median(
    function: Callable[..., Any],
    a: Any,
    axis: Any = None,
    *,
    overwrite_input: Any = False,
    keepdims: Any = False,
) -> Traced:
    a, axis = as_traced(a), fixed(axis, "an axis")
    model = ask(function, a, axis, keepdims=fixed(keepdims))
    rows, last = _sorted_rows(a, axis, function is np.nanmedian)
    below, above = (g.apply("right_shift", each, 1) for each in (last, g.add(last, 1)))
    low, high = (_at(rows, each, model.dtype) for each in (below, above))
    middle = g.where(g.apply("equal", below, above), low, g.multiply(g.add(low, high), 0.5))
    return like(model, (g.reshape(middle, model.shape),))


def _quantile(
    function: Callable[..., Any],
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    overwrite_input: Any = False,
    method: str = "linear",
    keepdims: Any = False,
) -> Traced:
    a, q, axis = as_traced(a), as_traced(q), fixed(axis, "an axis")
    model = ask(function, a, q, axis, method=method, keepdims=fixed(keepdims))
    require(method in _METHODS, f"the method must be one of {', '.join(_METHODS)}")
    rows, last = _sorted_rows(a, axis, function in (np.nanquantile, np.nanpercentile))
    share = g.cast(q.node, q.dtype if q.dtype.kind == "f" else FLOAT64)
    share = g.divide(share, 100) if function in (np.percentile, np.nanpercentile) else share
    is_in = arrays.both(g.apply("less_equal", 0, share), g.apply("less_equal", share, 1))
    share = g.check(g.where(is_in, share, 0), is_in, "a quantile is out of range")
    place = g.multiply(
        g.reshape(share, (*q.shape, *[1] * (rows.ndim - 1))), g.cast(last, share.dtype)
    )

    def rounded(how: str, further: int = 0) -> Node:
        index = g.add(g.cast(g.apply(how, place), INT32), further)
        return _at(rows, g.apply("minimum", index, last), model.dtype)

    is_an_end = method == "linear" and function in (np.quantile, np.nanquantile)
    is_an_end &= q.dtype.kind != "f"  # NumPy takes it as it is, even beside an infinity.
    if method in ("linear", "midpoint") and model.dtype.kind == "f" and not is_an_end:
        part = g.cast(g.subtract(place, g.apply("floor", place)), model.dtype)
        part = g.multiply(g.apply("ceil", part), 0.5) if method == "midpoint" else part
        low, high = rounded("floor"), rounded("floor", 1)
        gap = g.subtract(high, low)
        from_high = g.subtract(high, g.multiply(gap, g.subtract(1, part)))
        found = g.where(g.apply("less", part, 0.5), g.add(low, g.multiply(gap, part)), from_high)
    else:
        found = rounded({"lower": "floor", "higher": "ceil"}.get(method, "rint"))
    return like(model, (g.reshape(found, model.shape),))


for _middle in (np.median, np.nanmedian):
    rule(_middle)(functools.partial(_median, _middle))
for _function in (np.quantile, np.percentile, np.nanquantile, np.nanpercentile):
    rule(_function)(functools.partial(_quantile, _function))
