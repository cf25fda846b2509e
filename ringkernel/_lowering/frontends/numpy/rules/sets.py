"""`np.unique` and its like, whose results are picked parts."""

from typing import Any

import numpy as np

from ....._core.code import require
from ..traced import Traced, as_traced, ask, call, fixed, rule
from .picked import Picked, compacted, filled, flattened, for_picked
from .subscripts import VARYING, Choice, if_fixed


@rule(np.unique)
@for_picked(np.unique)
def _unique(
    ar: Any, return_index: Any = False, return_inverse: Any = False, return_counts: Any = False
) -> Any:
    wanted, a = fixed((return_index, return_inverse, return_counts)), as_traced(ar)
    count: Any = a.size
    if isinstance(a, Picked):
        require(not wanted[1], VARYING)
        a = compacted(a.flatten())
        order, count = filled(np.argsort(a)), a.count  # type: ignore[arg-type]
        values: Any = a.whole[order]
    elif (known := if_fixed(a, "the length of np.unique")) is not None or not a.size:
        made = ask(np.unique, a if known is None else known, *wanted)
        return tuple(map(as_traced, made)) if any(wanted) else as_traced(made)
    else:
        order, values = np.argsort(np.ravel(a)), np.sort(np.ravel(a))
    places, before = call(np.arange, (len(values),)), np.roll(values, 1)
    is_first = ((values != before) & (before == before) | (places == 0)) & (places < count)
    choice = Choice(is_first.node)
    results: list[Traced] = [Picked(values.copy(), 0, choice)]
    if wanted[0]:
        results.append(Picked(order, 0, choice))
    if wanted[1]:
        results.append((is_first.cumsum() - 1)[np.argsort(order)].reshape(a.shape))
    if wanted[2]:
        starts = np.append(np.where(is_first, places, count)[1:], count)
        results.append(Picked(np.minimum.accumulate(starts[::-1])[::-1] - places, 0, choice))
    return tuple(results) if any(wanted) else results[0]


def _is_among(values: Any, others: Any) -> Any:
    if not isinstance(others := flattened(others), Picked):
        return np.isin(values, others)
    whole = values.whole if isinstance(values, Picked) else values
    found = ((whole[:, None] == others.whole) & others.mask).any(1)
    return Picked(found, 0, values.choice) if isinstance(values, Picked) else found


@rule(np.union1d)
@for_picked(np.union1d)
def _union(ar1: Any, ar2: Any) -> Any:
    return _unique(np.concatenate([flattened(ar1), flattened(ar2)]))


@rule(np.intersect1d)
@for_picked(np.intersect1d)
def _intersection(ar1: Any, ar2: Any) -> Any:
    values, others = _unique(ar1), as_traced(ar2)
    return values[_is_among(values, others)].astype(np.result_type(values.dtype, others.dtype))


@rule(np.setdiff1d)
@for_picked(np.setdiff1d)
def _difference(ar1: Any, ar2: Any) -> Any:
    values = _unique(ar1)
    return values[~_is_among(values, ar2)]
