"""`np.linalg`. As in NumPy, a matrix of any type is factored in double precision."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .... import arrays
from .... import graph as g
from ....arrays import linalg
from ..traced import Parts, Traced, as_traced, ask, call, cast_parts, fixed, like, rule
from .decompositions import singular_values


def _model(function: Callable[..., Any], a: Traced, *others: Any) -> Any:
    """What it gives for identity matrices, since those of zeros are singular."""
    eye = np.eye(*a.shape[-2:], dtype=a.dtype) if a.ndim > 1 else np.zeros((), a.dtype)
    return ask(function, np.broadcast_to(eye, a.shape), *others)


def _doubled(x: Traced, is_complex: bool = False) -> Parts:
    return cast_parts(x.parts, "c16" if is_complex or x.dtype.kind == "c" else "f8")


@rule(np.linalg.solve)
def _solve(a: Any, b: Any) -> Traced:
    a, b = as_traced(a), as_traced(b)
    model = _model(np.linalg.solve, a, b)
    matrix, sides = (_doubled(each, model.dtype.kind == "c") for each in (a, b))
    if is_vector := model.ndim < max(a.ndim, 2) or b.ndim == 1:
        sides = tuple(g.expand_dims(part, -1) for part in sides)
    shape = (*model.shape, 1) if is_vector else model.shape
    x = linalg.solve(
        tuple(g.broadcast_to(part, (*shape[:-1], shape[-2])) for part in matrix),
        tuple(g.broadcast_to(part, shape) for part in sides),
    )
    return like(model, tuple(g.reshape(part, model.shape) for part in x))


@rule(np.linalg.inv)
def _inv(a: Any) -> Traced:
    model = _model(np.linalg.inv, a := as_traced(a))
    eye = g.broadcast_to(arrays.eye(a.shape[-1], a.shape[-1], g.FLOAT64), a.shape)
    return like(model, linalg.solve(_doubled(a), _doubled(Traced.of(eye), a.dtype.kind == "c")))


@rule(np.linalg.det)
def _det(a: Any) -> Traced:
    return like(_model(np.linalg.det, a := as_traced(a)), linalg.determinant(_doubled(a)))


@rule(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    model = _model(np.linalg.slogdet, a := as_traced(a))
    sign, size = linalg.log_determinant(_doubled(a))
    return type(model)(like(model[0], sign), like(model[1], (size,)))


@rule(np.linalg.cholesky)
def _cholesky(a: Any, *, upper: Any = False) -> Traced:
    model, axis = _model(np.linalg.cholesky, a := as_traced(a)), -2 if fixed(upper) else -1
    # The transpose of a Hermitian matrix is its conjugate, so nothing needs conjugating.
    lower = linalg.cholesky(tuple(g.moveaxis(part, -1, axis) for part in _doubled(a)))
    return like(model, tuple(g.moveaxis(part, -1, axis) for part in lower))


@rule(np.linalg.matrix_power)
def _matrix_power(a: Any, n: Any) -> Any:
    a, n = as_traced(a), fixed(n, "the power of a matrix")
    model = _model(np.linalg.matrix_power, a, n)
    if n == 0:
        return like(model, (arrays.eye(a.shape[-1], a.shape[-1], g.FLOAT64),))
    result = a = _inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ a if bit == "1" else result @ result
    return result


@rule(np.linalg.multi_dot)
def _multi_dot(arrays: Any) -> Any:
    """In the order that takes the fewest products."""
    given = [as_traced(each) for each in arrays]
    ask(np.linalg.multi_dot, given)
    if len(given) == 2:
        return call(np.dot, given)
    sizes = [math.prod(given[0].shape[:-1]), *(each.shape[0] for each in given[1:])]
    sizes.append(math.prod(given[-1].shape[1:]))

    @functools.cache
    def best(start: int, stop: int) -> tuple[int, int]:
        """The products that these take, and where to cut them."""
        ends = sizes[start] * sizes[stop]
        cuts = range(start + 1, stop)
        costs = ((best(start, n)[0] + best(n, stop)[0] + ends * sizes[n], n) for n in cuts)
        return min(costs, default=(0, 0))

    def product(start: int, stop: int) -> Any:
        cut = best(start, stop)[1]
        return product(start, cut) @ product(cut, stop) if cut else given[start]

    return product(0, len(given))


def _norm_of(
    function: Callable[..., Any], x: Any, order: Any, axis: Any, keepdims: bool, is_matrix: bool
) -> Traced:
    model = ask(function, x, ord=order, axis=axis, keepdims=keepdims)
    axes = None if axis is None else np.atleast_1d(axis).tolist()
    parts = cast_parts(x.parts, np.result_type(x.dtype, model.dtype))
    if order in (None, "fro", "f") or (order == 2 and not is_matrix):
        squares = functools.reduce(g.add, map(arrays.square, parts))
        norms = g.apply("sqrt", arrays.sum_of(squares, axes))
    elif is_matrix and order in (2, -2, "nuc"):
        values = singular_values(np.moveaxis(x, axes or (0, 1), (-2, -1)))
        norms = (values.sum(-1) if order == "nuc" else values[..., 0 if order == 2 else -1]).node
    elif is_matrix:
        summed, compared = (axes or (0, 1))[:: 1 if abs(order) == 1 else -1]
        sums = arrays.sum_of(linalg.magnitude(parts), [summed], True)
        norms = arrays.vector_norm(sums, order * math.inf, [compared])
    else:
        norms = arrays.vector_norm(linalg.magnitude(parts), float(order), axes)
    if order == math.inf and not x.size:
        norms = g.full(norms.shape, 0, norms.dtype)
    return like(model, (g.reshape(norms, model.shape),))


@rule(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Traced:
    x, (order, axis, keepdims) = as_traced(x), fixed((ord, axis, keepdims))
    is_matrix = (x.ndim if axis is None else np.size(axis)) == 2
    return _norm_of(np.linalg.norm, x, order, axis, keepdims, is_matrix)


def _vector_norm(x: Any, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Traced:
    x, (order, axis, keepdims) = as_traced(x), fixed((ord, axis, keepdims))
    return _norm_of(np.linalg.vector_norm, x, order, axis, keepdims, False)


def _matrix_norm(x: Any, *, keepdims: Any = False, ord: Any = "fro") -> Traced:
    return _norm(x, ord, (-2, -1), keepdims)


if hasattr(np.linalg, "vector_norm"):
    rule(np.linalg.vector_norm)(_vector_norm)
    rule(np.linalg.matrix_norm)(_matrix_norm)
