"""Functions of single elements."""

import math
from collections.abc import Callable
from typing import Any

import torch

from .... import arrays as a
from .... import graph as g
from ....graph import Node
from ..values import rounded_to
from .table import Op, linear_rule, rule

_SAME = "sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sigmoid sin cos tan sinh cosh tanh"
_SAME += " erf erfc lgamma"
_INVERSES = "asin acos atan asinh acosh atanh"
_SCALARS = {name: name for name in _SAME.split()} | {"bitwise_not": "invert"}
_SCALARS |= {name: f"arc{name[1:]}" for name in _INVERSES.split()}

_OF_ONE: dict[str, Callable[[Node], Node]] = {
    "abs": lambda x: g.apply("absolute", x),
    "reciprocal": lambda x: g.divide(1, x),
    "relu": a.relu,
    "relu6": lambda x: a.clip(x, 0, 6),
    "selu": a.selu,
    "silu": a.silu,
    "mish": a.mish,
    "hardsigmoid": a.hardsigmoid,
    "hardswish": a.hardswish,
    "log_sigmoid": a.log_sigmoid,
    "log_sigmoid_forward": a.log_sigmoid,
    "frac": lambda x: g.subtract(x, g.apply("trunc", x)),
    "angle": lambda x: g.where(_less(x, 0), math.pi, g.where(a.isnan(x), x, 0)),
}

_OF_TWO = {
    "maximum": "maximum",
    "minimum": "minimum",
    "atan2": "arctan2",
    "copysign": "copysign",
    "bitwise_and": "bitwise_and",
    "bitwise_or": "bitwise_or",
    "bitwise_xor": "bitwise_xor",
    "bitwise_left_shift": "left_shift",
    "bitwise_right_shift": "right_shift",
    "__lshift__": "left_shift",
    "__rshift__": "right_shift",
}

_COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"}
_MIRRORED = {"gt": "less", "ge": "less_equal"}


def _less(x: g.Operand, y: g.Operand) -> Node:
    return g.apply("less", x, y)


@rule(" ".join(_SCALARS))
def _scalar(op: Op, x: Node) -> Node:
    return g.apply(_SCALARS[op.name], op.cast(x))


@rule(" ".join(_OF_ONE))
def _of_one(op: Op, x: Node) -> Node:
    return _OF_ONE[op.name](op.cast(x))


@rule(" ".join(_OF_TWO))
def _of_two(op: Op, x: Any, other: Any) -> Node:
    return g.apply(_OF_TWO[op.name], op.cast(x), op.cast(other))


@rule(" ".join([*_COMPARISONS, *_MIRRORED]))
def _compare(op: Op, x: Any, other: Any) -> Node:
    # Halves are equal if they round alike, as a stored 0.1 and the number do.
    x, other = (rounded_to(op.cast(each, op.promoted), op.torchs_promoted) for each in (x, other))
    if op.name in _MIRRORED:
        return g.apply(_MIRRORED[op.name], other, x)
    return g.apply(_COMPARISONS[op.name], x, other)


@linear_rule("neg")
def _negative(op: Op, x: Node) -> Node:
    return g.apply("negative", x)


@rule("sign sgn")
def _sign(op: Op, x: Node) -> Node:
    return x if x.dtype == g.BOOL else a.sign(x)


@rule("floor ceil trunc round")
def _round(op: Op, x: Node, decimals: int = 0) -> Node:
    name, factor = op.name.replace("round", "rint"), 10.0 ** abs(decimals)
    if x.dtype.kind != "f":
        return x
    if not decimals:
        return g.apply(name, x)
    there, back = (g.multiply, g.divide) if decimals > 0 else (g.divide, g.multiply)
    return back(g.apply(name, there(x, factor)), factor)


@rule("isnan isinf isfinite")
def _classify(op: Op, x: Node) -> Node:
    if x.dtype.kind != "f":
        return g.full(x.shape, op.name == "isfinite", g.BOOL)
    return {"isnan": a.isnan, "isinf": a.isinf, "isfinite": a.isfinite}[op.name](x)


@rule("signbit")
def _signbit(op: Op, x: Node) -> Node:
    return _less(g.apply("copysign", 1, x) if x.dtype.kind == "f" else x, 0)


@rule("logical_not")
def _not(op: Op, x: Node) -> Node:
    return g.apply("invert", op.cast(x))


@rule("logical_and logical_or logical_xor")
def _logical(op: Op, x: Node, other: Node) -> Node:
    return g.apply(op.name.replace("logical", "bitwise"), op.cast(x), op.cast(other))


@rule("mul")
def _multiply(op: Op, x: Any, other: Any) -> Node:
    return g.apply("bitwise_and" if op.dtype == g.BOOL else "multiply", op.cast(x), op.cast(other))


@rule("add sub rsub")
def _add(op: Op, x: Any, other: Any, alpha: float = 1) -> Node:
    x, other = (other, x) if op.name == "rsub" else (x, other)
    other = op.cast(other) if alpha == 1 else _multiply(op, other, alpha)
    if op.name != "add":
        return g.subtract(op.cast(x), other)
    return g.apply("bitwise_or" if op.dtype == g.BOOL else "add", op.cast(x), other)


@rule("div floor_divide remainder fmod")
def _divide(op: Op, x: Any, other: Any, rounding_mode: str | None = None) -> Node:
    x, other = op.cast(x), op.cast(other)
    if rounding_mode == "trunc":
        result = a.truncated_divide(x, other)
    else:
        name = "floor_divide" if rounding_mode else "divide" if op.name == "div" else op.name
        result = g.apply(name, x, other)
    if op.dtype.kind == "f":
        return result
    return g.check(result, g.apply("not_equal", other, 0), "an integer is divided by zero")


@rule("pow")
def _power(op: Op, x: Any, exponent: Any) -> Node:
    if op.dtype == g.BOOL:
        return a.either(op.cast(x), g.apply("invert", op.cast(exponent)))
    return a.power(op.cast(x), op.cast(exponent) if isinstance(exponent, Node) else exponent)


@rule("logaddexp")
def _logaddexp(op: Op, x: Node, other: Node) -> Node:
    return a.logaddexp(op.cast(x), op.cast(other))


@rule("hypot")
def _hypot(op: Op, x: Node, other: Node) -> Node:
    x, other = (g.apply("absolute", op.cast(each)) for each in (x, other))
    large, small = g.apply("maximum", x, other), g.apply("minimum", x, other)
    ratio = g.where(g.apply("equal", large, small), 1, g.divide(small, large))
    return g.multiply(large, g.apply("sqrt", g.add(a.square(ratio), 1)))


@rule("fmax fmin")
def _ignoring_nan(op: Op, x: Node, other: Node) -> Node:
    x, other = op.cast(x), op.cast(other)
    keeps_x = g.apply("less_equal", *((other, x) if op.name == "fmax" else (x, other)))
    return g.where(a.either(keeps_x, g.apply("not_equal", other, other)), x, other)


@rule("clamp clamp_min clamp_max")
def _clamp(op: Op, x: Node, min: Any = None, max: Any = None) -> Node:
    return a.clip(op.cast(x), *(None if each is None else op.cast(each) for each in (min, max)))


@rule("hardtanh")
def _hardtanh(op: Op, x: Node, min_val: float, max_val: float) -> Node:
    return _clamp(op, x, min_val, max_val)


@linear_rule("where")
def _where(op: Op, condition: Node, self: Any, other: Any) -> Node:
    return g.where(g.cast(condition, g.BOOL), op.cast(self), op.cast(other))


@linear_rule("masked_fill")
def _masked_fill(op: Op, x: Node, mask: Node, value: Any) -> Node:
    return _where(op, mask, value, x)


@rule("nan_to_num")
def _nan_to_num(op: Op, x: Node, nan: Any, posinf: Any, neginf: Any) -> Node:
    if x.dtype.kind != "f":
        return x
    top, result = torch.finfo(op.results[0].dtype).max, g.where(a.isnan(x), nan or 0, x)
    result = g.where(g.apply("equal", x, math.inf), top if posinf is None else posinf, result)
    return g.where(g.apply("equal", x, -math.inf), -top if neginf is None else neginf, result)


@rule("lerp")
def _lerp(op: Op, x: Node, end: Node, weight: Any) -> Node:
    x, end, weight = op.cast(x), op.cast(end), op.cast(weight)
    is_small = _less(g.apply("absolute", weight), 0.5)
    step = g.multiply(g.where(is_small, weight, g.subtract(weight, 1)), g.subtract(end, x))
    return g.add(g.where(is_small, x, end), step)


@rule("addcmul addcdiv")
def _add_product(op: Op, x: Node, tensor1: Node, tensor2: Node, value: float) -> Node:
    combine = g.multiply if op.name == "addcmul" else g.divide
    first = op.cast(tensor1) if value == 1 else _multiply(op, tensor1, value)
    return g.add(op.cast(x), combine(first, op.cast(tensor2)))


@rule("elu")
def _elu(op: Op, x: Node, alpha: float, scale: float, input_scale: float) -> Node:
    return a.elu(x, alpha, scale, input_scale)


@rule("celu")
def _celu(op: Op, x: Node, alpha: float) -> Node:
    return a.celu(x, alpha)


@rule("gelu")
def _gelu(op: Op, x: Node, approximate: str) -> Node:
    return a.gelu(x, approximate=approximate == "tanh")


@rule("leaky_relu")
def _leaky_relu(op: Op, x: Node, negative_slope: float) -> Node:
    return a.leaky_relu(x, negative_slope)


@rule("_prelu_kernel")
def _prelu(op: Op, x: Node, weight: Node) -> Node:
    return a.leaky_relu(x, weight)


@rule("softplus")
def _softplus(op: Op, x: Node, beta: float, threshold: float) -> Node:
    return a.softplus(x, beta, threshold)


@rule("threshold")
def _threshold(op: Op, x: Node, threshold: float, value: float) -> Node:
    return g.where(g.apply("less_equal", x, op.cast(threshold)), op.cast(value), x)


@rule("glu")
def _glu(op: Op, x: Node, dim: int) -> Node:
    value, gate = a.split(x, [x.shape[dim] // 2] * 2, dim)
    return g.multiply(value, g.apply("sigmoid", gate))
