"""Slices of any length that end in a reduction, such as `x[:n].mean()`, or a bag of embeddings.

Each rule here is tried before the op's plain one, which it gets as `fixed`, and may give None.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

from .... import arrays
from .... import graph as g
from ....graph import Node
from ..op import RULES, Op, Rule, padded
from ..values import Span
from .shapes import clamped

Fixed: TypeAlias = Callable[[], Node]

_COMBINING = {
    "ReduceMax": "maximum",
    "ReduceMean": "add",
    "ReduceMin": "minimum",
    "ReduceSum": "add",
}


def _slice(op: Op, fixed: Fixed, x: Any, *inputs: Any) -> Span | None:
    starts, ends, axes, steps = padded(inputs, 4)
    if not all(isinstance(each, Node) for each in (x, starts, ends)) or not x.size:
        return None
    if {starts.size, ends.size} != {1} or not any(
        map(op.sources.depends_on_request, (starts, ends))
    ):
        return None
    if op.numbers(steps, "steps", [1]) != [1]:
        return None
    (axis,) = (g.axis_in(each, x.ndim) for each in op.numbers(axes, "axes", [0]))
    first, end = (clamped(g.reshape(each, ()), x.shape[axis]) for each in (starts, ends))
    places = g.iota(x.shape[axis], g.INT64)
    is_in = arrays.both(g.apply("less_equal", first, places), g.apply("less", places, end))
    return Span(x, axis, is_in, (starts, ends), fixed)


def _gather(op: Op, fixed: Fixed, table: Any, index: Any) -> Span | None:
    if isinstance(table, Span) or not isinstance(index, Span) or op["axis"] != 0:
        return None
    return replace(index, whole=arrays.take(table, index.masked(0), 0), fixed=fixed)


def _unsqueeze(op: Op, fixed: Fixed, x: Any, axes: Node | None = None) -> Span | None:
    if not isinstance(x, Span):
        return None
    whole = RULES["Unsqueeze"](op, x.whole, axes)
    are_later = all(axis % whole.ndim > x.axis for axis in op.numbers(axes, "axes"))
    return replace(x, whole=whole, fixed=fixed) if are_later else None


def _multiply(op: Op, fixed: Fixed, a: Any, b: Any) -> Span | None:
    if not (isinstance(a, Span) and isinstance(b, Span)):
        return None
    is_alike = len({(x.bounds, x.axis, x.whole.ndim, x.is_in.size) for x in (a, b)}) == 1
    return replace(a, whole=g.multiply(a.whole, b.whole), fixed=fixed) if is_alike else None


def _reduce(op: Op, fixed: Fixed, x: Any, axes: Node | None = None) -> Node | None:
    if not isinstance(x, Span) or x.whole.dtype.kind != "f":
        return None
    by_default = [] if op.get("noop_with_empty_axes") else range(x.whole.ndim)
    gone = [g.axis_in(axis, x.whole.ndim) for axis in op.numbers(axes, "axes") or by_default]
    if x.axis not in gone:
        return None
    name, dtype = _COMBINING[op.name], x.whole.dtype
    result = g.reduce(name, x.masked(g.identity_of(name, dtype)), gone, bool(op["keepdims"]))
    if op.name != "ReduceMean":
        return result
    length = g.apply("maximum", g.reduce("add", g.cast(x.is_in, dtype)), 1)
    return g.divide(result, g.multiply(length, x.whole.size // result.size // x.is_in.size))


SPAN_RULES: dict[str, Rule] = {
    "Gather": _gather,
    "Identity": lambda op, fixed, x: x if isinstance(x, Span) else None,
    "Mul": _multiply,
    "Slice": _slice,
    "Unsqueeze": _unsqueeze,
    **dict.fromkeys(_COMBINING, _reduce),
}
