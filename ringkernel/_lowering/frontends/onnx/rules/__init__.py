"""A rule for each op. A rule that gives NotImplemented leaves its node to ONNX's own definition."""

from ..op import RULES
from . import (
    control,
    elementwise,
    features,
    images,
    indexing,
    layers,
    linear_models,
    quantized,
    recurrent,
    reductions,
    sequences,
    shapes,
    signals,
    trees,
    windows,
)
from .labels import with_labels
from .spans import SPAN_RULES

__all__ = [
    "RULES",
    "SPAN_RULES",
    "control",
    "elementwise",
    "features",
    "images",
    "indexing",
    "layers",
    "linear_models",
    "quantized",
    "recurrent",
    "reductions",
    "sequences",
    "shapes",
    "signals",
    "trees",
    "windows",
    "with_labels",
]
