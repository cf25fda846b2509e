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

__all__ = [
    "RULES",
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
