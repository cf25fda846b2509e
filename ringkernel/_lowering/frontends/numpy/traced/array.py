"""Traced: an array or a number whose value is nodes. All that it does, the rules do."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeAlias

import numpy as np

from ....._core.code import RefusalError, require
from ....._core.convert import Array
from ....._core.types import DType
from .... import graph as g
from ....graph import Node, Shape
from .context import Memory, current_hooks
from .layouts import Layout, read, written
from .numbers import PYTHON_TYPES, Parts, type_of
from .table import call, has_rule

# A "scalar" is one of NumPy's, and a "python" number is weakly typed. Neither can change.
Kind: TypeAlias = Literal["array", "scalar", "python"]


def _forward(function: Any) -> Callable[..., Any]:
    return lambda *args: call(function, args)


def _binary(function: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _forward(function), lambda self, other: call(function, (other, self))


def _attribute(name: str) -> Any:
    def assign(self: "Traced", value: Any) -> None:
        require(self.kind == "array", f"the `{name}` of a number cannot be assigned")
        getattr(self, name)[...] = value

    return property(_forward(getattr(np.ndarray, name)), assign)


class Traced:
    __slots__ = ("__weakref__", "_read", "is_writable", "kind", "layout", "memory", "part")

    def __init__(
        self,
        memory: Memory,
        layout: Layout,
        kind: Kind = "array",
        part: int | None = None,
        is_writable: bool = True,
    ) -> None:
        self.memory, self.layout, self.kind = memory, layout, kind
        self.part = part  # Which one of a complex memory's parts it shows, if not both.
        self.is_writable = is_writable
        self._read: tuple[Parts, Parts] = ((), ())

    @staticmethod
    def of(*parts: Node, kind: Kind | None = None) -> "Traced":
        """In new memory. By default it is an array, or a scalar if it has no axes."""
        shape = g.broadcast_shapes(*(part.shape for part in parts)) if parts[1:] else parts[0].shape
        memory = Memory(g.broadcast_to(part, shape) for part in parts)
        return Traced(memory, Layout.plain(shape), kind or ("array" if shape else "scalar"))

    def viewed(self, layout: Layout, is_writable: bool = True) -> "Traced":
        return Traced(self.memory, layout, "array", self.part, self.is_writable and is_writable)

    @property
    def stored(self) -> Parts:
        """The whole of those parts of the memory that it shows."""
        return self.memory.parts if self.part is None else (self.memory.parts[self.part],)

    @property
    def parts(self) -> Parts:
        if self._read[0] != (stored := self.stored):
            self._read = (stored, tuple(read(part, self.layout) for part in stored))
        return self._read[1]

    @property
    def node(self) -> Node:
        require(
            self.dtype.kind != "c",
            "this takes real numbers, not complex ones: use `.real` or `abs`",
        )
        return self.parts[0]

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def dtype(self) -> DType:
        return type_of(self.stored)

    @property
    def ndim(self) -> int:
        return len(self.layout.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def python_type(self) -> type:
        """What `type` would give for it."""
        if self.kind == "python":
            return PYTHON_TYPES[self.dtype.kind]
        return np.ndarray if self.kind == "array" else self.dtype.type

    def store(self, stored: Parts) -> None:
        require(self.kind == "array", "a number cannot be changed in place")
        require(self.is_writable, "this array is read-only: write to a `.copy()` of it")
        if self.part is not None:
            stored = (*self.memory.parts[: self.part], *stored, *self.memory.parts[self.part + 1 :])
        self.memory.write(stored)

    def write(self, parts: Parts) -> None:
        """They are of its type, and broadcast to its shape."""
        parts = tuple(g.broadcast_to(part, self.shape) for part in parts)
        if parts != self._read[1] or self.stored != self._read[0] or not self.is_writable:
            pairs = zip(self.stored, parts, strict=True)
            self.store(tuple(written(old, self.layout, new) for old, new in pairs))

    def fixed(self, why: str) -> Any:
        values = [
            known if (known := g.known(part)) is not None else current_hooks().fix(part, why)
            for part in self.parts
        ]
        array = np.array(values[0], self.dtype)
        if values[1:]:
            array.imag = values[1]
        return (
            array if self.kind == "array" else array[()] if self.kind == "scalar" else array.item()
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in Traced.__slots__:
            raise AttributeError(name)
        if not hasattr(self.python_type, name):
            raise AttributeError(f"{self.python_type.__name__!r} has no attribute {name!r}")
        member = getattr(np.ndarray, name, None) or getattr(self.python_type, name)
        if not callable(member):
            return call(member, (self,))
        if not has_rule(member):
            call(member, (self,))
        return functools.partial(call_method, member, self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return call(ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call(function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.fixed("an array that is used so"), dtype)

    def __len__(self) -> int:
        require(self.ndim, "a single number has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[place] for place in range(len(self)))

    def __bool__(self) -> bool:
        return bool(call(bool, (self,)).fixed("this condition"))

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in ("biu" if self.kind == "python" else "iu"):
            raise RefusalError(f"an integer is needed here, not {self}")
        return int(self.fixed("this integer"))

    def __int__(self) -> int:
        return int(self.fixed("this number"))

    def __float__(self) -> float:
        return float(self.fixed("this number"))

    def __complex__(self) -> complex:
        return complex(self.fixed("this number"))

    def __hash__(self) -> int:
        return hash(self.fixed("a key"))

    def __repr__(self) -> str:
        if self.kind == "array":
            return f"{self.dtype.name}{list(self.layout.shape)}"
        return self.python_type.__name__

    real, imag, flat = map(_attribute, ("real", "imag", "flat"))

    __getitem__, __setitem__ = _forward(operator.getitem), _forward(operator.setitem)
    __contains__ = _forward(operator.contains)
    __neg__, __pos__ = _forward(operator.neg), _forward(operator.pos)
    __abs__, __invert__, __round__ = _forward(abs), _forward(operator.invert), _forward(round)
    __lt__, __le__, __gt__ = _forward(operator.lt), _forward(operator.le), _forward(operator.gt)
    __ge__, __eq__, __ne__ = _forward(operator.ge), _forward(operator.eq), _forward(operator.ne)
    __add__, __radd__ = _binary(operator.add)
    __sub__, __rsub__ = _binary(operator.sub)
    __mul__, __rmul__ = _binary(operator.mul)
    __truediv__, __rtruediv__ = _binary(operator.truediv)
    __floordiv__, __rfloordiv__ = _binary(operator.floordiv)
    __mod__, __rmod__ = _binary(operator.mod)
    __divmod__, __rdivmod__ = _binary(divmod)
    __pow__, __rpow__ = _binary(operator.pow)
    __matmul__, __rmatmul__ = _binary(operator.matmul)
    __and__, __rand__ = _binary(operator.and_)
    __or__, __ror__ = _binary(operator.or_)
    __xor__, __rxor__ = _binary(operator.xor)
    __lshift__, __rlshift__ = _binary(operator.lshift)
    __rshift__, __rrshift__ = _binary(operator.rshift)
    __iadd__, __isub__ = _forward(operator.iadd), _forward(operator.isub)
    __imul__, __itruediv__ = _forward(operator.imul), _forward(operator.itruediv)
    __ifloordiv__, __imod__ = _forward(operator.ifloordiv), _forward(operator.imod)
    __ipow__, __imatmul__ = _forward(operator.ipow), _forward(operator.imatmul)
    __iand__, __ior__ = _forward(operator.iand), _forward(operator.ior)
    __ixor__ = _forward(operator.ixor)
    __ilshift__, __irshift__ = _forward(operator.ilshift), _forward(operator.irshift)


def call_method(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    return call(method, args, kwargs)


def fixed(value: Any, why: str = "this argument") -> Any:
    """With concrete values for the traced ones, in tuples, lists and slices too."""
    if isinstance(value, Traced):
        return value.fixed(why)
    if isinstance(value, slice):
        return slice(*fixed((value.start, value.stop, value.step), why))
    if type(value) in (tuple, list):
        return type(value)(fixed(each, why) for each in value)
    return value
