"""Complex arithmetic and Fourier transforms, on pairs of nodes."""

import math
from collections.abc import Callable
from typing import Any

from .... import arrays as a
from .... import graph as g
from ....graph import Node
from ..values import Pair, as_pair, by_parts
from .table import Op, all_axes, complex_rule


def _pair(op: Op, value: Any) -> Pair:
    """A pair, a node or a number, in the result's precision."""
    if not isinstance(value, Pair | Node):
        return Pair(op.cast(value.real), op.cast(value.imag))
    return Pair(*map(op.cast, as_pair(value)))


def _is_real(value: Any) -> bool:
    return not isinstance(value, Pair | complex)


def _product(op: Op, times: Callable[[Node, Node], Node], first: Any, second: Any) -> Pair:
    x, y = _pair(op, first), _pair(op, second)
    if _is_real(second):
        return Pair(times(x.real, y.real), times(x.imag, y.real))
    if _is_real(first):
        return Pair(times(x.real, y.real), times(x.real, y.imag))
    return Pair(
        g.subtract(times(x.real, y.real), times(x.imag, y.imag)),
        g.add(times(x.real, y.imag), times(x.imag, y.real)),
    )


def _squared_length(x: Pair) -> Node:
    return g.add(a.square(x.real), a.square(x.imag))


@complex_rule("complex")
def _complex(op: Op, real: Node, imag: Node) -> Pair:
    return Pair(g.broadcast_to(real, op.shape), g.broadcast_to(imag, op.shape))


@complex_rule("polar")
def _polar(op: Op, length: Node, angle: Node) -> Pair:
    return Pair(*(g.multiply(length, g.apply(name, angle)) for name in ("cos", "sin")))


@complex_rule("ones ones_like new_ones")
def _ones(op: Op, _: Any) -> Any:
    ones = g.full(op.shape, 1, op.dtype)
    return as_pair(ones) if op.results[0].is_complex() else ones


@complex_rule("abs")
def _abs(op: Op, x: Pair) -> Node:
    return g.apply("sqrt", _squared_length(x))


@complex_rule("angle")
def _angle(op: Op, x: Pair) -> Node:
    return g.apply("arctan2", x.imag, x.real)


@complex_rule("sgn")
def _direction(op: Op, x: Pair) -> Any:
    length = _abs(op, x)
    return by_parts(lambda part: g.where(g.cast(length, g.BOOL), g.divide(part, length), 0), x)


@complex_rule("_conj_physical")
def _conjugate(op: Op, x: Pair) -> Pair:
    return Pair(x.real, g.apply("negative", x.imag))


@complex_rule("exp")
def _exp(op: Op, x: Pair) -> Pair:
    return _polar(op, g.apply("exp", x.real), x.imag)


@complex_rule("log")
def _log(op: Op, x: Pair) -> Pair:
    return Pair(g.apply("log", _abs(op, x)), _angle(op, x))


@complex_rule("pow sqrt")
def _power(op: Op, x: Any, exponent: Any = 0.5) -> Pair:
    x = _pair(op, x)
    if not isinstance(exponent, Pair | Node) and exponent == 2:
        return _product(op, g.multiply, x, x)
    if _is_real(exponent):
        length = g.apply("power", _abs(op, x), op.cast(exponent))
        return _polar(op, length, g.multiply(_angle(op, x), op.cast(exponent)))
    return _exp(op, _product(op, g.multiply, _log(op, x), exponent))


@complex_rule("add sub rsub")
def _add(op: Op, x: Any, other: Any, alpha: Any = 1) -> Any:
    x, other = (other, x) if op.name == "rsub" else (x, other)
    other = other if alpha == 1 else _product(op, g.multiply, other, alpha)
    return by_parts(g.add if op.name == "add" else g.subtract, _pair(op, x), _pair(op, other))


@complex_rule("mul")
def _multiply(op: Op, x: Any, other: Any) -> Pair:
    return _product(op, g.multiply, x, other)


@complex_rule("div")
def _divide(op: Op, x: Any, other: Any) -> Pair:
    if not _is_real(other):
        other = _pair(op, other)
        x, other = _product(op, g.multiply, x, _conjugate(op, other)), _squared_length(other)
    return _product(op, g.divide, x, other)


@complex_rule("reciprocal")
def _reciprocal(op: Op, x: Pair) -> Pair:
    return _divide(op, 1, x)


@complex_rule("matmul mm bmm mv dot")
def _matmul(
    op: Op, x: Any, other: Any = None, mat2: Any = None, vec: Any = None, tensor: Any = None
) -> Pair:
    return _product(op, a.matmul, x, other or mat2 or vec or tensor)


def _scale(length: int, normalization: int) -> float:
    return (1, 1 / math.sqrt(length), 1 / length)[normalization]


def _transformed(x: Pair, axes: list[int], normalization: int, forward: bool) -> Pair:
    for axis in axes:
        scale = _scale(x.real.shape[axis], normalization)
        x = Pair(*(a.fft if forward else a.ifft)(*x, axis, scale=scale))
    return x


@complex_rule("_fft_c2c")
def _fft(op: Op, x: Pair, dim: list[int], normalization: int, forward: bool) -> Pair:
    return _transformed(x, dim, normalization, forward)


@complex_rule("_fft_r2c")
def _real_fft(op: Op, x: Node, dim: list[int], normalization: int, onesided: bool) -> Pair:
    *others, last = all_axes(x, dim)
    scale = _scale(x.shape[last], normalization)
    first = a.rfft(x, last, scale=scale) if onesided else a.fft(x, None, last, scale=scale)
    return _transformed(Pair(*first), others, normalization, forward=True)


@complex_rule("_fft_c2r")
def _to_real(op: Op, x: Pair, dim: list[int], normalization: int, last_dim_size: int) -> Node:
    x = _transformed(x, dim[:-1], normalization, forward=False)
    return a.irfft(*x, dim[-1], last_dim_size, _scale(last_dim_size, normalization))
