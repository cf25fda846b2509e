"""Padding."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ..._core.code import require
from ..._core.convert import Array
from ..graph import Node, Operand, broadcast_to, concatenate, constant, reshape, slice_along
from .indexing import take_known

# How much goes before and after each of the last axes, in their order. A negative amount cuts.
Pads: TypeAlias = Sequence[tuple[int, int]]


def pad(x: Node, pads: Pads, mode: str = "constant", value: Operand = 0) -> Node:
    """By "constant", "reflect", "symmetric", "replicate" or "circular", which alone cuts first."""
    require(
        mode in ("constant", "reflect", "symmetric", "replicate", "circular"),
        f"there is no padding by {mode!r}",
    )
    require(len(pads) <= x.ndim, f"shape {list(x.shape)} has no {len(pads)} axes to pad")
    for axis, (before, after) in enumerate(pads, x.ndim - len(pads)):
        require(x.shape[axis] + before + after >= 0, f"padding cuts more than {list(x.shape)} has")
        if mode == "circular":
            x = slice_along(x, axis, max(-before, 0), max(x.shape[axis] + min(after, 0), 0))
            before, after = max(before, 0), max(after, 0)
        length = x.shape[axis]
        places = np.arange(-before, length + after)
        inside = slice_along(x, axis, max(-before, 0), max(length + after, 0))
        sides = []
        for side in (places[places < 0], places[places >= length]):
            if mode == "constant" or not side.size:
                fill = reshape(value, ()) if isinstance(value, Node) else constant(value, x.dtype)
                sides.append(broadcast_to(fill, (*x.shape[:axis], side.size, *x.shape[axis + 1 :])))
            else:
                require(length, f"an empty axis cannot be padded by {mode!r}")
                sides.append(take_known(x, _sources(side, length, mode), axis))
        x = concatenate([sides[0], inside, sides[1]], axis)
    return x


def _sources(places: Array, length: int, mode: str) -> Array:
    if mode == "circular":
        return places % length
    if mode == "replicate" or length == 1:
        return np.clip(places, 0, length - 1)
    period = 2 * length - 2 * (mode == "reflect")
    mirrored = period - (mode == "symmetric") - places % period
    return np.where(places % period < length, places % period, mirrored)
