"""Keeps writes into stored halves as scatters into their bits, so that no wide copy is made."""

from typing import Any

from ... import graph as g
from ...arrays.updates import LARGE_STATE
from ...graph import Node
from ...graph.halves import lies_in_bits
from ...graph.views import under_reshapes
from . import layouts
from .layouts import Layout
from .values import Pair, Value, as_stored, half_of, loaded, rounded_to


def settled(value: Value, dtype: Any) -> Value:
    """A half stays float32, unless rounding is free or saves such a copy."""
    if isinstance(value, Pair) or not half_of(dtype):
        return value
    is_put = under_reshapes(value).kind == "scatter" and lies_in_bits(value)
    return rounded_to(value, dtype) if is_put or value.is_known else value


def written_in_place(memory: Value, layout: Layout, values: Value, dtype: Any) -> Node | None:
    """None unless it is a small change to a large array of stored halves."""
    if isinstance(memory, Pair) or isinstance(values, Pair) or not half_of(dtype):
        return None
    if memory.size < LARGE_STATE or not lies_in_bits(memory):
        return None
    bits, new = as_stored(memory, dtype), as_stored(values, dtype)
    put = under_reshapes(new)
    if put.kind == "scatter" and _are_same(put.inputs[0], layouts.read(bits, layout)):
        _, index, few = put.inputs  # The write was by index, through a view.
        return loaded(g.scatter(bits, _in_memory(index, layout), few), dtype)
    if 4 * values.size > memory.size:
        return None
    return loaded(layouts.scattered(bits, layout, new), dtype)


def _are_same(a: Node, b: Node) -> bool:
    a, b = under_reshapes(a), under_reshapes(b)
    if a.kind == b.kind == "view" and (a.shape, a.detail) == (b.shape, b.detail):
        return _are_same(a.inputs[0], b.inputs[0])
    return a is b


def _in_memory(index: Node, layout: Layout) -> Node:
    """From a flat index into a view, to one into its storage."""
    plain = g.strides_of(layout.shape)
    axes = [each for each in zip(layout.shape, plain, layout.strides, strict=True) if each[0] > 1]
    if all(step == stride for _, step, stride in axes):
        return g.add(index, layout.offset)
    place = g.full(index.shape, layout.offset, g.INT32)
    for length, step, stride in axes:
        along = g.apply("remainder", g.apply("floor_divide", index, step), length)
        place = g.add(place, g.multiply(along, stride))
    return place
