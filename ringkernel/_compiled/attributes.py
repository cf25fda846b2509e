"""Where an object's attributes lie in an actor's state, and how users' values get there."""

import enum
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.convert import Array, to_array
from .._core.errors import MessageError
from .._core.types import MAX_FIELDS, UNIT, fields_of, resolve
from .._definitions.definition import Occasion, StateFormat
from .._device.buffers import Buffer as DeviceBuffer
from .._lowering.graph import Methods
from .._lowering.graph.program import choice_name
from .._lowering.schedule import Boundary, Buffer, StateField
from .halves import from_state_fields, to_state_fields
from .layout import PACKED, Packing
from .messages import Exits, Messages, field_names, type_of
from .weights import on_the_host, replacements

WEIGHTS = "model weights"  # A field that no attribute can be named as.


class ObjectLayout:
    """Checkpoints hold the state's type, so its fields must stay in the order that is made here."""

    def __init__(self, methods: Methods) -> None:
        self.methods, self.common = methods, next(iter(methods.programs.values()))
        emits, sends = field_names(methods.emits), field_names(methods.sends)
        self.emits = {emits[name]: dtype for name, dtype in methods.emits.items()}
        self.sends = {sends[name]: dtype for name, dtype in methods.sends.items()}
        exits: Exits = {name: ("emit", own, self.emits[own]) for name, own in emits.items()}
        exits = {**exits, **{name: ("send", own, self.sends[own]) for name, own in sends.items()}}
        self.messages = {
            name: Messages(program, f"the method {name}'s", exits)
            for name, program in methods.programs.items()
        }
        self.packing = Packing(self.common, {})

        # Those of whole units come first, so that they can be loaded a unit at a time.
        states = self.common.states
        names = sorted(states, key=lambda name: (states[name].node.nbytes % UNIT > 0, name))
        types = {
            n: type_of(states[n].node, ("state", n) in self.common.complexes, states[n].half)
            for n in names
        }
        fields: dict[str, Any] = {WEIGHTS: PACKED} if self.common.weights else {}
        fields |= types
        self.state = None
        if len(fields) > MAX_FIELDS:
            raise MessageError(
                f"the object holds {len(fields):,} arrays and numbers, and the limit is "
                f"{MAX_FIELDS:,}: stack those of one shape into one array"
            )
        if fields:
            numbered = [(f"field{n}", spec) for n, spec in enumerate(fields.values())]
            checked = fields_of(resolve(numbered, "the object's state"))
            record = [(name, field) for name, (_, field, _) in zip(fields, checked, strict=True)]
            self.state = np.dtype(record, align=True)
        self.first = {
            name: np.ascontiguousarray(states[name].first).reshape(-1).view(dtype).reshape(shape)
            for name, (dtype, shape) in types.items()
        }

    def boundary(self, instances: int) -> Boundary:
        """With one instance, an attribute that no method writes is as good as a weight."""
        graphs = {name: messages.graph() for name, messages in self.messages.items()}
        changed = {node for graph in graphs.values() for node in graph.changes}
        weights, states = self.packing.weights(), []
        for name, _, at in [] if self.state is None else fields_of(self.state):
            if name == WEIGHTS:
                continue
            node = self.common.states[name].node
            buffer = Buffer("state", node.dtype, node.size, at)
            if instances == 1 and node not in changed:
                weights[node], buffer.is_static = buffer, True
            else:
                states.append(StateField(node, buffer))
        return Boundary(weights, states, graphs, has_reset=False)


@dataclass(frozen=True)
class Attributes(StateFormat):
    places: ObjectLayout

    @property
    def layout(self) -> str:
        """A checkpoint fits only code that was compiled for the same fixed values."""
        fixed = (
            f"{n} = {self.places.first[n].tolist()}" for n in sorted(self.places.methods.fixed)
        )
        weights = [self.places.packing.describe()] * bool(self.places.common.weights)
        return " and ".join([*fixed, *weights])

    def to_fields(
        self,
        values: Mapping[str, Any],
        upload: Callable[[Array], object],
        what: str,
        occasion: Occasion,
    ) -> Mapping[str, Any]:
        places, given = self.places, dict(self._flattened(values, ""))
        for name in given.keys() & places.methods.choices:
            given[name] = _number_of(given[name], places.methods.choices[name], f"{what}: {name!r}")
        for name in given.keys() & places.methods.fixed:
            first = places.first[name]
            value = to_array(first.dtype, given[name], f"{what}: {name!r}", first.shape)
            if not np.array_equal(value, first, equal_nan=True):
                raise MessageError(
                    f"{what}: {name!r} was fixed when the object was compiled, for "
                    f"{places.methods.fixed[name]}; compile an object that has the new value"
                )
        of_models = places.common.weights.keys() | places.common.aliases.keys()
        weights = {name: given[name] for name in given if name in of_models - places.first.keys()}
        state: dict[str, Any] = dict(places.first) if occasion == "launch" else {}
        others = {name: value for name, value in given.items() if name not in weights}
        state |= to_state_fields(others, places.common.states, what)
        if WEIGHTS in given:
            packed = given[WEIGHTS]
            if not isinstance(packed, DeviceBuffer) or packed.nbytes != places.packing.nbytes:
                raise MessageError(f"{what}: {WEIGHTS!r} takes only what a snapshot has there")
        if weights and occasion == "update of an instance":
            raise MessageError(
                f"{what}: instances share the models' weights, so update those on the kernel"
            )
        if occasion == "update of an instance":
            state.pop(WEIGHTS, None)
        elif weights or (occasion == "launch" and places.common.weights and WEIGHTS not in state):
            state[WEIGHTS] = upload(
                places.packing.packed(replacements(places.common, weights, what))
            )
        return state

    def from_fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return from_state_fields(fields, self.places.common.states)

    def _flattened(self, values: Mapping[Any, Any], outer: str) -> Iterator[tuple[str, Any]]:
        """A dict stands for a nested object or a model, and a list for one of arrays or objects."""
        for key, value in values.items():
            name = f"{outer}{key}"
            if isinstance(value, list | tuple) and any(
                each.startswith(f"{name}.") for each in self.places.first
            ):
                value = dict(enumerate(value))
            if isinstance(value, Mapping):
                yield from self._flattened(value, f"{name}.")
            elif isinstance(value, np.random.Generator):
                from .._lowering.frontends.numpy.rules.random import TracedGenerator

                yield name, TracedGenerator.first_state(value)
            else:
                yield name, on_the_host(value)


def _number_of(value: Any, numbers: Mapping[str, int], what: str) -> int:
    is_named = isinstance(value, str | enum.Enum)
    number: Any = numbers.get(choice_name(value)) if is_named else value
    if not any(np.array_equal(number, each) for each in numbers.values()):
        raise MessageError(f"{what} must be one of {sorted(numbers)}, not {value!r}")
    return int(number)
