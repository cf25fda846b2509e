"""Reads and writes part of a node by a tensor's strides. The node's C order is the memory's."""

import itertools
import math
from typing import NamedTuple

from ... import graph as g
from ...graph import Node, Shape


class Layout(NamedTuple):
    shape: Shape
    strides: Shape
    offset: int

    def order(self) -> list[int]:
        """The axes as they lie in memory, the outermost first."""
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    def end(self) -> int:
        pairs = zip(self.shape, self.strides, strict=True)
        return self.offset + 1 + sum((length - 1) * stride for length, stride in pairs)

    def is_dense(self) -> bool:
        """Whether it has each element from its offset to its end, and each once."""
        axes = [axis for axis in self.order() if self.shape[axis] > 1]
        plain = g.strides_of(tuple(self.shape[axis] for axis in axes))
        return plain == tuple(self.strides[axis] for axis in axes)


def in_memory_order(x: Node, layout: Layout) -> Node:
    is_in_order = layout.is_dense() and all(
        length == 1 or stride == plain
        for length, stride, plain in zip(
            x.shape, layout.strides, g.strides_of(x.shape), strict=True
        )
    )
    return x if is_in_order else g.transpose(x, layout.order())


def _coordinates(place: int, shape: Shape) -> list[int]:
    return [place // stride % n for n, stride in zip(shape, g.strides_of(shape), strict=True)]


def read(memory: Node, layout: Layout) -> Node:
    """As one view of what computes the elements, wherever one view can say it."""
    if g.is_reshape(memory):
        memory = memory.inputs[0]
    start = _coordinates(layout.offset, memory.shape)
    moves = [
        dict(enumerate(_coordinates(stride, memory.shape))) if length > 1 else {}
        for length, stride in zip(layout.shape, layout.strides, strict=True)
    ]
    last = [
        first
        + sum(move.get(axis, 0) * (n - 1) for n, move in zip(layout.shape, moves, strict=True))
        for axis, first in enumerate(start)
    ]
    if layout.end() > memory.size or any(map(int.__ge__, last, memory.shape)):
        return g.as_strided(memory, *layout)
    if memory.kind == "concatenate":
        axis = memory.detail
        parts = _cut(memory, axis, start[axis], last[axis] + 1)
        if len(parts) == 1:
            memory, start[axis] = parts[0], 0
    return g.reindex(memory, layout.shape, moves, start)


def written(memory: Node, layout: Layout, values: Node) -> Node:
    if values.size == memory.size and layout.is_dense():
        return in_memory_order(values, layout)
    axes = [axis for axis in layout.order() if layout.shape[axis] > 1]
    strides = [memory.size, *(layout.strides[axis] for axis in axes), 1]
    if all(inner and outer % inner == 0 for outer, inner in itertools.pairwise(strides)):
        shape = tuple(outer // inner for outer, inner in itertools.pairwise(strides))
        box = (*(layout.shape[axis] for axis in axes), 1)
        start = _coordinates(layout.offset, shape)
        if all(first + n <= whole for first, n, whole in zip(start, box, shape, strict=True)):
            whole = read(memory, Layout(shape, g.strides_of(shape), 0))
            return _spliced(whole, start, g.reshape(g.transpose(values, layout.order()), box))
    return scattered(memory, layout, values)


def scattered(memory: Node, layout: Layout, values: Node) -> Node:
    places = g.as_strided(g.iota(memory.size), *layout)
    return g.scatter(memory, g.expand_dims(places, 0), g.expand_dims(values, 0))


def _spliced(whole: Node, start: list[int], box: Node) -> Node:
    axis = next((n for n in range(whole.ndim) if whole.shape[n] != box.shape[n]), None)
    if axis is None:
        return box
    first, stop = start[axis], start[axis] + box.shape[axis]
    if math.prod(box.shape[axis + 1 :]) != math.prod(whole.shape[axis + 1 :]):
        box = _spliced(g.concatenate(_cut(whole, axis, first, stop), axis), start, box)
    before, after = _cut(whole, axis, 0, first), _cut(whole, axis, stop, whole.shape[axis])
    return g.concatenate([*before, box, *after], axis)


def _cut(x: Node, axis: int, start: int, stop: int) -> list[Node]:
    """A slice in pieces, so that filling an array bit by bit ends as one concatenation."""
    pieces = []
    for part in x.inputs if x.kind == "concatenate" and x.detail == axis else [x]:
        if max(start, 0) < min(stop, part.shape[axis]):
            pieces.append(g.slice_along(part, axis, max(start, 0), stop))
        start, stop = start - part.shape[axis], stop - part.shape[axis]
    return pieces
