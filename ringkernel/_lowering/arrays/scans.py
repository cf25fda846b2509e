"""Running totals along an axis, in the type of the input."""

import math

from ..graph import (
    INT64,
    Node,
    apply,
    cast,
    expand_dims,
    identity_of,
    iota,
    moveaxis,
    reduce,
    reshape,
    slice_along,
    where,
)
from .elementwise import logaddexp
from .padding import pad
from .reductions import matches
from .shapes import flip, positions

# Up to this length, each result combines all elements before it. Longer axes go in chunks.
DIRECT = 48


def scan(name: str, x: Node, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Node:
    """By "add", "multiply", "maximum" or "minimum". `exclusive` leaves out the element itself."""
    rows = moveaxis(x, axis, -1) if x.ndim else reshape(x, (1,))
    backward = [-1] if reverse else []
    totals = flip(_scan(name, flip(rows, backward), exclusive), backward) if x.size else rows
    return moveaxis(totals, -1, axis) if x.ndim else reshape(totals, ())


def _scan(name: str, x: Node, exclusive: bool) -> Node:
    *rows, length = x.shape
    identity = identity_of(name, x.dtype).item()
    if length <= DIRECT:
        places = iota(length)
        counts = apply("less" if exclusive else "less_equal", places, expand_dims(places, 1))
        return reduce(name, where(counts, expand_dims(x, -2), identity), [-1])
    wanted = min(math.isqrt(length - 1) + 1, 16)
    chunk = next((n for n in range(wanted, 2 * wanted) if length % n == 0), wanted)
    chunks = reshape(pad(x, [(0, -length % chunk)], value=identity), (*rows, -1, chunk))
    earlier = expand_dims(_scan(name, reduce(name, chunks, [-1]), True), -1)
    totals = apply(name, earlier, _scan(name, chunks, exclusive))
    return slice_along(reshape(totals, (*rows, -1)), -1, 0, length)


def cumsum(x: Node, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Node:
    return scan("add", x, axis, exclusive=exclusive, reverse=reverse)


def cumprod(x: Node, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Node:
    return scan("multiply", x, axis, exclusive=exclusive, reverse=reverse)


def cummax(x: Node, axis: int) -> tuple[Node, Node]:
    """The values, and as int64 where each was last seen."""
    return _with_places(x, scan("maximum", x, axis), axis)


def cummin(x: Node, axis: int) -> tuple[Node, Node]:
    """The values, and as int64 where each was last seen."""
    return _with_places(x, scan("minimum", x, axis), axis)


def _with_places(x: Node, extremes: Node, axis: int) -> tuple[Node, Node]:
    places = where(matches(x, extremes), positions(x.shape or (1,), axis), 0)
    return extremes, reshape(cast(scan("maximum", places, axis), INT64), x.shape)


def logcumsumexp(x: Node, axis: int) -> Node:
    rows = moveaxis(x, axis, -1)
    for doubling in range(max(rows.shape[-1] - 1, 0).bit_length() if x.ndim else 0):
        rows = logaddexp(rows, pad(rows, [(1 << doubling, -1 << doubling)], value=-math.inf))
    return moveaxis(rows, -1, axis)
