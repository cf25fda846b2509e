"""Where an array's elements are in its memory, and how they are read and written there."""

import functools
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .... import graph as g
from ....arrays.elementwise import both
from ....arrays.indexing import flat_index
from ....arrays.shapes import flip, positions
from ....arrays.updates import LARGE_STATE
from ....graph import Node, Shape

_MANY_TURNS, _FEW_ELEMENTS = 32, 1024
_LARGE_IN_A_LOOP = 32  # Elements. The passes know what to do with a loop that scatters.


class Shift(NamedTuple):
    """A number of strides that only the run tells."""

    times: Node  # One int32, from 0 up to `extent` whatever the data.
    stride: int
    extent: int


class Layout(NamedTuple):
    """In elements."""

    shape: Shape
    strides: Shape
    offset: int = 0
    shifts: tuple[Shift, ...] = ()

    @classmethod
    def plain(cls, shape: Shape) -> "Layout":
        return cls(shape, g.strides_of(shape))

    def long_axes(self) -> list[int]:
        return [axis for axis, length in enumerate(self.shape) if length > 1]

    def may_overlap(self) -> bool:
        reach = 0
        for stride, length in sorted(
            (abs(self.strides[n]), self.shape[n]) for n in self.long_axes()
        ):
            if stride <= reach:
                return 0 not in self.shape
            reach += stride * (length - 1)
        return False

    def places(self, coordinates: Sequence[Node] | None = None) -> Node:
        """In the memory, of the elements at these coordinates, or of all."""
        if coordinates is None:
            coordinates = [positions(self.shape, axis) for axis in range(len(self.shape))]
        shape = g.broadcast_shapes(*(each.shape for each in coordinates))
        terms = [(each.times, each.stride) for each in self.shifts]
        terms += [(coordinates[axis], self.strides[axis]) for axis in self.long_axes()]
        total = flat_index([x for x, _ in terms], [stride for _, stride in terms], self.offset)
        return g.broadcast_to(total, shape)


# For a node that is another with one element replaced: that other, the place and the element.
_replaced = weakref.WeakKeyDictionary[Node, tuple[Node, int, Node]]()


def read(memory: Node, layout: Layout) -> Node:
    shape = layout.shape
    if 0 in shape:
        return g.constant(np.empty(shape, memory.dtype))
    if layout.shifts:
        return gather(memory, layout.places())
    if layout == Layout.plain(memory.shape):
        return memory
    while not layout.long_axes() and memory in _replaced:
        memory, place, element = _replaced[memory]
        if place == layout.offset:
            return g.broadcast_to(element, shape)
    if memory.kind == "view" and (found := _moves(layout, memory.shape)):
        return g.reindex(memory, shape, *found)
    return g.as_strided(memory, shape, layout.strides, layout.offset)


def gather(memory: Node, places: Node) -> Node:
    return g.gather(memory.inputs[0] if g.is_reshape(memory) else memory, places)


def _digits(place: int, shape: Shape) -> list[int]:
    return [place // step % n for step, n in zip(g.strides_of(shape), shape, strict=True)]


def _moves(layout: Layout, shape: Shape) -> tuple[list[dict[int, int]], list[int]] | None:
    """As `reindex` takes them, with the shifts as further axes, if no axis runs into the next."""
    axes = [*zip(layout.shape, layout.strides, strict=True)]
    axes += [(each.extent, each.stride) for each in layout.shifts]
    start, moves = _digits(layout.offset, shape), []
    for length, stride in axes:
        digits = _digits(abs(stride) * (length > 1), shape)
        moves.append({axis: n if stride > 0 else -n for axis, n in enumerate(digits) if n})
    for axis, length in enumerate(shape):
        spans = [move.get(axis, 0) * (n - 1) for (n, _), move in zip(axes, moves, strict=True)]
        low, high = (start[axis] + sum(pick(span, 0) for span in spans) for pick in (min, max))
        if low < 0 or high >= length:
            return None
    return moves, start


def written(memory: Node, layout: Layout, values: Node) -> Node:
    """The memory with `values`, of the layout's shape, in their places. No place comes twice."""
    if not values.size:
        return memory
    layout, values = _in_memory_order(layout, values)
    if values.size == memory.size:
        return g.reshape(values, memory.shape)
    large = _LARGE_IN_A_LOOP if memory.loops and layout.shifts else LARGE_STATE
    is_sparse = memory.size >= max(large, 4 * values.size)
    if not is_sparse or (not layout.shifts and memory.kind in ("map", "view", "concatenate")):
        result = _written_in_box(memory, layout, values)
        if result is not None:
            if values.size == 1 and not layout.shifts:
                _replaced[result] = (memory, layout.offset, values)
            return result
    return scatter(memory, g.expand_dims(layout.places(), 0), g.expand_dims(values, 0))


def scatter(memory: Node, places: Node, values: Node, combine: str | None = None) -> Node:
    """As the graph's. Its turns come one after another, so for many turns into little memory each
    element looks for its own values instead."""
    if places.size == places.shape[0] >= _MANY_TURNS and memory.size <= _FEW_ELEMENTS:
        places, values = (g.reshape(each, (each.size,)) for each in (places, values))
        is_its = g.apply("equal", places, g.reshape(g.iota(memory.size), (*memory.shape, 1)))
        if combine:
            own = g.where(is_its, values, g.identity_of(combine, values.dtype))
            return g.apply(combine, memory, g.reduce(combine, own, [-1]))
        last = g.reduce("maximum", g.where(is_its, g.iota(places.size), -1), [-1])
        newest = gather(values, g.apply("maximum", last, 0))
        return g.where(g.apply("less", last, 0), memory, newest)
    base = memory.inputs[0] if g.is_reshape(memory) else memory
    return g.reshape(g.scatter(base, places, values, combine), memory.shape)


def _in_memory_order(layout: Layout, values: Node) -> tuple[Layout, Node]:
    """With only the long axes, each of them forward, and the longest stride first."""
    shape, strides, offset, shifts = layout
    long = layout.long_axes()
    backward = [axis for axis in long if strides[axis] < 0]
    offset += sum(strides[axis] * (shape[axis] - 1) for axis in backward)
    order = sorted(long, key=lambda axis: -abs(strides[axis]))
    lengths = tuple(shape[axis] for axis in order)
    values = g.reindex(flip(values, backward), lengths, [{axis: 1} for axis in order])
    return Layout(lengths, tuple(abs(strides[axis]) for axis in order), offset, shifts), values


def _written_in_box(memory: Node, layout: Layout, values: Node) -> Node | None:
    """By selects, which fuse, and a concatenate for each axis that is cut. None if it is no box."""
    if (found := _moves(layout, memory.shape)) is None:
        return None
    moves, start = found
    axes = [axis for move in moves for axis in move]
    if len(axes) != len(set(axes)) or any(list(move.values()) != [1] for move in moves):
        return None
    lengths = dict(zip(axes, layout.shape, strict=False))
    counts = dict(zip(axes[values.ndim :], (each.times for each in layout.shifts), strict=True))
    values = g.reshape(values, (lengths.get(axis, 1) for axis in range(memory.ndim)))
    tests, cuts = [], []
    for axis, length in enumerate(memory.shape):
        places, first, taken = positions(memory.shape, axis), start[axis], values.shape[axis]
        if axis in counts:
            tests.append(g.apply("equal", places, flat_index([counts[axis]], [1], first)))
        elif taken == 1 < length:
            tests.append(g.apply("equal", places, first))
        elif taken < length and values.kind == "view" and not values.detail[0][axis]:
            values = g.slice_along(values, axis, 0, 1)
            tests += [g.apply("less_equal", first, places)] if first else []
            tests += [g.apply("less", places, first + taken)] if first + taken < length else []
        elif taken < length:
            cuts.append((axis, first, first + taken))
    for axis, first, end in cuts:
        around = memory
        for other, low, high in cuts:
            around = g.slice_along(around, other, low, high) if other > axis else around
        middle = g.broadcast_to(values, g.slice_along(around, axis, first, end).shape)
        sides = _pieces(around, axis, 0, first), _pieces(around, axis, end, memory.shape[axis])
        values = g.concatenate([*sides[0], middle, *sides[1]], axis)
    return g.where(functools.reduce(both, tests), values, memory) if tests else values


def _pieces(x: Node, axis: int, start: int, stop: int) -> list[Node]:
    """Of a slice. Filling an array slice by slice then makes one concatenate and no chain."""
    if x.kind != "concatenate" or x.detail != axis:
        return [g.slice_along(x, axis, start, stop)]
    pieces = []
    for part in x.inputs:
        pieces.append(g.slice_along(part, axis, max(start, 0), max(stop, 0)))
        start, stop = start - part.shape[axis], stop - part.shape[axis]
    return pieces
