"""Square matrices along the last two axes, in float64. A matrix is a tuple of its real part and,
if it is complex, its imaginary one."""

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ..._core.code import require
from ..graph import (
    BOOL,
    INT32,
    Node,
    Operand,
    Shape,
    add,
    apply,
    broadcast_to,
    cast,
    check,
    constant,
    divide,
    full,
    loop,
    multiply,
    reshape,
    slice_along,
    subtract,
    where,
)
from .elementwise import both, either
from .indexing import pick
from .reductions import argmax
from .shapes import diagonal, positions

Parts: TypeAlias = tuple[Node, ...]

MAX_ROWS = 256
UNROLLED = 12  # Up to so many rows, a column takes one stage. In a loop it takes three.
# A difference that is no more than this, relative to its terms, is taken for zero. Otherwise it
# would hang on the order of the roundings whether a row that depends on others is seen to.
_CANCELLED = 3 * 2.0**-52


class Pivots(NamedTuple):
    """What elimination finds out about each matrix."""

    is_regular: Node
    sign: Parts  # Of the determinant, if it is regular.
    size: Node  # Of the determinant.
    log_size: Node


def solve(a: Parts, b: Parts) -> Parts:
    """`x` in `a @ x = b`, for matrices with the same leading axes. A singular one fails."""
    if not a[0].size:
        return b
    x, pivots = _eliminate(a, b if b[0].size else ())
    return tuple(check(part, pivots.is_regular, "the matrix is singular") for part in x or b)


def determinant(a: Parts) -> Parts:
    pivots = _eliminate(a, ())[1]
    return _where(pivots.is_regular, [multiply(x, pivots.size) for x in pivots.sign], 0)


def log_determinant(a: Parts) -> tuple[Parts, Node]:
    """Its sign, and the logarithm of its size."""
    pivots = _eliminate(a, ())[1]
    return _where(pivots.is_regular, pivots.sign, 0), pivots.log_size


def cholesky(a: Parts) -> Parts:
    """The lower factor, from the lower triangle. A matrix that is not positive definite fails."""
    shape = _square(a)
    if not a[0].size:
        return a
    rows, columns = positions(shape, -2), positions(shape, -1)

    def body(k: Node, left: list[Node]) -> tuple[Parts, Parts]:
        (pivot,) = _at(left[:1], k, k)
        ratio = [divide(part, pivot) for part in _at(left, rows, k)]
        less = _less(left, _times(ratio, _conjugate(_at(left, columns, k))))
        return _where(apply("less", k, columns), less, left), ()

    left = loop(shape[-1] - 1, a, body)[0] if shape[-1] > 1 else a
    roots = apply("sqrt", *_at(left[:1], columns, columns))
    is_below, is_on = apply("less", columns, rows), apply("equal", columns, rows)
    lower = [where(is_below, divide(part, roots), 0) for part in left]
    lower[0] = where(is_on, roots, lower[0])
    holds = apply("invert", apply("less_equal", diagonal(left[0], 0, -2, -1), 0))
    return tuple(check(part, holds, "the matrix is not positive definite") for part in lower)


def magnitude(z: Sequence[Node]) -> Node:
    """Without the overflow of squares."""
    if len(z) == 1:
        return apply("absolute", z[0])
    sizes = [apply("absolute", part) for part in z]
    small, large = apply("minimum", *sizes), apply("maximum", *sizes)
    ratio = where(apply("equal", small, large), 1, divide(small, large))
    return multiply(large, apply("sqrt", add(multiply(ratio, ratio), 1)))


def _square(a: Parts) -> Shape:
    shape = a[0].shape
    require(
        len(shape) >= 2 and shape[-1] == shape[-2],
        f"shape {list(shape)} is not of square matrices",
    )
    require(
        shape[-1] <= MAX_ROWS,
        f"a matrix of {shape[-1]:,} rows is too large to factor, as the limit is {MAX_ROWS}: if it "
        "does not change, factor or invert it in `__init__`",
    )
    return shape


def _eliminate(a: Parts, b: Parts) -> tuple[Parts, Pivots]:
    """By Gauss and Jordan, with partial pivoting. It needs no substitution afterwards, which would
    double the stages. Two systems with one matrix share the nodes that work on that."""
    *outer, _, n = _square(a)
    one, zero = (full((*outer, 1, 1), value, a[0].dtype) for value in (1, 0))
    found = Pivots(full(one.shape, True, BOOL), (one, zero)[: len(a)], one, zero)
    if n > UNROLLED and a[0].size:
        b, found = _in_a_loop(a, b, found)
    for k in range(n if n <= UNROLLED and a[0].size else 0):
        # The columns that are done are left behind.
        column = tuple(slice_along(part, -1, 0, 1) for part in a)
        rest = tuple(slice_along(part, -1, 1) for part in a)
        here = constant(k, INT32)
        a, b = (
            x and _cleared(x, column, here, *_largest(column, k, n, x[0].shape)) for x in (rest, b)
        )
        found = _noted(found, here, *_largest(column, k, n, one.shape))
    is_regular, size, log_size, *sign = (reshape(x, outer) for x in _flat(found))
    return b, Pivots(is_regular, tuple(sign), size, log_size)


def _flat(found: Pivots) -> Parts:
    return (found.is_regular, found.size, found.log_size, *found.sign)


def _in_a_loop(a: Parts, b: Parts, found: Pivots) -> tuple[Parts, Pivots]:
    n, ends = a[0].shape[-1], (len(a), len(a) + len(b))
    rows = positions(a[0].shape, -2)

    def unpacked(values: Sequence[Node]) -> tuple[Parts, Parts, Pivots]:
        is_regular, size, log_size, *sign = values[ends[1] :]
        pivots = Pivots(is_regular, tuple(sign), size, log_size)
        return tuple(values[: ends[0]]), tuple(values[ends[0] : ends[1]]), pivots

    def body(k: Node, carried: list[Node]) -> tuple[Parts, Parts]:
        a, b, found = unpacked(carried)
        column = _at(a, rows, k)
        row = cast(argmax(where(apply("less", rows, k), -1, _size(column)), -2, True), INT32)
        pivot = _at(a, row, k)
        a, b = (_cleared(x, column, k, row, pivot) for x in (a, b))
        return (*a, *b, *_flat(_noted(found, k, row, pivot))), ()

    return unpacked(loop(n, (*a, *b, *_flat(found)), body)[0])[1:]


def _largest(column: Parts, start: int, stop: int, shape: Shape) -> tuple[Node, Parts]:
    """Its row and its value. Each element of `shape` finds them for itself, which saves a stage."""
    if stop - start == 1:
        value = (broadcast_to(slice_along(part, -2, start, stop), shape) for part in column)
        return constant(start, INT32), tuple(value)
    middle = (start + stop) // 2
    row, first = _largest(column, start, middle, shape)
    other_row, other = _largest(column, middle, stop, shape)
    is_other = apply("less", _size(first), _size(other))
    return where(is_other, other_row, row), _where(is_other, other, first)


def _cleared(x: Parts, column: Parts, k: Node, row: Node, pivot: Parts) -> Parts:
    """After the row operations that swap `row` with `k`, and leave `column` with only a one."""
    if not x or not x[0].size:
        return x
    rows, columns = positions(x[0].shape, -2), positions(x[0].shape, -1)
    is_pivot, source = apply("equal", rows, k), where(apply("equal", rows, row), k, rows)
    top = _at(x, row, columns)
    ratio = _divided(_where(is_pivot, top, _at(column, source, constant(0, INT32))), pivot)
    return _where(is_pivot, ratio, _less(_at(x, source, columns), _times(ratio, top)))


def _noted(found: Pivots, k: Node, row: Node, pivot: Parts) -> Pivots:
    size, is_swapped = magnitude(pivot), apply("not_equal", row, k)
    if len(pivot) == 1:
        unit: Sequence[Node] = [apply("copysign", 1, pivot[0])]
    else:
        unit = [divide(part, size) for part in pivot]
    unit = _where(is_swapped, [apply("negative", part) for part in unit], unit)
    is_nonzero = functools.reduce(either, (apply("not_equal", part, 0) for part in pivot))
    # What follows a pivot of zero is NaN.
    log_size = where(found.is_regular, add(found.log_size, apply("log", size)), found.log_size)
    return Pivots(
        both(found.is_regular, is_nonzero),
        _times(found.sign, unit),
        multiply(found.size, size),
        log_size,
    )


def _at(x: Sequence[Node], rows: Node, columns: Node) -> Parts:
    shape = x[0].shape
    outer = [positions(shape, axis) for axis in range(len(shape) - 2)]
    return tuple(pick(part, [*outer, rows, columns]) for part in x)


def _where(condition: Node, yes: Sequence[Node], no: Sequence[Node] | float) -> Parts:
    others: Sequence[Operand] = no if isinstance(no, Sequence) else [no] * len(yes)
    return tuple(where(condition, *pair) for pair in zip(yes, others, strict=True))


def _size(z: Sequence[Node]) -> Node:
    """What LAPACK chooses pivots by."""
    return functools.reduce(add, (apply("absolute", part) for part in z))


def _conjugate(z: Parts) -> Parts:
    return (z[0], *(apply("negative", part) for part in z[1:]))


def _times(a: Sequence[Node], b: Sequence[Node]) -> Parts:
    if len(a) == 1:
        return (multiply(a[0], b[0]),)
    return (
        subtract(multiply(a[0], b[0]), multiply(a[1], b[1])),
        add(multiply(a[0], b[1]), multiply(a[1], b[0])),
    )


def _divided(a: Parts, b: Parts) -> Parts:
    if len(a) == 1:
        return (divide(a[0], b[0]),)
    size = _size(b)
    scaled = tuple(divide(part, size) for part in b)
    divisor = multiply(_times(scaled, _conjugate(scaled))[0], size)
    return tuple(divide(part, divisor) for part in _times(a, _conjugate(scaled)))


def _less(a: Sequence[Node], b: Sequence[Node]) -> Parts:
    difference = [subtract(*pair) for pair in zip(a, b, strict=True)]
    is_lost = apply("less", _size(difference), multiply(_size(a), _CANCELLED * len(a)))
    return tuple(where(is_lost, 0, part) for part in difference)
