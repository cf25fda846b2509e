"""A network's weights by name, and the one array that its state has them in."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._compiled.weights import WeightsFormat, check_names
from .._core.convert import Array
from ._graph import FLOAT32
from ._model import Model


@dataclass(frozen=True)
class Weights(WeightsFormat):
    model: Model
    ignored: frozenset[str]  # Names that a dict of weights may also have.

    @property
    def layout(self) -> str:
        places = self.model.places
        return "the weights " + ", ".join(f"{p.key}{list(p.shape)} at {p.at}" for p in places)

    def _fields(self) -> Mapping[str, str]:
        return {name: name for name, _, _ in self.model.hidden()}

    def _nbytes(self) -> int:
        return len(self.model.floats)

    def _pack(self, given: Mapping[str, Any], what: str) -> Array:
        if not given:
            return np.frombuffer(self.model.floats, FLOAT32)
        check_names(given, self.model.shapes(), self.ignored, what, "network")
        return self.model.with_weights(given, what)
