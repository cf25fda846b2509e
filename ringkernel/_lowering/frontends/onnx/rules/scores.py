"""What the models of ONNX-ML share: rows of features going in, and scores coming out."""

import math
from collections.abc import Callable

from ....._core.code import require
from .... import arrays
from .... import graph as g
from ....graph import Node
from ..op import Op


def as_rows(x: Node) -> Node:
    """As floats, which are float64 only if they were."""
    require(x.ndim in (1, 2), f"its input must be [rows, features], not {list(x.shape)}")
    rows = x if x.ndim == 2 else g.expand_dims(x, 0)
    return rows if x.dtype.kind == "f" else g.cast(rows, g.FLOAT32)


def _softmax_of_nonzero(x: Node) -> Node:
    powers = g.apply("exp", g.subtract(x, g.reduce("maximum", x, [1], True)))
    powers = g.where(g.apply("less_equal", g.apply("absolute", x), 1e-7), 0, powers)
    return g.divide(powers, arrays.sum_of(powers, [1], True))


def _probit(x: Node) -> Node:
    """By Winitzki's approximation to the inverse of erf, which is what runtimes use."""
    a, y = 0.147, g.subtract(g.multiply(x, 2), 1)
    log = g.apply("log", g.multiply(g.subtract(1, y), g.add(1, y)))
    middle = g.add(g.multiply(log, 0.5), 2 / (math.pi * a))
    root = g.apply("sqrt", g.subtract(arrays.square(middle), g.divide(log, a)))
    return g.apply("copysign", g.apply("sqrt", g.multiply(g.subtract(root, middle), 2)), y)


_TRANSFORMS: dict[str, Callable[[Node], Node]] = {
    "NONE": lambda x: x,
    "SOFTMAX": arrays.softmax,
    "LOGISTIC": lambda x: g.apply("sigmoid", x),
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}


def transformed(op: Op, scores: Node) -> Node:
    """The newest op numbers the transforms, in that order."""
    meanings = _TRANSFORMS | dict(enumerate(_TRANSFORMS.values()))
    transform: Callable[[Node], Node] = op.choice("post_transform", meanings)
    return transform(scores)


def for_both_classes(op: Op, score: Node, *, is_probability: bool) -> Node:
    """From the second class's score, as [rows, 1]. ONNX Runtime takes no softmax of those."""
    other = g.subtract(1, score) if is_probability else g.apply("negative", score)
    both = g.concatenate([other, score], 1)
    return both if op["post_transform"] in ("SOFTMAX", "SOFTMAX_ZERO") else transformed(op, both)
