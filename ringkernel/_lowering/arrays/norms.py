"""Softmax, and the layers that normalize. Channels are axis 1."""

from collections.abc import Sequence

from ..._core.code import require
from ..graph import Node, add, apply, divide, multiply, reduce, reshape, subtract
from .elementwise import affine, square
from .reductions import mean, sum_of
from .shapes import along


def softmax(x: Node, axis: int = -1) -> Node:
    powers = apply("exp", subtract(x, reduce("maximum", x, [axis], True)))
    return divide(powers, sum_of(powers, [axis], True))


def log_softmax(x: Node, axis: int = -1) -> Node:
    shifted = subtract(x, reduce("maximum", x, [axis], True))
    return subtract(shifted, apply("log", sum_of(apply("exp", shifted), [axis], True)))


def standardize(x: Node, axes: Sequence[int], eps: float) -> tuple[Node, Node, Node]:
    """`(x - mean) / deviation`, the mean, and one over the deviation. Those two keep all axes."""
    middle = mean(x, axes, True)
    centered = subtract(x, middle)
    inverse = apply("rsqrt", add(mean(square(centered), axes, True), eps))
    return multiply(centered, inverse), middle, inverse


def layer_norm(
    x: Node, axes: Sequence[int], weight: Node | None, bias: Node | None, eps: float
) -> Node:
    """The weight and the bias broadcast."""
    return affine(standardize(x, axes, eps)[0], weight, bias)


def rms_norm(x: Node, axes: Sequence[int], weight: Node | None, eps: float) -> Node:
    inverse = apply("rsqrt", add(mean(square(x), axes, True), eps))
    return affine(multiply(x, inverse), weight, None)


def _by_channel(x: Node, vector: Node | None) -> Node | None:
    return None if vector is None else along(vector, min(1, x.ndim - 1), x.ndim)


def group_norm(x: Node, groups: int, weight: Node | None, bias: Node | None, eps: float) -> Node:
    """The weight and the bias have an element for each channel."""
    require(x.ndim >= 2 and x.shape[1] % groups == 0, f"{list(x.shape)} has no {groups} groups")
    grouped = reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    normal = reshape(standardize(grouped, range(2, grouped.ndim), eps)[0], x.shape)
    return affine(normal, _by_channel(x, weight), _by_channel(x, bias))


def instance_norm(x: Node, weight: Node | None, bias: Node | None, eps: float) -> Node:
    normal = standardize(x, range(2, x.ndim), eps)[0]
    return affine(normal, _by_channel(x, weight), _by_channel(x, bias))


def batch_norm(
    x: Node, means: Node, variances: Node, weight: Node | None, bias: Node | None, eps: float
) -> Node:
    """With the given statistics. All four have an element for each channel."""
    factors = affine(apply("rsqrt", add(variances, eps)), weight, None)
    centered = subtract(x, along(means, min(1, x.ndim - 1), x.ndim))
    return affine(centered, _by_channel(x, factors), _by_channel(x, bias))
