"""The rules for NumPy's functions and Python's. Importing a module registers its own."""

from . import (  # noqa: F401
    builtins,
    callbacks,
    decompositions,
    everyday,
    fourier,
    histograms,
    joining,
    linalg,
    makers,
    picked_columns,
    picked_indexing,
    picked_rules,
    products,
    reductions,
    remedies,
    sets,
    signals,
    sorting,
    statistics,
    views,
)
