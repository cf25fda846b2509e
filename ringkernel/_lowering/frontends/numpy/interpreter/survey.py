"""Finds all that the user's object holds, and makes state of its arrays and numbers."""

import enum
import itertools
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....._core.code import require
from ....._core.convert import Array
from ....._core.effects import Channel
from .... import graph as g
from ....graph import Node
from ..rules.random import TracedGenerator
from .foreign import attributes_of, class_member, is_users_class
from .knowledge import OUTSIDE, Knowledge, to_pairs
from .merging import Type, plain_number, type_of
from .models import Model, is_model
from .values import DICTS, entries_of, is_choice, is_number

MOST_NUMBERS = 256  # A container with more is a constant, since each would be a field of the state.
_MAX_DEPTH, _MAX_LEAVES = 32, 2048


@dataclass(eq=False)
class Place:
    """One of the object's values. One with neither a type nor children is a constant."""

    name: str
    original: Any
    children: dict[Any, "Place"] | None = None
    type: Type | None = None
    node: Node | None = None
    base: "Place | None" = None  # Of which it is always a view, and so no state of its own.
    choices: dict[Any, int] | None = None
    is_outside: bool = False  # The class has it too.


def is_supported(array: Any) -> bool:
    return type(array) is np.ndarray and (array.dtype in g.TYPES or array.dtype in ("c8", "c16"))


def _count_numbers(value: Any, depth: int = 4) -> int:
    if not depth or (entries := entries_of(value)) is None:
        return is_number(value)
    return sum(_count_numbers(each, depth - 1) for each in entries.values())


class Survey:
    def __init__(self, root: Any, knowledge: Knowledge) -> None:
        self.knowledge, self._plan = knowledge, knowledge.plan
        self.leaves: dict[str, Place] = {}
        self.holders: dict[int, Place] = {}  # By the id of the original.
        self.names: dict[int, str] = {}  # Of channels and models, likewise.
        self.channels: dict[str, Channel] = {}
        self._models: dict[int, Model] = {}
        self.root = self._place("", root, 0)
        self._find_sharing()
        for place in self.leaves.values():
            if place.base is None:
                place.node = knowledge.add_state(place.name, to_pairs(self._first(place)))

    def arrays(self) -> list[Place]:
        return [each for each in self.leaves.values() if isinstance(each.original, np.ndarray)]

    def model(self, compiled: Any, name: str) -> Model:
        if id(compiled) not in self._models:
            name = self.names.get(id(compiled), name)
            while any(each.name == name for each in self._models.values()):
                name += "_"
            self._models[id(compiled)] = Model(compiled, name, self.knowledge)
        return self._models[id(compiled)]

    def _first(self, place: Place) -> Array:
        if isinstance(place.original, np.random.Generator):
            return TracedGenerator.first_state(place.original)
        if place.choices:
            return np.asarray(place.choices[place.original], np.int64)
        assert place.type is not None
        return np.asarray(plain_number(place.original), place.type.dtype)

    def _place(self, name: str, value: Any, depth: int) -> Place:
        require(
            type(value) not in weakref.ProxyTypes,
            f"`{name}` is a weak proxy, which cannot be followed; refer to the object itself",
        )
        if id(value) in self.holders:
            return self.holders[id(value)]
        if isinstance(value, np.random.Generator) and id(value.bit_generator) in self.holders:
            return self.holders[id(value.bit_generator)]
        while name in self.leaves:
            name += "_"
        place = Place(name, value, type=self._type_of(name, value))
        if is_choice(value) and name in self._plan.choices:
            place.type, place.choices = type_of(0), self._plan.choices[name]
        if place.type:
            self.leaves[name] = place
            require(
                len(self.leaves) <= _MAX_LEAVES,
                f"it holds more than {_MAX_LEAVES:,} arrays and numbers, such as `{name}`; stack "
                "those that are alike into one array",
            )
        elif isinstance(value, Channel) and id(value) not in self.names:
            self.names[id(value)] = name.replace(".", "_")
            self.channels[self.names[id(value)]] = value
        elif is_model(value):
            self.names.setdefault(id(value), name)
        elif (entries := self._entries(name, value)) is not None:
            require(
                depth < _MAX_DEPTH,
                f"`{name.partition('.')[0]}` is nested more than {_MAX_DEPTH} deep; keep its "
                "contents in arrays",
            )
            place.children = {}
            if not isinstance(value, tuple):
                self.holders[id(value)] = place
            for key, each in entries.items():
                own = key.name if isinstance(key, enum.Enum) else key
                child = self._place(f"{name}.{own}" if name else str(own), each, depth + 1)
                child.is_outside |= is_users_class(type(value)) and key not in attributes_of(value)
                place.children[key] = child
        if isinstance(value, np.random.Generator):
            self.holders[id(value)] = self.holders[id(value.bit_generator)] = place
        return place

    def _type_of(self, name: str, value: Any) -> Type | None:
        if isinstance(value, np.random.Generator):
            first = TracedGenerator.first_state(value)
            return Type(first.shape, first.dtype, "array")
        if is_supported(value):
            return Type(value.shape, value.dtype, "array") if value.size else None
        if isinstance(value, enum.Enum) and name not in self._plan.adopted:
            return None
        found = type_of(value)
        return found and self._plan.types.get(name, found)

    def _entries(self, name: str, value: Any) -> dict[Any, Any] | None:
        if not is_users_class(cls := type(value)):
            is_long = _count_numbers(value) > MOST_NUMBERS
            return None if is_long else dict(value) if cls in DICTS else entries_of(value)
        entries = attributes_of(value)
        for each in sorted(self._plan.adopted):
            owner, _, key = each.rpartition(".")
            if owner == name and key not in entries:
                entries[key] = class_member(cls, key, None)
        return entries

    def _find_sharing(self) -> None:
        """Views stay views where that matters, and where no method parts them."""
        arrays, plan = self.arrays(), self._plan
        plan.shared |= {frozenset([each.name, OUTSIDE]) for each in arrays if each.is_outside}
        groups = {each: {each} for each in arrays}
        for a, b in itertools.combinations(arrays, 2):
            if overlap(a.original, b.original):
                plan.shared.add(frozenset([a.name, b.name]))
                both = groups[a] | groups[b]
                groups.update(dict.fromkeys(both, both))
        for base in arrays:
            names = {each.name for each in groups[base]}
            is_kept = names & plan.written_in_place and not names & plan.rebound
            others = groups[base] - {base}
            if (
                is_kept
                and not base.base
                and all(_covers(base.original, x.original) for x in others)
            ):
                for each in others:
                    each.base = base


def overlap(a: Array, b: Array) -> bool:
    if not np.may_share_memory(a, b):
        return False
    try:
        return bool(np.shares_memory(a, b, max_work=100_000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _covers(base: Array, view: Array) -> bool:
    if base.dtype != view.dtype or not (base.flags.c_contiguous or base.flags.f_contiguous):
        return False
    start = view.ctypes.data - base.ctypes.data
    moves = [stride * (length - 1) for stride, length in zip(view.strides, view.shape, strict=True)]
    low, high = (start + sum(pick(move, 0) for move in moves) for pick in (min, max))
    is_aligned = all(each % base.itemsize == 0 for each in (start, *view.strides))
    return is_aligned and low >= 0 and high < base.nbytes
