"""Values, and the functions that make one from another. Weights have PyTorch's shapes."""

import itertools
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._compiled.weights import on_the_host
from .._core.convert import Array, to_array
from .._core.errors import MessageError
from .._core.types import to_shape

FLOAT32 = np.dtype("f4")
GATES = {"linear": 1, "lstm": 4, "gru": 3}

_serials = itertools.count()


@dataclass(frozen=True, eq=False)
class Weight:
    array: Array
    key: str | None = None  # Without one, it is named for its layer or cannot be replaced.


class Value:
    """A vector that a network works out for each row of its input.

    `+`, `-`, `*` and `/` combine it with a number, an array or another value.
    """

    __array_ufunc__ = None  # So that `array * value` comes here.

    def __init__(
        self,
        kind: str,
        inputs: tuple["Value", ...],
        width: int,
        weights: Mapping[str, Weight] | None = None,
        number: float = 0.0,
    ) -> None:
        self._kind, self._inputs, self._width = kind, inputs, width
        self._weights, self._number = dict(weights or {}), number
        self._serial = next(_serials)  # Later than those of its inputs.

    @property
    def width(self) -> int:
        return self._width

    def __add__(self, other: Any) -> "Value":
        return combine("+", self, other)

    def __radd__(self, other: Any) -> "Value":
        return combine("+", other, self)

    def __sub__(self, other: Any) -> "Value":
        return combine("-", self, other)

    def __rsub__(self, other: Any) -> "Value":
        return combine("-", other, self)

    def __mul__(self, other: Any) -> "Value":
        return combine("*", self, other)

    def __rmul__(self, other: Any) -> "Value":
        return combine("*", other, self)

    def __truediv__(self, other: Any) -> "Value":
        return combine("/", self, other)

    def __rtruediv__(self, other: Any) -> "Value":
        return combine("/", other, self)

    def __neg__(self) -> "Value":
        return combine("*", self, -1)

    def __repr__(self) -> str:
        return f"<Value of width {self._width}, from {self._kind}>"


class Input(Value):
    """A network's request. Each row along the last axis is one sample, or one step in time."""

    def __init__(self, shape: int | tuple[int, ...]) -> None:
        self._shape = to_shape(shape, "a network's input")
        if not self._shape:
            raise MessageError("a network's input needs at least one axis")
        super().__init__("input", (), self._shape[-1])


def as_floats(given: Any, what: str, shape: tuple[int, ...] | None = None) -> Array:
    """Of a PyTorch tensor too. It may be a view of what is given."""
    given = on_the_host(given)
    if shape is None:
        try:
            shape = np.shape(given)
        except ValueError as error:
            raise MessageError(f"{what} must be an array: {error}") from None
    return to_array(FLOAT32, given, what, shape)


def _weights(
    kind: str, name: str | None, **given: tuple[Any, tuple[int, ...]]
) -> dict[str, Weight]:
    """From the value and the shape of each. Those that are None are left out."""
    if name is not None and not isinstance(name, str):
        raise TypeError(f"{kind}: `name` must be a str, not {name!r}")
    weights = {}
    for role, (value, shape) in given.items():
        key = None if name is None else f"{name}.{role}"
        what = f"{kind}: `{role}`"
        if isinstance(value, Weight):
            weights[role] = Weight(to_array(FLOAT32, value.array, what, shape), value.key)
        elif value is not None:
            weights[role] = Weight(as_floats(value, what, shape).copy(), key)
    return weights


def _width(x: Any, kind: str) -> int:
    if not isinstance(x, Value):
        raise TypeError(f"{kind} takes a Value, such as rk.nn.Input(64), not {type(x).__name__}")
    return x.width


def _rows(matrix: Any, what: str, gates: int = 1) -> int:
    shape = (matrix.array if isinstance(matrix, Weight) else as_floats(matrix, what)).shape
    if len(shape) != 2 or not shape[0] or shape[0] % gates:
        each = f", with {gates} rows for each unit" * (gates > 1)
        raise MessageError(f"{what} must be a matrix{each}, not of shape {list(shape)}")
    return int(shape[0])


def _eps(eps: Any, kind: str) -> float:
    if not isinstance(eps, numbers.Real) or not 0 <= float(eps) < math.inf:
        raise MessageError(f"{kind}: `eps` must be zero or more, not {eps!r}")
    return float(eps)


def combine(symbol: str, left: Any, right: Any) -> Value:
    def value_of(side: Any) -> Value:
        if isinstance(side, numbers.Real):
            return Value("number", (), 1, number=float(as_floats(side, "a number", ())))
        if not isinstance(side, Value):
            weight = (
                side if isinstance(side, Weight) else Weight(as_floats(side, "an operand").copy())
            )
            if math.prod(weight.array.shape[:-1]) != 1 or not weight.array.size:
                raise MessageError(f"an operand must be one row, not {list(weight.array.shape)}")
            return Value("constant", (), weight.array.size, {"": weight})
        return side

    sides = value_of(left), value_of(right)
    width = max(side.width for side in sides)
    if any(side.width not in (1, width) for side in sides):
        raise MessageError(f"cannot combine widths {sides[0].width} {symbol} {sides[1].width}")
    return Value(symbol, sides, width)


def linear(x: Value, weight: Any, bias: Any = None, *, name: str | None = None) -> Value:
    """`weight @ x + bias`. With a `name`, the weights are "NAME.weight" and "NAME.bias"."""
    columns, rows = _width(x, "linear"), _rows(weight, "linear: `weight`")
    weights = _weights("linear", name, weight=(weight, (rows, columns)), bias=(bias, (rows,)))
    return Value("linear", (x,), rows, weights)


def _recurrent(kind: str, x: Value, name: str | None, *given: Any) -> Value:
    columns, rows = _width(x, kind), _rows(given[0], f"{kind}: `weight_ih`", GATES[kind])
    _rows(given[1], f"{kind}: `weight_hh`")
    units = rows // GATES[kind]
    shapes = {"weight_ih": (rows, columns), "weight_hh": (rows, units)}
    shapes_and_biases = shapes | {"bias_ih": (rows,), "bias_hh": (rows,)}
    pairs = zip(shapes_and_biases.items(), given, strict=True)
    weights = _weights(kind, name, **{role: (value, shape) for (role, shape), value in pairs})
    return Value(kind, (x,), units, weights)


def lstm(
    x: Value,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    *,
    name: str | None = None,
) -> Value:
    """One layer, whose gates are in the order input, forget, cell, output."""
    return _recurrent("lstm", x, name, weight_ih, weight_hh, bias_ih, bias_hh)


def gru(
    x: Value,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    *,
    name: str | None = None,
) -> Value:
    """One layer, whose gates are in the order reset, update, new."""
    return _recurrent("gru", x, name, weight_ih, weight_hh, bias_ih, bias_hh)


def _same_width(
    kind: str, x: Value, name: str | None = None, eps: Any = 0, **vectors: Any
) -> Value:
    width = _width(x, kind)
    weights = _weights(kind, name, **{role: (given, (width,)) for role, given in vectors.items()})
    return Value(kind, (x,), width, weights, _eps(eps, kind))


def relu(x: Value) -> Value:
    return _same_width("relu", x)


def gelu(x: Value, *, approximate: str = "none") -> Value:
    """`approximate` is "none" or "tanh", as in PyTorch."""
    if approximate not in ("none", "tanh"):
        raise MessageError(f"gelu: `approximate` must be 'none' or 'tanh', not {approximate!r}")
    return _same_width("gelu" if approximate == "none" else "gelu_tanh", x)


def sigmoid(x: Value) -> Value:
    return _same_width("sigmoid", x)


def tanh(x: Value) -> Value:
    return _same_width("tanh", x)


def softmax(x: Value) -> Value:
    return _same_width("softmax", x)


def layer_norm(
    x: Value, weight: Any = None, bias: Any = None, *, eps: float = 1e-5, name: str | None = None
) -> Value:
    return _same_width("layer_norm", x, name, eps, weight=weight, bias=bias)


def rms_norm(x: Value, weight: Any = None, *, eps: float = 1e-5, name: str | None = None) -> Value:
    return _same_width("rms_norm", x, name, eps, weight=weight)


def batch_norm(
    x: Value,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    *,
    eps: float = 1e-5,
    name: str | None = None,
) -> Value:
    """As in evaluation, with each element a channel."""
    if running_mean is None or running_var is None:
        raise MessageError("batch_norm needs `running_mean` and `running_var`")
    vectors = {"running_mean": running_mean, "running_var": running_var}
    return _same_width("batch_norm", x, name, eps, **vectors, weight=weight, bias=bias)
