"""Makes, copies, joins and pads arrays. Views need no rules."""

from typing import Any

import numpy as np

from .... import arrays as a
from .... import graph as g
from ....graph import Node
from ..values import rounded_to
from .table import Op, linear_rule, rule, with_an_axis

_PAD_MODES = {"reflection": "reflect", "replication": "replicate"}


@linear_rule("clone _to_copy")
def _copy(op: Op, x: Node) -> Node:
    dtype = op.results[0].dtype
    return op.cast(x) if op.given["self"].dtype == dtype else rounded_to(op.cast(x), dtype)


@linear_rule("zeros zeros_like new_zeros zero")
def _zeros(op: Op, _: Any) -> Node:
    return g.full(op.shape, 0, op.dtype)


@rule("ones ones_like new_ones")
def _ones(op: Op, _: Any) -> Node:
    return g.full(op.shape, 1, op.dtype)


@linear_rule("full full_like new_full fill scalar_tensor")
def _full(op: Op, _: Any, fill_value: Any = None, value: Any = None, s: Any = None) -> Node:
    given = next(each for each in (fill_value, value, s) if each is not None)
    return g.broadcast_to(op.cast(given), op.shape)


@rule("arange")
def _arange(op: Op, _: Any, start: float = 0, step: float = 1) -> Node:
    wide = g.FLOAT64 if op.dtype.kind == "f" else g.INT64
    places = g.iota(op.shape[0], wide)
    places = places if step == 1 else g.multiply(places, op.cast(step, wide))
    result = op.cast(g.add(places, op.cast(start, wide)) if start else places)
    is_plain = op.dtype.kind != "f" or result.size > 4096
    return result if is_plain else g.constant(np.asarray(g.known(result)))


@linear_rule("cat")
def _cat(op: Op, parts: list[Node], dim: int) -> Node:
    return g.concatenate([op.cast(part) for part in parts if part.size], dim)


@linear_rule("stack")
def _stack(op: Op, parts: list[Node], dim: int) -> Node:
    return a.stack([op.cast(part) for part in parts], dim)


@linear_rule("flip")
@with_an_axis
def _flip(op: Op, x: Node, dims: list[int]) -> Node:
    return a.flip(x, dims)


@linear_rule("roll")
def _roll(op: Op, x: Node, shifts: list[int], dims: list[int]) -> Node:
    x = x if dims else g.reshape(x, (-1,))
    for shift, axis in zip(shifts, dims or [0], strict=True):
        x = a.roll(x, shift, axis)
    return g.reshape(x, op.shape)


@linear_rule("repeat")
def _repeat(op: Op, x: Node, repeats: list[int]) -> Node:
    return a.tile(x, repeats)


@linear_rule("tril triu")
def _triangle(op: Op, x: Node, diagonal: int) -> Node:
    return (a.tril if op.name == "tril" else a.triu)(x, diagonal)


def _pairs(x: Node, pads: list[int]) -> list[tuple[int, int]]:
    """PyTorch lists the last axis first."""
    pairs = list(zip(pads[::2], pads[1::2], strict=True))[::-1]
    return [(0, 0)] * (x.ndim - len(pairs)) + pairs


@linear_rule("constant_pad_nd")
def _pad(op: Op, x: Node, pad: list[int], value: float) -> Node:
    return a.pad(x, _pairs(x, pad), "constant", op.cast(value))


@linear_rule(" ".join(f"{mode}_pad{n}d" for mode in _PAD_MODES for n in (1, 2, 3)))
def _pad_from_inside(op: Op, x: Node, padding: list[int]) -> Node:
    return a.pad(x, _pairs(x, padding), _PAD_MODES[op.name.partition("_")[0]])


@linear_rule("_pad_circular")
def _pad_around(op: Op, x: Node, pad: list[int]) -> Node:
    return a.pad(x, _pairs(x, pad), "circular")
