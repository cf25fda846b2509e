"""gemv and ger with the contract of the reference BLAS, in float32 or float64.

Each makes an `rk.ops.Op`. As in CBLAS, `layout` says whether the matrix's rows or its columns are
contiguous, and `lda` how many elements apart they start. `m`, `n` and `lda` default to those of an
`a` with two axes; otherwise an array's shape does not matter, so long as it is large enough.
"""

from typing import Any as _Any

from .ops import Op as _Op
from .ops import _blas

__all__ = ["gemv", "ger"]


def gemv(
    a: _Any,
    x: _Any,
    y: _Any,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    trans: str = "N",
    m: int | None = None,
    n: int | None = None,
    lda: int | None = None,
    incx: int = 1,
    incy: int = 1,
    layout: str = "row",
) -> _Op:
    """`y = alpha * a @ x + beta * y` for an `a` of m by n, or with `a.T` if `trans` is "T" or "C".

    With a `beta` of zero `y` is not read, and with an `alpha` of zero `a` and `x` are not. If `m`
    or `n` is zero, `y` is left as it is.
    """
    terms = _blas.terms("gemv", m, n, lda, incx, incy, layout, alpha, beta, trans)
    return _Op("gemv", _blas.plan_gemv, {"a": a, "x": x, "y": y}, terms)


def ger(
    a: _Any,
    x: _Any,
    y: _Any,
    *,
    alpha: float = 1.0,
    m: int | None = None,
    n: int | None = None,
    lda: int | None = None,
    incx: int = 1,
    incy: int = 1,
    layout: str = "row",
) -> _Op:
    """`a += alpha * outer(x, y)` for an `a` of m by n. With an `alpha` of zero nothing is read."""
    terms = _blas.terms("ger", m, n, lda, incx, incy, layout, alpha, 1.0, "N")
    return _Op("ger", _blas.plan_ger, {"a": a, "x": x, "y": y}, terms)
