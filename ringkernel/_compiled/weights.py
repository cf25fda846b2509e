"""From a dict of weights by name to a model's state, which has them in one array."""

import abc
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.convert import Array
from .._core.errors import MessageError
from .._definitions.definition import Occasion, StateFormat
from .._device.buffers import Buffer
from .._lowering.graph import Node, Program, State, Weight
from .halves import from_state_fields, shown, stored, to_state_fields
from .layout import Layout


def on_the_host(value: Any) -> Any:
    """A PyTorch tensor as an array. Anything else stays as it is, and so does bfloat16."""
    if not hasattr(value, "detach"):
        return value
    value = value.detach().cpu()
    if value.is_complex():  # A model has its parts along a last axis.
        return np.stack([value.real.numpy(), value.imag.resolve_neg().numpy()], -1)
    if str(value.dtype) == "torch.bfloat16":
        return value
    is_narrow = value.is_floating_point() and value.element_size() < 2
    return (value.float() if is_narrow else value).numpy()


@dataclass(frozen=True)
class WeightsFormat(StateFormat, abc.ABC):
    """All instances share the field "weights", and each has the other fields to itself."""

    @abc.abstractmethod
    def _fields(self) -> Mapping[str, str]:
        """The field for each name that a user may give one by."""

    @abc.abstractmethod
    def _nbytes(self) -> int: ...

    @abc.abstractmethod
    def _pack(self, given: Mapping[str, Any], what: str) -> Array:
        """With nothing given, the actor's own."""

    def _state_in_weights(self, names: Collection[str]) -> Collection[str]:
        """Of a whole dict of weights, those that are state. `reset` then goes back to them."""
        return ()

    def _first_state(self) -> Mapping[str, Array]:
        return {}

    def to_fields(
        self,
        values: Mapping[str, Any],
        upload: Callable[[Array], object],
        what: str,
        occasion: Occasion,
    ) -> Mapping[str, Any]:
        fields = self._fields()
        state = dict(self._first_state()) if occasion == "launch" else {}
        state |= {
            fields[name]: on_the_host(value) for name, value in values.items() if name in fields
        }
        given = {name: value for name, value in values.items() if name not in fields}
        packed = given["weights"] if given.keys() == {"weights"} else None
        is_packed = isinstance(packed, Buffer) and packed.nbytes == self._nbytes()  # A snapshot's.
        if occasion == "update of an instance" and given and not is_packed:
            raise MessageError(
                f"{what}: instances share the weights, so update those on the kernel; an "
                f"instance has {sorted(set(fields.values()))}"
            )
        if occasion != "update of an instance" and not is_packed:
            given |= {name: values[name] for name in self._state_in_weights(values)}
        if occasion == "update of an instance" or (occasion == "update" and not given):
            return state
        return state | {"weights": packed if is_packed else upload(self._pack(given, what))}


def check_names(
    given: Collection[str], known: Collection[str], ignored: Collection[str], what: str, owner: str
) -> None:
    missing = [name for name in known if name not in given]
    unknown = [name for name in given if name not in known and name not in ignored]
    if missing or unknown:
        problems = [f"lack {missing}"] * bool(missing) + [f"have {unknown}"] * bool(unknown)
        raise MessageError(
            f"{what}: the weights are replaced all at once, by the names in `{owner}.weights`, "
            f"and these {' and '.join(problems)}"
        )


def replaceable(program: Program) -> dict[str, Node]:
    return {name: weight.node for name, weight in program.weights.items() if weight.is_replaceable}


def replacements(program: Program, given: Mapping[str, Any], what: str) -> dict[str, Array]:
    """By the program's own names, checked. `given` has all of its weights, or none."""
    arrays, known = dict[str, Array](), replaceable(program)
    meant = {name: program.aliases.get(name) or name for name in given}
    if given:
        check_names(dict.fromkeys(meant.values()), known, program.aliases, what, "actor")
    places: dict[str, Weight | State] = {name: program.weights[name] for name in known}
    places |= program.states
    for name, weight in meant.items():
        if place := places.get(weight):
            value = on_the_host(given[name])
            array = stored(value, place.node, place.half, f"{what}: the weight {name!r}")
            first = arrays.setdefault(weight, array)
            if first is not array and not np.array_equal(first, array, equal_nan=True):
                raise MessageError(f"{what}: {name!r} is tied to another weight, which differs")
    return arrays


@dataclass(frozen=True)
class ProgramWeights(WeightsFormat):
    places: Layout

    @property
    def layout(self) -> str:
        return self.places.packing.describe()

    def _fields(self) -> Mapping[str, str]:
        fields = self.places.state_fields
        aliases = self.places.program.aliases.items()
        tied = {name: fields[other] for name, other in aliases if other in fields}
        return {field: field for field in fields.values()} | tied | fields

    def _nbytes(self) -> int:
        return self.places.packing.nbytes

    def _first_state(self) -> Mapping[str, Array]:
        return {field: shown(each.first, each.half) for field, each in self.places.states.items()}

    def to_fields(
        self,
        values: Mapping[str, Any],
        upload: Callable[[Array], object],
        what: str,
        occasion: Occasion,
    ) -> Mapping[str, Any]:
        fields = super().to_fields(values, upload, what, occasion)
        return to_state_fields(fields, self.places.states, what)

    def from_fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return from_state_fields(fields, self.places.states)

    def _state_in_weights(self, names: Collection[str]) -> Collection[str]:
        program = self.places.program
        has_all = {program.aliases.get(name) or name for name in names} >= set(replaceable(program))
        return [
            name for name in names if has_all and name in program.states.keys() & program.aliases
        ]

    def _pack(self, given: Mapping[str, Any], what: str) -> Array:
        return self.places.packing.packed(replacements(self.places.program, given, what))
