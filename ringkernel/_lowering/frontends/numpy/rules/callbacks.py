"""Functions that call one of the user's."""

import math
from typing import Any

import numpy as np

from ....._core.code import require
from ..traced import Traced, as_traced, call, fixed, parts_as, rule

_MOST_ROWS = 256  # The function is followed once for each.


@rule(np.apply_along_axis)
def _apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    rows = call(np.moveaxis, (arr, axis, -1))
    outer, axis = rows.shape[:-1], fixed(axis, "an axis") % rows.ndim
    require(
        0 < math.prod(outer) <= _MOST_ROWS,
        f"np.apply_along_axis takes from 1 to {_MOST_ROWS} rows: use an `axis`, or a `for` loop",
    )
    found = [as_traced(func1d(rows[at], *args, **kwargs)).copy() for at in np.ndindex(outer)]
    first = found[0]
    whole = np.stack([Traced.of(*parts_as(each, first.dtype)) for each in found])
    inner = range(len(outer), len(outer) + first.ndim)
    return np.moveaxis(
        whole.reshape((*outer, *first.shape)), list(inner), [*range(axis, axis + first.ndim)]
    )


@rule(np.fromfunction)
def _fromfunction(function: Any, shape: Any, *, dtype: Any = float) -> Any:
    return function(*call(np.indices, (shape, dtype)))


@rule(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any) -> Any:
    x = as_traced(x)
    is_one = not isinstance(condlist, list | tuple) and condlist.ndim == x.ndim
    tests = [as_traced(each).astype(bool) for each in ([condlist] if is_one else condlist)]
    require(all(each.shape == x.shape for each in tests), "each condition needs the shape of `x`")
    require(len(funclist) - len(tests) in (0, 1), "np.piecewise needs a piece for each condition")
    values, result = x.flatten(), np.zeros_like(x.flatten())
    for test, piece in zip([*tests, ~np.any(np.stack(tests), 0)], funclist, strict=False):
        mask = test.flatten()
        result[mask] = piece(values[mask]) if callable(piece) else piece
    return result.reshape(x.shape) if x.ndim else result[0, ...]
