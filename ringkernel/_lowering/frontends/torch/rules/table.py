"""The ways to lower an ATen op, by its name. All of its overloads share one.

A rule makes nodes. A rewrite calls other PyTorch ops, which are traced in turn. Both get the op's
first argument, and then those of the others that they name, or all of them as `given`.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import torch

from ....._core.code import RefusalError
from ....._core.types import DType
from .... import graph as g
from ....graph import Node, Shape
from ..values import Pair, Tensor, as_pair, dtype_of, tensors_in

Function = TypeVar("Function", bound=Callable[..., Any])
Lowering: TypeAlias = Callable[[Any, Mapping[str, Any]], Any]


class Op(NamedTuple):
    """One call, as PyTorch ran it on the examples."""

    name: str
    given: Mapping[str, Any]
    results: list[Tensor]

    @property
    def shape(self) -> Shape:
        return tuple(self.results[0].shape)

    @property
    def dtype(self) -> DType:
        return dtype_of(self.results[0].dtype)

    @property
    def promoted(self) -> DType:
        """The type in which its first two arguments meet."""
        return dtype_of(self.torchs_promoted)

    @property
    def torchs_promoted(self) -> Any:
        return torch.result_type(*list(self.given.values())[:2])

    def cast(self, value: Any, dtype: DType | None = None) -> Node:
        """A node or a number, in the result's type unless another is given."""
        dtype = self.dtype if dtype is None else dtype
        if isinstance(value, Node):
            return g.cast(value, dtype)
        with np.errstate(all="ignore"):
            return g.constant(np.array(value).astype(dtype))

    def is_complex(self) -> bool:
        given = list(self.given.values())
        has_number = any(isinstance(each, complex) for each in given)
        return has_number or any(x.is_complex() for x in tensors_in([given, self.results]))


REAL: dict[str, Lowering] = {}
COMPLEX: dict[str, Lowering] = {}
REWRITES: dict[str, Lowering] = {}


def _with_named_arguments(function: Callable[..., Any]) -> Lowering:
    names = list(inspect.signature(function).parameters)[2:]

    def call(context: Any, given: Mapping[str, Any]) -> Any:
        first, given = next(iter(given.values())), {**given, "given": given}
        return function(context, first, **{name: given[name] for name in names if name in given})

    return call


def _adder(table: dict[str, Lowering]) -> Callable[..., Callable[[Function], Function]]:
    def for_ops(names: str) -> Callable[[Function], Function]:
        def add(function: Function) -> Function:
            table.update(dict.fromkeys(names.split(), _with_named_arguments(function)))
            return function

        return add

    return for_ops


rule, complex_rule, rewrite = _adder(REAL), _adder(COMPLEX), _adder(REWRITES)


def linear_rule(names: str) -> Callable[[Function], Function]:
    """A rule that only moves or adds its floats, and so holds for each part of complex ones."""
    COMPLEX.update(dict.fromkeys(names.split(), _by_parts))
    return rule(names)


def _by_parts(op: Op, values: Mapping[str, Any]) -> Any:
    def part(n: int, name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [part(n, name, each) for each in value]
        if isinstance(value, Pair) or (isinstance(value, Node) and name not in _NOT_DATA):
            return as_pair(value)[n]
        is_number = isinstance(value, int | float | complex) and name in _NUMBERS
        return (value.real, value.imag)[n] if is_number else value

    sides = [
        REAL[op.name](op, {name: part(n, name, value) for name, value in values.items()})
        for n in (0, 1)
    ]
    real, imag = (side[0] if isinstance(side, list) else side for side in sides)
    return Pair(real, imag) if op.results[0].is_complex() else real


_NUMBERS = ("self", "other", "value", "fill_value", "s")
_NOT_DATA = ("condition", "index", "indices", "mask")


def lowered(op: Op, values: Mapping[str, Any]) -> Any:
    table = COMPLEX if op.is_complex() else REAL
    if op.name not in table:
        raise RefusalError("it is not supported for complex values. Use their parts")
    return table[op.name](op, values)


def has_rule(name: str, arguments: Any) -> bool:
    is_complex = any(x.is_complex() for x in tensors_in(arguments))
    return name in COMPLEX or (name in REAL and not is_complex)


def all_axes(x: Node, dim: Any) -> list[int]:
    """PyTorch's `dim`, where None and an empty list are all axes."""
    dims = [dim] if isinstance(dim, int) else list(dim or range(x.ndim))
    return [each % x.ndim for each in dims] if x.ndim else []


def with_an_axis(function: Function) -> Function:
    """PyTorch lets an op along an axis take single numbers, as arrays of one element."""

    @functools.wraps(function)
    def call(op: Op, x: Node, **others: Any) -> Any:
        if x.ndim:
            return function(op, x, **others)
        others = {
            name: g.reshape(each, (1,)) if isinstance(each, Node) and not each.ndim else each
            for name, each in others.items()
        }
        made = function(op, g.reshape(x, (1,)), **others)
        parts = made if isinstance(made, list) else [made]
        return [g.reshape(part, real.shape) for part, real in zip(parts, op.results, strict=False)]

    return call  # type: ignore[return-value]
