"""Elementwise ops, in float32 or float16. `out` may be an input."""

import numbers
from typing import Any

from .._device.buffers import Buffer
from ._op import Op, choice, real
from ._program import Operand, Program, pieces
from ._routines import THREADS, find

_IN_PART = 16 * THREADS


def add(a: Any, b: Any, out: Any) -> Op:
    """`b` is a number, or has the shape of `a` or of its last axes."""
    return _binary("add", "sum_t", a, b, out)


def multiply(a: Any, b: Any, out: Any) -> Op:
    """`b` is a number, or has the shape of `a` or of its last axes."""
    return _binary("multiply", "product_t", a, b, out)


def relu(x: Any, out: Any) -> Op:
    return Op("relu", _plan_unary, {"x": x, "out": out}, "relu")


def sigmoid(x: Any, out: Any) -> Op:
    return Op("sigmoid", _plan_unary, {"x": x, "out": out}, "sigmoid")


def gelu(x: Any, out: Any, *, approximate: str = "none") -> Op:
    """`approximate` is "none" or "tanh", as in PyTorch."""
    is_exact = choice(approximate, ("none", "tanh"), "gelu", "approximate") == "none"
    return Op("gelu", _plan_unary, {"x": x, "out": out}, "gelu" if is_exact else "gelu_tanh")


def _binary(name: str, operation: str, a: Any, b: Any, out: Any) -> Op:
    if type(b) is not Buffer and isinstance(b, numbers.Real):
        number = real(b, name, "b").hex()  # As a cache key, -0.0 would be 0.0.
        return Op(name, _plan_with_number, {"a": a, "out": out}, number, operation)
    return Op(name, _plan_binary, {"a": a, "b": b, "out": out}, operation)


def _check(program: Program, x: Operand, out: Operand, *others: Operand) -> None:
    program.check_dtype(x)
    program.check(x.dtype, x.shape, out)
    program.writes(out, or_over=[x, *others])


def _plan_unary(program: Program, x: Operand, out: Operand, function: str) -> None:
    _check(program, x, out)
    program.run(find("unary", x.dtype, function), pieces(x.size, _IN_PART), x, out, x.size)


def _plan_binary(program: Program, a: Operand, b: Operand, out: Operand, operation: str) -> None:
    _check(program, a, out, b)
    program.check(a.dtype, a.shape[max(0, len(a.shape) - len(b.shape)) :], b)
    routine = find("binary", a.dtype, operation)
    program.run(routine, pieces(a.size, _IN_PART), a, b, out, a.size, b.size)


def _plan_with_number(program: Program, a: Operand, out: Operand, b: str, operation: str) -> None:
    _check(program, a, out)
    routine = find("with_number", a.dtype, operation)
    program.run(routine, pieces(a.size, _IN_PART), a, float.fromhex(b), out, a.size)
