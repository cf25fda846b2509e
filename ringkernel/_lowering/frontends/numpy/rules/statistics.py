"""Means, variances and their like."""

import math
from typing import Any

import numpy as np

from ....._core.code import require
from .... import graph as g
from ..traced import Parts, Traced, as_traced, ask, fixed, like, parts_as, rule, shadow
from .mirror import mirrors
from .reductions import axes_of


def _inexact(a: Traced, dtype: Any) -> Any:
    dtype = np.dtype(dtype or (a.dtype if a.dtype.kind in "fc" else float))
    require(dtype.kind in "fc", "a mean in integers is not supported: convert the result")
    return Traced.of(*parts_as(a, np.result_type(dtype, 1j) if a.dtype.kind == "c" else dtype))


def _count(a: Any, axis: Any, where: Any) -> Any:
    """With the axes kept."""
    if where is True:
        return math.prod(a.shape[each] for each in axes_of(axis, a.ndim))
    counted = np.broadcast_to(as_traced(where), a.shape)
    return np.sum(counted, axis, keepdims=True).astype(a.parts[0].dtype)


def _divided(x: Any, count: Any) -> Any:
    """Without a division where a product is exact."""
    is_power = not isinstance(count, Traced) and math.frexp(count)[0] == 0.5
    return x * (1 / count) if is_power else np.divide(x, count)


def _mean_of(a: Any, axis: Any, where: Any) -> Any:
    return _divided(np.sum(a, axis, keepdims=True, where=where), _count(a, axis, where))


def _squared(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def _counted(a: Any, where: Any, skips_nan: bool) -> Any:
    if not skips_nan:
        return where
    return ~np.isnan(a) if where is True else ~np.isnan(a) & where


def _averaging(function: Any, skips_nan: bool) -> None:
    @mirrors(function, raw="where")
    def mean(
        model: Any,
        a: Traced,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        *,
        where: Any = True,
    ) -> Any:
        x = _inexact(a, dtype)
        return _mean_of(x, axis, _counted(x, where, skips_nan)).reshape(np.shape(model))


def _spreading(function: Any, skips_nan: bool, is_root: bool) -> None:
    @mirrors(function, raw="where")
    def spread(
        model: Any,
        a: Traced,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
    ) -> Any:
        x = _inexact(a, dtype)
        where = _counted(x, where, skips_nan)
        squares = np.sum(_squared(x - _mean_of(x, axis, where)), axis, keepdims=True, where=where)
        free = _count(x, axis, where) - float(ddof)
        variance = _divided(squares, max(free, 0) if where is True else np.maximum(free, 0))
        if skips_nan and a.dtype.kind in "fc":
            variance = np.where(free > 0, variance, np.nan)
        return (np.sqrt(variance) if is_root else variance).reshape(np.shape(model))


_averaging(np.mean, False)
_averaging(np.nanmean, True)
_spreading(np.var, False, False)
_spreading(np.std, False, True)
_spreading(np.nanvar, True, False)
_spreading(np.nanstd, True, True)


@rule(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    x, (axis, returned, keepdims) = as_traced(a), fixed((axis, returned, keepdims))
    ones = None if weights is None else np.ones_like(shadow(weights))
    mean, total = ask(np.average, x, axis, ones, True, keepdims=keepdims)
    if weights is None:
        result, scale = np.mean(x, axis, keepdims=keepdims), as_traced(_count(x, axis, True))
    else:
        w: Any = Traced.of(*parts_as(weights, mean.dtype))
        if w.shape != x.shape:
            given = [each % x.ndim for each in np.atleast_1d(axis).tolist()]
            shape = [length if each in given else 1 for each, length in enumerate(x.shape)]
            w = w.transpose(np.argsort(given).tolist()).reshape(shape)
        scale = np.sum(w, axis, keepdims=keepdims)
        first = g.check(scale.parts[0], (scale != 0).node, "the weights sum to zero")
        scale = Traced.of(first, *scale.parts[1:])
        result = np.sum(x.astype(mean.dtype) * w, axis, keepdims=keepdims) / scale
    average = like(mean, result.parts)
    return (average, like(total, scale.parts)) if returned else average


def _variables(m: Any, y: Any, rowvar: bool, dtype: Any) -> Any:
    """A row for each."""

    def rows(x: Any, is_turned: bool) -> Any:
        return (np.atleast_2d(x).T if is_turned else np.atleast_2d(x)).astype(dtype)

    x = rows(m, not rowvar and m.ndim != 1)
    if y is None:
        return x
    return np.concatenate([x, rows(y, not rowvar and len(np.atleast_2d(y)) != 1)])


def covariance(x: Any, ddof: Any, weights: Any = None) -> Any:
    """`ddof` is taken from the sum of the weights."""
    if weights is None:
        x = x - x.mean(1, keepdims=True)
        return _divided(x @ x.T.conj(), max(x.shape[1] - ddof, 0))
    x = x - (x * weights).sum(1, keepdims=True) / weights.sum()
    return x @ (x * weights).T.conj() / np.maximum(weights.sum() - ddof, 0)


def correlation(c: Any) -> Parts:
    deviations = np.sqrt(c.diagonal().real)
    c = (c / deviations[:, None] / deviations).squeeze()
    return tuple(Traced.of(part).clip(-1, 1).node for part in c.parts)


@rule(np.cov)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    *,
    aweights: Any = None,
    dtype: Any = None,
) -> Any:
    m, y, weights = (None if each is None else as_traced(each) for each in (m, y, aweights))
    rowvar, bias, ddof = fixed((rowvar, bias, ddof))
    ones = None if weights is None else np.ones(weights.shape)
    model = ask(np.cov, m, y, rowvar, bias, ddof, aweights=ones, dtype=dtype)
    ddof = int(not bias) if ddof is None else ddof
    if weights is not None:
        w: Any = weights.astype(float)
        holds = ~(w < 0) & (w.sum() != 0)
        weights = w = Traced.of(g.check(w.node, holds.node, "a weight is negative, or all are 0"))
        ddof = ddof * (w * w).sum() / w.sum()
    found = covariance(_variables(m, y, rowvar, model.dtype), ddof, weights)
    return like(model, found.reshape(model.shape).parts)


@mirrors(np.corrcoef, data="x y")
def _corrcoef(
    model: Any, x: Traced, y: Any = None, rowvar: bool = True, *, dtype: Any = None
) -> Any:
    return correlation(covariance(_variables(x, y, rowvar, model.dtype), 1))


def _closeness(a: Any, b: Any, rtol: Any, atol: Any, equal_nan: bool) -> Any:
    b = b * 1.0 if b.dtype.kind in "biu" else b
    is_near = (np.abs(np.subtract(a, b)) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return is_near | np.isnan(a) & np.isnan(b) if equal_nan else is_near


@mirrors(np.isclose, data="a b", raw="rtol atol")
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return _closeness(a, b, rtol, atol, equal_nan)


@mirrors(np.allclose, data="a b", raw="rtol atol")
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return np.all(_closeness(a, b, rtol, atol, equal_nan))


@mirrors(np.array_equal, data="a1 a2")
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    if a1.shape != a2.shape:
        return g.constant(False)
    a, b = (Traced.of(*each.parts) for each in (a1, a2))
    return np.all((a == b) | np.isnan(a) & np.isnan(b) if equal_nan else a == b)
