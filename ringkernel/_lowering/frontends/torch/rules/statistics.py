"""The special functions that distributions use, and counts."""

import math
from typing import Any

import torch

from ..values import Tensor
from .table import rewrite


def _as_float(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.to(torch.get_default_dtype())


@rewrite("erfinv")
def _inverse_erf(tracer: Any, x: Tensor) -> Tensor:
    """Winitzki's approximation, good to three digits, and then Halley's steps."""
    x = _as_float(x)
    size = x.abs()
    logarithm = torch.log1p(-size) + torch.log1p(size)
    middle, ratio = 2 / (math.pi * 0.147) + logarithm / 2, -logarithm / 0.147
    y = ((middle * middle + ratio).sqrt() - middle).clamp_min(0).sqrt()
    for _ in range(3 if x.dtype == torch.float64 else 2):
        error = torch.where(size < 0.5, y.erf() - size, (1 - size) - y.erfc())
        y = y - error / (2 / math.sqrt(math.pi) * (-y * y).exp() + y * error)
    return torch.where(size == 1, math.inf, y).copysign(x)


@rewrite("special_ndtri")
def _normal_quantile(tracer: Any, x: Tensor) -> Tensor:
    """In float64, where `2 * x - 1` keeps a small probability's digits."""
    return (math.sqrt(2) * _inverse_erf(tracer, 2 * x.double() - 1)).to(_as_float(x).dtype)


@rewrite("digamma")
def _digamma(tracer: Any, x: Tensor) -> Tensor:
    """Reflected to be positive, and moved up by ten to where the asymptotic series holds."""
    x = _as_float(x)
    positive = torch.where(x < 0, 1 - x, x)
    steps = (positive.unsqueeze(-1) + torch.arange(10)).reciprocal().sum(-1)
    far, series = positive + 10, torch.zeros_like(x)
    for term in (-691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = (series + term) / (far * far)
    result, part = far.log() - 0.5 / far - series - steps, x - x.round()
    reflected = torch.where(part == 0, math.nan, result - math.pi / (math.pi * part).tan())
    return torch.where(x < 0, reflected, result)


@rewrite("histc")
def _histogram(tracer: Any, x: Tensor, bins: int, min: float, max: float) -> Tensor:
    x, low, high = x.reshape(-1, 1), min, max
    if min == max and x.numel():
        is_flat = (x.min() == x.max()).to(x.dtype)
        low, high = x.min() - is_flat, x.max() + is_flat
    place = ((x - low) * bins / (high - low)).floor().clamp_max(bins - 1)
    return ((place == torch.arange(bins)) & (x <= high)).sum(0).to(x.dtype)


@rewrite("mode")
def _mode(tracer: Any, x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    """The smallest of the commonest values, and where it last is."""
    values, places = torch.atleast_1d(x).movedim(dim, -1).sort(stable=True)
    is_same = values.unsqueeze(-1) == values.unsqueeze(-2)
    best = is_same.tril().sum(-1).argmax(-1, keepdim=True)
    found = (each.gather(-1, best).movedim(-1, dim) for each in (values, places))
    values, places = (each if keepdim and x.ndim else each.squeeze(dim) for each in found)
    return values, places
