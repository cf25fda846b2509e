"""Values between an array's elements: "nearest", "linear" or "cubic"."""

import functools
import math
from collections.abc import Mapping

import numpy as np

from ..._core.code import require
from ..._core.convert import Array
from ..graph import (
    INT32,
    Node,
    add,
    apply,
    axis_in,
    cast,
    constant,
    contract,
    expand_dims,
    iota,
    known,
    moveaxis,
    multiply,
    reduce,
    reshape,
    select,
    subtract,
    where,
)
from .elementwise import both, clip
from .indexing import pick, take_known
from .shapes import along, positions


def _require_mode(mode: str) -> None:
    require(mode in ("nearest", "linear", "cubic"), f"there is no interpolation by {mode!r}")


def _weights(distance: Node, mode: str, a: float) -> Node:
    """Of an element at that distance. The cubic is Keys's."""
    d = apply("absolute", distance)
    if mode == "linear":
        return apply("maximum", subtract(1, d), 0)
    near = add(multiply(multiply(subtract(multiply(d, a + 2), a + 3), d), d), 1)
    far = multiply(subtract(multiply(add(multiply(subtract(d, 5), d), 8), d), 4), a)
    return where(apply("less_equal", d, 1), near, where(apply("less", d, 2), far, 0))


def resize(
    x: Node,
    sources: Mapping[int, Array],
    mode: str,
    *,
    cubic_a: float = -0.75,
    exclude_outside: bool = False,
    stretches: Mapping[int, float] | None = None,
) -> Node:
    """`sources[axis]` has each new element's coordinate in `x`. "nearest" takes its floor.

    Beyond an edge is the edge's value, or with `exclude_outside` no weight. Antialiasing widens the
    filter by `stretches[axis]`, the old length over the new, if that is more than one.
    """
    _require_mode(mode)
    for given, places in sources.items():
        axis, places = axis_in(given, x.ndim), np.asarray(places, "f8")
        length, stretch = x.shape[axis], max((stretches or {}).get(given, 1.0), 1.0)
        require(length or not places.size, "an empty axis cannot be resized")
        below = np.floor(places).astype(int)
        are_whole = (below == places).all() and stretch == 1 and not exclude_outside
        if mode == "nearest" or are_whole:
            x = take_known(x, np.clip(below, 0, length - 1), axis)
            continue
        reach = math.ceil(stretch * (1 if mode == "linear" else 2))
        taps = below[:, None] + np.arange(1 - reach, reach + 1)
        weights = known(_weights(constant((taps - places[:, None]) / stretch), mode, cubic_a))
        assert weights is not None
        if exclude_outside:
            weights *= (taps >= 0) & (taps < length)
        sums = weights.sum(1, keepdims=True)
        table = constant(weights / np.where(sums, sums, 1), x.dtype)
        table = reshape(table, (len(taps), *[1] * (x.ndim - 1 - axis), 2 * reach))
        x = contract(
            moveaxis(take_known(x, np.clip(taps, 0, length - 1), axis), axis + 1, -1), table
        )
    return x


def _brought_inside(place: Node, length: int, padding: str, align_corners: bool) -> Node:
    if padding == "reflection" and length > 1:
        low, span = (0.0, length - 1) if align_corners else (-0.5, length)
        folded = apply("fmod", apply("absolute", subtract(place, low)), 2 * span)
        place = add(apply("minimum", folded, subtract(2 * span, folded)), low)
    return place if padding == "zeros" else clip(place, 0, length - 1)


def grid_sample(
    x: Node, grid: Node, mode: str = "linear", padding: str = "zeros", align_corners: bool = False
) -> Node:
    """`x` is [batch, channels, *lengths], and `grid` [batch, *places, axes] with the last axis's
    coordinate first, from -1 to 1. `padding` is "zeros", "border" or "reflection"."""
    _require_mode(mode)
    require(padding in ("zeros", "border", "reflection"), f"there is no padding by {padding!r}")
    rank = x.ndim - 2
    require(grid.shape[-1] == rank, f"a grid of {list(grid.shape)} does not fit {list(x.shape)}")
    shape = (*x.shape[:2], *grid.shape[1:-1], *[1] * rank)  # With an axis for each axis's taps.
    coordinates, weights, are_inside = [positions(shape, 0), positions(shape, 1)], [], []
    for axis, length in enumerate(x.shape[2:]):
        place = reshape(
            expand_dims(select(grid, -1, rank - 1 - axis), 1), (shape[0], 1, *shape[2:])
        )
        place = multiply(add(place, 1), (length - align_corners) / 2)
        place = place if align_corners else subtract(place, 0.5)
        if mode != "cubic":
            place = _brought_inside(place, length, padding, align_corners)
        if mode == "nearest":
            taps = apply("rint", place)
        else:
            reach = 1 if mode == "linear" else 2
            steps = along(subtract(iota(2 * reach, grid.dtype), reach - 1), axis, rank)
            taps = add(apply("floor", place), steps)
            weights.append(cast(_weights(subtract(taps, place), mode, -0.75), x.dtype))
        if mode == "cubic":
            taps = _brought_inside(taps, length, padding, align_corners)
        are_inside.append(both(apply("less_equal", 0, taps), apply("less", taps, length)))
        coordinates.append(cast(where(are_inside[-1], taps, 0), INT32))
    values = where(functools.reduce(both, are_inside), pick(x, coordinates), 0)
    if mode == "nearest":
        return reshape(values, shape[:-rank])
    return reduce("add", functools.reduce(multiply, weights, values), range(-rank, 0))
