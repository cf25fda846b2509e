"""From a dict of weights by name to a network's state, which has them in one array."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.convert import Array
from .._core.errors import MessageError
from .._definitions.definition import Occasion, StateFormat
from .._device.buffers import Buffer
from ._graph import FLOAT32
from ._model import Model


@dataclass(frozen=True)
class Weights(StateFormat):
    model: Model
    ignored: frozenset[str]  # Names that a dict of weights may also have.

    @property
    def layout(self) -> str:
        places = self.model.places
        return "the weights " + ", ".join(f"{p.key}{list(p.shape)} at {p.at}" for p in places)

    def to_fields(
        self,
        values: Mapping[str, Any],
        upload: Callable[[Array], object],
        what: str,
        occasion: Occasion,
    ) -> Mapping[str, Any]:
        hidden, known = {name for name, _, _ in self.model.hidden()}, self.model.shapes()
        state = {name: value for name, value in values.items() if name in hidden}
        given = {name: value for name, value in values.items() if name not in hidden}
        packed = self._packed(given)
        if occasion == "update of an instance" and given and not packed:
            raise MessageError(
                f"{what}: instances share the weights, so update those on the kernel; an "
                f"instance has {sorted(hidden)}"
            )
        if occasion == "update of an instance" or (occasion == "update" and not given):
            return state
        if packed:
            return state | {"weights": packed}
        if not given:
            floats = np.frombuffer(self.model.floats, FLOAT32)
        else:
            missing = [name for name in known if name not in given]
            unknown = [name for name in given if name not in known and name not in self.ignored]
            if missing or unknown:
                problems = [f"lack {missing}"] * bool(missing) + [f"have {unknown}"] * bool(unknown)
                raise MessageError(
                    f"{what}: the weights are replaced all at once, by the names in "
                    f"`network.weights`, and these {' and '.join(problems)}"
                )
            floats = self.model.with_weights(given, what)
        return state | {"weights": upload(floats)}

    def _packed(self, given: Mapping[str, Any]) -> Buffer | None:
        """The weights as a snapshot has them, if that is what this is."""
        packed = given["weights"] if given.keys() == {"weights"} else None
        is_whole = isinstance(packed, Buffer) and packed.nbytes == len(self.model.floats)
        return packed if is_whole else None
