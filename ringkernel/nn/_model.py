"""A graph of values as a list of layers, and its weights as one array of floats."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._core.convert import Array
from .._core.errors import MessageError
from .._core.types import round_up
from ._graph import FLOAT32, GATES, Input, Value, Weight, as_floats

PACK = 4


class Place(NamedTuple):
    """Where a weight is in the array. A matrix's rows are padded to whole packs."""

    key: str | None  # None if it cannot be replaced.
    shape: tuple[int, ...]
    is_matrix: bool
    at: int = 0

    @property
    def rows(self) -> int:
        return self.shape[0] if self.is_matrix else 1

    @property
    def columns(self) -> int:
        return math.prod(self.shape) // self.rows

    @property
    def size(self) -> int:
        return self.rows * round_up(self.columns, PACK)

    def put(self, floats: Array, values: Array) -> None:
        rows = floats[self.at : self.at + self.size].reshape(self.rows, -1)
        rows[:, : self.columns] = values.reshape(self.rows, -1)


class Layer(NamedTuple):
    kind: str
    inputs: tuple[int, ...]
    width: int
    weights: tuple[tuple[str, Place], ...]
    number: float  # A constant, or a norm's eps.

    @property
    def hidden(self) -> str:
        """The letter of each vector that it keeps between steps."""
        return {"lstm": "hc", "gru": "h"}.get(self.kind, "")


@dataclass(frozen=True)
class Model:
    layers: tuple[Layer, ...]  # The input is first, and the output last.
    rows: int
    places: tuple[Place, ...]
    vector_floats: int  # The weights that are vectors come first.
    floats: bytes

    def to_data(self) -> dict[str, Any]:
        """For an actor's file. A layer names its weights by their numbers among the places."""
        numbers = {place: number for number, place in enumerate(self.places)}
        return {
            "layers": [
                layer._asdict() | {"weights": {role: numbers[x] for role, x in layer.weights}}
                for layer in self.layers
            ],
            "rows": self.rows,
            "places": [place._asdict() for place in self.places],
            "vector_floats": self.vector_floats,
            "floats": np.frombuffer(self.floats, FLOAT32),
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Model":
        places, floats = tuple(Place(**place) for place in data["places"]), data["floats"].tobytes()
        if not all(0 <= x.at < x.at + x.size <= len(floats) // FLOAT32.itemsize for x in places):
            raise ValueError("a weight lies outside the array of weights")
        layers = tuple(
            Layer(**x | {"weights": tuple((role, places[n]) for role, n in x["weights"].items())})
            for x in data["layers"]
        )
        if not all(0 < x.width <= max(layers[0].width, len(floats)) for x in layers):
            raise ValueError("a layer is wider than its weights")
        return cls(layers, data["rows"], places, data["vector_floats"], floats)

    def hidden(self) -> list[tuple[str, int, int]]:
        """The name of each field of hidden state, its layer, and its place among that one's."""
        recurrent = [(index, layer) for index, layer in enumerate(self.layers) if layer.hidden]
        return [
            (f"{letter}{number}", index, place)
            for number, (index, layer) in enumerate(recurrent)
            for place, letter in enumerate(layer.hidden)
        ]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the weights that can be replaced, by name."""
        return {place.key: place.shape for place in self.places if place.key is not None}

    def with_weights(self, weights: Mapping[str, Any], what: str) -> Array:
        floats = np.frombuffer(self.floats, FLOAT32).copy()
        for place in self.places:
            if place.key is not None:
                about = f"{what}: the weight {place.key!r}"
                place.put(floats, as_floats(weights[place.key], about, place.shape))
        return floats


def flatten(output: Value) -> tuple[Model, Input]:
    found, pending = {output}, [output]
    while pending:
        new = set(pending.pop()._inputs) - found
        found |= new
        pending += new
    values = sorted(found, key=lambda value: (not isinstance(value, Input), value._serial))
    if (count := sum(isinstance(value, Input) for value in values)) != 1:
        raise MessageError(f"a network has one Input, and this output depends on {count}")

    weights = _name_weights(values)
    arrays: dict[object, tuple[Place, Array]] = {}
    for (value, role), weight in weights.items():
        is_matrix = value._kind in GATES and role.startswith("weight")
        place = Place(weight.key, weight.array.shape, is_matrix)
        earlier = arrays.setdefault(weight.key or weight, (place, weight.array))
        is_same = earlier[1] is weight.array or np.array_equal(earlier[1], weight.array, True)
        if earlier[0] != place or not is_same:
            raise MessageError(f"two different weights are named {weight.key!r}")
    places, end, vector_floats = {}, 0, 0
    for name, (place, _) in sorted(arrays.items(), key=lambda item: item[1][0].is_matrix):
        places[name] = place._replace(at=end)
        end += place.size
        vector_floats = vector_floats if place.is_matrix else end
    floats = np.zeros(end, FLOAT32)
    for name, place in places.items():
        place.put(floats, arrays[name][1])

    def layer(value: Value) -> Layer:
        own = ((role, weights[value, role]) for role in value._weights)
        placed = tuple((role, places[weight.key or weight]) for role, weight in own)
        inputs = tuple(indices[each] for each in value._inputs)
        return Layer(value._kind, inputs, value.width, placed, value._number)

    indices, source = {value: index for index, value in enumerate(values)}, values[0]
    assert isinstance(source, Input)
    rows = math.prod(source._shape[:-1])
    layers = tuple(map(layer, values))
    return Model(layers, rows, tuple(places.values()), vector_floats, floats.tobytes()), source


def _name_weights(values: list[Value]) -> dict[tuple[Value, str], Weight]:
    """Layers with weights are numbered in order, and that is the name of any that has none."""
    weights = {}
    layers = [value for value in values if value._weights and value._kind != "constant"]
    numbers = {value: number for number, value in enumerate(layers)}
    for value in values:
        for role, weight in value._weights.items():
            is_named = weight.key is not None or value not in numbers
            key = weight.key if is_named else f"{numbers[value]}.{role}"
            weights[value, role] = Weight(weight.array, key or None)
    return weights
