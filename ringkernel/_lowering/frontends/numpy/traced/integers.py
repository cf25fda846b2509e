"""What can be shown about integers whatever the data, so that indices need few checks."""

import collections
import itertools
import weakref
from collections.abc import Hashable
from typing import TypeAlias

import numpy as np

from .... import graph as g
from ....graph import INT32, Node
from .array import Traced
from .numbers import cast

Bounds: TypeAlias = tuple[int, int]  # The least and the greatest.

_bounds = weakref.WeakKeyDictionary[Node, Bounds]()
_DEPTH = 12  # How far back the form of a value is followed.


def with_bounds(x: Traced, low: int, high: int) -> Traced:
    """Promises that `low <= x <= high`, even in a branch that is not taken."""
    _bounds[x.node] = (low, high)
    return x


def limits_of(dtype: np.dtype[np.generic]) -> Bounds:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype.name).min, np.iinfo(dtype.name).max)


def is_within(inner: Bounds, outer: Bounds) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def bounds_of(x: Node) -> Bounds:
    """Of integers or bools."""

    def is_done(node: Node) -> bool:
        return node in _bounds or node.dtype.kind == "f"

    for node in g.in_order([x], is_done):
        found, limits = _derived(node), limits_of(node.dtype)
        _bounds[node] = found if found and is_within(found, limits) else limits
    return _bounds[x]


def _derived(node: Node) -> Bounds | None:
    if node.kind == "constant":
        return (int(node.detail.min()), int(node.detail.max())) if node.size else (0, 0)
    if node.kind == "iota":
        return 0, node.size - 1
    inputs = node.inputs[:1] if node.kind in ("check", "gather") else node.inputs
    if not inputs or any(each.dtype.kind == "f" for each in inputs):
        return None
    given = [_bounds[each] for each in inputs]
    if node.kind == "map" and node.detail not in ("where", "cast"):
        return bounds_after(node.detail, *given)
    if node.kind == "reduce" and node.detail == "add":
        count = inputs[0].size // node.size
        return given[0][0] * count, given[0][1] * count
    is_choice = node.kind == "reduce" and node.detail != "multiply"
    if is_choice or node.kind in ("map", "view", "check", "gather", "concatenate"):
        given = given[1:] if node.kind == "map" and node.detail == "where" else given
        return min(low for low, _ in given), max(high for _, high in given)
    return None


def bounds_after(name: str, a: Bounds, b: Bounds = (0, 0)) -> Bounds | None:
    """Of a function's exact result, which its type may not hold."""
    match name:
        case "add":
            return a[0] + b[0], a[1] + b[1]
        case "subtract":
            return a[0] - b[1], a[1] - b[0]
        case "negative":
            return -a[1], -a[0]
        case "absolute":
            return max(a[0], -a[1], 0), max(-a[0], a[1])
        case "maximum":
            return max(a[0], b[0]), max(a[1], b[1])
        case "minimum":
            return min(a[0], b[0]), min(a[1], b[1])
        case "remainder":
            return min(b[0] + 1, 0), max(b[1] - 1, 0)
        case "bitwise_and" if max(a[0], b[0]) >= 0:
            return 0, min(high for low, high in (a, b) if low >= 0)
        case "bitwise_or" | "bitwise_xor" if min(a[0], b[0]) >= 0:
            return 0, 2 ** max(a[1], b[1]).bit_length() - 1
        case "multiply":
            corners = [x * y for x in a for y in b]
        case "floor_divide" if b[0] > 0:
            corners = [x // y for x in a for y in b]
        case "right_shift" if b[0] >= 0:
            corners = [x >> y for x in a for y in b]
        case "left_shift" if is_within(b, (0, 63)):
            corners = [x << y for x in a for y in b]
        case _:
            return None
    return min(corners), max(corners)


def narrowed(x: Node, depth: int = _DEPTH) -> Node:
    """As int32, which must hold it. Sums and products of a loop's step stay plain to see."""
    if x.dtype == INT32 or x.kind != "map" or not depth:
        return cast(x, INT32)
    fits = all(
        each.dtype.kind != "f" and is_within(bounds_of(each), limits_of(INT32)) for each in x.inputs
    )
    if fits and x.detail == "cast" and is_within(bounds_of(x.inputs[0]), limits_of(x.dtype)):
        return narrowed(x.inputs[0], depth - 1)
    if fits and x.dtype == g.INT64 and x.detail in _NARROWING:
        return g.apply(x.detail, *(narrowed(each, depth - 1) for each in x.inputs))
    return cast(x, INT32)


_NARROWING = ("add", "subtract", "multiply", "negative", "remainder", "floor_divide")


def form_of(x: Node, depth: int = _DEPTH) -> Hashable:
    """Equal for two nodes only if their values are."""
    if x.kind == "constant":
        return x.shape, x.dtype, x.detail.tobytes()
    if not depth or x.kind not in ("map", "view", "iota", "reduce", "contract", "gather"):
        return x
    inputs = tuple(
        form_of(each, depth - 1 if len(x.inputs) < 2 else depth * 3 // 4) for each in x.inputs
    )
    return x.kind, x.shape, x.dtype, x.detail, inputs


Polynomial: TypeAlias = dict[tuple[Node, ...], int]  # The factor of each product of nodes.


def difference(a: Node, b: Node) -> Polynomial:
    """`a - b` for single integers, with all that cancels left out."""
    atoms: dict[Hashable, Node] = {}

    def expanded(x: Node, depth: int) -> Polynomial:
        if (value := g.known(x)) is not None:
            return {(): int(value.item())}
        name = x.detail if x.kind == "map" and x.dtype.itemsize >= 4 and depth else None
        if (
            name == "cast"
            and x.inputs[0].dtype.kind in "iu"
            and np.can_cast(x.inputs[0].dtype, x.dtype)
        ):
            return expanded(x.inputs[0], depth - 1)
        if name not in ("add", "subtract", "multiply", "negative"):
            return {(atoms.setdefault(form_of(x), x),): 1}
        sides = [expanded(each, depth - 1) for each in x.inputs]
        if name != "multiply":
            return _combined(sides[0] if sides[1:] else {}, sides[-1], 1 if name == "add" else -1)
        product = collections.Counter[tuple[Node, ...]]()
        for (left, m), (right, n) in itertools.product(sides[0].items(), sides[1].items()):
            product[tuple(sorted((*left, *right), key=id))] += m * n
        return product

    # The longer side is the other with a few steps more, so each depth of it is tried.
    second = expanded(b, 4)
    tries = (_combined(expanded(a, depth), second, -1) for depth in range(4, 9))
    return min(tries, key=lambda found: sum(map(len, found)))


def _combined(a: Polynomial, b: Polynomial, sign: int) -> Polynomial:
    total = {term: a.get(term, 0) + sign * b.get(term, 0) for term in (*a, *b)}
    return {term: factor for term, factor in total.items() if factor}
