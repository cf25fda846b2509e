"""Solves and factors small matrices, a column at a time."""

from typing import Any

import torch

from ....._core.code import require
from ..values import Tensor
from .table import rewrite

MAX_ROWS = 32  # Each is a step of its own in the code.


def _rows_of(matrix: Tensor) -> Tensor:
    require(not matrix.is_complex(), "it is not supported for complex values")
    require(0 < matrix.shape[-1] <= MAX_ROWS, f"it takes matrices of 1 to {MAX_ROWS} rows")
    return torch.arange(matrix.shape[-1]).unsqueeze(-1)


def _beside(matrix: Tensor, other: Tensor) -> Tensor:
    batch = torch.broadcast_tensors(matrix[..., :1], other[..., :1])[0].shape[:-2]
    return torch.cat([each.expand(*batch, -1, -1) for each in (matrix, other)], -1)


def _eliminated(whole: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Gauss-Jordan with partial pivoting. The pivots change sign where rows were swapped."""
    pivots = []
    for n in range(len(rows)):
        best = whole[..., n:, :1].abs().argmax(-2, keepdim=True) + n
        row = whole.gather(-2, best.expand_as(whole[..., :1, :]))
        whole = torch.where(rows == best, whole[..., n : n + 1, :], whole)
        pivot = row[..., :1]
        pivots.append(torch.where(best == n, pivot, -pivot)[..., 0])
        row = row[..., 1:] / torch.where(pivot == 0, 1, pivot)
        whole = torch.where(rows == n, row, whole[..., 1:] - whole[..., :1] * row)
    return whole, torch.cat(pivots, -1)


def _first_failure(fails: Tensor) -> Tensor:
    """LAPACK's `info`: its place from one, or zero."""
    return torch.where(fails.any(-1), fails.int().argmax(-1) + 1, 0).int()


def _solved(matrix: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    solution, pivots = _eliminated(_beside(matrix, other), _rows_of(matrix))
    return solution, _first_failure(pivots == 0)


@rewrite("_linalg_check_errors")
def _check(tracer: Any, info: Tensor, api_name: str) -> None:
    tracer.note_check(info == 0, f"{api_name}: a matrix is singular or not positive definite")


@rewrite("linalg_solve linalg_solve_ex")
def _solve(tracer: Any, matrix: Tensor, B: Tensor, left: bool, check_errors: Any = None) -> Any:
    is_vector = B.ndim == 1 or B.shape == matrix.shape[:-1]
    other = B.unsqueeze(-1) if is_vector else B
    solution, info = _solved(matrix, other) if left else _solved(matrix.mT, other.mT)
    solution = solution.squeeze(-1) if is_vector else solution if left else solution.mT
    if check_errors is not False:
        _check(tracer, info, "linalg.solve")
    return solution if check_errors is None else (solution, info)


@rewrite("linalg_inv_ex")
def _inverse(tracer: Any, matrix: Tensor, check_errors: bool) -> tuple[Tensor, Tensor]:
    solution, info = _solved(matrix, torch.eye(matrix.shape[-1], dtype=matrix.dtype))
    if check_errors:
        _check(tracer, info, "linalg.inv")
    return solution, info


@rewrite("linalg_det")
def _determinant(tracer: Any, matrix: Tensor) -> Tensor:
    return _eliminated(matrix, _rows_of(matrix))[1].prod(-1)


@rewrite("linalg_slogdet")
def _log_determinant(tracer: Any, matrix: Tensor) -> tuple[Tensor, Tensor]:
    pivots = _eliminated(matrix, _rows_of(matrix))[1]
    return pivots.sign().prod(-1), pivots.abs().log().sum(-1)


@rewrite("linalg_cholesky_ex")
def _cholesky(
    tracer: Any, matrix: Tensor, upper: bool, check_errors: bool
) -> tuple[Tensor, Tensor]:
    rows, rest, columns = _rows_of(matrix), matrix.mT if upper else matrix, []
    for n in range(len(rows)):
        column = torch.where(rows >= n, rest[..., :1] / rest[..., n : n + 1, :1].sqrt(), 0)
        rest = rest[..., 1:] - column * column[..., n + 1 :, :].mT
        columns.append(column)
    lower = torch.cat(columns, -1)
    info = _first_failure(~(lower.diagonal(0, -2, -1) > 0))
    if check_errors:
        _check(tracer, info, "linalg.cholesky")
    return lower.mT if upper else lower, info


@rewrite("linalg_solve_triangular")
def _substitute(
    tracer: Any, matrix: Tensor, B: Tensor, upper: bool, left: bool, unitriangular: bool
) -> Tensor:
    if not left:
        return _substitute(tracer, matrix.mT, B.mT, not upper, True, unitriangular).mT
    rows, rest = _rows_of(matrix), B
    for n in range(len(rows))[:: -1 if upper else 1]:
        column, row = matrix[..., n : n + 1], rest[..., n : n + 1, :]
        row = row if unitriangular else row / column[..., n : n + 1, :]
        rest = torch.where(rows < n if upper else rows > n, rest - column * row, rest)
        rest = torch.where(rows == n, row, rest)
    return rest


@rewrite("cholesky_solve")
def _cholesky_solve(tracer: Any, other: Tensor, input2: Tensor, upper: bool) -> Tensor:
    lower = input2.mT if upper else input2
    half = _substitute(tracer, lower, other, False, True, False)
    return _substitute(tracer, lower.mT, half, True, True, False)


@rewrite("trace")
def _trace(tracer: Any, matrix: Tensor) -> Tensor:
    return matrix.diagonal().sum()
