"""Ops on integers that stand for `(x - zero) * scale`."""

from typing import Any

import numpy as np

from .... import arrays
from .... import graph as g
from ....graph import Node
from ..files import dtype_of
from ..op import Op, rule
from .windows import convolve


def _spread(parameter: Node, x: Node, axis: int, block: int = 0) -> Node:
    """A scale or a zero is for all of `x`, for each place along an axis, or for each block."""
    if parameter.size == 1:
        return g.reshape(parameter, ())
    if block:
        return g.slice_along(arrays.repeat(parameter, block, axis), axis, 0, x.shape[axis])
    return arrays.along(parameter, axis, x.ndim) if parameter.ndim == 1 else parameter


def _centered(x: Node, zero: Node | None, axis: int, block: int = 0) -> Node:
    x = g.cast(x, g.INT32)
    return g.subtract(x, g.cast(_spread(zero, x, axis, block), g.INT32)) if zero else x


def _rounded(x: Node, zero: Node | None, dtype: Any) -> Node:
    x = g.apply("rint", x)
    x = g.add(x, g.cast(zero, x.dtype)) if zero else x
    return g.cast(arrays.clip(x, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


@rule("QuantizeLinear")
def _quantize(op: Op, x: Node, scale: Node, zero: Node | None = None) -> Node:
    how = (x, op.get("axis", 1), op.get("block_size", 0))
    dtype = dtype_of(op["output_dtype"]) if op.get("output_dtype") else np.dtype("u1")
    floats = dtype_of(op["precision"]) if op.get("precision") else scale.dtype
    ratio = g.divide(g.cast(x, floats), g.cast(_spread(scale, *how), floats))
    return _rounded(ratio, zero and _spread(zero, *how), zero.dtype if zero else dtype)


@rule("DequantizeLinear")
def _dequantize(op: Op, x: Node, scale: Node, zero: Node | None = None) -> Node:
    how = (op.get("axis", 1), op.get("block_size", 0))
    result = g.multiply(g.cast(_centered(x, zero, *how), scale.dtype), _spread(scale, x, *how))
    return g.cast(result, dtype_of(op["output_dtype"])) if op.get("output_dtype") else result


@rule("MatMulInteger")
def _matmul(
    op: Op, a: Node, b: Node, a_zero: Node | None = None, b_zero: Node | None = None
) -> Node:
    return arrays.matmul(_centered(a, a_zero, -2), _centered(b, b_zero, -1))


@rule("ConvInteger")
def _conv(op: Op, x: Node, w: Node, x_zero: Node | None = None, w_zero: Node | None = None) -> Node:
    return convolve(op, _centered(x, x_zero, 1), _centered(w, w_zero, 0))


@rule("QLinearMatMul")
def _scaled_matmul(op: Op, *inputs: Node) -> Node:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    sums = _matmul(op, a, b, a_zero, b_zero)
    factor = g.multiply(_spread(a_scale, a, -2), _spread(b_scale, sums, -1))
    return _requantized(sums, factor, _spread(scale, sums, -2), _spread(zero, sums, -2))


@rule("QLinearConv")
def _scaled_conv(op: Op, *inputs: Node) -> Node:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    sums = convolve(op, _centered(x, x_zero, 1), _centered(w, w_zero, 0), *bias)
    factor = g.multiply(_spread(x_scale, x, 1), _spread(w_scale, sums, 1))
    return _requantized(sums, factor, _spread(scale, sums, 1), _spread(zero, sums, 1))


def _requantized(sums: Node, factor: Node, scale: Node, zero: Node) -> Node:
    return _rounded(
        g.multiply(g.cast(sums, scale.dtype), g.divide(factor, scale)), zero, zero.dtype
    )
