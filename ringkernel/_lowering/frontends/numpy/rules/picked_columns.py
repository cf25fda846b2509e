"""Functions of several picked parts that are as long as each other, and joins of them."""

from typing import Any

import numpy as np

from ....._core.code import require
from .... import graph as g
from ..traced import Traced, as_traced, call, fixed, shadow, with_bounds
from .mirror import named
from .picked import (
    Picked,
    as_picked,
    compacted,
    filled,
    first_picked,
    flattened,
    for_picked,
    prefix,
    side_by_side,
)
from .statistics import correlation, covariance
from .subscripts import VARYING, Choice


@for_picked(np.stack)
def _stack(arrays: Any, axis: Any = 0) -> Picked:
    require(isinstance(arrays, tuple | list), VARYING)
    a = first_picked(arrays)
    whole = call(np.stack, ([x.whole for x in side_by_side(arrays, a.axis)], axis))
    return Picked(whole, a.axis + (fixed(axis) % whole.ndim <= a.axis), a.choice)


@for_picked(np.vstack, np.hstack, np.column_stack, is_told=True)
def _stacked(function: Any, tup: Any, /) -> Any:
    require(isinstance(tup, tuple | list), VARYING)
    pieces: list[Any] = [call(np.asarray, (each,)) for each in tup]
    if function is np.hstack:
        pieces = [x if x.ndim else x[None] for x in pieces]
        return np.concatenate(pieces, min(pieces[0].ndim - 1, 1))
    if function is np.vstack:
        return np.concatenate([x if x.ndim > 1 else x[None] for x in pieces])
    return np.concatenate([x if x.ndim > 1 else x[:, None] for x in pieces], 1)


@for_picked(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    if axis is None:
        return np.concatenate([flattened(arr), flattened(values)])
    return np.concatenate([arr, values], axis)


def _in_one_row(a: Picked, flat: Any) -> Picked:
    if a.ndim == 1:
        return Picked(flat, 0, a.choice)
    return Picked(
        flat, 0, Choice(g.reshape(g.broadcast_to(a.mask.node, a.whole.shape), (a.whole.size,)))
    )


@for_picked(np.ndarray.flatten)
def _flatten(a: Any, /) -> Picked:
    return _in_one_row(a, as_picked(a).whole.flatten())


@for_picked(np.ravel)
def _ravel(a: Any, /) -> Picked:
    require(
        as_picked(a).axis == 0 and a.choice.span and shadow(a.whole).flags.c_contiguous,
        "`ravel` is not supported for this part: use `flatten()`",
    )
    return _in_one_row(a, a.whole.ravel())


@for_picked(np.flip)
def _flip(m: Any, axis: Any = None) -> Any:
    axes = range(m.ndim) if axis is None else np.atleast_1d(fixed(axis, "an axis")) % m.ndim
    return m[tuple(slice(None, None, -1 if each in axes else 1) for each in range(m.ndim))]


def _observations(m: Any, y: Any, rowvar: Any) -> tuple[Any, Traced]:
    """One row for each variable, and which of the columns count."""
    given = [as_traced(each) for each in (m, y) if each is not None]
    require(all(x.ndim in (1, 2) for x in given), VARYING)
    rows = side_by_side([x.T if x.ndim > 1 and not fixed(rowvar) else x for x in given], -1)
    whole = np.vstack([filled(x) for x in rows])
    return whole.astype(np.result_type(whole.dtype, float)), Traced.of(rows[0].choice.mask)


@for_picked(np.cov)
def _cov(m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None) -> Any:
    x, counts = _observations(m, y, rowvar)
    return covariance(x, int(not fixed(bias)) if ddof is None else ddof, counts).squeeze()


@for_picked(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: Any = True) -> Any:
    rows, counts = _observations(x, y, rowvar)
    return Traced.of(*correlation(covariance(rows, 1, counts)))


@for_picked(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    require(not isinstance(bins, Picked) and as_picked(a).ndim == 1, VARYING)
    counts = a.mask.astype(int) if weights is None else filled(side_by_side([a, weights], 0)[1])
    # What is left out repeats an element that is not, so the range stays. That of none is 0 to 1.
    spare = np.where(a.count > 0, compacted(a).whole[0], np.arange(len(a.whole)) % 2)
    values = np.where(a.mask, a.whole, spare.astype(a.dtype))
    return np.histogram(values, bins, range, density=density, weights=counts)


@for_picked(*named("trapezoid"))
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0) -> Any:
    require(y.ndim == 1, VARYING)
    return ((dx if x is None else np.diff(x)) * (y[1:] + y[:-1]) / 2.0).sum()


@for_picked(np.searchsorted, np.ndarray.searchsorted)
def _searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    if isinstance(v, Picked):
        return Picked(_searchsorted(a, v.whole, side), v.axis, v.choice)
    if not isinstance(a, Picked):
        return call(np.searchsorted, (a, v, side))
    last = np.nan if a.dtype.kind == "f" else g.identity_of("minimum", a.dtype)
    return np.minimum(np.searchsorted(filled(compacted(a), last), v, side), a.count)


@for_picked(np.digitize, np.isin, np.nan_to_num, is_told=True)
def _of_each(function: Any, x: Any, /, *args: Any, **kwargs: Any) -> Picked:
    require(not any(isinstance(each, Picked) for each in (*args, *kwargs.values())), VARYING)
    require(function is not np.nan_to_num or not (args or "copy" in kwargs), VARYING)
    return Picked(call(function, (as_picked(x).whole, *args), kwargs), x.axis, x.choice)


@for_picked(np.polyval)
def _polyval(p: Any, x: Any) -> Picked:
    require(not isinstance(p, Picked), VARYING)
    return Picked(call(np.polyval, (p, x.whole)), x.axis, x.choice)


@for_picked(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Picked:
    a, axis = compacted(as_picked(a)), fixed(axis, "an axis")
    require(a.ndim == 1 if axis is None else axis in (a.axis, a.axis - a.ndim), VARYING)
    length = a.choice.mask.size
    places = (call(np.arange, (length,)) - call(int, (shift,))) % np.maximum(a.count, 1)
    whole: Any = np.take(a.whole, with_bounds(places, 0, length - 1), a.axis)
    return prefix(whole, a.axis, a.choice.length())
