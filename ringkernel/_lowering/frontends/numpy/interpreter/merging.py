"""One value for the several that a name has where paths meet."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ....._core.code import RefusalError
from ....._core.types import DType
from .... import graph as g
from ....graph import Node, Shape
from ..traced import Kind, Memory, Parts, Traced, as_traced, bounds_of, cast_parts, kind_of
from .aliases import Aliases, Link, arrangement_of, fresh_like
from .conditions import TRUE, all_of, any_of, select
from .heap import Changes
from .values import POISON, Either, is_array, is_number, is_same, tuple_like

Options: TypeAlias = Sequence[tuple[Node, Any]]

_EXACT = 2**24  # Every type of float holds the integers up to this.


class Type(NamedTuple):
    shape: Shape
    dtype: DType
    kind: Kind

    def __str__(self) -> str:
        if self.kind == "python":
            return type(self.dtype.type(0).item()).__name__
        return self.dtype.name + (str(list(self.shape)) if self.kind == "array" else "")


def plain_number(value: Any) -> Any:
    return int(value) if isinstance(value, int) and isinstance(value, enum.Enum) else value


def type_of(value: Any) -> Type | None:
    """None unless nodes can hold it."""
    if type(value) is Traced:
        return Type(value.shape, value.dtype, value.kind)
    if not is_number(value):
        return None
    value = plain_number(value)
    dtype, kind = np.asarray(value).dtype, kind_of(value)
    if kind == "array" or (kind == "python" and dtype.kind == "u"):
        return None
    return Type((), dtype, kind) if dtype in g.TYPES or dtype in ("c8", "c16") else None


def parts_of(value: Any, dtype: DType) -> Parts:
    return cast_parts(as_traced(plain_number(value)).parts, dtype)


def is_narrow(dtype: DType) -> bool:
    """Whether it wraps around at numbers that Python's integers reach every day."""
    return dtype.kind == "u" or (dtype.kind == "i" and dtype.itemsize < 4)


def can_stand_for(strong: Type, value: Any) -> bool:
    """Whether a Python number may take that type, as it would in arithmetic with one of it."""
    weak = type_of(value)
    if weak is None or weak.kind != "python" or strong.shape:
        return False
    if np.result_type(strong.dtype, weak.dtype.type(0).item()) != strong.dtype:
        return False
    if strong.dtype.kind in "iu":
        low, high = bounds_of(value.node) if isinstance(value, Traced) else (value, value)
        return bool(np.iinfo(strong.dtype).min <= low and high <= np.iinfo(strong.dtype).max)
    if isinstance(value, Traced) or strong.dtype.kind == "b":
        return True
    return not np.isfinite(value) or abs(value) <= float(np.finfo(strong.dtype).max)


def common_type(values: Sequence[Any], *, converts_arrays: bool = False) -> Type | None:
    """One that holds them all. An array keeps its kind of element, on which writes depend."""
    types = [each if isinstance(each, Type) else type_of(each) for each in values]
    known = [each for each in types if each is not None]
    if len(known) < len(types) or len({each.shape for each in known}) > 1:
        return None
    shape, kinds = known[0].shape, {each.kind for each in known}
    dtypes = {each.dtype for each in known}
    if "array" in kinds and not converts_arrays:
        are_floats = {each.kind for each in dtypes} in ({"f"}, {"c"})
        if len(kinds) > 1 or not (len(dtypes) == 1 or are_floats):
            return None
    if not converts_arrays and _act_otherwise(values, known):
        return None
    kind: Kind = "array" if "array" in kinds else "scalar" if "scalar" in kinds else "python"
    strong = [each.dtype for each in known if each.kind != "python"] or list(dtypes)
    found = Type(shape, np.result_type(*strong), kind)
    for value, own in zip(values, known, strict=True):
        example = own.dtype.type(0).item() if isinstance(value, Type) else value
        is_free = isinstance(value, Type) and found.dtype.kind in "iu" and own.dtype.kind == "i"
        if own.kind == "python" and (is_free or not can_stand_for(found, example)):
            found = found._replace(dtype=np.result_type(found.dtype, own.dtype))
    is_rounded = found.dtype.kind == "f" and all(each.kind in "biu" for each in dtypes)
    return None if is_rounded else found


def _act_otherwise(values: Sequence[Any], types: Sequence[Type]) -> bool:
    """Whether one type for them all could change a result by more than rounding."""
    may_wrap = any(each.dtype.kind in "biu" and each.dtype != g.INT64 for each in types)
    is_rounded = any(each.dtype.kind in "fc" for each in types) and any(
        type(each) is int and abs(each) > _EXACT for each in values
    )
    return is_rounded or (may_wrap and len(set(types)) > 1)


def chosen(options: Sequence[tuple[Node, Parts]]) -> Parts:
    parts = options[-1][1]
    for condition, others in reversed(options[:-1]):
        parts = tuple(select(condition, *pair) for pair in zip(others, parts, strict=True))
    return parts


class Merger:
    def __init__(self, aliases: Aliases, seen: dict[Node, Changes]) -> None:
        """`seen` has what memories hold under a condition, where that is not what they hold now."""
        self._aliases, self._seen = aliases, seen

    def merged(self, options: Options) -> Any:
        """Just one of the conditions holds."""
        if all(is_same(value, options[0][1]) for _, value in options):
            return options[0][1]
        flat: list[tuple[Node, Any]] = []
        for condition, value in options:
            for inner, each in options_of(value):
                flat.append((both := all_of(condition, inner), each))
                self._seen.setdefault(both, self._seen.get(condition, {}))
        if any(value is POISON for _, value in flat):
            return POISON
        groups: list[list[tuple[Node, Any]]] = []
        for option in flat:
            for group in groups:
                if _go_together([value for _, value in group], option[1]):
                    group.append(option)
                    break
            else:
                groups.append([option])
        if len(groups) == 1:
            return self._as_one(groups[0])
        return Either([(any_of(*(x for x, _ in group)), self._as_one(group)) for group in groups])

    def _as_one(self, options: Options) -> Any:
        values = [value for _, value in options]
        if all(is_same(value, values[0]) for value in values):
            return values[0]
        if isinstance(values[0], tuple):
            columns = ([(each, x[n]) for each, x in options] for n in range(len(values[0])))
            return tuple_like(values[0], [self.merged(column) for column in columns])
        found = common_type(values)
        if found is None:
            raise RefusalError("no one type of integer holds what this is on every path")
        parts = chosen([(x, parts_of(self._under(x, value), found.dtype)) for x, value in options])
        if not is_array(values[0]):
            return Traced.of(*parts, kind=found.kind)
        copy, aliases = fresh_like(values[0], parts), self._aliases
        aliases.relations += [Link(copy, condition, value) for condition, value in options]
        if any(
            arrangement_of(x) != arrangement_of(copy) or aliases.is_disordered(x) for x in values
        ):
            aliases.disordered.add(copy.memory)
        return copy

    def _under(self, condition: Node, value: Any) -> Any:
        if is_array(value) and (found := self._seen.get(condition, {}).get(id(value.memory))):
            return Traced(Memory(found[1]), value.layout, "array", value.part)
        return value


def options_of(value: Any) -> list[tuple[Node, Any]]:
    return value.options if isinstance(value, Either) else [(TRUE, value)]


def _go_together(values: list[Any], other: Any) -> bool:
    if is_same(values[0], other):
        return True
    if isinstance(other, tuple):
        return type(values[0]) is type(other) and len(values[0]) == len(other)
    unlike = {type_of(each): each for each in values}
    return common_type([*unlike.values(), other]) is not None
