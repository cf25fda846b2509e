"""Sums and their like, along axes, and the running ones."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....._core.code import require
from ....._core.types import DType
from .... import graph as g
from ....arrays import reductions, scans
from ....arrays.elementwise import isnan
from ....arrays.padding import pad
from ....graph import INT32, Node
from ..traced import Parts, Traced, bounds_of, cast_parts, parts_as
from ..traced.integers import is_within, limits_of
from ..traced.numbers import cast
from .mirror import each_part, mirrors, named
from .real_elements import negated
from .ufuncs import elements

_OF_BOOLS = {"add": "maximum", "multiply": "minimum"}
_COMBINING = {
    **{name: name for name in ("add", "multiply", "maximum", "minimum")},
    **{"logical_or": "maximum", "logical_and": "minimum", "fmax": "maximum", "fmin": "minimum"},
}
_BY_HALVES = "bitwise_and bitwise_or bitwise_xor logical_xor logaddexp logaddexp2 hypot"


def axes_of(axis: Any, ndim: int) -> list[int]:
    if axis is None or not ndim:
        return list(range(ndim))
    return sorted(each % ndim for each in (axis if isinstance(axis, tuple) else (axis,)))


def _combining(name: str, dtype: DType) -> str | None:
    """By which of the graph's reductions a ufunc's can be done."""
    if dtype.kind == "b":
        name = {"bitwise_or": "add", "bitwise_and": "multiply"}.get(name, name)
        return _COMBINING.get(_OF_BOOLS.get(name, name))
    return None if dtype.kind == "c" and name != "add" else _COMBINING.get(name)


def _identity(name: str, dtype: DType) -> Parts:
    if dtype.kind == "f" and name in ("fmax", "fmin"):
        return parts_as(math.nan, dtype)
    if (how := _combining(name, dtype)) and dtype.kind != "c":
        return parts_as(g.identity_of(how, dtype), dtype)
    identity = getattr(np, name).identity
    require(identity is not None, f"np.{name} of complex numbers is not supported")
    return parts_as(np.asarray(identity).astype(dtype), dtype)


def _reduced(name: str, x: Node, axes: Sequence[int]) -> Node:
    count = math.prod(x.shape[axis] for axis in axes)
    if name == "add" and x.dtype == g.INT64 and x.size:
        low, high = bounds_of(x)
        if is_within((low * count, high * count), limits_of(INT32)):
            return cast(g.reduce(name, cast(x, INT32), axes), x.dtype)
    return g.reduce(name, x, axes)


def reduce_by(
    name: str, a: Traced, axis: Any, model: Any, initial: Any = None, where: Any = True
) -> Parts:
    """A ufunc's `reduce`, in the model's type and shape."""
    dtype, axes = np.asarray(model).dtype, axes_of(axis, a.ndim)
    parts = cast_parts(a.parts, dtype)
    if where is not True:
        (mask,), fills = parts_as(where, g.BOOL), _identity(name, dtype)
        parts = tuple(g.where(mask, *pair) for pair in zip(parts, fills, strict=True))
    if (how := _combining(name, dtype)) is None:
        rows = each_part(g.transpose, parts, [*axes, *(n for n in range(a.ndim) if n not in axes)])
        parts = _by_halves(name, each_part(g.reshape, rows, (-1, *np.shape(model))), dtype)
    elif dtype.kind == "f" and name in ("fmax", "fmin"):
        is_nan = isnan(parts[0])
        best = g.reduce(how, g.where(is_nan, g.identity_of(how, dtype), parts[0]), axes)
        parts = (g.where(g.reduce("minimum", is_nan, axes), math.nan, best),)
    else:
        parts = tuple(_reduced(how, part, axes) for part in parts)
    if initial is not None:
        (parts,) = elements(name, parts, parts_as(initial, dtype))
    return each_part(g.reshape, parts, np.shape(model))


def _by_halves(name: str, rows: Parts, dtype: DType) -> Parts:
    length, *shape = rows[0].shape
    fills = _identity(name, dtype)
    for _ in range(max(length - 1, 1).bit_length()):
        half = max((rows[0].shape[0] + 1) // 2, 1)
        spare = (2 * half - rows[0].shape[0], *shape)
        rows = tuple(
            g.concatenate([x, g.broadcast_to(fill, spare)], 0)
            for x, fill in zip(rows, fills, strict=True)
        )
        halves = (each_part(g.slice_along, rows, 0, start, start + half) for start in (0, half))
        (rows,) = elements(name, *halves)
    return rows


def _without_nan(a: Traced, value: float) -> Traced:
    return np.where(np.isnan(a), value, a) if a.dtype.kind in "fc" else a  # type: ignore[return-value]


def _summing(function: Any, name: str, for_nan: float | None = None) -> None:
    @mirrors(function, raw="initial where")
    def total(
        model: Any,
        a: Traced,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Parts:
        a = a if for_nan is None else _without_nan(a, for_nan)
        return reduce_by(name, a, axis, model, initial, where)


def _choosing(functions: list[Any], name: str) -> None:
    @mirrors(*functions, raw="initial where")
    def best(
        model: Any,
        a: Traced,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Parts:
        return reduce_by(name, a, axis, model, initial, where)


_summing(np.sum, "add")
_summing(np.prod, "multiply")
_summing(np.nansum, "add", 0)
_summing(np.nanprod, "multiply", 1)
_choosing([np.max, np.amax], "maximum")
_choosing([np.min, np.amin], "minimum")
_choosing([np.nanmax], "fmax")
_choosing([np.nanmin], "fmin")
_choosing([np.any], "logical_or")
_choosing([np.all], "logical_and")


@mirrors(np.count_nonzero)
def _count_nonzero(model: Any, a: Traced, axis: Any = None, *, keepdims: bool = False) -> Parts:
    return reduce_by("add", Traced.of(*cast_parts(a.parts, g.BOOL)), axis, model)


@mirrors(np.ptp)
def _ptp(model: Any, a: Traced, axis: Any = None, out: Any = None, keepdims: bool = False) -> Node:
    return g.subtract(*(reduce_by(name, a, axis, model)[0] for name in ("maximum", "minimum")))


def _placing(function: Any, place_of: Any, for_nan: float | None = None) -> None:
    @mirrors(function)
    def place(
        model: Any, a: Traced, axis: Any = None, out: Any = None, *, keepdims: bool = False
    ) -> Node:
        x = a.node
        if for_nan is not None and x.dtype.kind == "f":
            has_number = g.reduce("maximum", negated(isnan(x)), axes_of(axis, x.ndim))
            x = g.check(g.where(isnan(x), for_nan, x), has_number, "all elements are NaN")
        return g.reshape(place_of(x, axis), np.shape(model))


_placing(np.argmax, reductions.argmax)
_placing(np.argmin, reductions.argmin)
_placing(np.nanargmax, reductions.argmax, -math.inf)
_placing(np.nanargmin, reductions.argmin, math.inf)


def accumulate_by(name: str, a: Traced, axis: int | None, dtype: DType) -> Parts:
    parts = cast_parts(a.parts, dtype)
    parts = each_part(g.reshape, parts, (a.size,)) if axis is None or not a.ndim else parts
    how, axis = _combining(name, dtype), axis or 0
    if how and name not in ("fmax", "fmin"):
        return tuple(scans.scan(how, part, axis) for part in parts)
    rows, fills = each_part(g.moveaxis, parts, axis, -1), _identity(name, dtype)
    for doubling in range((rows[0].shape[-1] - 1).bit_length()):
        widths = [(1 << doubling, -1 << doubling)]
        earlier = tuple(pad(x, widths, value=fill) for x, fill in zip(rows, fills, strict=True))
        (rows,) = elements(name, earlier, rows)
    return each_part(g.moveaxis, rows, -1, axis)


def _running(functions: list[Any], name: str, for_nan: float | None = None) -> None:
    @mirrors(*functions)
    def run(model: Any, a: Traced, axis: Any = None, dtype: Any = None, out: Any = None) -> Parts:
        a = a if for_nan is None else _without_nan(a, for_nan)
        return accumulate_by(name, a, axis, model.dtype)


_running([np.cumsum], "add")
_running([np.cumprod], "multiply")
_running([np.nancumsum], "add", 0)
_running([np.nancumprod], "multiply", 1)


def _methods_of(ufunc: np.ufunc) -> None:
    @mirrors(ufunc.reduce, data="array", raw="initial where")
    def reduce(
        model: Any,
        array: Traced,
        axis: Any = 0,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Parts:
        return reduce_by(ufunc.__name__, array, axis, model, initial, where)

    @mirrors(ufunc.reduceat, data="array")
    def reduceat(model: Any, array: Any, indices: Any, axis: int = 0) -> Any:
        rows, starts = np.moveaxis(array, axis, 0), np.asarray(indices).tolist()
        ends = zip(starts, [*starts[1:], len(rows)], strict=True)
        return np.stack(
            [ufunc.reduce(rows[a : max(b, a + 1)], 0, model.dtype) for a, b in ends], axis
        )

    if ufunc is not np.hypot:

        @mirrors(ufunc.accumulate, data="array")
        def accumulate(
            model: Any, array: Traced, axis: int = 0, dtype: Any = None, out: Any = None
        ) -> Parts:
            return accumulate_by(ufunc.__name__, array, axis, model.dtype)


for _ufunc in named(f"{' '.join(_COMBINING)} {_BY_HALVES}"):
    _methods_of(_ufunc)
