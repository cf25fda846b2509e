"""`qr`, `eigh` and `svd`, and what rests on them. The sign of an eigenvector or a singular vector
is open, and here its largest element is positive."""

from typing import Any

import numpy as np

from ....._core.code import require
from .... import graph as g
from ....graph import INT32
from ..traced import Traced, as_traced, ask, call, fixed, like, rule
from . import factoring
from .factoring import EPSILON, adjoint
from .mirror import named
from .picked import Picked, filled, for_picked, prefix, side_by_side


def _doubled(a: Traced) -> Any:
    return a.astype("c16" if a.dtype.kind == "c" else "f8")


def _as(model: Any, *values: Any) -> Any:
    """With the types and the structure of NumPy's result."""
    if not isinstance(model, tuple):
        return like(model, values[0].parts)
    return type(model)(*map(_as, model, values))


@rule(np.linalg.qr)
def _qr(a: Any, mode: str = "reduced") -> Any:
    require(mode in ("reduced", "complete", "r"), "the mode must be 'reduced', 'complete' or 'r'")
    model = ask(np.linalg.qr, a := as_traced(a), mode)
    count = a.shape[-2] if mode == "complete" else min(a.shape[-2:])
    q, r = factoring.qr(_doubled(a), count)
    return _as(model, *[q] * (mode != "r"), r[..., :count, :])


def _eigen(function: Any, a: Any, triangle: str) -> Any:
    model = ask(function, a := as_traced(a), triangle)
    return _as(model, *factoring.eigh(_doubled(adjoint(a) if triangle.upper() == "U" else a)))


@rule(np.linalg.eigh)
def _eigh(a: Any, UPLO: str = "L") -> Any:
    return _eigen(np.linalg.eigh, a, UPLO)


@rule(np.linalg.eigvalsh)
def _eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return _eigen(np.linalg.eigvalsh, a, UPLO)


def _is_wide(a: Traced) -> bool:
    return a.shape[-2] < a.shape[-1]


def _singular(a: Traced) -> tuple[Any, Any, Any]:
    if a.size and all(part.is_known for part in a.parts):
        u, values, vh = ask(np.linalg.svd, fixed(_doubled(a)), False)
        return as_traced(u), as_traced(values), as_traced(adjoint(vh))
    u, values, v = factoring.singular(_doubled(adjoint(a) if _is_wide(a) else a))
    return (v, values, u) if _is_wide(a) else (u, values, v)


def singular_values(a: Traced) -> Any:
    return _singular(a)[1]


@rule(np.linalg.svd)
def _svd(a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    is_full, has_vectors = fixed((full_matrices, compute_uv))
    model = ask(np.linalg.svd, a := as_traced(a), is_full, has_vectors)
    u, values, v = _singular(a)
    if not has_vectors:
        return _as(model, values)
    count = (max if is_full else min)(a.shape[-2:])
    if _is_wide(a):
        return _as(model, u, values, adjoint(factoring.completed(v, count)))
    return _as(model, factoring.completed(u, count), values, adjoint(v))


@rule(*named("svdvals", np.linalg))
def _svdvals(x: Any, /) -> Any:
    return _svd(x, compute_uv=False)


def _inverted(a: Traced, cutoff: Any) -> tuple[Any, Any, Any]:
    """The pseudo-inverse, the singular values, and which of them count."""
    u, values, v = _singular(a)
    counts = values > np.expand_dims(cutoff, -1) * values[..., :1]
    return (v * np.where(counts, 1 / values, 0)[..., None, :]) @ adjoint(u), values, counts


@rule(np.linalg.pinv)
def _pinv(a: Any, rcond: Any = None, hermitian: Any = False, *, rtol: Any = 1e-15) -> Any:
    model = ask(np.linalg.pinv, a := as_traced(a))
    if rcond is None:
        rcond = max(a.shape[-2:]) * np.finfo(model.dtype).eps if rtol is None else rtol
    return _as(model, _inverted(a, rcond)[0])


@rule(np.linalg.matrix_rank)
def _matrix_rank(A: Any, tol: Any = None) -> Any:
    ask(np.linalg.matrix_rank, a := as_traced(A))
    if a.ndim < 2:
        return call(int, (np.any(a),))
    values = _svd(a, compute_uv=False)
    if tol is None:
        tol = values[..., 0] * (max(a.shape[-2:]) * np.finfo(values.dtype).eps)
    return (values > np.expand_dims(tol, -1)).sum(-1)


@rule(np.linalg.cond)
def _cond(x: Any, p: Any = None) -> Any:
    require(
        (p := fixed(p)) in (None, 2),
        "np.linalg.cond takes only p=2: use `norm(A, p) * norm(inv(A), p)`",
    )
    model, values = ask(np.linalg.cond, x := as_traced(x)), singular_values(x)
    return _as(model, np.where(values[..., -1] == 0, np.inf, values[..., 0] / values[..., -1]))


def _least_squares(a: Any, b: Any, rcond: Any, rows: Any) -> tuple[Any, ...]:
    """All but that many of the rows are zero."""
    models, n = ask(np.linalg.lstsq, a, b, None), a.shape[1]
    if rcond is None:
        rcond = EPSILON * np.maximum(rows, n)
    # LAPACK takes a cutoff that makes no sense for its own precision.
    cutoff = np.where((rcond <= 0) | (rcond >= 1), EPSILON / 2, rcond)
    inverse, values, counts = _inverted(a, cutoff)
    x, rank = inverse @ b, counts.sum()
    squares: Any = np.atleast_1d((abs(b - a @ x) ** 2).sum(0)).astype(models[3].dtype)
    count: Any = np.where((rank == n) & (rows > n), squares.size, 0).astype(INT32)
    residuals = prefix(squares, 0, count.node) if len(a) > n else squares[:0]
    return _as(models[0], x), residuals, _as(models[2], rank), _as(models[3], values)


@rule(np.linalg.lstsq)
def _lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Any, ...]:
    ask(np.linalg.lstsq, a, b, None)
    return _least_squares(as_traced(a), as_traced(b), rcond, len(a))


@for_picked(np.linalg.lstsq)
def _lstsq_of_parts(a: Any, b: Any, rcond: Any = None) -> tuple[Any, ...]:
    a, b = side_by_side([a, b], 0)
    *results, values = _least_squares(filled(a), filled(b), rcond, a.count)
    return *results, prefix(values, 0, g.apply("minimum", a.choice.length(), values.size))


def _fit(x: Any, y: Any, degree: Any, weights: Any, rcond: Any, rows: Any) -> Any:
    """As NumPy, with columns of length one."""
    order = ask(int, fixed(degree, "a degree")) + 1
    ask(np.polyfit, np.ones(x.shape), y, order - 1, w=np.ones(weights.shape))
    x, y = x + 0.0, y + 0.0
    rcond = rows * float(np.finfo(x.dtype).eps) if rcond is None else rcond
    powers = np.vander(x, order).astype(np.result_type(x.dtype, int)) * weights[:, None]
    lengths = np.sqrt((powers * powers).sum(0))
    found = _least_squares(powers / lengths, (y.T * weights).T, rcond, rows)[0]
    return (found.T / lengths).T


@rule(np.polyfit)
def _polyfit(x: Any, y: Any, deg: Any, rcond: Any = None, *, w: Any = None) -> Any:
    x, y = as_traced(x), as_traced(y)
    return _fit(x, y, deg, as_traced(np.ones(x.shape, bool) if w is None else w), rcond, x.size)


@rule(np.polynomial.polynomial.polyfit)
@for_picked(np.polynomial.polynomial.polyfit)
def _rising_polyfit(x: Any, y: Any, deg: Any, rcond: Any = None, *, w: Any = None) -> Any:
    return call(np.polyfit, (x, y, deg, rcond), {"w": w})[::-1].copy()


@for_picked(np.polyfit)
def _polyfit_of_parts(x: Any, y: Any, deg: Any, rcond: Any = None, *, w: Any = None) -> Any:
    x, y, *given = side_by_side([x, y] if w is None else [x, y, w], 0)
    weights = given[0] if given else Picked(Traced.of(x.choice.mask), 0, x.choice)
    return _fit(filled(x), filled(y), deg, filled(weights), rcond, x.count)
