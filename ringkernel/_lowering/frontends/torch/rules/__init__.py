"""How each ATen op is lowered. An op that is not here is taken apart as PyTorch would."""

from . import (  # noqa: F401  (They fill the tables.)
    complex_numbers,
    elementwise,
    images,
    indexing,
    layers,
    matrices,
    reductions,
    rewrites,
    shapes,
    statistics,
)
from .table import COMPLEX, REAL, REWRITES, Op, has_rule, lowered

__all__ = ["COMPLEX", "REAL", "REWRITES", "Op", "has_rule", "lowered"]
