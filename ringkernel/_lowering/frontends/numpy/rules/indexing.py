"""`x[index]`, assignment to it, and the functions that do the same."""

import functools
import math
import operator
from typing import Any

import numpy as np

from ....._core.code import require
from .... import graph as g
from ....arrays.indexing import pick, take_known
from ....arrays.shapes import positions
from ....graph import Node, Shape
from ..traced import (
    Parts,
    Traced,
    as_traced,
    ask,
    call,
    cast_parts,
    fixed,
    kind_of,
    like,
    parts_as,
    rule,
    shadow,
)
from ..traced.conversion import element_as
from ..traced.integers import form_of
from ..traced.layouts import gather, scatter
from .mirror import each_part, mirrors, read_only, target_of
from .patches import Patch
from .picked import Picked, aligned, of_length
from .subscripts import VARYING, Subscript, in_bounds, subscript, unclipped
from .ufuncs import loop_types

COMBINING: dict[Any, str] = {np.add: "add", np.subtract: "add", np.multiply: "multiply"}
COMBINING |= {np.maximum: "maximum", np.minimum: "minimum"}


@rule(operator.getitem)
def get_item(x: Any, index: Any, /) -> Any:
    if x is np.r_ or x is np.c_:
        return call(type(x).__getitem__, (x, index))
    if isinstance(x, tuple | list):
        return _of_sequence(x, index)
    x = read_only(x)
    require(x.kind != "python", "a number cannot be indexed")
    found = subscript(x if x.kind == "array" else Traced.of(*x.parts, kind="array"), index)
    view = found.view
    if found.spans:
        require(found.is_view, VARYING)
        return Patch(view, found.spans)
    if found.choice:
        first, choice = found.choice
        if found.is_view:
            return Picked(view, first, choice)
        parts = each_part(_with_one_axis, view, found)
        flat = choice._replace(mask=g.reshape(choice.mask, (choice.mask.size,)))
        return Picked(Traced.of(*parts), found.place, flat)
    if not found.arrays:
        return view if found.is_view else like(found.model, view.parts)
    (axis, places), *others = found.arrays.items()
    is_plain = not others and axis == found.place and not view.layout.shifts
    if is_plain and view.size and (values := g.known(places)) is not None:
        return like(found.model, each_part(take_known, view, values, axis))
    if view.stored[0].kind == "concatenate" and not view.layout.shifts:
        view = Traced.of(*view.parts)  # So that the parts which it leaves out can be dropped.
    places = g.broadcast_to(view.layout.places(found.coordinates()[0]), found.model.shape)
    return like(found.model, each_part(gather, view.stored, places))


def clipped_item(x: Traced, index: Any) -> Any:
    """`x[index]` for a reduction of all of it, which can take a slice that an end cuts short."""
    items = index if isinstance(index, tuple) else (index,)
    is_plain = type(x) is Traced and len(items) <= x.ndim
    if not is_plain or not all(isinstance(each, slice) or _is_integer(each) for each in items):
        return call(operator.getitem, (x, index))
    pairs = [
        unclipped(item, length) if isinstance(item, slice) else (item, None)
        for item, length in zip(items, x.shape, strict=False)
    ]
    parts = tuple(part for _, part in pairs if part is not None)
    if all(part.start is None for part in parts):
        return get_item(x, index)
    view = get_item(x, tuple(whole for whole, _ in pairs))
    return get_item(view, parts) if type(view) is Traced else get_item(x, index)


def _is_integer(value: Any) -> bool:
    if isinstance(value, Traced):
        return value.kind != "array" and value.dtype.kind in "iu"
    return type(value) is int


def _of_sequence(values: Any, index: Any) -> Any:
    types = {type(each) for each in shadow(values)}
    are_numbers = len(types) == 1 and kind_of(values[0]) != "array"
    if not are_numbers or not isinstance(index, Traced):
        return values[fixed(index, "an index into a list")]
    ask(operator.index, index)
    element = as_traced(values)[call(int, (index,))]
    return Traced.of(*element.parts, kind=kind_of(values[0]))


def _with_one_axis(x: Node, found: Subscript) -> Node:
    """For the axes that a mask spans, and where NumPy puts it."""
    assert found.choice
    first, mask = found.choice[0], found.choice[1].mask
    rows = g.reshape(x, (*x.shape[:first], mask.size, *x.shape[first + mask.ndim :]))
    return g.moveaxis(rows, first, found.place)


def _values(value: Any, dtype: Any, shape: Shape, is_basic: bool = False) -> Parts:
    parts = element_as(value, dtype) if is_basic else parts_as(value, dtype)
    extra = max(parts[0].ndim - len(shape), 0)
    require(set(parts[0].shape[:extra]) <= {1}, f"the value does not fit shape {list(shape)}")
    return tuple(g.broadcast_to(g.reshape(x, x.shape[extra:]), shape) for x in parts)


def _is_same_view(a: Traced, b: Any) -> bool:
    def key(x: Traced) -> Any:
        shifts = [(form_of(each.times), each.stride) for each in x.layout.shifts]
        return x.layout[:3], x.part, shifts

    return type(b) is Traced and a.memory is b.memory and a.is_writable and key(a) == key(b)


@rule(operator.setitem)
def set_item(x: Any, index: Any, value: Any, /) -> None:
    needs_count = not isinstance(value, Picked | Patch) and np.size(shadow(value)) != 1
    found = subscript(target_of(x), index, fixes_masks=needs_count)
    view, shape = found.view, np.shape(found.model)
    if found.spans:
        Patch(view, found.spans).assign(value)
        return
    if found.choice:
        _set_chosen(found, value)
        return
    if isinstance(value, Picked):
        require(len(shape) >= value.ndim, VARYING)
        value = of_length(value, shape[value.axis - value.ndim])
    if found.arrays:
        _scatter(found, _values(value, x.dtype, shape), None)
    elif not _is_same_view(view, value):
        is_element = not isinstance(found.model, np.ndarray)
        require(not is_element or not np.ndim(shadow(value)), "an element takes a single number")
        view.write(_values(value, x.dtype, shape, is_basic=True))


def _set_chosen(found: Subscript, value: Any) -> None:
    assert found.choice
    view, (first, choice) = found.view, found.choice
    mask, shape = choice.mask, _with_one_axis(view.parts[0], found).shape
    value = value if kind_of(value) == "python" else as_traced(value)
    flat = choice._replace(mask=g.reshape(mask, (mask.size,)))
    parts = _values(aligned(value, len(shape) - found.place, flat), view.dtype, shape)
    parts = tuple(g.reshape(g.moveaxis(x, found.place, first), view.shape) for x in parts)
    mask = g.reshape(mask, (*mask.shape, *[1] * (view.ndim - first - mask.ndim)))
    view.write(tuple(g.where(mask, *pair) for pair in zip(parts, view.parts, strict=True)))


def _are_distinct(found: Subscript) -> bool:
    """Whether those of the arrays that are known show that no element is named twice."""
    shape = g.broadcast_shapes(*(each.shape for each in found.arrays.values()))
    known = [x for each in found.arrays.values() if (x := g.known(each)) is not None]
    rows = np.reshape(
        [np.broadcast_to(each, shape) for each in known], (len(known), math.prod(shape))
    )
    return bool(known) and np.unique(rows, axis=1).shape[1] == math.prod(shape)


def _scatter(found: Subscript, values: Parts, combine: str | None) -> None:
    view, shape = found.view, np.shape(found.model)
    if 0 in shape:
        return
    coordinates, turns = found.coordinates()
    order = [*turns, *(axis for axis in range(len(shape)) if axis not in turns)]
    count = 1 if not found.arrays or _are_distinct(found) else math.prod(shape[n] for n in turns)

    def by_turns(x: Node) -> Node:
        x = g.transpose(g.broadcast_to(x, shape), order)
        return g.reshape(x, (count, *x.shape[len(turns) * (count > 1) :]))

    places = by_turns(view.layout.places(coordinates))
    pairs = zip(view.stored, values, strict=True)
    view.store(tuple(scatter(old, places, by_turns(new), combine) for old, new in pairs))


def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any, /) -> None:
    found = subscript(target_of(a), indices)
    if not found.arrays:
        part = get_item(a, indices)
        set_item(a, indices, call(ufunc, (part, b)))
        return
    b = Traced.of(*as_traced(b).parts)
    dtype = loop_types(ufunc, (a, b))[-1]
    is_exact = dtype.kind in "iu" and ufunc in (np.add, np.subtract, np.multiply)
    require(
        dtype == a.dtype or (dtype.kind == a.dtype.kind in "fc") or (is_exact and a.dtype != bool),
        f"np.{ufunc.__name__}.at needs values of type {a.dtype.name}: convert them with `astype`",
    )
    require(a.dtype.kind != "c" or COMBINING[ufunc] == "add", "this takes no complex numbers")
    parts = each_part(g.broadcast_to, cast_parts(b.parts, a.dtype), found.model.shape)
    if ufunc is np.subtract:
        parts = tuple(g.apply("negative", part) for part in parts)
    name = COMBINING[ufunc]
    of_bools = {"add": "maximum", "multiply": "minimum"}.get(name, name)
    _scatter(found, parts, of_bools if a.dtype == bool else name)


for _ufunc in COMBINING:
    rule(_ufunc.at)(functools.partial(_at, _ufunc))


def _by_mode(indices: Any, length: int, mode: str) -> Any:
    indices = as_traced(indices)
    indices = Traced.of(g.cast(indices.node, g.INT64) if indices.dtype == bool else indices.node)
    if mode == "raise":
        return indices
    return (
        indices.astype(int) % length if mode == "wrap" else indices.astype(int).clip(0, length - 1)
    )


@mirrors(np.take, data="a indices")
def _take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    a, axis = (np.ravel(a), 0) if axis is None or not a.ndim else (a, axis % a.ndim)
    return a[(*[slice(None)] * axis, _by_mode(indices, a.shape[axis], mode))]


def _along(shape: Shape, indices: Any, axis: int) -> tuple[Any, ...]:
    grid = list(np.indices(shape, sparse=True))
    grid[axis] = indices
    return tuple(grid)


@mirrors(np.take_along_axis, data="arr indices")
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    if axis is None:
        return np.ravel(arr)[indices]
    coordinates = [positions(arr.shape, each) for each in range(arr.ndim)]
    coordinates[axis] = in_bounds(indices, arr.shape[axis])
    return each_part(pick, arr, coordinates)


@rule(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    require((axis := fixed(axis, "an axis")) is not None, "np.put_along_axis needs an axis")
    ask(np.put_along_axis, arr, indices, values, axis)
    set_item(arr, _along(arr.shape, indices, axis), values)


def set_flat(a: Traced, indices: Any, values: Any) -> None:
    """`a.flat[indices] = values`, where the values repeat if they are too few."""
    indices = np.ravel(as_traced(indices))
    values = np.ravel(Traced.of(*parts_as(values, a.dtype)))
    if values.size and indices.size:
        values = values if values.size in (1, indices.size) else np.resize(values, indices.size)
        places = Traced.of(in_bounds(indices, a.size))
        index = (places,) if a.ndim == 1 else _unraveled(places, a.shape or (1,))
        set_item(a if a.ndim else a[None], index, values)


@rule(np.put)
def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    ask(np.put, a, ind, v, mode)
    set_flat(target_of(a), _by_mode(ind, a.size, mode), v)


def _unraveled(flat: Traced, shape: Shape) -> tuple[Traced, ...]:
    return tuple(flat // step % n for step, n in zip(g.strides_of(shape), shape, strict=True))


@mirrors(np.unravel_index, data="indices")
def _unravel_index(indices: Any, shape: Any) -> Any:
    shape = tuple(np.atleast_1d(shape).tolist())
    return _unraveled(Traced.of(in_bounds(indices, math.prod(shape), wraps=False)), shape)


@mirrors(np.ravel_multi_index, data="", raw="multi_index")
def _ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise") -> Any:
    require(isinstance(mode, str), "np.ravel_multi_index takes one mode for all axes")
    dims = tuple(np.atleast_1d(dims).tolist())
    axes = zip(multi_index, dims, g.strides_of(dims), strict=True)
    return sum(
        Traced.of(in_bounds(_by_mode(x, n, mode), n, wraps=False)).astype(int) * step
        for x, n, step in axes
    )


@mirrors(np.choose, raw="choices")
def _choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    index = Traced.of(in_bounds(_by_mode(a, len(choices), mode), len(choices), wraps=False))
    return call(np.select, ([index == n for n in range(len(choices))], list(choices)))
