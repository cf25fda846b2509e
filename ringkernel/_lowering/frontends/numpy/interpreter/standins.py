"""What a method sees in place of the user's values, which are never changed."""

import functools
import gc
import types
from typing import Any

import numpy as np

from ....._core.code import RefusalError
from .... import graph as g
from ..traced import Memory, Traced, as_traced, like
from ..traced.layouts import Layout
from .aliases import Doubt
from .conditions import any_of, negation
from .foreign import arrays_in, attributes_of, is_users_class
from .heap import BEFORE_ALL
from .knowledge import OUTSIDE, unpacked
from .models import Model, is_model
from .paths import Paths
from .survey import MOST_NUMBERS, Place, Survey, is_supported, overlap
from .values import Bound, Either, Instance, Names, Random, entries_of, refill, tuple_like

_NOT_OWNED = (
    "this changes a value that the object does not own, such as a global, a class attribute or a "
    "default; make it an attribute in `__init__`, with `.copy()` for an array"
)
_TOO_LONG = (
    f"a set, or a container of more than {MOST_NUMBERS} numbers, is a constant; to change it, make "
    "it an array in `__init__`"
)


class StandIns:
    def __init__(self, survey: Survey, paths: Paths) -> None:
        self.survey, self._heap, self._aliases = survey, paths.heap, paths.aliases
        self.of_place: dict[Place, Any] = {}
        self.captured: set[Place] = set()  # A global or a closure refers to them too.
        self.models: dict[Model, dict[str, Memory]] = {}
        self._outside: dict[int, tuple[Any, Any]] = {}
        self._model_names: dict[int, str] = {}
        self.elsewhere = Memory(())  # Stands for every array that the object does not own.
        self._heap.freeze(self.elsewhere, _NOT_OWNED)
        self.root = self.inside(survey.root)
        self.first_parts = {
            place: made.parts for place, made in self.of_place.items() if isinstance(made, Traced)
        }
        for pair in survey.knowledge.plan.shared:
            self._doubt(*sorted(pair))

    def _doubt(self, one: str, other: str) -> None:
        memories = [
            self.elsewhere if name == OUTSIDE else self.of_place[self.survey.leaves[name]].memory
            for name in (one, other)
        ]
        problem = (
            f"this writes to an array that both `{one}` and `{other}` may refer to; give each its "
            "own, by assigning a `.copy()`"
        )
        if memories[0] is not memories[1]:
            self._aliases.relations.append(Doubt(memories[0], memories[1], problem))

    def inside(self, place: Place) -> Any:
        if place in self.of_place:
            return self.of_place[place]
        if place.type:
            made = self._leaf(place)
        elif place.children is None:
            if isinstance(place.original, types.MethodType | functools.partial):
                return self.outside(place.original)
            made = self.outside(place.original, why=_TOO_LONG)
        elif isinstance(place.original, tuple):
            made = tuple_like(place.original, map(self.inside, place.children.values()))
        else:
            made, holder = self._empty_like(place.original)
            self.of_place[place] = made
            entries = {key: self.inside(each) for key, each in place.children.items()}
            refill(holder, entries if isinstance(holder, dict) else entries.values())
        self.of_place[place] = made
        return made

    def _empty_like(self, value: Any) -> tuple[Any, Any]:
        if is_users_class(type(value)):
            made = Instance(type(value), self._heap.register(Names(), BEFORE_ALL))
            return made, made.attributes
        holder = self._heap.register(value.copy(), BEFORE_ALL)
        return holder, holder

    def _leaf(self, place: Place) -> Any:
        value = place.original
        if place.base:
            start, unit = value.ctypes.data - place.base.original.ctypes.data, value.itemsize
            layout = Layout(
                value.shape, tuple(each // unit for each in value.strides), start // unit
            )
            return Traced(
                self.inside(place.base).memory, layout, "array", None, value.flags.writeable
            )
        assert place.node is not None
        assert place.type is not None
        if place.choices:
            tests = [g.apply("equal", place.node, each) for each in place.choices.values()]
            # An update or a checkpoint may have put anything there.
            g.check(place.node, any_of(*tests), f"`{place.name}` stands for none of its values")
            tests[-1] = negation(any_of(*tests[:-1]))
            return Either(list(zip(tests, place.choices, strict=True)))
        parts = unpacked(place.node, place.type.dtype.kind == "c")
        if not isinstance(value, np.ndarray):
            made = Traced.of(*parts, kind=place.type.kind)
            self._heap.register(made.memory, BEFORE_ALL)
            return Random(made) if isinstance(value, np.random.Generator) else made
        made = self._noting_order(like(value, parts), value)
        if place.name in self.survey.knowledge.plan.disordered:
            self._aliases.disordered.add(made.memory)
        self._heap.register(made.memory, BEFORE_ALL)
        made.is_writable = value.flags.writeable
        return made

    def _noting_order(self, made: Traced, value: Any) -> Traced:
        if not value.flags.c_contiguous and not value.flags.f_contiguous:
            self._aliases.disordered.add(made.memory)
        return made

    def outside(self, value: Any, name: str = "model", why: str = _NOT_OWNED) -> Any:
        """For a value that is reached by other means than the object's attributes."""
        if type(value) is types.MappingProxyType:
            (value,) = gc.get_referents(value)
        if place := self.survey.holders.get(id(value)):
            self.captured.add(place)
            return self.inside(place)
        if id(value) in self._outside:
            return self._outside[id(value)][1]
        if isinstance(value, types.MethodType) and not is_model(value.__self__):
            receiver = self.outside(value.__self__)
            is_users = isinstance(receiver, Instance | Random | tuple | type)
            if isinstance(value.__func__, types.FunctionType) and is_users:
                return Bound(value.__func__, receiver)
        if is_model(value):
            self._model_names.setdefault(id(value), name)
        made: Any
        if is_supported(value):
            made = self._noting_order(as_traced(value), value)
            self._heap.freeze(made.memory, why if not value.size else _NOT_OWNED)
            self._note_reading(value)
        elif isinstance(value, np.ndarray):  # What reads it may run, but must not change it.
            made = value.copy()
            made.flags.writeable = False
            self._note_reading(value)
        elif isinstance(value, tuple):
            made = tuple_like(value, [self.outside(each, name, why) for each in value])
        elif type(value) is set:
            self._heap.freeze(made := set(value), why)
        elif is_users_class(type(value)) or entries_of(value) is not None:
            made, holder = self._empty_like(value)
            self._outside[id(value)] = value, made
            entries = entries_of(value) if made is holder else attributes_of(value)
            found = {key: self.outside(each, name, why) for key, each in (entries or {}).items()}
            refill(holder, found if isinstance(holder, dict) else found.values())
            self._heap.freeze(holder, why)
        else:
            self._note_reading(made := value)
        self._outside[id(value)] = value, made
        return made

    def _note_reading(self, value: Any) -> None:
        for array in arrays_in(value):
            shared = (each for each in self.survey.arrays() if overlap(each.original, array))
            self.survey.knowledge.plan.shared |= {frozenset([x.name, OUTSIDE]) for x in shared}

    def model(self, compiled: Any) -> tuple[Model, dict[str, Memory]]:
        model = self.survey.model(compiled, self._model_names.get(id(compiled), "model"))
        if model not in self.models:
            self.models[model] = model.new_memories(self._heap)
        return model, self.models[model]

    def channel_name(self, channel: Any) -> str:
        if id(channel) not in self.survey.names:
            raise RefusalError(f"{channel!r} needs a name; make it an attribute in `__init__`")
        return self.survey.names[id(channel)]
