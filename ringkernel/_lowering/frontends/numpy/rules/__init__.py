"""The rules for NumPy's functions and Python's. Importing a module registers its own."""

from . import fourier, histograms, linalg, signals, sorting  # noqa: F401
