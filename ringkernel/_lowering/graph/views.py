"""Other ways to look at an array's elements. None of them costs anything to run."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ..._core.code import RefusalError, require
from .node import Node, Shape, strides_of


def axis_in(axis: int, ndim: int) -> int:
    """From the front. A single number counts as having one axis."""
    require(-max(ndim, 1) <= axis < max(ndim, 1), f"there is no axis {axis} among {ndim}")
    return int(axis) % max(ndim, 1)


def is_reshape(node: Node) -> bool:
    """Whether it has all of its input's elements, in their order."""
    if node.kind != "view" or node.size != node.inputs[0].size:
        return False
    axes = zip(node.shape, node.detail[0], strides_of(node.shape), strict=True)
    return all(length == 1 or stride == plain for length, stride, plain in axes)


def under_reshapes(node: Node) -> Node:
    while is_reshape(node):
        node = node.inputs[0]
    return node


def as_strided(x: Node, shape: Iterable[int], strides: Iterable[int], offset: int = 0) -> Node:
    """`strides` and `offset` count the elements of `x` in C order."""
    shape = tuple(map(int, shape))
    require(all(length >= 0 for length in shape), f"{list(shape)} is not a shape")
    if 0 in shape:
        return Node("constant", (), shape, x.dtype, np.empty(shape, x.dtype))
    steps = tuple(int(stride) * (length > 1) for length, stride in zip(shape, strides, strict=True))
    spans = [step * (length - 1) for length, step in zip(shape, steps, strict=True)]
    low, high = (offset + sum(pick(span, 0) for span in spans) for pick in (min, max))
    require(low >= 0 and high < x.size, f"a view reaches outside its {x.size:,} elements")
    base = x.inputs[0] if is_reshape(x) else x
    view = Node("view", (base,), shape, x.dtype, (steps, int(offset)))
    return base if shape == base.shape and is_reshape(view) else view


def reindex(
    x: Node, shape: Iterable[int], moves: Sequence[Mapping[int, int]], start: Sequence[int] = ()
) -> Node:
    """A step along new axis `k` goes `moves[k][a]` along each axis `a` of `x`, from `start`.

    So `{}` repeats, `{a: -1}` flips, `{0: 1, 1: 1}` is a diagonal, and two new axes that move along
    one old one are sliding windows.
    """
    shape, start = tuple(shape), (*start, *[0] * (x.ndim - len(start)))
    for axis, length in enumerate(x.shape if 0 not in shape else ()):
        spans = [move.get(axis, 0) * (n - 1) for n, move in zip(shape, moves, strict=True)]
        low, high = (start[axis] + sum(pick(span, 0) for span in spans) for pick in (min, max))
        require(low >= 0 and high < length, f"a view reaches outside shape {list(x.shape)}")
    base, (old, offset) = (
        (x.inputs[0], x.detail) if x.kind == "view" else (x, (strides_of(x.shape), 0))
    )
    strides = (sum(old[axis] * step for axis, step in move.items()) for move in moves)
    return as_strided(
        base, shape, strides, offset + sum(map(math.prod, zip(old, start, strict=True)))
    )


def reshape(x: Node, shape: Iterable[int]) -> Node:
    """One length may be -1."""
    shape = tuple(map(int, shape))
    if shape.count(-1) == 1 and (rest := -math.prod(shape)):
        shape = tuple(x.size // rest if length == -1 else length for length in shape)
    require(math.prod(shape) == x.size, f"cannot reshape {list(x.shape)} to {list(shape)}")
    long = [axis for axis, length in enumerate(x.shape) if length != 1]
    if [x.shape[axis] for axis in long] == [length for length in shape if length != 1]:
        axes = iter(long)
        return reindex(x, shape, [{} if length == 1 else {next(axes): 1} for length in shape])
    return as_strided(x, shape, strides_of(shape))


def expand_dims(x: Node, axis: int) -> Node:
    axis = axis_in(axis, x.ndim + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def transpose(x: Node, order: Iterable[int]) -> Node:
    axes = [axis_in(axis, x.ndim) for axis in order]
    require(sorted(axes) == list(range(x.ndim)), f"{axes} is no order of {x.ndim} axes")
    return reindex(x, (x.shape[axis] for axis in axes), [{axis: 1} for axis in axes])


def moveaxis(x: Node, source: int, target: int) -> Node:
    order = list(range(x.ndim))
    if order:
        order.insert(axis_in(target, x.ndim), order.pop(axis_in(source, x.ndim)))
    return transpose(x, order)


def broadcast_shapes(*shapes: Shape) -> Shape:
    try:
        return tuple(np.broadcast_shapes(*shapes))
    except ValueError:
        raise RefusalError(f"shapes {[list(s) for s in shapes]} do not broadcast") from None


def broadcast_to(x: Node, shape: Iterable[int]) -> Node:
    if (shape := tuple(shape)) == x.shape:
        return x
    require(
        broadcast_shapes(x.shape, shape) == shape,
        f"cannot broadcast {list(x.shape)} to {list(shape)}",
    )
    moves = [{axis: 1} if length > 1 else {} for axis, length in enumerate(x.shape)]
    return reindex(x, shape, [*[{}] * (len(shape) - x.ndim), *moves])


def slice_along(
    x: Node, axis: int, start: int | None = None, stop: int | None = None, step: int = 1
) -> Node:
    """With the meaning of Python's slices."""
    axis = axis_in(axis, x.ndim)
    require(step != 0, "a slice's step cannot be zero")
    picked = range(x.shape[axis])[start:stop:step]
    shape = (*x.shape[:axis], len(picked), *x.shape[axis + 1 :])
    moves = [{each: picked.step if each == axis else 1} for each in range(x.ndim)]
    return reindex(x, shape, moves, (*[0] * axis, picked.start))


def select(x: Node, axis: int, index: int) -> Node:
    """Without that axis. A negative index counts from the end."""
    axis = axis_in(axis, x.ndim)
    length = x.shape[axis]
    require(-length <= index < length, f"index {index} is outside a length of {length}")
    one = slice_along(x, axis, index % length, index % length + 1)
    return reshape(one, x.shape[:axis] + x.shape[axis + 1 :])
