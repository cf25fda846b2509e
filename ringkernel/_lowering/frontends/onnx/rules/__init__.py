"""A rule for each op. A rule that gives NotImplemented leaves its node to ONNX's own definition."""

from ..op import RULES
from . import (
    control,
    elementwise,
    images,
    indexing,
    layers,
    quantized,
    recurrent,
    reductions,
    sequences,
    shapes,
    signals,
    windows,
)
from .spans import SPAN_RULES

__all__ = [
    "RULES",
    "SPAN_RULES",
    "control",
    "elementwise",
    "images",
    "indexing",
    "layers",
    "quantized",
    "recurrent",
    "reductions",
    "sequences",
    "shapes",
    "signals",
    "windows",
]
