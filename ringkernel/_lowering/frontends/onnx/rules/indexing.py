"""Reads and writes by index."""

import numpy as np

from ....._core.code import require
from ....._core.convert import Array
from .... import arrays
from .... import graph as g
from ....graph import Node
from ..op import Op, rule

_REDUCTIONS = {
    "none": None,
    "add": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
    "mean": "mean",
}


@rule("Gather")
def _gather(op: Op, x: Node, index: Node) -> Node:
    return arrays.take(x, index, op["axis"])


@rule("GatherElements")
def _gather_elements(op: Op, x: Node, index: Node) -> Node:
    return arrays.take_along_axis(x, index, op["axis"])


@rule("GatherND")
def _gather_nd(op: Op, x: Node, index: Node) -> Node:
    return arrays.gather_nd(x, index, op.get("batch_dims", 0))


def _combine(op: Op, x: Node) -> str | None:
    name: str | None = op.choice("reduction", _REDUCTIONS, "none")
    if x.dtype == g.BOOL and name in ("add", "multiply"):
        return "maximum" if name == "add" else "minimum"
    return name


@rule("ScatterElements", "Scatter")
def _scatter_elements(op: Op, x: Node, index: Node, values: Node) -> Node:
    return arrays.scatter_along_axis(x, index, values, op["axis"], _combine(op, x))


@rule("ScatterND")
def _scatter_nd(op: Op, x: Node, index: Node, values: Node) -> Node:
    return arrays.scatter_nd(x, index, values, _combine(op, x))


@rule("TensorScatter")
def _tensor_scatter(op: Op, cache: Node, new: Node, starts: Node | None = None) -> Node:
    axis = g.axis_in(op["axis"], cache.ndim)
    index = g.cast(arrays.positions(new.shape, axis), g.INT64)
    if starts is not None:
        index = g.add(index, arrays.along(starts, 0, new.ndim))
    if op.choice("mode", {"linear": False, "circular": True}):
        index = g.apply("remainder", index, cache.shape[axis])
    index = g.broadcast_to(index, new.shape)
    return arrays.scatter_along_axis(cache, index, new, axis, wraps=False)


@rule("OneHot")
def _one_hot(op: Op, index: Node, depth: Node, values: Node) -> Node:
    length, index = int(op.number(depth, "depth")), g.cast(index, g.INT64)
    if op.version >= 11:
        index = g.where(g.apply("less", index, 0), g.add(index, length), index)
    is_on = g.moveaxis(arrays.one_hot(index, length, g.BOOL, is_checked=False), -1, op["axis"])
    return g.where(is_on, g.select(values, 0, 1), g.select(values, 0, 0))


@rule("ReverseSequence")
def _reverse_sequence(op: Op, x: Node, lengths: Node) -> Node:
    time = op["time_axis"]
    lengths = g.checked_index(lengths, x.shape[time] + 1, wraps=False)
    lengths, steps = (
        arrays.along(lengths, op["batch_axis"], x.ndim),
        arrays.positions(x.shape, time),
    )
    index = g.where(g.apply("less", steps, lengths), g.subtract(lengths, g.add(steps, 1)), steps)
    return arrays.take_along_axis(x, g.broadcast_to(index, x.shape), time, wraps=False)


def _places_of(op: Op, mask: Node) -> tuple[Array, ...]:
    require(
        not op.sources.depends_on_request(mask),
        "the shape of its result depends on the data. Keep all elements, and choose by Where",
    )
    return np.nonzero(np.atleast_1d(op.fixed(mask, "mask")))


@rule("NonZero")
def _nonzero(op: Op, x: Node) -> Node:
    return g.constant(np.array(_places_of(op, x))[: x.ndim], g.INT64)


@rule("Compress")
def _compress(op: Op, x: Node, mask: Node) -> Node:
    (places,) = _places_of(op, mask)
    x = x if "axis" in op.attributes else g.reshape(x, (x.size,))
    return arrays.take(x, g.constant(places, g.INT64), op.get("axis", 0))
