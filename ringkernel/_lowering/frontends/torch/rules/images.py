"""Convolutions, pooling and resampling, over one to three axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....._core.code import require
from ....._core.convert import Array
from .... import arrays as a
from .... import graph as g
from ....graph import Node
from .table import Op, rule


def _each(values: int | Sequence[int], count: int) -> list[int]:
    values = [values] if isinstance(values, int) else list(values)
    return values * count if len(values) == 1 else values


def _both_sides(padding: Any, count: int) -> list[tuple[int, int]]:
    return [(each, each) for each in _each(padding, count)]


def _names(*patterns: str) -> str:
    return " ".join(pattern.format(n) for pattern in patterns for n in (1, 2, 3))


def _axes_of(op: Op) -> int:
    return int(next(letter for letter in op.name if letter.isdigit()))


@rule("convolution _convolution")
def _convolution(
    op: Op,
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Node:
    n = weight.ndim - 2
    options: dict[str, Any] = {"strides": _each(stride, n), "dilations": _each(dilation, n)}
    options |= {"pads": _both_sides(padding, n), "groups": groups}
    if transposed:
        options["output_padding"] = _each(output_padding, n)
    return (a.transposed_convolution if transposed else a.convolution)(x, weight, bias, **options)


def _window(op: Op) -> a.Window:
    given, n = op.given, _axes_of(op)
    kernel = _each(given["kernel_size"], n)
    strides, dilations = _each(given["stride"] or kernel, n), _each(given.get("dilation", 1), n)
    return a.Window(
        kernel, strides, _both_sides(given["padding"], n), dilations, given["ceil_mode"]
    )


@rule(_names("max_pool{}d", "max_pool{}d_with_indices"))
def _max_pool(op: Op, x: Node) -> list[Node]:
    return list(a.max_pool(x, _window(op)))


@rule(_names("avg_pool{}d"))
def _average_pool(op: Op, x: Node, count_include_pad: bool, divisor_override: Any = None) -> Node:
    return a.average_pool(
        x, _window(op), count_include_pad=count_include_pad, divisor=divisor_override
    )


@rule(_names("adaptive_max_pool{}d"))
def _adaptive_max_pool(op: Op, x: Node) -> list[Node]:
    return list(a.adaptive_max_pool(x, op.shape[-_axes_of(op) :]))


@rule(_names("adaptive_avg_pool{}d") + " _adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_average_pool(op: Op, x: Node) -> Node:
    return a.adaptive_average_pool(x, op.shape[-_axes_of(op) :])


@rule("max_unpool2d max_unpool3d")
def _unpool(op: Op, x: Node, indices: Node) -> Node:
    shape = (*x.shape[: -_axes_of(op)], -1)
    zeros, x, indices = (
        g.reshape(each, shape) for each in (g.full(op.shape, 0, x.dtype), x, indices)
    )
    return g.reshape(a.scatter_along_axis(zeros, indices, x, -1, wraps=False), op.shape)


@rule("im2col")
def _patches(op: Op, x: Node, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Node:
    x = a.pad(x, [(0, 0)] * (x.ndim - 2) + _both_sides(padding, 2))
    seen = a.windows(x, _each(kernel_size, 2), _each(stride, 2), _each(dilation, 2))
    return g.reshape(g.transpose(seen, [*range(x.ndim - 2), -2, -1, -4, -3]), op.shape)


def _sources(op: Op, old: int, new: int, step: Any) -> Array:
    """In the precision that PyTorch works them out in, since a floor may follow."""
    places = np.arange(new, dtype=type(step))
    if "nearest" in op.name:
        places = places + 0.5 if "exact" in op.name else places
        return np.asarray(np.minimum(np.floor(places * step), old - 1))
    if op.given["align_corners"] and not op.name.endswith("_aa"):
        return np.asarray(places * step)
    return np.asarray((places + 0.5) * step - 0.5)


@rule(
    _names("upsample_nearest{}d", "_upsample_nearest_exact{}d")
    + " upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d"
    + " _upsample_bilinear2d_aa _upsample_bicubic2d_aa"
)
def _resize(op: Op, x: Node, align_corners: bool = False, scale_factors: Any = None) -> Node:
    mode = next(each for each in ("nearest", "linear", "cubic") if each in op.name)
    require(mode == "nearest" or x.dtype.kind == "f", "it takes floats. Call `.float()` first")
    named = [value for name, value in op.given.items() if name.startswith("scales")]
    number = np.float64 if x.dtype == g.FLOAT64 and mode != "nearest" else np.float32
    sources, steps = {}, {}
    for axis, factor in enumerate(scale_factors or named or [None] * (x.ndim - 2), 2):
        old, new = x.shape[axis], op.shape[axis]
        if align_corners:
            step = number(old - 1) / number(new - 1) if new > 1 else number(0)
        else:
            step = number(1 / factor) if factor else number(old) / number(new)
        if old != new or (factor and op.name == "upsample_bicubic2d"):
            sources[axis], steps[axis] = _sources(op, old, new, step), float(step)
    if op.name.endswith("_aa"):
        return a.resize(x, sources, mode, cubic_a=-0.5, exclude_outside=True, stretches=steps)
    return a.resize(x, sources, mode)


@rule("grid_sampler grid_sampler_2d grid_sampler_3d")
def _grid_sample(
    op: Op, x: Node, grid: Node, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Node:
    mode = ("linear", "nearest", "cubic")[interpolation_mode]
    return a.grid_sample(
        x, grid, mode, ("zeros", "border", "reflection")[padding_mode], align_corners
    )
