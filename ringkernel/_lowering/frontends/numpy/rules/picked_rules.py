"""Arithmetic on a picked part, and its reductions, without knowing its length."""

import operator
from typing import Any

import numpy as np

from ....._core.code import require
from .... import graph as g
from ....arrays.elementwise import both
from ....arrays.reductions import argmax, matches
from ....graph import INT32
from ..traced import Traced, as_traced, ask, call, fixed, with_bounds
from ..traced.table import RULES
from .methods import FORWARDED
from .mirror import named
from .operators import IN_PLACE, UFUNC_OF
from .picked import (
    PICKED_RULES,
    Picked,
    aligned,
    as_picked,
    compacted,
    filled,
    first_picked,
    for_picked,
    length_along,
    of_length,
    prefix,
    ranks_of,
    side_by_side,
)
from .reductions import axes_of
from .subscripts import VARYING
from .ufuncs import UFUNCS

for _function in (*UFUNC_OF, *IN_PLACE, *named(f"{FORWARDED} clip", np.ndarray)):
    PICKED_RULES[_function] = RULES[_function]


def _together(function: Any, args: Any, kwargs: Any, out: Any = None) -> Any:
    """For a function of single elements. A plain array beside the parts settles their length."""
    given = [
        as_traced(x) if isinstance(x, list | tuple | np.ndarray) else x
        for x in (*args, *kwargs.values())
    ]
    leader = first_picked((out, *given))
    from_end = leader.ndim - leader.axis
    plain = (x for x in (out, *given) if isinstance(x, Traced) and not isinstance(x, Picked))
    lengths = {length_along(x, from_end) for x in plain} - {1}
    is_settled = bool(lengths) and not isinstance(out, Picked)
    if is_settled:
        require(all(x.ndim - x.axis == from_end for x in given if isinstance(x, Picked)), VARYING)
        given = [of_length(x, max(lengths)) if isinstance(x, Picked) else x for x in given]
    else:
        given = [aligned(x, from_end, leader.choice) if isinstance(x, Traced) else x for x in given]
    options = dict(zip(kwargs, given[len(args) :], strict=True))
    if is_settled:
        return call(
            function, given[: len(args)], options if out is None else options | {"out": out}
        )
    whole = call(function, given[: len(args)], options)
    if out is None:
        return Picked(whole, whole.ndim - from_end, leader.choice)
    call(np.copyto, (as_picked(out).whole, whole), {"where": leader.mask})
    return out


@for_picked(
    *(each for each in UFUNCS if each.nout == 1),
    *named("clip round around sinc angle isclose copy zeros_like ones_like full_like array"),
    *named("astype copy", np.ndarray),
    is_told=True,
)
def _by_element(function: Any, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    require(not {"where", "shape", "ndmin", "copy"} & set(kwargs), VARYING)
    require(len(args) <= getattr(function, "nin", 3 if function is np.clip else 2), VARYING)
    return _together(function, args, kwargs, out[0] if isinstance(out, tuple) else out)


@for_picked(np.where)
def _where(condition: Any, /, *sides: Any) -> Any:
    return _together(np.where, (condition, *sides), {}) if sides else call(np.nonzero, (condition,))


@for_picked(*named("real imag asarray"), *named("real imag", np.ndarray), is_told=True)
def _same_places(function: Any, a: Any, /) -> Picked:
    return Picked(call(function, (as_picked(a).whole,)), a.axis, a.choice)


@for_picked(np.ndarray.T, np.transpose)
def _transposed(a: Any, /) -> Picked:
    return Picked(as_picked(a).whole.T, a.ndim - 1 - a.axis, a.choice)


@for_picked(np.ndarray.fill)
def _fill(a: Any, value: Any, /) -> None:
    a[...] = value


@for_picked(len)
def _len(a: Any, /) -> Any:
    return as_picked(a).count if a.axis == 0 else len(a.whole)


@for_picked(np.size, np.shape, np.ndim, is_told=True)
def _fact(function: Any, a: Any, /) -> Any:
    return getattr(as_picked(a), function.__name__)


def _not_empty(a: Picked, result: Traced, name: str) -> Traced:
    holds = g.apply("less", 0, a.choice.length())
    checked = g.check(result.node, holds, f"no element is picked, so there is no {name}")
    return Traced.of(checked, kind=result.kind)


def _across(a: Picked, result: Traced, axes: list[int], keepdims: bool) -> Picked:
    """The result of a reduction along other axes."""
    return Picked(result, a.axis - sum(each < a.axis for each in axes) * (not keepdims), a.choice)


_EXTREMES = dict.fromkeys(named("max amax"), "maximum") | dict.fromkeys(
    named("min amin"), "minimum"
)


@for_picked(
    *named("sum prod mean var std any all nansum nanmean nanvar nanstd"), *_EXTREMES, is_told=True
)
def _reduce(function: Any, /, a: Any, axis: Any = None, **kwargs: Any) -> Any:
    require(not {"where", "out"} & set(kwargs), VARYING)
    a, axis = as_picked(a), fixed(axis, "an axis")
    if a.axis not in (axes := axes_of(axis, a.ndim)):
        result = call(function, (a.whole, axis), kwargs)
        return _across(a, result, axes, fixed(kwargs.get("keepdims", False)))
    kwargs["where"] = a.mask
    if function not in _EXTREMES or "initial" in kwargs:
        return call(function, (a.whole, axis), kwargs)
    require(a.dtype.kind != "c", "complex numbers have no order")
    kwargs["initial"] = g.identity_of(_EXTREMES[function], a.dtype)
    return _not_empty(a, call(function, (a.whole, axis), kwargs), _EXTREMES[function])


@for_picked(np.nanmax, np.nanmin, is_told=True)
def _extreme_number(function: Any, /, a: Any, axis: Any = None) -> Any:
    if as_picked(a).dtype.kind != "f":
        return getattr(np, function.__name__[3:])(a, axis)
    require(a.axis in axes_of(fixed(axis, "an axis"), a.ndim), VARYING)
    return _not_empty(a, function(filled(a, np.nan), axis), function.__name__)


@for_picked(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None) -> Any:
    return np.sum(a != 0, axis)


@for_picked(np.ptp)
def _ptp(a: Any, axis: Any = None) -> Any:
    return np.max(a, axis) - np.min(a, axis)


@for_picked(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return np.mean(a, axis)
    if as_traced(a).ndim == 1:
        a, weights = side_by_side([a, weights], 0)
    a, weights, axis = as_picked(a), as_picked(weights), fixed(axis, "an axis")
    require(weights.ndim == 1 and axes_of(axis, a.ndim) == [a.axis], VARYING)
    weights = Picked(aligned(weights, 1, a.choice), 0, a.choice)
    return np.average(filled(a), axis, filled(weights))


@for_picked(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    if (ord := fixed(ord)) is not None:
        require(as_picked(x).ndim == 1 and ord >= 0, VARYING)
        return np.linalg.norm(filled(x), ord, axis, keepdims)
    size = abs(x if x.dtype.kind in "fc" else x.astype(float))
    return np.sqrt(np.sum(size * size, axis, keepdims=keepdims))


@for_picked(sum)
def _builtin_sum(a: Any, /, start: Any = 0) -> Any:
    require(as_picked(a).axis == 0, VARYING)
    return start + np.sum(a, 0, dtype=ask(operator.add, start, a.dtype.type(0)).dtype)


@for_picked(any, all, is_told=True)
def _builtin_truth(function: Any, a: Any, /) -> Any:
    require(as_picked(a).ndim == 1, VARYING)
    return call(bool, (getattr(np, function.__name__)(a),))


@for_picked(max, min, is_told=True)
def _builtin_extreme(function: Any, a: Any, /) -> Any:
    require(as_picked(a).ndim == 1, VARYING)
    # Python passes over a NaN, unless it comes first.
    return getattr(np, function.__name__)(np.where(np.isnan(a), a[0], a))


@for_picked(np.argmax, np.argmin, is_told=True)
def _place(function: Any, /, a: Any, axis: Any = None) -> Any:
    a, axis = as_picked(a), fixed(axis, "an axis")
    a = a.flatten() if axis is None and a.ndim > 1 else a
    if a.axis not in (axes := axes_of(axis, a.ndim)):
        return _across(a, function(a.whole, axis), axes, False)
    best = (np.max if function is np.argmax else np.min)(a, axis, keepdims=True)
    first = argmax(both(a.mask.node, matches(a.whole.node, best.node)), a.axis)
    ranks = g.apply("maximum", g.gather(ranks_of(a.choice), g.cast(first, INT32)), 0)
    return with_bounds(Traced.of(g.cast(ranks, g.INT64)), 0, a.choice.mask.size - 1)


@for_picked(np.cumsum, np.cumprod, np.maximum.accumulate, np.minimum.accumulate, is_told=True)
def _running(function: Any, /, a: Any, axis: Any = None) -> Picked:
    ufunc = getattr(function, "__self__", None)
    require(axis is not None or ufunc or as_picked(a).ndim == 1, VARYING)
    spare = g.identity_of(ufunc.__name__, a.dtype) if ufunc else function is np.cumprod
    return Picked(call(function, (filled(a, spare), axis or 0)), a.axis, a.choice)


@for_picked(np.matmul, np.dot, is_told=True)
def _product(function: Any, a: Any, b: Any, /) -> Any:
    a, b = as_traced(a), as_traced(b)
    require(a.ndim in (1, 2) and b.ndim in (1, 2), VARYING)
    if isinstance(a, Picked) and a.axis < a.ndim - 1 and not isinstance(b, Picked):
        return Picked(function(a.whole, b), 0, a.choice)
    if isinstance(b, Picked) and b.axis == 1 and not isinstance(a, Picked):
        return Picked(function(a, b.whole), a.ndim - 1, b.choice)
    b = b.T
    choice = (a if isinstance(a, Picked) else b).choice
    require(all(isinstance(x, Picked) or x.shape[-1] > 1 for x in (a, b)), VARYING)
    sides = [aligned(x, 1, choice) for x in (a, b)]
    a, b = (filled(Picked(x, x.ndim - 1, choice)) for x in sides)
    return function(a, b.T)


@for_picked(np.diff)
def _diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    if not (n := fixed(n, "the `n` of np.diff")):
        return a
    if prepend is not None or append is not None:
        require(as_traced(a).ndim == 1, VARYING)
        a = np.hstack([each for each in (prepend, a, append) if each is not None])
    require(n > 0, "the `n` of np.diff is negative")
    a, axis = compacted(as_picked(a)), fixed(axis, "an axis")
    whole: Any = np.diff(a.whole, n, axis)
    if axis % a.ndim != a.axis:
        return Picked(whole, a.axis, a.choice)
    return prefix(whole, a.axis, g.apply("maximum", g.subtract(a.choice.length(), n), 0))


@for_picked(np.sort, np.argsort, np.ndarray.argsort, is_told=True)
def _sorted(function: Any, /, a: Any, axis: Any = -1, kind: Any = None) -> Picked:
    """What is left out sorts last, and the sort is stable."""
    a, axis = as_picked(a), fixed(axis, "an axis")
    require(axis is not None, VARYING)
    if axis % a.ndim != a.axis:
        return Picked(call(function, (a.whole, axis)), a.axis, a.choice)
    last = np.nan if a.dtype.kind in "fc" else g.identity_of("minimum", a.dtype)
    whole = call(function, (filled(a if function is np.sort else compacted(a), last), axis))
    return prefix(whole, a.axis, a.choice.length())


@for_picked(np.nanmedian)
def _nanmedian(a: Any, axis: Any = None) -> Any:
    require(as_picked(a).axis in axes_of(fixed(axis, "an axis"), a.ndim), VARYING)
    return np.nanmedian(filled(a if a.dtype.kind == "f" else a.astype(float), np.nan), axis)


@for_picked(np.median, np.percentile, np.quantile, is_told=True)
def _quantile(function: Any, a: Any, /, *args: Any, axis: Any = None, keepdims: Any = False) -> Any:
    require(
        len(args) == (function is not np.median), f"give np.{function.__name__} its axis by name"
    )
    a, options = as_picked(a), {"axis": fixed(axis, "an axis"), "keepdims": fixed(keepdims)}
    require(a.axis in axes_of(options["axis"], a.ndim), VARYING)
    a = a if a.dtype.kind in "fc" else a.astype(float)
    found = call(getattr(np, f"nan{function.__name__}"), (filled(a, np.nan), *args), options)
    found = call(np.where, (np.any(np.isnan(a), **options), np.nan, found))[()]
    return found if function is np.median else _not_empty(a, found, function.__name__)


@for_picked(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    require(as_picked(x).ndim == 1, VARYING)
    if weights is None:
        counts = np.bincount(filled(x), x.mask, minlength).astype(int)
    else:
        weights = Picked(aligned(as_picked(weights), 1, x.choice), 0, x.choice)
        counts = np.bincount(filled(x), filled(weights), minlength)
    return counts if fixed(minlength) else counts[: call(len, (counts,)) * (x.count > 0)]
