"""Sequences and optionals, which exist only at compile time."""

from ....._core.code import require
from .... import arrays
from .... import graph as g
from ....graph import Node
from ..op import Op, rule
from ..values import Value


def _position(op: Op, position: Node, length: int, last: int) -> int:
    at: int = op.number(position, "position")
    require(-length <= at <= last, f"a sequence of {length} has no position {at}")
    return at + length if at < 0 else at


@rule("SequenceConstruct", "SequenceEmpty")
def _construct(op: Op, *items: Node) -> list[Node]:
    return list(items)


@rule("SequenceLength")
def _length(op: Op, items: list[Node]) -> Node:
    return g.constant(len(items), g.INT64)


@rule("SequenceAt")
def _at(op: Op, items: list[Node], position: Node) -> Node:
    return items[_position(op, position, len(items), len(items) - 1)]


@rule("SequenceInsert")
def _insert(op: Op, items: list[Node], item: Node, position: Node | None = None) -> list[Node]:
    at = len(items) if position is None else _position(op, position, len(items), len(items))
    return [*items[:at], item, *items[at:]]


@rule("SequenceErase")
def _erase(op: Op, items: list[Node], position: Node | None = None) -> list[Node]:
    at = _position(op, position or g.constant(-1), len(items), len(items) - 1)
    return [*items[:at], *items[at + 1 :]]


@rule("ConcatFromSequence")
def _concat(op: Op, items: list[Node]) -> Node:
    require(items, "the sequence is empty")
    parts = [g.expand_dims(each, op["axis"]) for each in items] if op["new_axis"] else items
    return g.concatenate(parts, op["axis"])


@rule("SplitToSequence")
def _split(op: Op, x: Node, lengths: Node | None = None) -> list[Node]:
    axis = g.axis_in(op["axis"], x.ndim)
    if lengths is None and not op["keepdims"]:
        return [g.select(x, axis, n) for n in range(x.shape[axis])]
    if lengths is not None and lengths.ndim:
        return arrays.split(x, op.numbers(lengths, "split"), axis)
    each = 1 if lengths is None else op.number(lengths, "split")
    require(each > 0, f"it cannot make parts of length {each}")
    return [g.slice_along(x, axis, n, n + each) for n in range(0, x.shape[axis], each)]


@rule("Identity", "Optional")
def _same(op: Op, value: Value = None) -> Value:
    return value


@rule("OptionalGetElement")
def _element(op: Op, value: Value) -> Value:
    require(value is not None, "the optional is empty")
    return value


@rule("OptionalHasElement")
def _has_element(op: Op, value: Value = None) -> Node:
    return g.constant(value is not None)
