"""The rules for NumPy's functions and Python's. Importing a module registers its own."""

from . import (  # noqa: F401
    builtins,
    everyday,
    fourier,
    histograms,
    joining,
    linalg,
    makers,
    picked_indexing,
    picked_rules,
    products,
    reductions,
    signals,
    sorting,
    statistics,
    views,
)
