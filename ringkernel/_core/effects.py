"""Emit and Outlet: how a class for `rk.compile` gives out values, and still runs in NumPy."""

import collections
import operator
from typing import Any

from .convert import to_array
from .errors import MessageError
from .types import describe, is_plain, resolve

_KEPT = 1024


class Channel:
    def __init__(self, dtype: Any) -> None:
        what = f"an {type(self).__name__}'s type"
        self.dtype = resolve(dtype, what)
        if not is_plain(self.dtype):
            raise MessageError(f"{what} must have a fixed size, and no Tensor")
        self.values = collections.deque[Any](maxlen=_KEPT)

    def _keep(self, value: Any) -> None:
        self.values.append(to_array(self.dtype, value, f"a value for {self!r}").copy()[()])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({describe(self.dtype)})"


class Emit(Channel):
    """An attribute that a method calls to emit a value, under the attribute's name.

    In plain NumPy, `values` has the last 1,024.
    """

    def __call__(self, value: Any) -> None:
        self._keep(value)


class Outlet(Channel):
    """An attribute that a method calls to send a value along the route of the attribute's name.

    In plain NumPy, `values` has the last 1,024.
    """

    def __call__(self, value: Any, *, instance: int | None = None) -> None:
        if instance is not None:
            operator.index(instance)
        self._keep(value)
