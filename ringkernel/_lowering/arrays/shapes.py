"""Ways to arrange elements that need no index."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from ..._core.code import require
from ..graph import (
    Node,
    add,
    apply,
    axis_in,
    cast,
    concatenate,
    expand_dims,
    iota,
    reindex,
    reshape,
    slice_along,
    where,
)


def along(vector: Node, axis: int, ndim: int) -> Node:
    """A vector, shaped to broadcast along one of `ndim` axes."""
    return reshape(vector, (vector.size, *[1] * (ndim - 1 - axis_in(axis, ndim))))


def positions(shape: Sequence[int], axis: int) -> Node:
    """Each element's place along an axis, as int32 that broadcasts to `shape`."""
    return along(iota(shape[axis]), axis, len(shape))


def flip(x: Node, axes: Iterable[int]) -> Node:
    for axis in axes if x.ndim else ():
        x = slice_along(x, axis, step=-1)
    return x


def stack(parts: Sequence[Node], axis: int = 0) -> Node:
    return concatenate([expand_dims(part, axis) for part in parts], axis)


def split(x: Node, lengths: Sequence[int], axis: int = 0) -> list[Node]:
    """Into pieces of these lengths."""
    length = x.shape[axis_in(axis, x.ndim)]
    require(
        sum(lengths) == length and min(lengths, default=0) >= 0,
        f"cannot split a length of {length} into {list(lengths)}",
    )
    ends = itertools.accumulate(lengths, initial=0)
    return [slice_along(x, axis, *bounds) for bounds in itertools.pairwise(ends)]


def tile(x: Node, counts: Sequence[int]) -> Node:
    """As `numpy.tile` and `Tensor.repeat`."""
    x = reshape(x, (*[1] * (len(counts) - x.ndim), *x.shape))
    pairs = list(zip((*[1] * (x.ndim - len(counts)), *counts), x.shape, strict=True))
    moves = [move for axis in range(x.ndim) for move in ({}, {axis: 1})]
    copies = reindex(x, itertools.chain(*pairs), moves)
    return reshape(copies, (count * length for count, length in pairs))


def repeat(x: Node, count: int, axis: int) -> Node:
    """Each element `count` times, as `numpy.repeat` and `repeat_interleave`."""
    axis = axis_in(axis, x.ndim)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    moves = [{each: 1} for each in range(x.ndim)]
    moves.insert(axis + 1, {})
    copies = reindex(x, (*before, length, count, *after), moves)
    return reshape(copies, (*before, length * count, *after))


def roll(x: Node, shift: int, axis: int) -> Node:
    if x.size <= 1:
        return x
    cut = -shift % x.shape[axis_in(axis, x.ndim)]
    return concatenate([slice_along(x, axis, cut), slice_along(x, axis, 0, cut)], axis)


def _columns_and_diagonal(shape: Sequence[int], offset: int | Node) -> tuple[Node, Node]:
    require(len(shape) >= 2, f"shape {list(shape)} is not of matrices")
    rows, columns = positions(shape, -2), positions(shape, -1)
    if isinstance(offset, Node):
        rows, columns = cast(rows, offset.dtype), cast(columns, offset.dtype)
        return columns, add(rows, offset)
    return columns, add(rows, max(-shape[-2], min(offset, shape[-1])))


def tril(x: Node, offset: int | Node = 0) -> Node:
    """Zero above a diagonal."""
    columns, edge = _columns_and_diagonal(x.shape, offset)
    return where(apply("less_equal", columns, edge), x, 0)


def triu(x: Node, offset: int | Node = 0) -> Node:
    """Zero below a diagonal."""
    columns, edge = _columns_and_diagonal(x.shape, offset)
    return where(apply("less_equal", edge, columns), x, 0)


def eye(rows: int, columns: int, dtype: Any, offset: int = 0) -> Node:
    return cast(apply("equal", *_columns_and_diagonal((rows, columns), offset)), dtype)


def diagonal(x: Node, offset: int = 0, first: int = 0, second: int = 1) -> Node:
    """Of two axes, as a new last one."""
    first, second = axis_in(first, x.ndim), axis_in(second, x.ndim)
    require(first != second, "a diagonal needs two different axes")
    start = [0] * x.ndim
    start[first], start[second] = max(-offset, 0), max(offset, 0)
    length = max(0, min(x.shape[axis] - start[axis] for axis in (first, second)))
    kept = [axis for axis in range(x.ndim) if axis not in (first, second)]
    moves = [*({axis: 1} for axis in kept), {first: 1, second: 1}]
    return reindex(x, (*(x.shape[axis] for axis in kept), length), moves, start)


def windows(
    x: Node, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Node:
    """Slides over the last axes: [..., *lengths] gives [..., *places, *kernel]."""
    first = x.ndim - len(kernel)
    require(first >= 0, f"shape {list(x.shape)} has too few axes for a window of {list(kernel)}")
    require(
        min((*kernel, *strides, *dilations), default=1) > 0,
        "a window's lengths, strides and dilations must be positive",
    )
    spare = [
        length - (taps - 1) * dilation - 1
        for length, taps, dilation in zip(x.shape[first:], kernel, dilations, strict=True)
    ]
    require(min(spare, default=0) >= 0, f"a window is larger than {list(x.shape[first:])}")
    places = [room // stride + 1 for room, stride in zip(spare, strides, strict=True)]
    moves = [{axis: step} for axis, step in enumerate((*[1] * first, *strides))]
    moves += [{axis: step} for axis, step in enumerate(dilations, first)]
    return reindex(x, (*x.shape[:first], *places, *kernel), moves)


def unfold(x: Node, axis: int, length: int, step: int) -> Node:
    """Frames along one axis, whose elements are a new last axis, as `Tensor.unfold`."""
    axis = axis_in(axis, x.ndim)
    if not x.ndim:
        return reshape(unfold(reshape(x, (1,)), 0, length, step), (length,))
    require(step > 0 and length <= x.shape[axis], f"{list(x.shape)} has no frames of {length}")
    count = (x.shape[axis] - length) // step + 1
    moves = [*({each: step if each == axis else 1} for each in range(x.ndim)), {axis: 1}]
    return reindex(x, (*x.shape[:axis], count, *x.shape[axis + 1 :], length), moves)
