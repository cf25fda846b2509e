"""The methods of arrays that are functions too, and `item`, `tolist` and `flat`."""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from ....._core.code import RefusalError
from .... import graph as g
from ..traced import Traced, ask, call, cast_parts, rule
from ..traced.numbers import PYTHON_TYPES
from .indexing import set_flat
from .mirror import each_part, target_of
from .picked import Lazy

FORWARDED = """sum prod mean var std min max argmin argmax any all cumsum cumprod round dot trace
    take put repeat ravel squeeze swapaxes diagonal nonzero"""


def _forwarded(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return call(function, args, kwargs)


for _name in FORWARDED.split():
    rule(getattr(np.ndarray, _name))(functools.partial(_forwarded, getattr(np, _name)))


@rule(np.ndarray.clip)
def _clip(a: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    return call(np.clip, (a, min, max), {} if out is None else {"out": out})


@rule(np.ndarray.conj, np.ndarray.conjugate)
def _conjugate(a: Any, /) -> Any:
    if a.dtype.kind != "c":
        return a.real
    return _item(np.conjugate(a)) if a.kind == "python" else np.conjugate(a)


@rule(np.ndarray.item)
def _item(a: Any, /, *index: Any) -> Traced:
    ask(np.ndarray.item, Traced.of(*a.parts, kind="array"), *index)
    if index:
        a = (
            a[index[0]]
            if isinstance(index[0], tuple)
            else a[index]
            if index[1:]
            else a.flat[index[0]]
        )
    if a.dtype.kind in "iu":
        return call(int, (a.reshape(()),))  # type: ignore[no-any-return]
    parts = cast_parts(each_part(g.reshape, a, ()), PYTHON_TYPES[a.dtype.kind])
    return Traced.of(*parts, kind="python")


@rule(np.ndarray.tolist)
def _tolist(a: Any, /) -> Any:
    return [_tolist(each) for each in a] if a.ndim else _item(a)


@rule(float.is_integer, np.float32.is_integer, np.float64.is_integer)
def _is_integer(x: Any, /) -> Any:
    return call(bool, (np.isfinite(x) & (np.floor(x) == x),))


def _shifted(x: Traced) -> Any:
    """Its size, moved right by each number of bits."""
    size = abs(Traced.of(g.cast(x.node, g.INT64))).astype("u8")
    return size >> Traced.of(g.iota(64, "u8"))


@rule(int.bit_count)
def _bit_count(x: Traced, /) -> Any:
    return call(int, (np.count_nonzero(_shifted(x) & 1),))


@rule(int.bit_length)
def _bit_length(x: Traced, /) -> Any:
    return call(int, (np.count_nonzero(_shifted(x)),))


class Flat(Lazy):
    """`x.flat`."""

    __slots__ = ()

    def _refuse(self) -> NoReturn:
        raise RefusalError("`flat` can only be indexed, assigned or looped over: use `ravel()`")

    @property
    def ndim(self) -> int:
        return 1

    @property
    def shape(self) -> g.Shape:
        return (self.whole.size,)

    def answer(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if function is len:
            return self.whole.size
        if function not in (operator.getitem, operator.setitem) or args[0] is not self:
            self._refuse()
        if function is operator.getitem:
            return self.whole.flatten()[args[1]].copy()
        places = call(np.arange, (self.whole.size,))[args[1]]
        return set_flat(target_of(self.whole), places, args[2])

    def __repr__(self) -> str:
        return f"{self.whole}.flat"


rule(np.ndarray.flat)(Flat)
