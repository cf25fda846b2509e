"""Functions that put arrays together, or move their elements about."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....._core.code import require
from .... import graph as g
from ....arrays import padding, shapes
from ....arrays.indexing import pick, take_known
from ....graph import Node
from ..traced import (
    Parts,
    Traced,
    as_traced,
    ask,
    call,
    fixed,
    like,
    parts_as,
    rule,
    shadow,
    with_bounds,
)
from ..traced.integers import narrowed
from ..traced.numbers import cast
from .mirror import each_part, mirrors
from .subscripts import in_bounds

_PADDINGS = {
    "edge": "replicate",
    "wrap": "circular",
    "reflect": "reflect",
    "symmetric": "symmetric",
}


def _concatenated(pieces: Sequence[Node], axis: int) -> Node:
    axis = g.axis_in(axis, pieces[0].ndim)
    if len(pieces) <= 32 and all(x.size == x.shape[axis] == 1 for x in pieces):
        places = shapes.positions((len(pieces),) * pieces[0].ndim, axis)
        whole = pieces[0]
        for place, piece in enumerate(pieces[1:], 1):
            whole = g.where(g.apply("equal", places, place), piece, whole)
        return whole
    flat = [x.inputs if x.kind == "concatenate" and x.detail == axis else (x,) for x in pieces]
    return g.concatenate([*itertools.chain(*flat)], axis)


def _joined(model: Any, arrays: Any, axis: int, reshape: Any = None) -> Parts:
    pieces = [Traced.of(*parts_as(each, model.dtype), kind="array") for each in arrays]
    sides = zip(*((x if reshape is None else reshape(x)).parts for x in pieces), strict=True)
    return tuple(_concatenated(side, axis) for side in sides)


@mirrors(np.concatenate, data="", raw="arrays")
def _concatenate(
    model: Any,
    arrays: Any,
    /,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Parts:
    return _joined(model, arrays, 0, np.ravel) if axis is None else _joined(model, arrays, axis)


@mirrors(np.stack, data="", raw="arrays")
def _stack(
    model: Any,
    arrays: Any,
    axis: int = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Parts:
    return _joined(model, arrays, axis, lambda x: np.expand_dims(x, axis))


def _stacking(function: Any, axis: int, reshape: Any) -> None:
    @mirrors(function, data="", raw="tup")
    def stack(model: Any, tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Parts:
        return _joined(model, tup, min(axis, model.ndim - 1), reshape)


_stacking(np.vstack, 0, np.atleast_2d)
_stacking(np.hstack, 1, np.atleast_1d)
_stacking(np.dstack, 2, np.atleast_3d)
_stacking(np.column_stack, 1, lambda x: x if x.ndim > 1 else x.reshape(x.size, 1))


@mirrors(np.append, data="", raw="arr values")
def _append(model: Any, arr: Any, values: Any, axis: int | None = None) -> Parts:
    return _concatenate(model, (arr, values), axis)


@mirrors(np.block, data="", raw="arrays")
def _block(model: Any, arrays: Any) -> Any:
    def depth_of(value: Any) -> int:
        return 1 + depth_of(value[0]) if isinstance(value, list) else 0

    def built(value: Any) -> Traced:
        if isinstance(value, list):
            return Traced.of(*_joined(model, map(built, value), -depth_of(value)))
        parts = parts_as(value, model.dtype)
        shape = (*[1] * (model.ndim - parts[0].ndim), *parts[0].shape)
        return Traced.of(*each_part(g.reshape, parts, shape))

    return built(arrays)


@rule(type(np.r_).__getitem__)
def _r_or_c(maker: Any, index: Any, /) -> Traced:
    items = index if isinstance(index, tuple) else (index,)
    require(not isinstance(items[0], str), "np.r_ and np.c_ take no string: use np.concatenate")
    items = tuple(np.r_[fixed(x, "a range")] if isinstance(x, slice) else x for x in items)
    model = ask(maker.__getitem__, items)
    if maker is np.r_:
        return like(model, _joined(model, items, 0, np.atleast_1d))
    return like(model, _joined(model, items, -1, lambda x: x if x.ndim > 1 else x.reshape(-1, 1)))


def _rolled(x: Node, shift: Any, axis: int) -> Node:
    length = x.shape[axis]
    if not isinstance(shift, Traced) or shift.node.is_known:
        return shapes.roll(x, int(shift), axis)
    by = narrowed(g.apply("remainder", cast(g.reshape(shift.node, ()), g.INT64), length))
    coordinates = [shapes.positions(x.shape, each) for each in range(x.ndim)]
    back = g.subtract(coordinates[axis], by)
    coordinates[axis] = g.where(g.apply("less", back, 0), g.add(back, length), back)
    return pick(x, coordinates)


@mirrors(np.roll, raw="shift")
def _roll(a: Traced, shift: Any, axis: Any = None) -> Parts:
    parts = each_part(g.reshape, a, (a.size,)) if axis is None else a.parts
    shifts = list(shift) if np.ndim(shadow(shift)) else [shift]
    axes = np.atleast_1d(0 if axis is None else axis).tolist()
    for place in range(max(len(shifts), len(axes))):
        parts = each_part(_rolled, parts, shifts[place % len(shifts)], axes[place % len(axes)])
    return each_part(g.reshape, parts, a.shape)


@mirrors(np.tile, data="A")
def _tile(A: Traced, reps: Any) -> Parts:
    return each_part(shapes.tile, A, np.atleast_1d(reps).tolist())


def _along_axis(a: Traced, axis: int | None) -> tuple[Parts, int, int]:
    """The parts, the axis from the front, and its length."""
    parts = each_part(g.reshape, a, (a.size,)) if axis is None or not a.ndim else a.parts
    axis = g.axis_in(axis or 0, parts[0].ndim)
    return parts, axis, parts[0].shape[axis]


@mirrors(np.repeat)
def _repeat(a: Traced, repeats: Any, axis: int | None = None) -> Parts:
    parts, axis, length = _along_axis(a, axis)
    return each_part(take_known, parts, np.repeat(np.arange(length), repeats), axis)


@mirrors(np.resize)
def _resize(model: Any, a: Traced, new_shape: Any) -> Parts:
    require(a.size, "an empty array cannot be resized: use np.zeros")
    copies = each_part(shapes.tile, each_part(g.reshape, a, (a.size,)), [-(-model.size // a.size)])
    return each_part(g.reshape, each_part(g.slice_along, copies, 0, 0, model.size), model.shape)


@rule(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Traced:
    x, axis = as_traced(arr), fixed(axis, "an axis")
    is_moving = isinstance(obj, Traced) and not obj.ndim and not obj.node.is_known
    obj = obj if is_moving else fixed(obj, "what np.delete leaves out")
    model = ask(np.delete, x, obj, axis)
    parts, axis, length = _along_axis(x, axis)
    if not is_moving:
        return like(model, each_part(take_known, parts, np.delete(np.arange(length), obj), axis))
    places = call(np.arange, (length,))
    return like(
        model, np.take(Traced.of(*parts), places[:-1] + (places[:-1] >= places[obj]), axis).parts
    )


@rule(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    arr, axis = as_traced(arr), fixed(axis, "an axis")
    if not isinstance(obj, Traced) or obj.ndim or obj.node.is_known:
        return _insert_at(arr, fixed(obj, "the places of np.insert"), values, axis)
    ask(np.insert, arr, obj, values, axis)
    in_front, length = _insert_at(arr, 0, values, axis), _along_axis(arr, axis)[2]
    places = call(np.arange, (in_front.shape[axis or 0],))
    at = Traced.of(
        in_bounds(np.where(obj < 0, obj + np.int64(length), obj), length + 1, wraps=False)
    )
    count = len(places) - length
    sources = np.where(places < at, places + count, places - at * (places < at + count))
    return np.take(in_front, with_bounds(sources, 0, len(places) - 1), axis or 0)


def _insert_at(arr: Traced, obj: Any, values: Any, axis: int | None) -> Any:
    model = ask(np.insert, arr, obj, values, axis)
    new = Traced.of(*parts_as(values, arr.dtype))
    old, added = np.arange(arr.size), arr.size + np.arange(new.size)
    sources = np.insert(old.reshape(arr.shape), obj, added.reshape(new.shape), axis)
    return like(model, call(np.append, (arr, new))[sources].parts)


@mirrors(np.pad, data="array", raw="constant_values")
def _pad(
    array: Traced, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0
) -> Parts:
    require(not isinstance(pad_width, dict), "np.pad takes its widths as numbers or pairs")
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    if mode not in ("constant", "empty"):
        require(mode in _PADDINGS, f"np.pad has the modes 'constant', {str([*_PADDINGS])[1:-1]}")
        return each_part(padding.pad, array, widths, _PADDINGS[mode])
    values = each_part(g.broadcast_to, parts_as(constant_values, array.dtype), (array.ndim, 2))

    def padded(x: Node, fills: Node) -> Node:
        for axis, counts in enumerate(widths):
            before, after = (
                g.broadcast_to(
                    g.select(g.select(fills, 0, axis), 0, side),
                    (*x.shape[:axis], count, *x.shape[axis + 1 :]),
                )
                for side, count in enumerate(counts)
            )
            x = g.concatenate([before, x, after], axis)
        return x

    return tuple(map(padded, array.parts, values))
