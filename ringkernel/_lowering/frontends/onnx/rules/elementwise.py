"""Functions of single elements."""

import functools
from collections.abc import Callable

import numpy as np

from ....._core.code import require
from .... import arrays
from .... import graph as g
from ....graph import Node
from ..files import dtype_of, half_of
from ..op import RULES, Op, rule

_SCALARS = {
    **{name: name.lower() for name in ("Add", "Ceil", "Cos", "Cosh", "Equal", "Exp", "Expm1")},
    **{name: name.lower() for name in ("Floor", "Less", "Log", "Log1p", "Sigmoid", "Sin", "Sinh")},
    **{name: name.lower() for name in ("Sqrt", "Tan", "Tanh")},
    **{f"A{name}": f"arc{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")},
    **{
        f"{kind}{name}": f"bitwise_{name.lower()}"
        for kind in ("", "Bitwise")
        for name in ("And", "Or", "Xor")
    },
    "Abs": "absolute",
    "BitwiseNot": "invert",
    "Erf": "erf",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Neg": "negative",
    "Not": "invert",
    "Round": "rint",
    "Sub": "subtract",
}

RULES.update(
    {
        "Celu": lambda op, x: arrays.celu(x, op["alpha"]),
        "Elu": lambda op, x: arrays.elu(x, op["alpha"]),
        "Greater": lambda op, a, b: g.apply("less", b, a),
        "GreaterOrEqual": lambda op, a, b: g.apply("less_equal", b, a),
        "HardSigmoid": lambda op, x: arrays.hardsigmoid(x, op["alpha"], op["beta"]),
        "HardSwish": lambda op, x: arrays.hardswish(x),
        "IsNaN": lambda op, x: arrays.isnan(x),
        "LeakyRelu": lambda op, x: arrays.leaky_relu(x, op["alpha"]),
        "Mish": lambda op, x: arrays.mish(x),
        "Mod": lambda op, a, b: g.apply("fmod" if op["fmod"] else "remainder", a, b),
        "PRelu": lambda op, x, slope: arrays.leaky_relu(x, slope),
        "Reciprocal": lambda op, x: g.divide(1, x),
        "Relu": lambda op, x: arrays.relu(x),
        "Selu": lambda op, x: arrays.selu(x, op["alpha"], op["gamma"]),
        "Sign": lambda op, x: arrays.sign(x, keeps_nan=True),
        "Softplus": lambda op, x: arrays.softplus(x, threshold=40.0),
        "Where": lambda op, condition, yes, no: g.where(condition, yes, no),
    }
)


@rule(*_SCALARS)
def _scalar(op: Op, *inputs: Node) -> Node:
    return g.apply(_SCALARS[op.name], *inputs)


@rule("Max", "Min", "Sum", "Mean")
def _of_many(op: Op, *inputs: Node) -> Node:
    name = {"Max": "maximum", "Min": "minimum"}.get(op.name, "add")
    combine: Callable[[Node, Node], Node] = functools.partial(g.apply, name)
    result = functools.reduce(combine, inputs)
    return g.divide(result, len(inputs)) if op.name == "Mean" else result


@rule("Div")
def _divide(op: Op, a: Node, b: Node) -> Node:
    if a.dtype.kind == "f":
        return g.divide(a, b)
    is_possible = g.apply("not_equal", b, 0)
    return g.check(arrays.truncated_divide(a, b), is_possible, "an integer is divided by zero")


@rule("Pow")
def _power(op: Op, x: Node, exponent: Node) -> Node:
    is_mixed = x.dtype.kind != "f" and exponent.dtype.kind == "f"
    dtype = g.FLOAT64 if is_mixed else x.dtype
    return g.cast(arrays.power(g.cast(x, dtype), g.cast(exponent, dtype)), x.dtype)


@rule("BitShift")
def _shift(op: Op, x: Node, count: Node) -> Node:
    return g.apply(op.choice("direction", {"LEFT": "left_shift", "RIGHT": "right_shift"}), x, count)


@rule("Clip")
def _clip(op: Op, x: Node, low: Node | None = None, high: Node | None = None) -> Node:
    if op.version < 11:
        return arrays.clip(x, op["min"], op["max"])
    return arrays.clip(x, low and g.reshape(low, ()), high and g.reshape(high, ()))


@rule("Gelu")
def _gelu(op: Op, x: Node) -> Node:
    return arrays.gelu(x, approximate=op.choice("approximate", {"none": False, "tanh": True}))


@rule("IsInf")
def _is_infinite(op: Op, x: Node) -> Node:
    wanted = ((np.inf, op["detect_positive"]), (-np.inf, op["detect_negative"]))
    tests = (g.apply("equal", x, value) for value, is_wanted in wanted if is_wanted)
    return functools.reduce(arrays.either, tests, g.full(x.shape, False, g.BOOL))


@rule("Cast")
def _cast(op: Op, x: Node) -> Node:
    x, half = g.cast(x, dtype_of(op["to"])), half_of(op["to"])
    return g.rounded(x, half) if half else x


@rule("CastLike")
def _cast_like(op: Op, x: Node, other: Node) -> Node:
    return g.cast(x, other.dtype)


@rule("Dropout")
def _dropout(
    op: Op, x: Node, ratio: Node | None = None, is_training: Node | None = None
) -> tuple[Node, Node]:
    if is_training is not None and op.number(is_training, "training_mode"):
        require(
            ratio is not None and not op.number(ratio, "ratio"),
            "it is random in training mode. Call the model's eval() before exporting it",
        )
    return x, g.full(x.shape, 1, g.BOOL if op.version >= 10 else x.dtype)
