"""A pass for loops over short vectors, such as a filter's two delays or 4,096 rollouts' states.

It takes each array apart into single numbers, or into lanes along the one long axis. If no element
of a lane then needs another, the loop is a recurrence, which needs no barrier.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._core.convert import Array
from .. import graph as g
from ..graph import Node
from ..graph.loops import body_of, closed, parts_of
from ..graph.recurrences import is_recurrence

_SHORT = 16  # No longer axis is taken apart by a loop of single numbers.
_A_BLOCK = 256  # A lane so long has work for all of its threads.
_MAX_PIECES = 1500
# One thread does so many operations in the time that a block takes for a stage and its barrier.
_PIECES_A_STAGE = 60
_MAX_DEPTH = 150


class _Lane(NamedTuple):
    """`x.flat[start + stride * k]` for each `k` along the long axis, or one number."""

    start: int
    stride: int = 0


class _NotApartError(Exception):
    pass


def split_into_lanes(loop: Node) -> list[Node] | None:
    (carried, following, stacked), turns = parts_of(loop), loop.detail[1]
    if not turns or is_recurrence(loop):
        return None
    longest = max((length for x in (*carried, *stacked) for length in x.shape), default=1)
    splitter = _Splitter(loop, longest if longest > _SHORT else 1)
    try:
        nexts = {
            splitter.piece(x, lane): splitter.whole_piece(y, lane)
            for x, y in zip(carried, following, strict=True)
            for lane in splitter.lanes_of(x)
        }
        stacks = [splitter.whole_piece(x, lane) for x in stacked for lane in splitter.lanes_of(x)]
    except _NotApartError:
        return None
    results = closed(loop.inputs[0], turns, nexts, stacks)
    if not is_recurrence(results[0].inputs[0]):
        return None
    pieces = iter(results)
    return [
        splitter.joined(x, [next(pieces) for _ in splitter.lanes_of(x)], outer)
        for some, outer in ((carried, ()), (stacked, (turns,)))
        for x in some
    ]


class _Splitter:
    def __init__(self, loop: Node, length: int) -> None:
        self._number, self._length, self._depth = loop.detail[0], length, 0
        self._pieces = dict[tuple[Node, _Lane], Node]()
        kinds = ("reduce", "contract", "concatenate")
        stages = 1 + sum(node.kind in kinds for node in body_of(loop, loop.inputs))
        worth = _PIECES_A_STAGE * stages if length < _A_BLOCK else _MAX_PIECES
        self._left = min(_MAX_PIECES, worth)

    def _axis_of(self, x: Node) -> int | None:
        return x.shape.index(self._length) if 1 < self._length in x.shape else None

    def lanes_of(self, x: Node) -> list[_Lane]:
        axis = self._axis_of(x)
        if x.size > _MAX_PIECES * (1 if axis is None else self._length):
            raise _NotApartError
        if axis is None:
            return [_Lane(start) for start in range(x.size)]
        stride = g.strides_of(x.shape)[axis]
        rows = range(0, x.size, stride * self._length)
        return [_Lane(row + n, stride) for row in rows for n in range(stride)]

    def joined(self, x: Node, pieces: Sequence[Node], outer: tuple[int, ...]) -> Node:
        whole = g.concatenate([g.expand_dims(each, len(outer)) for each in pieces], len(outer))
        if (axis := self._axis_of(x)) is None:
            return g.reshape(whole, (*outer, *x.shape))
        whole = g.reshape(whole, (*outer, *x.shape[:axis], *x.shape[axis + 1 :], self._length))
        return g.moveaxis(whole, -1, len(outer) + axis)

    def _shape(self, lane: _Lane) -> tuple[int, ...]:
        return (self._length,) if lane.stride else ()

    def whole_piece(self, x: Node, lane: _Lane) -> Node:
        return g.broadcast_to(self.piece(x, lane), self._shape(lane))

    def piece(self, x: Node, lane: _Lane) -> Node:
        """It is one number if the lane has the same in all of its places."""
        if (x, lane) not in self._pieces:
            self._left -= self._number in x.loops and x.kind not in ("view", "concatenate")
            self._depth += 1
            if self._left < 0 or self._depth > _MAX_DEPTH:
                raise _NotApartError
            with g.located(x.where):
                self._pieces[x, lane] = self._made(x, lane)
            self._depth -= 1
        return self._pieces[x, lane]

    def _places(self, lane: _Lane) -> Array:
        return lane.start + lane.stride * np.arange(self._length)

    def _at(self, x: Node, places: Array) -> Node:
        lane = _Lane(int(places[0]), int(places[1] - places[0]) if self._length > 1 else 0)
        if not np.array_equal(places, self._places(lane)):
            raise _NotApartError
        return self.piece(x, lane)

    def _made(self, x: Node, lane: _Lane) -> Node:
        shape = self._shape(lane)
        if self._number not in x.loops or x.kind == "step":
            if x.size <= _MAX_PIECES and not shape and (array := g.known(x)) is not None:
                return g.constant(array.flat[lane.start])
            return g.as_strided(x, shape, [lane.stride] * len(shape), lane.start)
        match x.kind:
            case "view":
                strides, offset = x.detail
                coordinates = np.unravel_index(self._places(lane), x.shape or (1,))
                return self._at(x.inputs[0], offset + np.dot(strides or (0,), coordinates))
            case "carried" if x.detail == self._number and lane in self.lanes_of(x):
                first = self.whole_piece(x.inputs[0], lane)
                return Node("carried", [first], shape, x.dtype, self._number)
            case "map":
                return self._map(x, lane)
            case "reduce" | "contract":
                return self._sum(x, lane)
            case "concatenate":
                return self._part(x, lane)
            case "gather" if self._number not in x.inputs[0].loops:
                return g.gather(x.inputs[0], self.piece(x.inputs[1], lane))
            case "check":
                value = self.piece(x.inputs[0], lane)
                for each in self.lanes_of(x.inputs[1]):
                    holds = self.piece(x.inputs[1], each)
                    value = Node("check", (value, holds), value.shape, x.dtype, x.detail)
                return value
        raise _NotApartError

    def _map(self, x: Node, lane: _Lane) -> Node:
        if x.detail == "where" and (choice := self.piece(x.inputs[0], lane)).is_known:
            is_first = g.evaluate([choice], {})[0]
            if is_first.all() or not is_first.any():
                return self.piece(x.inputs[1 if is_first.all() else 2], lane)
        inputs = [self.piece(each, lane) for each in x.inputs]
        shape = max(each.shape for each in inputs)
        return Node("map", (g.broadcast_to(y, shape) for y in inputs), shape, x.dtype, x.detail)

    def _sum(self, x: Node, lane: _Lane) -> Node:
        count = x.inputs[0].size // x.size
        self._left -= count
        if self._left < 0:
            raise _NotApartError
        lanes = [_Lane(lane.start * count + n, lane.stride * count) for n in range(count)]
        terms = [
            functools.reduce(g.multiply, (self.piece(y, at) for y in x.inputs)) for at in lanes
        ]
        while terms[1:]:
            terms = [*terms[2:], g.apply(x.detail or "add", *terms[:2])]
        return terms[0]

    def _part(self, x: Node, lane: _Lane) -> Node:
        inner = g.strides_of(x.shape)[x.detail]
        rows, columns = np.divmod(self._places(lane), inner * x.shape[x.detail])
        for part in x.inputs:
            width = inner * part.shape[x.detail]
            if columns.min() >= 0 and columns.max() < width:
                return self._at(part, rows * width + columns)
            columns = columns - width
        raise _NotApartError
