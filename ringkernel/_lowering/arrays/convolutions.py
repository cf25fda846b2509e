"""Convolutions over any number of axes, of [batch, channels, *lengths]."""

from collections.abc import Sequence

from ..._core.code import require
from ..graph import Node, contract, expand_dims, moveaxis, reshape, slice_along, transpose
from .elementwise import affine
from .padding import Pads, pad
from .shapes import along, flip, windows


def _with_bias(x: Node, bias: Node | None) -> Node:
    return x if bias is None else affine(x, None, along(bias, 1, x.ndim))


def _correlate(
    x: Node, weight: Node, strides: Sequence[int], dilations: Sequence[int], rank: int
) -> Node:
    """By [groups, *outputs, channels, *kernel]. It gives [batch, groups, *outputs, *places]."""
    kernel, outputs = weight.shape[weight.ndim - rank :], weight.shape[1 : -rank - 1]
    groups, channels = weight.shape[0], weight.shape[-rank - 1]
    grouped = reshape(x, (x.shape[0], groups, channels, *x.shape[2:]))
    patches = moveaxis(windows(grouped, kernel, strides, dilations), 2, -rank - 1)
    patches = reshape(patches, (*patches.shape[:2], *[1] * len(outputs), *patches.shape[2:]))
    weight = reshape(weight, (groups, *outputs, *[1] * rank, channels, *kernel))
    return contract(patches, weight, rank + 1)


def convolution(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    *,
    strides: Sequence[int] | None = None,
    pads: Pads = (),
    dilations: Sequence[int] | None = None,
    groups: int = 1,
) -> Node:
    """The weight is [outputs, channels / groups, *kernel]."""
    rank = weight.ndim - 2
    require(
        x.ndim == weight.ndim > 2
        and x.shape[1] == weight.shape[1] * groups
        and weight.shape[0] % groups == 0,
        f"cannot convolve {list(x.shape)} with {list(weight.shape)} in {groups} groups",
    )
    grouped = reshape(weight, (groups, weight.shape[0] // groups, *weight.shape[1:]))
    sums = _correlate(pad(x, pads), grouped, strides or [1] * rank, dilations or [1] * rank, rank)
    return _with_bias(reshape(sums, (x.shape[0], weight.shape[0], *sums.shape[3:])), bias)


def transposed_convolution(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    *,
    strides: Sequence[int] | None = None,
    pads: Pads = (),
    dilations: Sequence[int] | None = None,
    groups: int = 1,
    output_padding: Sequence[int] | None = None,
) -> Node:
    """The weight is [channels, outputs / groups, *kernel]. `pads` is cut from the result.

    Output `q * stride + r` is the sum over `t` of `x[q - t] * weight[t * stride + r]`. So each
    phase `r` is a plain convolution, and no zeros go between the inputs.
    """
    rank = weight.ndim - 2
    require(
        x.ndim == weight.ndim > 2 and x.shape[1] == weight.shape[0] and x.shape[1] % groups == 0,
        f"cannot convolve {list(x.shape)} with {list(weight.shape)} in {groups} groups",
    )
    strides, dilations = strides or [1] * rank, list(dilations or [1] * rank)
    input_pads, cuts = [], []
    for n, (before, after) in enumerate(pads or [(0, 0)] * rank):
        length, stride, axis = x.shape[2 + n], strides[n], 2 + 2 * n
        reach = (weight.shape[axis] - 1) * dilations[n] + 1
        stop = (length - 1) * stride + reach - after + (output_padding[n] if output_padding else 0)
        require(stop > before, f"padding leaves nothing of a convolution of {list(x.shape)}")
        if stride > 1:
            weight, dilations[n] = _spread(weight, axis, dilations[n]), 1
        weight = _in_phases(weight, axis, stride)
        first, end = before // stride, -(-stop // stride)
        input_pads.append(((weight.shape[axis] - 1) * dilations[n] - first, end - length))
        cuts.append((before - first * stride, stop - first * stride))
    weight = reshape(weight, (groups, x.shape[1] // groups, *weight.shape[1:]))
    taps, phases = range(3, weight.ndim, 2), range(4, weight.ndim, 2)
    weight = transpose(flip(weight, taps), [0, 2, *phases, 1, *taps])
    sums = _correlate(pad(x, input_pads), weight, [1] * rank, dilations, rank)
    sums = transpose(sums, [0, 1, 2, *(3 + n + part for n in range(rank) for part in (rank, 0))])
    lengths = [sums.shape[3 + 2 * n] * strides[n] for n in range(rank)]
    result = reshape(sums, (x.shape[0], groups * sums.shape[2], *lengths))
    for axis, cut in enumerate(cuts, 2):
        result = slice_along(result, axis, *cut)
    return _with_bias(result, bias)


def _pad_end(x: Node, axis: int, count: int) -> Node:
    return pad(x, [(0, count), *[(0, 0)] * (x.ndim - 1 - axis)])


def _spread(weight: Node, axis: int, dilation: int) -> Node:
    """With zeros between its elements along an axis."""
    taps = weight.shape[axis]
    spaced = _pad_end(expand_dims(weight, axis + 1), axis + 1, dilation - 1)
    joined = reshape(spaced, (*weight.shape[:axis], taps * dilation, *weight.shape[axis + 1 :]))
    return slice_along(joined, axis, 0, (taps - 1) * dilation + 1)


def _in_phases(weight: Node, axis: int, stride: int) -> Node:
    """An axis becomes two, of taps and of phases."""
    weight = _pad_end(weight, axis, -weight.shape[axis] % stride)
    before, length, after = weight.shape[:axis], weight.shape[axis], weight.shape[axis + 1 :]
    return reshape(weight, (*before, length // stride, stride, *after))
