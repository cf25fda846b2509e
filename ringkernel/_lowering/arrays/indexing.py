"""Reads by index. A stray index fails the message. With `wraps`, -1 is the last."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ..._core.code import RefusalError, require
from ..._core.convert import Array
from ..graph import (
    BOOL,
    INT32,
    INT64,
    Node,
    Shape,
    add,
    apply,
    axis_in,
    broadcast_shapes,
    broadcast_to,
    cast,
    checked_index,
    constant,
    expand_dims,
    gather,
    known,
    multiply,
    reindex,
    reshape,
    select,
    strides_of,
)
from .shapes import positions, repeat

# One for each of the first axes: integers, None for all of it, or a mask, which may span several.
Indices: TypeAlias = Sequence[Node | None]


def flat_index(coordinates: Sequence[Node], strides: Sequence[int], offset: int = 0) -> Node:
    """The sum of each int32 coordinate times its stride, broadcast."""
    terms = [
        each if stride == 1 else multiply(each, stride)
        for each, stride in zip(coordinates, strides, strict=True)
    ]
    total, *others = [*terms, constant(offset, INT32)] if offset or not terms else terms
    for term in others:
        total = add(total, term)
    return total


def pick(x: Node, coordinates: Sequence[Node]) -> Node:
    """`x[*coordinates]`, for an int32 array for each axis, all of them in bounds."""
    # A view of a concatenation stays, since it may show that some parts are not needed.
    if x.kind == "view" and (x.inputs[0].kind != "concatenate" or x.size >= x.inputs[0].size):
        return gather(x.inputs[0], flat_index(coordinates, *x.detail))
    return gather(x, flat_index(coordinates, strides_of(x.shape)))


def take(x: Node, index: Node, axis: int = 0, *, wraps: bool = True) -> Node:
    """As `numpy.take`. It is a view if the index is known and evenly spaced."""
    x = x if x.ndim else reshape(x, (1,))
    axis = axis_in(axis, x.ndim)
    index = checked_index(index, x.shape[axis], wraps=wraps)
    if (values := known(index)) is not None:
        return take_known(x, values, axis)
    return _take(x, index, axis)


def take_known(x: Node, index: Array, axis: int) -> Node:
    """`take`, for an index that is in bounds, along an axis that is counted from the front."""
    if index.size and (steps := _even_steps(index)) is not None:
        moves = [{each: 1} for each in range(x.ndim)]
        moves[axis : axis + 1] = [{axis: step} for step in steps]
        shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
        return reindex(x, shape, moves, (*[0] * axis, int(index.flat[0])))
    run = int(np.argmax(index != index[0])) if index.ndim == 1 and index.size else 0
    if run > 1 and np.array_equal(np.repeat(index[::run], run), index):
        return repeat(take_known(x, index[::run], axis), run, axis)
    return _take(x, constant(index, INT32), axis)


def _even_steps(index: Array) -> list[int] | None:
    differences = [np.unique(np.diff(index, axis=axis)) for axis in range(index.ndim)]
    if any(len(each) > 1 for each in differences):
        return None
    return [int(each.sum()) for each in differences]


def _take(x: Node, index: Node, axis: int) -> Node:
    return pick(x, _coordinates(x.shape, {axis: index})[0])


def _coordinates(shape: Shape, chosen: dict[int, Node]) -> tuple[list[Node], Shape, range]:
    common = broadcast_shapes(*(index.shape for index in chosen.values()))
    are_adjacent = bool(chosen) and max(chosen) - min(chosen) == len(chosen) - 1
    first = min(chosen) if are_adjacent else 0
    whole = [axis for axis in range(len(shape)) if axis not in chosen]
    result = [shape[axis] for axis in whole]
    result[first:first] = common
    ones = [1] * (len(whole) - first)
    found = {axis: reshape(index, (*index.shape, *ones)) for axis, index in chosen.items()}
    for place, axis in enumerate(whole):
        found[axis] = positions(result, place if place < first else place + len(common))
    coordinates = [broadcast_to(found[axis], result) for axis in range(len(shape))]
    return coordinates, tuple(result), range(first, first + len(common))


def coordinates_of(shape: Shape, indices: Indices, wraps: bool) -> tuple[list[Node], Shape, range]:
    """Of NumPy's advanced indexing: where each element is from, the shape, and the index's axes."""
    each_axis: list[Node | None] = []
    for index in indices:
        if index is None or index.dtype != BOOL:
            each_axis.append(index)
            continue
        if (mask := known(index)) is None:
            raise RefusalError("a mask picks a number of elements that depends on the data")
        spanned = shape[len(each_axis) :][: mask.ndim]
        require(mask.ndim and mask.shape == spanned, f"a mask does not fit shape {list(shape)}")
        each_axis += [constant(places, INT32) for places in np.nonzero(mask)]
    require(len(each_axis) <= len(shape), f"too many indices for shape {list(shape)}")
    chosen = {
        axis: checked_index(index, shape[axis], wraps=wraps)
        for axis, index in enumerate(each_axis)
        if index is not None
    }
    return _coordinates(shape, chosen)


def advanced_index(x: Node, indices: Indices) -> Node:
    """`x[*indices]` as in NumPy and PyTorch, where None is `:`. A mask must be known."""
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and given[0][1].dtype != BOOL and len(indices) <= x.ndim:
        return take(x, given[0][1], given[0][0])
    return pick(x, coordinates_of(x.shape, indices, True)[0]) if given else x


def coordinates_along(shape: Shape, index: Node, axis: int, wraps: bool) -> list[Node]:
    """Each element of `index` is from its own place, but for the one axis."""
    require(
        index.ndim == len(shape)
        and all(index.shape[each] <= shape[each] for each in range(index.ndim) if each != axis),
        f"an index of shape {list(index.shape)} does not fit shape {list(shape)}",
    )
    index = checked_index(index, shape[axis], wraps=wraps)
    return [index if each == axis else positions(index.shape, each) for each in range(index.ndim)]


def take_along_axis(x: Node, index: Node, axis: int, *, wraps: bool = True) -> Node:
    """As `torch.gather` and GatherElements: it has the index's shape, and nothing broadcasts."""
    x, rows = (each if each.ndim else reshape(each, (1,)) for each in (x, index))
    if not index.size:
        return constant(np.empty(index.shape), x.dtype)
    taken = pick(x, coordinates_along(x.shape, rows, axis_in(axis, x.ndim), wraps))
    return reshape(taken, index.shape)


def gather_nd(x: Node, index: Node, batch_axes: int = 0) -> Node:
    """The index's last axis has coordinates, which follow the `batch_axes` that both share."""
    batches = [positions(index.shape[:-1], axis) for axis in range(batch_axes)]
    parts = [select(index, -1, place) for place in range(index.shape[-1])]
    return advanced_index(x, [*batches, *parts])


def one_hot(index: Node, length: int, dtype: Any = INT64, *, is_checked: bool = True) -> Node:
    """Along a new last axis. Unless it is checked, a stray index gives a row of zeros."""
    index = checked_index(index, length, wraps=False) if is_checked else cast(index, INT64)
    places = cast(positions((length,), 0), index.dtype)
    return cast(apply("equal", expand_dims(index, -1), places), dtype)
