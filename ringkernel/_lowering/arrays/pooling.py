"""Pooling over the last axes. Indices are int64, and count through those axes in C order."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._core.code import require
from ..._core.convert import Array
from ..graph import (
    BOOL,
    INT64,
    Node,
    Operand,
    apply,
    cast,
    constant,
    divide,
    identity_of,
    iota,
    moveaxis,
    multiply,
    reduce,
    reshape,
    where,
)
from .elementwise import power
from .indexing import take_known
from .padding import Pads, pad
from .reductions import matches
from .shapes import along, windows


class Window(NamedTuple):
    """With `ceil_mode`, the last may overhang the padding, if it starts before the padding."""

    kernel: Sequence[int]
    strides: Sequence[int]
    pads: Pads = ()
    dilations: Sequence[int] = ()
    ceil_mode: bool = False


def _taps(x: Node, window: Window) -> list[Array]:
    """For each axis, which place each tap of each window reads. Some are in the padding."""
    rank = len(window.kernel)
    require(x.ndim >= rank, f"shape {list(x.shape)} has no {rank} axes to pool")
    found = []
    for length, taps, stride, (before, after), dilation in zip(
        x.shape[-rank:],
        window.kernel,
        window.strides,
        window.pads or [(0, 0)] * rank,
        window.dilations or [1] * rank,
        strict=True,
    ):
        room = length + before + after - (taps - 1) * dilation - 1
        count = (room + (stride - 1) * window.ceil_mode) // stride + 1
        count -= window.ceil_mode and (count - 1) * stride >= length + before
        require(count > 0, f"a window is larger than {list(x.shape[-rank:])}")
        found.append(np.arange(count)[:, None] * stride + np.arange(taps) * dilation - before)
    return found


def _patches(x: Node, window: Window, fill: Operand) -> Node:
    rank = len(window.kernel)
    pads = [
        (-int(taps[0, 0]), int(taps[-1, -1]) + 1 - length)
        for taps, length in zip(_taps(x, window), x.shape[-rank:], strict=True)
    ]
    padded = pad(x, pads, value=fill)
    return windows(padded, window.kernel, window.strides, window.dilations or [1] * rank)


def _outer_product(vectors: Sequence[Array], like: Node) -> Node:
    parts = (along(constant(each, like.dtype), n, len(vectors)) for n, each in enumerate(vectors))
    return functools.reduce(multiply, parts)


def _numbered(x: Node, rank: int) -> Node:
    return reshape(iota(math.prod(x.shape[-rank:])), x.shape[-rank:])


def _first_maximum(patches: Node, places: Node, rank: int) -> tuple[Node, Node]:
    axes = range(-rank, 0)
    top = reduce("maximum", patches, axes, True)
    first = reduce("minimum", where(matches(patches, top), places, 2**31 - 1), axes)
    return reshape(top, first.shape), cast(first, INT64)


def max_pool(x: Node, window: Window) -> tuple[Node, Node]:
    """The maxima and their indices, which cost nothing unless they are used."""
    rank = len(window.kernel)
    patches = _patches(x, window, identity_of("maximum", x.dtype))
    return _first_maximum(patches, _patches(_numbered(x, rank), window, 2**31 - 1), rank)


def average_pool(
    x: Node, window: Window, *, count_include_pad: bool = True, divisor: float | None = None
) -> Node:
    rank = len(window.kernel)
    total = reduce("add", _patches(x, window, 0), range(-rank, 0))
    if divisor is not None:
        return divide(total, divisor)
    pads = window.pads if count_include_pad and window.pads else [(0, 0)] * rank
    counts = [
        ((-before <= taps) & (taps < length + after)).sum(1)
        for taps, length, (before, after) in zip(
            _taps(x, window), x.shape[-rank:], pads, strict=True
        )
    ]
    return divide(total, _outer_product(counts, x))


def lp_pool(x: Node, window: Window, order: float) -> Node:
    """The norm of each window."""
    patches = _patches(power(apply("absolute", x), order), window, 0)
    return power(reduce("add", patches, range(-len(window.kernel), 0)), 1 / order)


def _adaptive_bounds(x: Node, lengths: Sequence[int]) -> list[tuple[Array, Array]]:
    """For each axis, where each window starts and how long it is."""
    olds = x.shape[-len(lengths) :]
    require(x.ndim >= len(lengths) and all((*olds, *lengths)), f"cannot pool {list(x.shape)}")
    bounds = []
    for old, new in zip(olds, lengths, strict=True):
        starts = np.arange(new) * old // new
        bounds.append((starts, -(-np.arange(1, new + 1) * old // new) - starts))
    return bounds


def _adaptive_patches(x: Node, bounds: Sequence[tuple[Array, Array]]) -> Node:
    """A window that is shorter than the longest repeats its last element."""
    for axis, (starts, counts) in enumerate(bounds, x.ndim - len(bounds)):
        taps = starts[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)
        x = moveaxis(take_known(x, taps, axis), axis + 1, -1)
    return x


def adaptive_max_pool(x: Node, lengths: Sequence[int]) -> tuple[Node, Node]:
    """The maxima and their indices, with these lengths for the last axes."""
    bounds, rank = _adaptive_bounds(x, lengths), len(lengths)
    places = _adaptive_patches(_numbered(x, rank), bounds)
    return _first_maximum(_adaptive_patches(x, bounds), places, rank)


def adaptive_average_pool(x: Node, lengths: Sequence[int]) -> Node:
    """With these lengths for the last axes."""
    bounds, rank = _adaptive_bounds(x, lengths), len(lengths)
    patches = _adaptive_patches(x, bounds)
    for axis, (_, counts) in enumerate(bounds):
        if counts.min() < counts.max():
            is_new = constant(np.arange(counts.max()) < counts[:, None], BOOL)
            shape = (len(counts), *[1] * (rank - 1), counts.max(), *[1] * (rank - 1 - axis))
            patches = where(reshape(is_new, shape), patches, 0)
    total = reduce("add", patches, range(-rank, 0))
    return divide(total, _outer_product([counts for _, counts in bounds], x))
