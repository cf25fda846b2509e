"""What the translator knows of an expression."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._core.code import RefusalError, require
from ..._core.types import DType, cpp_type, describe
from .lines import Index
from .spread import DIFFERS, Line, Spread, Trait, union

BOOL, INT, FLOAT = np.dtype("?"), np.dtype("i8"), np.dtype("f8")
HALF, SINGLE = np.dtype("f2"), np.dtype("f4")
UNKNOWN: Any = object()
NEW_ARRAY = "new array"  # The root of an Expr whose code is a declaration, with {} for its name.

_PYTHON_TYPES: dict[type, DType] = {bool: BOOL, int: INT, float: FLOAT}


@dataclass(frozen=True)
class Expr:
    """A number, or memory of some type, or with no `dtype` a Python object that is `known`."""

    code: str = ""
    dtype: DType | None = None
    weak: bool = False  # A Python number, which takes on the type of a NumPy value that it meets.
    known: Any = UNKNOWN
    span: tuple[int, int] | None = None  # Set if it is one of some constants: what an int lies in.
    natural: bool = False  # Sure not to be negative.
    varying: bool = False  # It may differ between the threads of a message, or its place may.
    effects: bool = False  # Working it out may change something.
    root: str = ""  # If it is in memory, the parameter that it is part of, or "array".
    readonly: bool = False
    path: tuple[str, ...] = ()  # Likewise: its parameter or array, and the fields on the way to it.
    indices: tuple[Index, ...] = ()  # And the indices.
    spread: Spread = dataclasses.field(default_factory=Spread)
    # Set for a float64 that is a Python float or a NumPy float of this type, as `max` can give.
    among: DType | None = None

    @property
    def is_number(self) -> bool:
        return self.dtype is not None and self.dtype.kind != "V"

    @property
    def type(self) -> DType:
        require(self.dtype is not None, f"{self} cannot be used here")
        assert self.dtype is not None
        return self.dtype

    def but(self, **changes: Any) -> "Expr":
        return dataclasses.replace(self, **changes)

    def with_traits(self, traits: Trait) -> "Expr":
        return self.but(spread=self.spread.with_traits(traits))

    @property
    def threads(self) -> Spread:
        """Its spread, with all else that is known of that."""
        if self.is_number and self.known is not UNKNOWN:
            return Spread(line=Line(0, int(self.known)) if self.type.kind in "iu" else None)
        is_unsure = self.varying and not self.spread.traits & DIFFERS
        return self.spread.with_traits(Trait.UNSURE) if is_unsure else self.spread

    def __str__(self) -> str:
        if self.dtype is None:
            return "a tuple" if isinstance(self.known, Items) else str(self.known)
        return (
            {"b": "bool", "i": "int", "f": "float"}[self.dtype.kind]
            if self.weak
            else describe(self.among or self.dtype)
        )


class Items(tuple[Expr, ...]):
    """A tuple or a list, known by its elements."""


@dataclass(frozen=True)
class Special:
    """`ctx`, `emit` or `send`, or a method of one of those or of a Vector."""

    name: str
    method: str = ""
    owner: Expr | None = None

    def __str__(self) -> str:
        return f"{self.name}.{self.method}" if self.method else self.name


def derived(code: str, dtype: DType | None, *parts: Expr, **facts: Any) -> Expr:
    facts.setdefault("varying", any(part.varying for part in parts))
    facts.setdefault("effects", any(part.effects for part in parts))
    facts.setdefault("spread", Spread(union(part.spread.traits for part in parts)))
    return Expr(code, dtype, **facts)


def count(code: str, *parts: Expr, **facts: Any) -> Expr:
    return derived(f"(long long){code}", INT, *parts, weak=True, natural=True, **facts)


def constant(given: Any) -> Expr:
    if isinstance(given, np.generic) and given.dtype.kind in "biuf" and given.itemsize <= 8:
        dtype, weak = given.dtype, False
    elif kind := next((kind for kind in _PYTHON_TYPES if isinstance(given, kind)), None):
        dtype, weak, given = _PYTHON_TYPES[kind], True, kind(given)
    else:
        return Expr(known=given)
    # An int that is too large stands only where it meets a uint64 or a float.
    fits = dtype != INT or -(2**63) <= given < 2**63
    span = (int(given), int(given)) if dtype == INT else (0, 0)
    return Expr(literal(given, dtype) if fits else "", dtype, weak, given, span, bool(given >= 0))


def literal(number: Any, dtype: DType) -> str:
    if dtype.kind == "b":
        return "true" if number else "false"
    if dtype.kind != "f":
        number = int(number)
        text = (
            f"({number + 1}ll - 1)"
            if number == -(2**63)
            else f"{number}{'ull' * (number >= 2**63)}"
        )
        return f"({cpp_type(dtype)}){text}"
    with np.errstate(over="ignore"):
        number = float(dtype.type(number))
    if not math.isfinite(number):
        return (
            f"({cpp_type(dtype)})({'NAN' if number != number else '-' * (number < 0) + 'INFINITY'})"
        )
    text = repr(number) if dtype == FLOAT else f"{np.float32(number)!s}f"
    return f"__half({text})" if dtype == HALF else f"({text})" if text[0] == "-" else text


def number(value: Expr) -> Expr:
    require(
        value.is_number or value.dtype is None,
        f"this needs a number, not {value}: loop over its elements",
    )
    require(value.is_number, f"this needs a number, not {value}")
    require(value.type.kind != "c", "a complex number can only be copied; work on .real and .imag")
    return value


def convert(value: Expr, dtype: DType) -> str:
    """The code for a value in another type. As in NumPy, a Python int has to fit."""
    if value.dtype == dtype and value.code:
        return value.code
    known = number(value).known
    if dtype.kind == "c":
        part = np.dtype(f"f{dtype.itemsize // 2}")
        return f"{cpp_type(dtype)}({convert(value, part)})"
    if known is not UNKNOWN and value.weak:
        try:
            with np.errstate(over="ignore"):
                return literal(dtype.type(known), dtype)
        except (OverflowError, ValueError):
            raise RefusalError(f"{known} does not fit in {dtype}; use a wider type") from None
    code = f"float({value.code})" if value.dtype == HALF else value.code
    if dtype == HALF and value.type.kind != "f":
        code = f"double({code})"
    return f"({cpp_type(dtype)})({code})"


def join(first: Expr, second: Expr) -> Expr | None:
    """What is known of a value that may be either of two numbers. None if no type holds both."""
    facts: dict[str, Any] = {"varying": first.varying or second.varying}
    facts["natural"] = first.natural and second.natural
    facts["spread"] = first.spread.join(second.spread)
    if among := _among_both(first, second):
        is_weak = any(each.weak and each.among for each in (first, second))
        return Expr("", FLOAT, is_weak, among=among, **facts)
    if first.span and second.span:
        facts["span"] = min(first.span[0], second.span[0]), max(first.span[1], second.span[1])
    if first.dtype == second.dtype:
        return Expr("", first.type, first.weak and second.weak, **facts)
    for one, other in ((first, second), (second, first)):
        if one.weak and _rank(one) <= _rank(other) and _holds(other.type, one):
            return Expr("", other.type, other.weak, **facts)
    return None


def _among_both(first: Expr, second: Expr) -> DType | None:
    for one, other in ((first, second), (second, first)):
        if one.among and (other.weak or one.among == (other.among or other.dtype)):
            return one.among
    return None


def _holds(dtype: DType, weak: Expr) -> bool:
    """A constant is meant for the type that it meets. A number that was worked out is not."""
    if weak.dtype == BOOL or dtype in (INT, FLOAT):
        return True
    if weak.span is None or dtype.kind not in "iu":
        return weak.span is not None
    return bool(np.iinfo(dtype).min <= weak.span[0] and weak.span[1] <= np.iinfo(dtype).max)


def _rank(value: Expr) -> int:
    return "bifc".index(value.type.kind.replace("u", "i"))
