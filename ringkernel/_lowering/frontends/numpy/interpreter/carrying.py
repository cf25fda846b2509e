"""The forms in which values go from one turn of a loop to the next, as nodes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ....._core.code import require
from .... import graph as g
from ....graph import Node
from ..traced import Traced
from ..traced.numbers import part_type
from ..traced.table import Overriding
from .aliases import arrangement_of, fresh_like
from .conditions import FALSE, TRUE, any_of
from .heap import Heap
from .merging import Type, chosen, common_type, options_of, parts_of, type_of
from .values import (
    LEFT_IN_LOOP,
    UNBOUND,
    Bound,
    Closure,
    Either,
    Generator,
    Items,
    Member,
    Super,
    entries_of,
    holder_of,
    is_array,
    is_choice,
    is_same,
    outline_of,
    with_entries,
)


@dataclass(eq=False)
class Constant:
    value: Any


@dataclass(eq=False)
class Leaf:
    type: Type
    model: Traced | None = None  # An array with the order in memory that it has.
    is_disordered: bool = False


@dataclass(eq=False)
class Group:
    """A tuple, or a container or an object that a turn makes."""

    model: Any
    parts: dict[Any, "Form"]


# What a value may be. With more than one, a bool for each says which.
Form: TypeAlias = list[Constant | Leaf | Group]


@dataclass
class Carrier:
    """For one loop. Forms only widen; when one has, the turn must be followed again."""

    heap: Heap
    began: int
    is_disordered: Callable[[Traced], bool]
    has_widened: bool = False
    _packed: set[int] = field(default_factory=set)

    def _plain(self, value: Any) -> Any:
        if isinstance(value, slice) and any(
            isinstance(each, Traced) for each in (value.start, value.stop, value.step)
        ):
            return LEFT_IN_LOOP
        is_opaque = isinstance(
            value, Closure | Bound | Member | Super | Items | Generator | Overriding
        )
        is_function = isinstance(value, Bound) and not self._is_made(value.receiver)
        return LEFT_IN_LOOP if is_opaque and not is_function else value

    def _is_made(self, value: Any) -> bool:
        if entries_of(value) is None:
            return False
        return isinstance(value, tuple) or self.heap.born(holder_of(value)) > self.began

    def _place_in(self, form: Form, value: Any) -> int | None:
        for n, each in enumerate(form):
            if isinstance(each, Constant) and is_same(each.value, value):
                return n
        for n, each in enumerate(form):
            if isinstance(each, Group):
                if self._is_made(value) and outline_of(value) == outline_of(each.model):
                    return n
            elif common_type([each.type if isinstance(each, Leaf) else each.value, value]):
                return n
        return None

    def widen(self, form: Form, value: Any, *, is_first: bool = False) -> None:
        for _, option in options_of(value):
            option = option if is_first else self._kept(form, option)
            if (n := self._place_in(form, option)) is None:
                n, self.has_widened = len(form), True
                if self._is_made(option):
                    # A copy, since taking back the turn takes back what it put into this.
                    entries = entries_of(option) or {}
                    form.append(Group(with_entries(option, entries), {key: [] for key in entries}))
                elif type(option) is Traced:
                    model = option if is_array(option) else None
                    form.append(Leaf(Type(option.shape, option.dtype, option.kind), model))
                else:
                    form.append(Constant(option))
            self._widen_at(form, n, option, is_first)

    def _kept(self, form: Form, value: Any) -> Any:
        is_old = any(isinstance(each, Constant) and each.value is value for each in form)
        return value if is_old else self._plain(value)

    def _widen_at(self, form: Form, n: int, value: Any, is_first: bool) -> None:
        match form[n]:
            case Group(_, parts):
                for key, each in (entries_of(value) or {}).items():
                    self.widen(parts[key], each, is_first=is_first)
            case Constant(old) if not is_same(old, value):
                form[n], self.has_widened = Leaf(_common(old, value)), True
            case Leaf(old, model) as leaf:
                leaf.type = _common(old, value)
                is_odd = model is not None and (
                    arrangement_of(fresh_like(model, model.parts)) != arrangement_of(value)
                    or self.is_disordered(value)
                )
                self.has_widened |= leaf.type != old or (is_odd and not leaf.is_disordered)
                leaf.is_disordered |= is_odd

    def places_of(self, form: Form, value: Any) -> set[int | None]:
        return {self._place_in(form, self._kept(form, each)) for _, each in options_of(value)}

    def pack(self, form: Form, value: Any, arrays: list[tuple[Leaf, Traced]]) -> list[Node]:
        """`arrays` gains those in the value."""
        options = [(condition, self._kept(form, each)) for condition, each in options_of(value)]
        places = [self._place_in(form, each) for _, each in options]
        nodes = []
        for n, each in enumerate(form):
            own = [option for option, place in zip(options, places, strict=True) if place == n]
            nodes += [any_of(FALSE, *(condition for condition, _ in own))] if form[1:] else []
            if not own:
                nodes += _blank(each)
            elif isinstance(each, Leaf):
                arrays += [(each, x) for _, x in own if is_array(x)]
                parts = chosen([(when, parts_of(x, each.type.dtype)) for when, x in own])
                nodes += [part for part in parts if part.size]
            elif isinstance(each, Group):
                packs = [(when, tuple(self._pack_group(each, x, arrays))) for when, x in own]
                nodes += chosen(packs)
        return nodes

    def _pack_group(
        self, group: Group, value: Any, arrays: list[tuple[Leaf, Traced]]
    ) -> list[Node]:
        if not isinstance(value, tuple):
            require(
                id(value) not in self._packed,
                "two names refer to one container or object that this loop makes; copy it",
            )
            require(id(value) not in self.heap.flaws, "a container's length depends on the data")
            self._packed.add(id(value))
        entries = entries_of(value) or {}
        return [
            x for key, part in group.parts.items() for x in self.pack(part, entries[key], arrays)
        ]

    def blank(self, form: Form) -> list[Node]:
        """Nodes like those that `pack` gives."""
        return _blank(Group((), {0: form}))

    def start_packing(self) -> None:
        self._packed = set()

    def unpack(self, form: Form, nodes: Iterator[Node], arrays: dict[Leaf, Traced]) -> Any:
        """An `Either` has the form's options in their order. `arrays` gains the new arrays."""
        options = []
        for each in form:
            condition = next(nodes) if form[1:] else TRUE
            if isinstance(each, Constant):
                value = each.value
            elif isinstance(each, Group):
                entries = {
                    key: self.unpack(part, nodes, arrays) for key, part in each.parts.items()
                }
                value = self.heap.register(with_entries(each.model, entries))
            else:
                parts = tuple(next(nodes) if blank.size else blank for blank in _zeros(each.type))
                value = Traced.of(*parts, kind=each.type.kind)
                if each.model is not None:
                    value = arrays[each] = fresh_like(each.model, parts)
            options.append((condition, value))
        return Either(options) if options[1:] else options[0][1]


def _common(old: Any, new: Any) -> Type:
    found = common_type([old, new])
    assert found is not None
    return found


def _zeros(found: Type) -> list[Node]:
    part = g.constant(np.zeros((), part_type(found.dtype)))
    return [g.broadcast_to(part, found.shape)] * (1 + (found.dtype.kind == "c"))


def _blank(option: Constant | Leaf | Group) -> list[Node]:
    if isinstance(option, Leaf):
        return [part for part in _zeros(option.type) if part.size]
    nodes = []
    for form in option.parts.values() if isinstance(option, Group) else ():
        for each in form:
            nodes += [FALSE] * bool(form[1:]) + _blank(each)
    return nodes


def settles(old: Any, new: Any) -> bool:
    """Whether a turn can leave a value like the one that it found, so that none need be peeled."""
    return all(
        one is UNBOUND or any(_is_like(one, other) for _, other in options_of(new))
        for _, one in options_of(old)
    )


def _is_like(old: Any, new: Any) -> bool:
    before, after = type_of(old), type_of(new)
    if before and after:
        is_weak = "python" in (before.kind, after.kind) and not before.shape and not after.shape
        strong = before if after.kind == "python" != before.kind else after
        return before == after or (is_weak and common_type([old, new]) == strong)
    if is_choice(old):
        return type(old) is type(new)
    if (outline := outline_of(old)) is None or outline != outline_of(new):
        return is_same(old, new)
    entries = entries_of(new) or {}
    return all(settles(each, entries[key]) for key, each in (entries_of(old) or {}).items())
