"""Resizing and sampling."""

import math
from collections.abc import Callable

import numpy as np

from ....._core.code import require
from ....._core.convert import Array
from .... import arrays
from .... import graph as g
from ....graph import Node
from ..op import Op, padded, rule

_MODES = {"nearest": "nearest", "linear": "linear", "cubic": "cubic"}
_OLDER_MODES = {"bilinear": "linear", "bicubic": "cubic"}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _sources(op: Op, old: int, new: int, scale: float, region: tuple[float, float]) -> Array:
    """Where in the old axis each new element is from."""
    places, (start, end) = np.arange(new), region
    centers = (places + 0.5) / scale
    spread = places * (old - 1) / max(new - 1, 1)
    cropped = spread if new > 1 else places + (old - 1) / 2
    ways = {
        "asymmetric": places / scale,
        "align_corners": spread,
        "half_pixel": centers - 0.5,
        "half_pixel_symmetric": centers - 0.5 + (old - new / scale) / 2,
        "pytorch_half_pixel": (centers - 0.5) * (new > 1),
        "tf_half_pixel_for_nn": centers,
        "tf_crop_and_resize": start * (old - 1) + cropped * (end - start),
    }
    return np.asarray(op.choice("coordinate_transformation_mode", ways, "asymmetric"))


def _lengths_and_scales(
    op: Op, old: list[int], scales: Node | None, sizes: Node | None
) -> tuple[list[int], list[float]]:
    if sizes is None or not sizes.size:
        factors = op.numbers(scales, "scales")
        require(factors and min(factors) > 0, "it needs sizes, or scales above zero")
        # In float32, as runtimes have it: 10 * 0.7 is then 7.
        return [
            int(np.float32(a) * np.float32(b)) for a, b in zip(old, factors, strict=True)
        ], factors
    new = op.numbers(sizes, "sizes")
    factors = [b / a for a, b in zip(old, new, strict=True)]
    policies = {"stretch": None, "not_larger": min(factors), "not_smaller": max(factors)}
    if (common := op.choice("keep_aspect_ratio_policy", policies, "stretch")) is None:
        return new, factors
    return [math.floor(common * length + 0.5) for length in old], [common] * len(old)


@rule("Resize", "Upsample")
def _resize(op: Op, x: Node, *inputs: Node | None) -> Node:
    given = inputs if op.name == "Resize" and op.version >= 11 else (None, *inputs)
    roi, scales, sizes = padded(given, 3)
    axes = [g.axis_in(axis, x.ndim) for axis in op.get("axes", range(x.ndim))]
    lengths, factors = _lengths_and_scales(op, [x.shape[axis] for axis in axes], scales, sizes)
    crops = op.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    bounds = op.numbers(roi, "roi") if crops else [0] * len(axes) + [1] * len(axes)
    mode, sources, outside = op.choice("mode", _MODES | _OLDER_MODES), {}, []
    for n, (axis, new, scale) in enumerate(zip(axes, lengths, factors, strict=True)):
        old = x.shape[axis]
        places = _sources(op, old, new, scale, (bounds[n], bounds[len(axes) + n]))
        if crops:
            is_outside = g.constant((places < 0) | (places > old - 1))
            outside.append(arrays.along(is_outside, axis, x.ndim))
        if mode == "nearest":
            rounding = op.choice("nearest_mode", _ROUNDINGS, "floor" if scale > 1 else "ceil")
            # A place that is a whole or a half but for the scale's own rounding counts as one.
            halves = np.rint(2 * places) / 2
            places = rounding(np.where(np.isclose(places, halves, 1e-7, 1e-7), halves, places))
        if scale != 1 or crops:
            sources[axis] = places
    require(x.dtype.kind == "f" or mode == "nearest", f"{x.dtype.name} cannot be interpolated")
    result = arrays.resize(
        x,
        sources,
        mode,
        cubic_a=op.get("cubic_coeff_a", -0.75),
        exclude_outside=bool(op.get("exclude_outside")),
        stretches={a: 1 / s for a, s in zip(axes, factors, strict=True) if op.get("antialias")},
    )
    for each in outside:
        result = g.where(each, op["extrapolation_value"], result)
    return result


@rule("GridSample")
def _grid_sample(op: Op, x: Node, grid: Node) -> Node:
    mode = op.choice("mode", _MODES | _OLDER_MODES)
    return arrays.grid_sample(x, grid, mode, op["padding_mode"], bool(op["align_corners"]))
