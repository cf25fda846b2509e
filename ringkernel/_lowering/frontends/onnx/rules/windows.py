"""Convolutions and pooling."""

import math
from collections.abc import Sequence

from ....._core.code import require
from .... import arrays
from .... import graph as g
from ....graph import Node
from ..op import Op, rule

# Whether an odd total of padding has its extra element at the end.
_IS_UPPER = {"SAME_UPPER": True, "SAME_LOWER": False}


def _for_each_axis(op: Op, name: str, rank: int) -> list[int]:
    values: list[int] = op.get(name) or [1] * rank
    require(len(values) == rank and min(values) > 0, f"{name}={values} does not fit {rank} axes")
    return values


def _halves(total: int, is_upper: bool) -> tuple[int, int]:
    return (total // 2, total - total // 2) if is_upper else (total - total // 2, total // 2)


def _given_pads(op: Op, rank: int) -> list[tuple[int, int]]:
    is_given = op.choice("auto_pad", {"NOTSET": True, "": True, "VALID": False}, "NOTSET")
    pads = (is_given and op.get("pads")) or [0] * 2 * rank
    require(len(pads) == 2 * rank, f"pads={pads} does not fit {rank} axes")
    return list(zip(pads[:rank], pads[rank:], strict=True))


def _window(op: Op, lengths: Sequence[int], kernel: Sequence[int]) -> arrays.Window:
    rank, padding = len(lengths), op.get("auto_pad") or "NOTSET"
    require(len(kernel) == rank > 0, f"a kernel of {list(kernel)} does not fit {list(lengths)}")
    strides, dilations = (_for_each_axis(op, name, rank) for name in ("strides", "dilations"))
    if padding in _IS_UPPER:
        pads = [
            _halves(max((size - 1) * dilation - (length - 1) % stride, 0), _IS_UPPER[padding])
            for length, size, stride, dilation in zip(
                lengths, kernel, strides, dilations, strict=True
            )
        ]
    else:
        pads = _given_pads(op, rank)
    if op.get("ceil_mode") and padding == "VALID":
        require(max(strides) == 1, "with VALID, runtimes disagree on what ceil_mode means")
    rounds_up = bool(op.get("ceil_mode")) and padding == "NOTSET"
    return arrays.Window(kernel, strides, pads, dilations, rounds_up)


@rule("Conv")
def convolve(op: Op, x: Node, weight: Node, bias: Node | None = None) -> Node:
    _, strides, pads, dilations, _ = _window(op, x.shape[2:], weight.shape[2:])
    return arrays.convolution(
        x, weight, bias, strides=strides, pads=pads, dilations=dilations, groups=op["group"]
    )


@rule("ConvTranspose")
def _conv_transpose(op: Op, x: Node, weight: Node, bias: Node | None = None) -> Node:
    rank, padding = x.ndim - 2, op["auto_pad"]
    strides, dilations = (_for_each_axis(op, name, rank) for name in ("strides", "dilations"))
    extra = op.get("output_padding") or [0] * rank
    if op.get("output_shape") or padding in _IS_UPPER:
        pads = []
        for n, (length, stride) in enumerate(zip(x.shape[2:], strides, strict=True)):
            whole = stride * (length - 1) + extra[n] + (weight.shape[2 + n] - 1) * dilations[n] + 1
            wanted = op["output_shape"][n - rank] if op.get("output_shape") else length * stride
            cut = whole - wanted
            pads.append(_halves(cut, padding == "SAME_UPPER") if cut > 0 else (0, cut))
    else:
        pads = _given_pads(op, rank)
    return arrays.transposed_convolution(
        x,
        weight,
        bias,
        strides=strides,
        pads=pads,
        dilations=dilations,
        groups=op["group"],
        output_padding=extra,
    )


@rule("MaxPool")
def _max_pool(op: Op, x: Node) -> tuple[Node, ...]:
    lengths = x.shape[2:]
    values, index = arrays.max_pool(x, _window(op, lengths, op["kernel_shape"]))
    if not op.wants(1):
        return (values,)
    if op["storage_order"]:
        by_columns = g.reshape(g.iota(math.prod(lengths), g.INT64), lengths[::-1])
        index = g.gather(g.transpose(by_columns, range(len(lengths))[::-1]), g.cast(index, g.INT32))
    planes = g.reshape(g.iota(math.prod(x.shape[:2]), g.INT64), (*x.shape[:2], *[1] * len(lengths)))
    return values, g.add(g.multiply(planes, math.prod(lengths)), index)


@rule("AveragePool")
def _average_pool(op: Op, x: Node) -> Node:
    window = _window(op, x.shape[2:], op["kernel_shape"])
    counts_padding = bool(op["count_include_pad"])
    result = arrays.average_pool(x, window, count_include_pad=counts_padding)
    if counts_padding and max(window.dilations) > 1:
        require(
            result.shape == arrays.average_pool(x, window._replace(ceil_mode=False)).shape,
            "with dilations, ceil_mode and count_include_pad, ONNX's tests and ONNX Runtime "
            "disagree on what the last window is divided by",
        )
    return result


@rule("LpPool")
def _lp_pool(op: Op, x: Node) -> Node:
    return arrays.lp_pool(x, _window(op, x.shape[2:], op["kernel_shape"]), op["p"])


@rule("GlobalAveragePool")
def _global_average_pool(op: Op, x: Node) -> Node:
    return arrays.mean(x, range(2, x.ndim), keepdims=True)


@rule("GlobalMaxPool")
def _global_max_pool(op: Op, x: Node) -> Node:
    return g.reduce("maximum", x, range(2, x.ndim), keepdims=True)


@rule("GlobalLpPool")
def _global_lp_pool(op: Op, x: Node) -> Node:
    return arrays.vector_norm(x, op["p"], range(2, x.ndim), keepdims=True)


@rule("MaxUnpool")
def _max_unpool(op: Op, x: Node, index: Node, output_shape: Node | None = None) -> Node:
    kernel, strides, pads, *_ = _window(op, x.shape[2:], op["kernel_shape"])
    axes = zip(x.shape[2:], kernel, strides, pads, strict=True)
    lengths = [(length - 1) * stride + size - sum(pad) for length, size, stride, pad in axes]
    shape = op.numbers(output_shape, "output_shape", [*x.shape[:2], *lengths])
    zeros = g.full((math.prod(shape),), 0, x.dtype)
    flat = arrays.put_along(zeros, g.reshape(index, (-1,)), g.reshape(x, (-1,)), 0)
    return g.reshape(flat, shape)


@rule("Col2Im")
def _columns_to_image(op: Op, x: Node, image_shape: Node, block_shape: Node) -> Node:
    """A transposed convolution whose weights pick one element of a block each."""
    lengths = op.numbers(image_shape, "image_shape")
    kernel, strides, pads, dilations, _ = _window(
        op, lengths, op.numbers(block_shape, "block_shape")
    )
    room = [
        length + sum(pad) - (size - 1) * dilation - 1
        for length, pad, size, dilation in zip(lengths, pads, kernel, dilations, strict=True)
    ]
    places, extra = zip(*map(divmod, room, strides), strict=True)
    taps = math.prod(kernel)
    require(
        x.shape[2] == math.prod(n + 1 for n in places), "its input has the wrong count of blocks"
    )
    images = arrays.transposed_convolution(
        g.reshape(x, (-1, taps, *(n + 1 for n in places))),
        g.reshape(arrays.eye(taps, taps, x.dtype), (taps, 1, *kernel)),
        strides=strides,
        pads=pads,
        dilations=dilations,
        output_padding=extra,
    )
    return g.reshape(images, (x.shape[0], -1, *lengths))
