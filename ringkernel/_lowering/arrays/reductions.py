"""Sums and their like. `axes=None` is all of them, and an empty list is none."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from ..._core.code import require
from ..graph import (
    BOOL,
    INT64,
    Node,
    add,
    apply,
    axis_in,
    cast,
    divide,
    multiply,
    reduce,
    reshape,
    subtract,
    where,
)
from .elementwise import either, isinf, isnan, power, square
from .shapes import positions

Axes: TypeAlias = Sequence[int] | None


def count_of(x: Node, axes: Axes) -> int:
    """How many elements go into each result."""
    if axes is None or not x.ndim:
        return x.size
    return math.prod(x.shape[axis] for axis in {axis_in(axis, x.ndim) for axis in axes})


def sum_of(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    """In the type of `x`."""
    return reduce("add", x, axes, keepdims)


def product_of(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    """In the type of `x`."""
    return reduce("multiply", x, axes, keepdims)


def any_of(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    return reduce("maximum", cast(x, BOOL), axes, keepdims)


def all_of(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    return reduce("minimum", cast(x, BOOL), axes, keepdims)


def _divided(x: Node, count: float) -> Node:
    """Without a division where a product is exact."""
    return multiply(x, 1 / count) if math.frexp(count)[0] == 0.5 else divide(x, count)


def mean(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    """Of floats."""
    return _divided(sum_of(x, axes, keepdims), count_of(x, axes))


def variance(x: Node, axes: Axes = None, keepdims: bool = False, correction: float = 0) -> Node:
    """Divided by the count less `correction`."""
    squares = sum_of(square(subtract(x, mean(x, axes, True))), axes, keepdims)
    return _divided(squares, max(count_of(x, axes) - correction, 0))


def logsumexp(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    top = reduce("maximum", x, axes, True)
    top = where(isinf(top), 0, top)
    total = sum_of(apply("exp", subtract(x, top)), axes, keepdims)
    return add(apply("log", total), reshape(top, total.shape))


def vector_norm(x: Node, order: float = 2, axes: Axes = None, keepdims: bool = False) -> Node:
    """Of any order, zero and the infinities among them."""
    if order == 0:
        return sum_of(cast(apply("not_equal", x, 0), x.dtype), axes, keepdims)
    sizes = x if order == 2 else apply("absolute", x)
    if math.isinf(order):
        return reduce("maximum" if order > 0 else "minimum", sizes, axes, keepdims)
    return power(sum_of(power(sizes, order), axes, keepdims), 1 / order)


def matches(x: Node, extreme: Node) -> Node:
    """Where `x` is its maximum or minimum, which is NaN if any element is."""
    is_equal = apply("equal", x, extreme)
    return either(is_equal, isnan(x)) if x.dtype.kind == "f" else is_equal


def argmax(x: Node, axis: int | None = None, keepdims: bool = False, *, last: bool = False) -> Node:
    """As int64, into the flat array if there is no axis. A NaN wins, as in NumPy."""
    return _place_of("maximum", x, axis, keepdims, last)


def argmin(x: Node, axis: int | None = None, keepdims: bool = False, *, last: bool = False) -> Node:
    """As int64, into the flat array if there is no axis. A NaN wins, as in NumPy."""
    return _place_of("minimum", x, axis, keepdims, last)


def _place_of(name: str, x: Node, axis: int | None, keepdims: bool, last: bool) -> Node:
    if axis is None or not x.ndim:
        place = _place_of(name, reshape(x, (x.size,)), 0, False, last)
        return reshape(place, [1] * x.ndim if keepdims else ())
    length = x.shape[axis_in(axis, x.ndim)]
    require(length, f"an empty axis has no {name}")
    is_it = matches(x, reduce(name, x, [axis], True))
    places = where(is_it, positions(x.shape, axis), 0 if last else length - 1)
    return cast(reduce("maximum" if last else "minimum", places, [axis], keepdims), INT64)
