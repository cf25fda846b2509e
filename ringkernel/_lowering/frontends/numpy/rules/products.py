"""Products of vectors and matrices, and their diagonals."""

import functools
import string
from collections.abc import Callable
from typing import Any

import numpy as np

from ....._core.code import require
from .... import graph as g
from ....arrays import products, shapes
from ....graph import Node
from ..traced import Parts, Traced, ask, call, parts_as, rule
from .mirror import each_part, mirrors, named, target_of


def _own_parts(x: Traced, dtype: Any) -> Parts:
    """A real factor stays real, which halves the work."""
    return parts_as(x, dtype)[: len(x.parts)]


def _product(product: Callable[[Node, Node], Node], model: Any, a: Any, b: Any) -> Parts:
    left, right = (_own_parts(each, model.dtype) for each in (a, b))
    if not left[1:] or not right[1:]:
        return tuple(product(x, y) for x in left for y in right)
    real = g.subtract(product(left[0], right[0]), product(left[1], right[1]))
    return real, g.add(product(left[0], right[1]), product(left[1], right[0]))


@mirrors(np.matmul, *named("matmul", np.linalg), data="a b")
def _matmul(model: Any, a: Traced, b: Traced, /, out: Any = None, *, dtype: Any = None) -> Parts:
    return _product(products.matmul, model, a, b)


def _summed(model: Any, a: Traced, b: Traced, left: list[int], right: list[int]) -> Parts:
    """Over pairs of axes, as `tensordot`."""
    first = list(string.ascii_lowercase[: a.ndim])
    second = list(string.ascii_uppercase[: b.ndim])
    for one, other in zip(left, right, strict=True):
        second[other] = first[one]
    kept = [label for label in (*first, *second) if (label in first) != (label in second)]
    equation = f"{''.join(first)},{''.join(second)}->{''.join(kept)}"
    return _product(functools.partial(products.einsum, equation), model, a, b)


@mirrors(np.dot, data="a b")
def _dot(model: Any, a: Traced, b: Traced, out: Any = None) -> Parts:
    if not a.ndim or not b.ndim:
        return _summed(model, a, b, [], [])
    return _summed(model, a, b, [-1], [-min(b.ndim, 2)])


@mirrors(np.inner, data="a b")
def _inner(model: Any, a: Traced, b: Traced, /) -> Parts:
    axes = [-1] if a.ndim and b.ndim else []
    return _summed(model, a, b, axes, axes)


def _conjugate(a: Any) -> Any:
    return np.conj(a) if a.dtype.kind == "c" else a


@mirrors(np.vdot, data="a b")
def _vdot(model: Any, a: Any, b: Any, /) -> Parts:
    return _product(products.matmul, model, _conjugate(np.ravel(a)), np.ravel(b))


@mirrors(*named("vecdot"), *named("vecdot", np.linalg), data="a b")
def _vecdot(model: Any, a: Any, b: Any, /, *, axis: int = -1) -> Parts:
    a, b = np.moveaxis(_conjugate(a), axis, -1), np.moveaxis(b, axis, -1)
    return _product(functools.partial(products.einsum, "...i,...i"), model, a, b)


@mirrors(*named("matvec"), data="a b")
def _matvec(model: Any, a: Any, b: Any, /) -> Parts:
    return _product(functools.partial(products.einsum, "...ij,...j->...i"), model, a, b)


@mirrors(*named("vecmat"), data="a b")
def _vecmat(model: Any, a: Any, b: Any, /) -> Parts:
    return _product(functools.partial(products.einsum, "...i,...ij->...j"), model, _conjugate(a), b)


@mirrors(np.outer, *named("outer", np.linalg), data="a b")
def _outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


@mirrors(np.tensordot, data="a b")
def _tensordot(model: Any, a: Traced, b: Traced, axes: Any = 2) -> Parts:
    if isinstance(axes, int | np.integer):
        return _summed(model, a, b, list(range(-axes, 0)), list(range(axes)))
    left, right = (np.atleast_1d(each).tolist() for each in axes)
    return _summed(model, a, b, left, right)


@mirrors(np.einsum, data="operands")
def _einsum(
    model: Any,
    subscripts: str,
    /,
    *operands: Traced,
    out: Any = None,
    dtype: Any = None,
    optimize: Any = False,
) -> Parts:
    require(isinstance(subscripts, str), "np.einsum takes its subscripts as a string")

    def expanded(chosen: list[Node], rest: tuple[Traced, ...]) -> Any:
        """It is linear in each operand, so a complex one is its two parts in turn."""
        if not rest:
            return Traced.of(products.einsum(subscripts, *chosen))
        parts = _own_parts(rest[0], model.dtype)
        real, *imaginary = (expanded([*chosen, part], rest[1:]) for part in parts)
        return real + 1j * imaginary[0] if imaginary else real

    return parts_as(expanded([], operands), model.dtype)


@mirrors(np.kron, data="a b")
def _kron(model: Any, a: Any, b: Any) -> Any:
    left, right = ((*[1] * (np.ndim(model) - x.ndim), *x.shape) for x in (a, b))
    a, b = (Traced.of(*parts_as(x, model.dtype)) for x in (a, b))
    a = a.reshape([n for length in left for n in (length, 1)])
    b = b.reshape([n for length in right for n in (1, length)])
    return (a * b).reshape(np.shape(model))


@mirrors(np.cross, *named("cross", np.linalg), data="a b")
def _cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = np.moveaxis(a, axisa, -1), np.moveaxis(b, axisb, -1)
    if a.shape[-1] == b.shape[-1] == 2:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    a, b = (np.pad(x, [*[(0, 0)] * (x.ndim - 1), (0, 3 - x.shape[-1])]) for x in (a, b))
    following, last = ((Traced.of(g.iota(3)) + step) % 3 for step in (1, 2))
    turned = [_turned(x, places) for x in (a, b) for places in (following, last)]
    return np.moveaxis(turned[0] * turned[3] - turned[1] * turned[2], -1, axisc)


def _turned(x: Any, places: Any) -> Any:
    """`x[..., places]` for three elements, by selects, which fuse."""
    return np.where(places == 0, x[..., :1], np.where(places == 1, x[..., 1:2], x[..., 2:]))


@mirrors(np.trace)
def _trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1, dtype)


@mirrors(np.diag, np.diagflat, data="v")
def _diag(model: Any, v: Any, k: int = 0) -> Any:
    """The diagonal of a matrix is a view, and does not come here."""
    line: Any = np.pad(np.ravel(v), (0, abs(k)))
    on_it = shapes.eye(len(model), len(model), g.BOOL, int(k))
    return tuple(g.where(on_it, part, 0) for part in (line[:, None] if k > 0 else line).parts)


@rule(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> None:
    ask(np.fill_diagonal, a, val)
    length = min(target_of(a).shape)
    values: Any = np.resize(Traced.of(*parts_as(val, a.dtype)), length)
    if a.ndim > 2 or a.shape[0] != a.shape[1]:
        a[(np.arange(length),) * a.ndim] = values
    else:
        call(np.copyto, (a, values), {"where": Traced.of(shapes.eye(length, length, g.BOOL))})


def _triangle(function: Any, keep: Callable[[Node, int], Node]) -> None:
    @mirrors(function, data="m")
    def triangle(model: Any, m: Traced, k: int = 0) -> Parts:
        return each_part(keep, each_part(g.broadcast_to, m, model.shape), int(k))


_triangle(np.tril, shapes.tril)
_triangle(np.triu, shapes.triu)


@mirrors(np.vander, data="x")
def _vander(model: Any, x: Any, N: Any = None, increasing: bool = False) -> Any:
    columns = [np.ones_like(x, model.dtype)]
    for _ in range(model.shape[1] - 1):
        columns.append(columns[-1] * x)
    return np.stack(columns if increasing else columns[::-1], 1)
