"""Ops that make arrays, or arrange their elements."""

import math
import re
from typing import Any

import numpy as np

from ....._core.code import require
from .... import arrays
from .... import graph as g
from ....graph import Node
from ..files import array_of, dtype_of, stored_of
from ..op import Op, padded, rule

# Of a value that had no name in the user's code.
_MADE_UP_NAME = re.compile(r"Constant|_output_\d+$|^onnx::|^(val_)?\d+$")


@rule("Constant")
def _constant(op: Op) -> Node:
    require(len(op.attributes) == 1, "it must have one value")
    ((kind, value),) = op.attributes.items()
    require("string" not in kind, "string values are not supported")
    if kind in ("value", "sparse_value"):
        array, half = stored_of(value)
    else:
        array, half = np.array(value, g.FLOAT32 if "float" in kind else g.INT64), None
    has_name = op.is_users and not _MADE_UP_NAME.search(op.outputs[0])
    return op.sources.tensor(op.outputs[0], array, is_parameter=False, has_name=has_name, half=half)


@rule("ConstantOfShape")
def _constant_of_shape(op: Op, shape: Node) -> Node:
    value = array_of(op["value"]) if "value" in op.attributes else np.zeros((), g.FLOAT32)
    return g.full(op.numbers(shape, "shape"), value.reshape(()), value.dtype)


@rule("Range")
def _range(op: Op, start: Node, limit: Node, delta: Node) -> Node:
    first, end, step = (
        op.number(start, "start"),
        op.number(limit, "limit"),
        op.number(delta, "delta"),
    )
    require(step, "its delta is zero")
    count = (
        math.ceil((end - first) / step) if start.dtype.kind == "f" else len(range(first, end, step))
    )
    return g.add(g.multiply(g.iota(max(count, 0), start.dtype), step), first)


@rule("EyeLike")
def _eye(op: Op, x: Node) -> Node:
    rows, columns = x.shape
    dtype = dtype_of(op["dtype"]) if op.get("dtype") else x.dtype
    return arrays.eye(rows, columns, dtype, op["k"])


@rule("Shape")
def _shape(op: Op, x: Node) -> Node:
    return g.constant(x.shape[op.get("start") : op.get("end")], g.INT64)


@rule("Size")
def _size(op: Op, x: Node) -> Node:
    return g.constant(x.size, g.INT64)


@rule("Reshape")
def _reshape(op: Op, x: Node, shape: Node) -> Node:
    lengths = op.numbers(shape, "shape")
    if not op.get("allowzero"):
        require(all(lengths[x.ndim :]), f"cannot reshape {list(x.shape)} to {lengths}")
        lengths = [length or x.shape[axis] for axis, length in enumerate(lengths)]
    return g.reshape(x, lengths)


def as_matrix(x: Node, axis: int) -> Node:
    """The axes before that one become its rows."""
    require(-x.ndim <= axis <= x.ndim, f"there is no axis {axis} among {x.ndim}")
    return g.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@rule("Flatten")
def _flatten(op: Op, x: Node) -> Node:
    return as_matrix(x, op["axis"])


@rule("Squeeze")
def _squeeze(op: Op, x: Node, axes: Node | None = None) -> Node:
    ones = [axis for axis, length in enumerate(x.shape) if length == 1]
    gone = {g.axis_in(axis, x.ndim) for axis in op.numbers(axes, "axes") or ones}
    require(gone <= {*ones}, f"axes {sorted(gone)} of {list(x.shape)} are not all of length 1")
    return g.reshape(x, (length for axis, length in enumerate(x.shape) if axis not in gone))


@rule("Unsqueeze")
def _unsqueeze(op: Op, x: Node, axes: Node | None = None) -> Node:
    given = op.numbers(axes, "axes")
    new = {g.axis_in(axis, x.ndim + len(given)) for axis in given}
    require(len(new) == len(given), f"{given} has an axis twice")
    for axis in sorted(new):
        x = g.expand_dims(x, axis)
    return x


@rule("Transpose")
def _transpose(op: Op, x: Node) -> Node:
    return g.transpose(x, op.get("perm", range(x.ndim)[::-1]))


@rule("Expand")
def _expand(op: Op, x: Node, shape: Node) -> Node:
    return g.broadcast_to(x, g.broadcast_shapes(x.shape, tuple(op.numbers(shape, "shape"))))


@rule("Tile")
def _tile(op: Op, x: Node, repeats: Node) -> Node:
    require(repeats.size == x.ndim, f"it has {repeats.size} repeats for {x.ndim} axes")
    return arrays.tile(x, op.numbers(repeats, "repeats"))


@rule("Concat")
def _concat(op: Op, *parts: Node) -> Node:
    # PyTorch lets an empty array have any shape here, and so does ONNX Runtime.
    filled = [each for each in parts if each.size]
    return g.concatenate(filled or parts, op["axis"])


@rule("Split")
def _split(op: Op, x: Node, split: Node | None = None) -> tuple[Node, ...]:
    axis, count = g.axis_in(op["axis"], x.ndim), len(op.outputs)
    whole, lengths = x.shape[axis], op.numbers(split, "split")
    if not lengths:
        is_uneven = op.get("num_outputs") == count
        require(is_uneven or whole % count == 0, f"{whole} does not split into {count} parts")
        each = -(-whole // count)
        lengths = [min(each, max(whole - n * each, 0)) for n in range(count)]
    require(len(lengths) == count, f"it has {count} outputs for {len(lengths)} parts")
    return tuple(arrays.split(x, lengths, axis))


@rule("Slice")
def _slice(op: Op, x: Node, *inputs: Any) -> Node:
    starts, ends, axes, steps = padded(inputs, 4)
    count = starts.size if starts else len(op["starts"])
    axes = [g.axis_in(each, x.ndim) for each in op.numbers(axes, "axes", range(count))]
    steps = op.numbers(steps, "steps", [1] * count)
    require(len({*axes}) == len(axes), f"{axes} has an axis twice")
    if starts and {*steps} == {1} and all(map(op.sources.depends_on_request, (starts, ends))):
        return _moving_slice(op, x, starts, ends, axes)
    bounds = zip(op.numbers(starts, "starts"), op.numbers(ends, "ends"), strict=True)
    for axis, step, (start, end) in zip(axes, steps, bounds, strict=True):
        is_open = end in (2**31 - 1, 2**63 - 1)  # Backward too, as in ONNX Runtime.
        # In Python, a backward slice from before the first element would be empty.
        x = g.slice_along(x, axis, max(start, -x.shape[axis]), None if is_open else end, step)
    return x


def clamped(bound: Node, length: g.Operand) -> Node:
    """A forward slice's start or end, from 0 to the length."""
    bound = g.cast(bound, g.INT64)
    return arrays.clip(g.where(g.apply("less", bound, 0), g.add(bound, length), bound), 0, length)


def _moving_slice(op: Op, x: Node, starts: Node, ends: Node, axes: list[int]) -> Node:
    """Such as `x[n : n + 4]`. The examples fix only its length."""
    whole = g.constant([x.shape[axis] for axis in axes], g.INT64)
    starts, ends = clamped(starts, whole), clamped(ends, whole)
    counts = g.apply("maximum", g.subtract(ends, starts), 0)
    lengths = op.sources.assume(counts, "the length of the slice").tolist()
    for n, axis in enumerate(axes):
        first = g.apply("minimum", g.select(starts, 0, n), x.shape[axis] - lengths[n])
        x = arrays.take(x, g.add(first, g.iota(lengths[n], g.INT64)), axis, wraps=False)
    return x


@rule("Pad")
def _pad(
    op: Op, x: Node, pads: Node | None = None, value: Node | None = None, axes: Node | None = None
) -> Node:
    amounts = op.numbers(pads, "pads")
    chosen = [g.axis_in(each, x.ndim) for each in op.numbers(axes, "axes", range(x.ndim))]
    require(len(amounts) == 2 * len(chosen), f"it has {len(amounts)} pads for {len(chosen)} axes")
    by_axis = {axis: amounts[n :: len(chosen)] for n, axis in enumerate(chosen)}
    pairs = [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)]
    modes = {"reflect": "reflect", "edge": "replicate", "wrap": "circular"}
    if op["mode"] == "constant":
        return arrays.pad(x, pairs, value=value if value and value.size else op.get("value", 0))
    # What is cut is gone before the edges are read.
    x = arrays.pad(x, [(min(before, 0), min(after, 0)) for before, after in pairs])
    added = [(max(before, 0), max(after, 0)) for before, after in pairs]
    return arrays.pad(x, added, op.choice("mode", modes))


@rule("Trilu")
def _triangle(op: Op, x: Node, k: Node | None = None) -> Node:
    return (arrays.triu if op["upper"] else arrays.tril)(x, g.reshape(k, ()) if k else 0)


@rule("DepthToSpace")
def _depth_to_space(op: Op, x: Node) -> Node:
    (batch, channels, height, width), side = x.shape, op["blocksize"]
    depth = channels // side**2
    if op.choice("mode", {"DCR": True, "CRD": False}, "DCR"):
        parts, order = (side, side, depth), (0, 3, 4, 1, 5, 2)
    else:
        parts, order = (depth, side, side), (0, 1, 4, 2, 5, 3)
    blocks = g.transpose(g.reshape(x, (batch, *parts, height, width)), order)
    return g.reshape(blocks, (batch, depth, height * side, width * side))


@rule("SpaceToDepth")
def _space_to_depth(op: Op, x: Node) -> Node:
    (batch, channels, height, width), side = x.shape, op["blocksize"]
    order = op.choice("mode", {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}, "DCR")
    blocks = g.reshape(x, (batch, channels, height // side, side, width // side, side))
    shape = (batch, channels * side**2, height // side, width // side)
    return g.reshape(g.transpose(blocks, order), shape)
