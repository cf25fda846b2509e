"""The checks and the steps of rk.blas. A line is a contiguous row or column."""

import functools
from typing import Any, NamedTuple

from .._device.queue import BlasCall
from ._op import choice, real, whole
from ._program import MAX_PARTS, Operand, Program, Region, pieces, power_of_two
from ._routines import THREADS, find

_DTYPES = ("f4", "f8")
_CUBLAS_FROM = 1 << 22  # Elements.
_ENOUGH_PARTS = 2048
_LEAST_LINES_IN_SPLIT = 512


class Terms(NamedTuple):
    m: int | None
    n: int | None
    lda: int | None
    incx: int
    incy: int
    by_rows: bool
    alpha: float
    beta: float
    is_transposed: bool


def terms(*given: Any) -> Terms:
    try:
        return _terms(*given)
    except TypeError:  # Something that cannot be hashed, and so is wrong.
        return _terms.__wrapped__(*given)


@functools.lru_cache(maxsize=256, typed=True)
def _terms(
    op: str,
    m: Any,
    n: Any,
    lda: Any,
    incx: Any,
    incy: Any,
    layout: Any,
    alpha: Any,
    beta: Any,
    trans: Any,
) -> Terms:
    return Terms(
        None if m is None else whole(m, op, "m"),
        None if n is None else whole(n, op, "n"),
        None if lda is None else whole(lda, op, "lda"),
        whole(incx, op, "incx"),
        whole(incy, op, "incy"),
        choice(layout, ("row", "column"), op, "layout") == "row",
        real(alpha, op, "alpha"),
        real(beta, op, "beta"),
        choice(trans, ("N", "T", "C", "n", "t", "c"), op, "trans") not in "Nn",
    )


class _Matrix(NamedTuple):
    lines: int
    length: int
    stride: int
    region: Region


def _matrix(program: Program, a: Operand, terms: Terms) -> _Matrix:
    program.check_dtype(a, _DTYPES)
    program.is_exclusive = True
    lines, length = (terms.m, terms.n) if terms.by_rows else (terms.n, terms.m)
    stride, item = terms.lda, a.dtype.itemsize
    if len(a.shape) == 2:
        lines = a.shape[0] if lines is None else lines
        length = a.shape[1] if length is None else length
        stride = max(1, a.shape[1]) if stride is None else stride
    program.require(None not in (lines, length), f"`a` is {a}, so `m` and `n` must be given")
    assert lines is not None
    assert length is not None
    program.require(min(lines, length) >= 0, f"`m` and `n` cannot be {min(lines, length)}")
    stride = max(1, length) if stride is None else stride
    program.require(
        max(1, length) <= stride < 2**48, f"`lda` must be {max(1, length)} or more, not {stride}"
    )
    needed = (lines - 1) * stride + length if lines and length else 0
    program.require(a.size >= needed, f"`a` must have {needed:,} elements, and is {a}")
    return _Matrix(lines, length, stride, Region(a.address, length * item, lines, stride * item))


def _vector(program: Program, a: Operand, vector: Operand, count: int, step: int) -> Region:
    name, item = vector.name, a.dtype.itemsize
    program.check_dtype(vector, [a.dtype])
    program.require(0 < abs(step) < 2**48, f"`inc{name}` cannot be {step}")
    needed = 1 + (count - 1) * abs(step) if count else 0
    program.require(
        vector.size >= needed, f"`{name}` must have {needed:,} elements, and is {vector}"
    )
    return Region(vector.address, item, count, abs(step) * item)


def _offer(program: Program, a: Operand, matrix: _Matrix, terms: Terms, *call: int | float) -> None:
    numbers = *matrix[:3], abs(terms.incx), abs(terms.incy)
    if terms.alpha and matrix.lines * matrix.length >= _CUBLAS_FROM and max(numbers) <= MAX_PARTS:
        program.by_blas = BlasCall(program.name, a.dtype.itemsize, call)
        # As `python -m bench ops` finds on an H100 and an H200.
        program.is_blas_faster = program.name == "ger" and a.dtype == "f8"


def plan_gemv(program: Program, a: Operand, x: Operand, y: Operand, terms: Terms) -> None:
    matrix = lines, length, stride, _ = _matrix(program, a, terms)
    across = terms.is_transposed == terms.by_rows
    alpha, beta, incx, incy = terms.alpha, terms.beta, terms.incx, terms.incy
    inputs, outputs = (lines, length) if across else (length, lines)
    is_empty = not (lines and length)
    read = {"a": matrix.region, "x": _vector(program, a, x, inputs * (not is_empty), incx)}
    program.writes_region(y, _vector(program, a, y, outputs * (not is_empty), incy), read)
    if is_empty:
        return
    call = int(not across), length, lines, alpha, a.address, stride, x.address, incx, beta
    _offer(program, a, matrix, terms, *call, y.address, incy)

    routine, source = find("gemv", a.dtype, across), (a, lines, length, stride, x, incx)
    if not across:
        teams = THREADS // power_of_two(pieces(length, 8), 32)
        parts = pieces(lines, teams * 32 // a.dtype.itemsize)
        program.run(routine, parts, *source, y, incy, alpha, beta, 1)
        return
    strips = pieces(length, 128)
    splits = min(lines // _LEAST_LINES_IN_SPLIT, _ENOUGH_PARTS // strips) if alpha else 1
    if splits <= 1:
        program.run(routine, strips, *source, y, incy, alpha, beta, 1)
        return
    shares = program.scratch(splits * length * a.dtype.itemsize)
    program.run(routine, strips * splits, *source, shares, 1, 1.0, 0.0, splits)
    program.run(routine, strips, shares, splits, length, length, None, 1, y, incy, alpha, beta, 1)


def plan_ger(program: Program, a: Operand, x: Operand, y: Operand, terms: Terms) -> None:
    matrix = lines, length, stride, _ = _matrix(program, a, terms)
    vectors = [(x, terms.incx), (y, terms.incy)]
    (outer, outer_step), (inner, inner_step) = vectors if terms.by_rows else vectors[::-1]
    is_empty = not (lines and length)
    read = {
        outer.name: _vector(program, a, outer, lines * (not is_empty), outer_step),
        inner.name: _vector(program, a, inner, length * (not is_empty), inner_step),
    }
    program.writes_region(a, matrix.region, read)
    call = length, lines, terms.alpha, inner.address, inner_step, outer.address, outer_step
    _offer(program, a, matrix, terms, *call, a.address, stride)
    lanes = power_of_two(pieces(length, 4), THREADS)
    parts = pieces(length, 4 * lanes) * pieces(lines, THREADS // lanes * 32 // a.dtype.itemsize)
    vectors_and_steps = outer, outer_step, inner, inner_step
    program.run(
        find("ger", a.dtype), parts, a, lines, length, stride, *vectors_and_steps, terms.alpha
    )
