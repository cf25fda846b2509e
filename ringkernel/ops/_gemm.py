"""Matrix products."""

from typing import Any

from .._device.queue import BlasCall
from ._op import Op, choice, real
from ._program import MAX_PARTS, Operand, Program, pieces
from ._routines import THREADS, find

_LARGE_TILES_FROM = 64  # Fewer would leave most of a GPU idle.
_CUBLAS_FROM = 512**3


def gemm(
    a: Any, b: Any, out: Any, *, alpha: float = 1.0, beta: float = 0.0, method: str = "tiled"
) -> Op:
    """`out = alpha * a @ b + beta * out`, in float32 or float16. Sums are made in float32.

    `method` is "tiled", which has the tensor cores multiply float16, or "plain". With a `beta` of
    zero `out` is not read, and with an `alpha` of zero `a` and `b` are not.
    """
    factors = real(alpha, "gemm", "alpha"), real(beta, "gemm", "beta")
    method = choice(method, ("tiled", "plain"), "gemm", "method")
    return Op("gemm", _plan, {"a": a, "b": b, "out": out}, *factors, method)


def _plan(
    program: Program, a: Operand, b: Operand, out: Operand, alpha: float, beta: float, method: str
) -> None:
    program.check_dtype(a)
    program.require(len(a.shape) == len(b.shape) == 2, f"it takes matrices, not {a} and {b}")
    (m, k), n = a.shape, b.shape[1]
    program.check(a.dtype, [k, n], b)
    program.check(a.dtype, [m, n], out)
    program.writes(out, [a, b])
    arguments = a, b, out, m, n, k, alpha, beta
    if method == "plain":
        program.run(find("gemm_plain", a.dtype), pieces(m * n, THREADS), *arguments)
        return
    side = 128 if pieces(m, 128) * pieces(n, 128) >= _LARGE_TILES_FROM else 64
    program.run(find("gemm_tiled", a.dtype, side), pieces(m, side) * pieces(n, side), *arguments)
    if alpha and m * n * k >= _CUBLAS_FROM and max(m, n, k) <= MAX_PARTS:
        # By columns, each matrix is its own transpose.
        call = 0, 0, n, m, k, alpha, b.address, n, a.address, k, beta, out.address, n
        program.by_blas = BlasCall("gemm", a.dtype.itemsize, call)
