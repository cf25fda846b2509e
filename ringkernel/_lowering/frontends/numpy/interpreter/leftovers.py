"""What a method leaves in the attributes: the next state, and what other methods must allow for."""

import collections
import enum
import itertools
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from ....._core.code import RefusalError, require
from .... import graph as g
from ....graph import Node
from ....python.lines import Where
from ..traced import Traced
from .aliases import arrangement_of
from .foreign import class_member
from .knowledge import OUTSIDE, packed
from .merging import Type, can_stand_for, chosen, is_narrow, options_of, parts_of, type_of
from .paths import Paths
from .problems import AlreadyReportedError, UndecidedError
from .standins import StandIns
from .survey import Place, is_supported
from .values import (
    UNBOUND,
    Either,
    Instance,
    Random,
    described,
    entries_of,
    holder_of,
    is_array,
    is_choice,
    is_number,
    is_same,
    outline_of,
    possibilities,
)

# For a holder's id and a key, each line that assigned to it, with the value. None is any key.
Assignments = Mapping[tuple[int, Any], list[tuple[Where, Any]]]

_KINDS = "biufc"
_FEW_ENTRIES, _MAX_CHOICES = 4, 24


class Leftovers:
    def __init__(self, paths: Paths, stand_ins: StandIns, assignments: Assignments) -> None:
        self._paths, self._stand_ins, self._assignments = paths, stand_ins, assignments
        self._plan = paths.knowledge.plan
        self.following: dict[str, Node] = {}
        self._arrays: dict[Place, Traced] = {}
        self._seen: dict[Place, Any] = {}
        self._owners: dict[int, Place] = {}
        self._visit(stand_ins.survey.root, stand_ins.root, [(paths.where, None)])
        self._note_sharing()
        for model, memories in stand_ins.models.items():
            self.following |= {f"{model.name}.{own}": x.parts[0] for own, x in memories.items()}

    def _visit(self, place: Place, value: Any, lines: list[tuple[Where, Any]]) -> None:
        first = self._stand_ins.inside(place)
        suspects = [each for each, _ in value.options] if isinstance(value, Either) else []
        differing = (where for where, each in lines if described(each) != described(first))
        with self._paths.at(next(differing, lines[-1][0])):
            try:
                self._take(place, first, self._paths.readable(value, f"`{place.name}`"), lines)
            except AlreadyReportedError:
                self._plan.written.add(place.name)
            except RefusalError as error:
                suspects += getattr(error, "suspects", ())
                self._paths.problems.append(
                    self._paths.problem(UndecidedError(str(error), suspects))
                )

    def _take(self, place: Place, first: Any, value: Any, lines: list[tuple[Where, Any]]) -> None:
        if place in self._seen:
            if not is_same(self._seen[place], value):
                raise RefusalError(
                    f"`{place.name}` is held in two places, and this parts them; change its "
                    "contents in place of replacing it"
                )
            return
        self._seen[place] = value
        if isinstance(first, Random) and value is first:
            self.following[place.name] = first.state.node
        elif place.choices or (is_choice(first) and not is_same(first, value)):
            self._take_choice(place, value)
        elif place.type and not isinstance(first, Random):
            self._take_leaf(place, first, value)
        elif place.children is not None:
            self._take_entries(place, first, value, lines)
        elif not is_same(first, value):
            self._refuse_constant(place, value)

    def _take_choice(self, place: Place, value: Any) -> None:
        name, old = place.name, place.original
        require(
            all(type(each) is type(old) for each in possibilities(value)),
            f"`{name}` starts as {old!r} and becomes {described(value)}, but an attribute must "
            "keep its type; use another attribute",
        )
        members = type(old) if isinstance(old, enum.Enum) else ()
        choices = [old, *members, *self._plan.choices.get(name, ()), *possibilities(value)]
        known = {each: _number_of(each) for each in choices}
        require(
            len(set(known.values())) == len(known) <= _MAX_CHOICES,
            f"`{name}` can take too many values; keep a number that stands for it",
        )
        self._plan.choices[name] = known
        self._plan.written.add(name)
        if place.node is not None and not is_same(self._stand_ins.inside(place), value):
            options = [(x, parts_of(known[each], g.INT64)) for x, each in options_of(value)]
            self.following[name] = packed(chosen(options))

    def _refuse_constant(self, place: Place, value: Any) -> None:
        old = place.original
        if isinstance(old, enum.Enum) and is_number(old) and place.name not in self._plan.adopted:
            self._plan.adopted.add(place.name)
        elif old is None or (is_supported(old) and not old.size):
            raise RefusalError(
                f"`{place.name}` starts {'as None' if old is None else 'empty'} and becomes "
                f"{described(value)}; give it that shape and type in `__init__`, and keep a flag "
                "or a count beside it"
            )
        else:
            raise RefusalError(
                f"`{place.name}` is {described(old)}, which is a constant and cannot be replaced; "
                "keep a number, a string or an Enum that stands for it"
            )

    def _take_entries(
        self, place: Place, first: Any, value: Any, lines: list[tuple[Where, Any]]
    ) -> None:
        assert place.children is not None
        holders = [holder_of(each) for each in possibilities(value)]
        if not isinstance(first, tuple):
            self._claim(place, first, value, holders)
        if isinstance(value, Instance) and isinstance(first, Instance) and value.cls is first.cls:
            entries = dict.fromkeys(place.children, UNBOUND) | value.attributes
        else:
            value = self._paths.settled(value, f"`{place.name}`")
            entries = entries_of(value) or {}
            is_alike = (outline_of(value) or [None])[0] is type(place.original)
            if not is_alike or entries.keys() != place.children.keys():
                raise RefusalError(
                    f"`{place.name}` starts as {described(place.original)} and becomes "
                    f"{described(value)}; fill it to its full length in `__init__`, or keep a "
                    "history in an array, with a count"
                )
            require(
                outline_of(value) == (outline_of(place.original) or outline_of(value)),
                f"`{place.name}` changes the order of its keys, or its `maxlen`, which are fixed; "
                "assign to its entries",
            )
        for key, each in entries.items():
            own = self._lines(holders, key) or lines
            if key in place.children:
                self._visit(place.children[key], each, self._with_changes(own, each))
            else:
                self._refuse_new(place, key, each, own[0][0])
        if isinstance(first, list | tuple | collections.deque) and len(first) > _FEW_ENTRIES:
            self._widen_together(list(place.children.values()))

    def _widen_together(self, places: list[Place]) -> None:
        """A history of numbers takes the type of its newest, not one entry in each pass."""
        plan, first = self._plan, places[0]
        if all(each.name in plan.rebound and each.type == first.type for each in places):
            found = {plan.types.get(each.name, first.type) for each in places} - {first.type}
            if first.type and len(found) == 1 and (new := found.pop()):
                for each in places:
                    if _can_take(first.type, new, each.original):
                        plan.types[each.name] = new

    def _lines(self, holders: list[Any], key: Any) -> list[tuple[Where, Any]]:
        return [line for x in holders for line in self._assignments.get((id(x), key), ())]

    def _with_changes(self, lines: list[tuple[Where, Any]], value: Any) -> list[tuple[Where, Any]]:
        return self._lines(list(possibilities(value)), None) or lines

    def _claim(self, place: Place, first: Any, value: Any, holders: list[Any]) -> None:
        if value is not first and place in self._stand_ins.captured:
            raise RefusalError(
                f"`{place.name}` is replaced, but a global, a closure or a bound method still "
                "refers to it; change its contents in place of replacing it"
            )
        for holder in holders if entries_of(next(possibilities(value))) is not None else ():
            owner = self._owners.setdefault(id(holder), place)
            if owner is not place or self._paths.heap.is_frozen(holder):
                other = "a global" if owner is place else f"`{owner.name}`"
                raise RefusalError(
                    f"`{place.name}` may become the same object as {other}; assign a copy"
                )

    def _refuse_new(self, owner: Place, key: str, value: Any, where: Where) -> None:
        name = f"{owner.name}.{key}" if owner.name else key
        default = class_member(type(owner.original), key, None)
        if is_number(default) or is_supported(default) or is_choice(default):
            self._plan.adopted.add(name)
            return
        with self._paths.at(where):
            problem = UndecidedError(
                f"the attribute `{name}` is first made here; give it a value of the same shape "
                "and type in `__init__`, or use a local name",
                [each for each, _ in value.options] if isinstance(value, Either) else [],
            )
            self._paths.problems.append(self._paths.problem(problem))

    def _take_leaf(self, place: Place, first: Traced, value: Any) -> None:
        assert place.type is not None
        name, plan = place.name, self._plan
        if not is_same(first, value):
            plan.rebound.add(name)
        if first.memory in self._paths.aliases.written:
            plan.written_in_place.add(name)
        is_misfit = any(not self._fits(place, each) for each in possibilities(value))
        if is_misfit:
            plan.written.add(name)
            raise RefusalError(_change_of_type(place, value))
        if is_array(value):
            self._arrays[place] = value
            if arrangement_of(value) != arrangement_of(first) or (
                value.memory is not first.memory and self._paths.aliases.is_disordered(value)
            ):
                plan.disordered.add(name)
        if place.node is not None:
            parts = parts_of(self._paths.settled(value), place.type.dtype)
            is_kept = parts == self._stand_ins.first_parts[place]
            self.following[name] = place.node if is_kept else packed(parts)

    def _fits(self, place: Place, value: Any) -> bool:
        """Or will, when the methods are followed again."""
        old, new = place.type, type_of(value)
        assert old is not None
        if new is None or new.shape != old.shape:
            return False
        if "python" in (old.kind, new.kind) and any(is_narrow(x.dtype) for x in (old, new)):
            return False
        if _can_take(old, new, place.original):
            planned = self._plan.types.get(place.name, old)
            if _can_take(planned, new, place.original):
                self._plan.types[place.name] = new._replace(kind=min(new.kind, "scalar", key=_rank))
            return True
        return new.dtype == old.dtype or can_stand_for(old, value)

    def _note_sharing(self) -> None:
        aliases, heap = self._paths.aliases, self._paths.heap
        for (a, one), (b, other) in itertools.combinations(self._arrays.items(), 2):
            if aliases.may_share(one, other):
                self._plan.shared.add(frozenset([a.name, b.name]))
        for place, value in self._arrays.items():
            if any(map(heap.is_frozen, aliases.reach(value.memory))):
                self._plan.shared.add(frozenset([place.name, OUTSIDE]))


def _number_of(choice: Any) -> int:
    """It is the same in every class, so that a checkpoint means the same to each."""
    if not isinstance(choice, enum.Enum):
        return zlib.crc32(choice.encode(errors="replace"))
    is_integer = type(choice.value) is int and abs(choice.value) < 2**63
    return int(choice.value) if is_integer else _number_of(choice.name or "")


def _rank(kind: str) -> int:
    return ("python", "scalar", "array").index(kind)


def _can_take(old: Type, new: Type, first: Any) -> bool:
    """Whether an attribute that was a Python number goes on from one type to the other."""
    if isinstance(first, np.ndarray | np.generic) or (new.dtype, new.kind) == old[1:]:
        return False
    if old.kind == "python":
        rise = _KINDS.index(new.dtype.kind.replace("u", "i")) - _KINDS.index(old.dtype.kind)
        is_wider = rise > 0 or (rise == 0 and new.kind != "python")
    else:
        is_wider = new.kind != "python" and new.dtype != old.dtype
        is_wider &= bool(np.can_cast(old.dtype, new.dtype))
    with np.errstate(all="ignore"):
        held = np.asarray(first).astype(new.dtype).item() if is_wider else None
    return is_wider and (held == first or (held != held and first != first))


def _change_of_type(place: Place, value: Any) -> str:
    found = [type_of(each) for each in possibilities(value)]
    new = next((each for each in found if each and each[:2] != (place.type or ())[:2]), None)
    if new is None:
        remedy = "keep it a number or an array of one shape, with a flag beside it"
    elif new.shape:
        remedy = f"start it as `np.zeros({new.shape}, np.{new.dtype.name})`, or the like"
    else:
        remedy = f"start it as `np.{new.dtype.name}(...)`"
    if new and place.type and new.shape == place.type.shape:
        old = place.type.dtype
        if new.kind != "python" and new.dtype.kind == old.kind and new.dtype > old:
            remedy = (
                f"keep the other operands {old.name}, with `dtype=np.{old.name}` or "
                f"`np.{old.name}(...)`, or else {remedy}"
            )
        else:
            remedy += f", or convert the new value with `np.{old.name}(...)`"
    return (
        f"`{place.name}` starts as {place.type} and becomes {described(value)}, but an attribute "
        f"must keep its shape and type; {remedy}"
    )
