"""What to write in place of functions that have no rule."""

import math
import statistics
from typing import Any

import numpy as np

from ..traced.table import REMEDIES

_WINDOWS = "for frames, use `np.lib.stride_tricks.sliding_window_view(x, size)[::hop]`"

_REMEDIES: dict[Any, str] = {
    **dict.fromkeys(
        (np.linalg.eig, np.linalg.eigvals, np.roots),
        "use np.linalg.eigh or eigvalsh for a symmetric matrix; for the largest eigenvalue of "
        "another, repeat `v = A @ v; v /= np.linalg.norm(v)`",
    ),
    np.ndarray.strides: _WINDOWS,
    np.lib.stride_tricks.as_strided: _WINDOWS,
    np.ndarray.byteswap: "use shifts, as in `x << 8 | x >> 8` for uint16",
    np.frombuffer: "annotate the parameter with the type that the bytes stand for",
    np.compress: "index with the mask",
    np.matrix: "use plain arrays, with `@` and np.linalg.inv",
    np.place: "assign to `x[mask]`",
    np.polymul: "use np.convolve",
    np.real_if_close: "take `.real`",
    np.ndarray.resize: "use `reshape` or np.resize",
    np.ndarray.tobytes: "return the array itself",
    math.gamma: "use `math.exp(math.lgamma(x))`",
    math.factorial: "look it up in a table that `__init__` makes",
    math.comb: "look it up in a table that `__init__` makes",
    np.poly1d: "use `np.polyval(coefficients, x)`",
    np.trim_zeros: "use `np.flatnonzero` for the ends, and slice",
    np.vectorize: "call the function on the whole array, with np.where for its `if`, or loop",
    math.fsum: "use `sum` or np.sum",
    statistics.mean: "use np.mean",
    statistics.fmean: "use np.mean",
    statistics.median: "use np.median",
    statistics.stdev: "use `np.std(x, ddof=1)`",
    statistics.pstdev: "use np.std",
    statistics.variance: "use `np.var(x, ddof=1)`",
    statistics.pvariance: "use np.var",
}
REMEDIES.update(_REMEDIES)
