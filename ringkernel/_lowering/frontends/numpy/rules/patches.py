"""Patch: `x[a:b, c:d]`, where the data decide the lengths along several axes."""

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from ....._core.code import RefusalError, require
from .... import graph as g
from ....arrays.elementwise import both
from ....arrays.shapes import along
from ..traced import Traced, as_traced, call, name_of
from ..traced.integers import form_of
from ..traced.table import RULES, leaves_of
from .mirror import named
from .operators import IN_PLACE, UFUNC_OF
from .picked import Lazy, Picked
from .subscripts import Choice
from .ufuncs import UFUNCS

_LIMITS = (
    "the shape of this slice depends on the data, so it can only be reduced as a whole, or meet "
    "numbers and slices with the same ends: use `np.pad` and a slice of a fixed size"
)
REDUCING_METHODS = "sum prod mean var std min max any all argmin argmax"
_REDUCING = named(f"{REDUCING_METHODS} amin amax median ptp count_nonzero nansum nanmean")
_BY_ELEMENT = [*(each for each in UFUNCS if each.nout == 1), *named("astype copy", np.ndarray)]
_FORWARDING = [*UFUNC_OF, *IN_PLACE, *named(REDUCING_METHODS, np.ndarray)]


class Patch(Lazy):
    __slots__ = ("choices",)

    def __init__(self, whole: Traced, choices: Mapping[int, Choice]) -> None:
        super().__init__(whole)
        self.choices = choices  # By axis.

    def _refuse(self) -> NoReturn:
        raise RefusalError(_LIMITS)

    @property
    def ndim(self) -> int:
        return self.whole.ndim

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(
            Picked(self.whole, axis, self.choices[axis]).count if axis in self.choices else length
            for axis, length in enumerate(self.whole.shape)
        )

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def _mask(self) -> Traced:
        masks = (along(each.mask, axis, self.ndim) for axis, each in self.choices.items())
        return Traced.of(g.broadcast_to(functools.reduce(both, masks), self.whole.shape))

    def _form(self) -> Any:
        return self.whole.shape, {axis: form_of(x.mask) for axis, x in self.choices.items()}

    def _beside(self, value: Any) -> Any:
        """What is to the whole as the value is to the patch."""
        if isinstance(value, Patch):
            require(value._form() == self._form(), _LIMITS)
            return value.whole
        if isinstance(value, Traced | np.ndarray | list | tuple):
            shape = as_traced(value).shape
            require(not isinstance(value, Lazy), _LIMITS)
            require(len(shape) < self.ndim - max(self.choices), _LIMITS)
        return value

    def assign(self, value: Any) -> None:
        changed = self.whole.copy()
        changed[...] = self._beside(value)
        call(np.copyto, (self.whole, changed), {"where": self._mask})

    def answer(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if function in _FORWARDING:
            return RULES[function](*args, **kwargs)
        if function is operator.setitem and not any(
            isinstance(each, Patch) for each in leaves_of(args[:2])
        ):
            return RULES[function](*args)
        if function in _BY_ELEMENT and kwargs.keys() <= {"out"}:
            require(len(args) <= getattr(function, "nin", 2), _LIMITS)
            given = [self._beside(each) for each in args]
            if not kwargs:
                return Patch(call(function, given), self.choices)
            (out,) = leaves_of(kwargs["out"])
            require(isinstance(out, Patch), _LIMITS)
            call(function, given, {"out": self._beside(out), "where": self._mask})
            return out
        is_whole = len(args) == 1 and args[0] is self and not kwargs
        require(
            is_whole and function in (*_REDUCING, np.ndarray.flatten),
            f"{name_of(function)} cannot be compiled here: {_LIMITS}",
        )
        return call(function, (Picked(self.whole.flatten(), 0, Choice(self._mask.ravel().node)),))

    def __len__(self) -> int:
        self._refuse()

    def __repr__(self) -> str:
        return f"a part of {self.whole}"
