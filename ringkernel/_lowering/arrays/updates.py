"""Writes by index, each of which gives a new array. A stray index fails the message.

`combine` is None to replace, where the last of equal indices wins, or "add", "multiply", "maximum",
"minimum" or "mean". Without `include_self`, what was at a place that is written does not count.
"""

import math
from collections.abc import Callable

import numpy as np

from ..._core.code import require
from ..graph import (
    BOOL,
    INT32,
    Node,
    apply,
    axis_in,
    broadcast_to,
    cast,
    concatenate,
    expand_dims,
    full,
    identity_of,
    iota,
    known,
    reshape,
    scatter,
    select,
    slice_along,
    strides_of,
    transpose,
    where,
)
from .indexing import Indices, coordinates_along, coordinates_of, flat_index

# State of this many elements is better changed where it lies than copied.
LARGE_STATE = 2048


def _put(
    x: Node, index: Node, values: Node, turns: range, combine: str | None, include_self: bool
) -> Node:
    """Two equal entries of the flat index differ only along the axes `turns`."""
    order = [*turns, *(axis for axis in range(index.ndim) if axis not in turns)]
    index, values = (transpose(broadcast_to(each, index.shape), order) for each in (index, values))
    places = known(index)
    if places is not None and len(np.unique(places)) == places.size:
        shape = (1, *index.shape)
    else:
        shape = (math.prod(index.shape[: len(turns)]), *index.shape[len(turns) :])
    index, values = reshape(index, shape), reshape(values, shape)
    if combine is None:
        return scatter(x, index, values)
    name = "add" if combine == "mean" else combine
    if x.dtype == BOOL:
        name = {"add": "maximum", "multiply": "minimum"}.get(name, name)
    if not include_self:
        x = scatter(x, index, full((), identity_of(name, x.dtype), x.dtype))
    result = scatter(x, index, values, name)
    if combine != "mean":
        return result
    counts = scatter(full(x.shape, include_self, INT32), index, full((), 1, INT32), "add")
    counts = cast(apply("maximum", counts, 1), x.dtype)
    return apply("divide" if x.dtype.kind == "f" else "floor_divide", result, counts)


def scatter_along_axis(
    x: Node,
    index: Node,
    values: Node,
    axis: int,
    combine: str | None = None,
    *,
    include_self: bool = True,
    wraps: bool = True,
) -> Node:
    """As `torch.scatter` and ScatterElements. `values` is one number, or covers `index`."""
    if not index.size:
        return x
    rows, index = (each if each.ndim else reshape(each, (1,)) for each in (x, index))
    axis = axis_in(axis, rows.ndim)
    for each in range(values.ndim):
        values = slice_along(values, each, 0, index.shape[each])
    flat = flat_index(coordinates_along(rows.shape, index, axis, wraps), strides_of(rows.shape))
    return _put(x, flat, values, range(axis, axis + 1), combine, include_self)


def index_put(
    x: Node,
    indices: Indices,
    values: Node,
    combine: str | None = None,
    *,
    include_self: bool = True,
    wraps: bool = True,
) -> Node:
    """`x[*indices] = values`, where None is `:`. A mask that is not known must be the only index,
    and all that it picks get the same values."""
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and given[0][1].dtype == BOOL and combine in (None, "add"):
        axis, mask = given[0]
        after = x.ndim - axis - mask.ndim
        if after >= 0 and values.size == math.prod(values.shape[max(values.ndim - after, 0) :]):
            values = reshape(values, values.shape[max(values.ndim - after, 0) :])
            if combine:
                values = apply("maximum" if x.dtype == BOOL else "add", x, values)
            return where(reshape(mask, (*mask.shape, *[1] * after)), values, x)
    coordinates, shape, turns = coordinates_of(x.shape, indices, wraps)
    while values.ndim > len(shape) and values.shape[0] == 1:
        values = select(values, 0, 0)
    flat = flat_index(coordinates, strides_of(x.shape))
    return _put(x, flat, values, turns, combine, include_self)


def put_along(
    x: Node,
    index: Node,
    values: Node,
    axis: int,
    combine: str | None = None,
    *,
    include_self: bool = True,
    wraps: bool = False,
) -> Node:
    """Writes what `take` reads: `index_copy`, `index_fill`, `index_add` and `index_reduce`."""
    rows = x if x.ndim else reshape(x, (1,))
    indices = [*[None] * axis_in(axis, x.ndim), index]
    result = index_put(rows, indices, values, combine, include_self=include_self, wraps=wraps)
    return reshape(result, x.shape)


def scatter_nd(x: Node, index: Node, values: Node, combine: str | None = None) -> Node:
    """The index's last axis has coordinates along the first axes of `x`."""
    parts = [select(index, -1, place) for place in range(index.shape[-1])]
    return index_put(x, parts, values, combine)


def put_in_view(x: Node, view: Callable[[Node], Node], values: Node) -> Node:
    """`view(x)[...] = values`, for a view that has no element twice."""
    places = view(reshape(iota(x.size), x.shape))
    return scatter(x, expand_dims(places, 0), expand_dims(broadcast_to(values, places.shape), 0))


def put_slice(
    x: Node,
    values: Node,
    axis: int,
    start: int | None = None,
    stop: int | None = None,
    step: int = 1,
) -> Node:
    """`x[start:stop:step] = values` along an axis, as `slice_scatter`."""
    require(x.dtype == values.dtype, f"cannot put {values.dtype.name} in {x.dtype.name}")
    values = broadcast_to(values, slice_along(x, axis, start, stop, step).shape)
    if not values.size:
        return x
    may_be_state = x.kind in ("input", "scatter", "carried")
    if step != 1 or (may_be_state and x.size >= max(LARGE_STATE, 4 * values.size)):
        return put_in_view(x, lambda each: slice_along(each, axis, start, stop, step), values)
    picked = range(x.shape[axis])[start:stop]
    before, after = slice_along(x, axis, 0, picked.start), slice_along(x, axis, picked.stop)
    return concatenate([before, values, after], axis)


def put_selected(x: Node, values: Node, axis: int, index: int) -> Node:
    """`x[index] = values` along an axis, as `select_scatter`."""
    values = expand_dims(broadcast_to(values, select(x, axis, index).shape), axis)
    index %= x.shape[axis]
    return put_slice(x, values, axis, index, index + 1)
