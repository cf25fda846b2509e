"""Network: the actor that runs a model."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from .._compiled.specialise import RESUME, handlers_for, specialise
from .._core.types import Tensor
from .._definitions.actor import LibraryActor
from .._definitions.definition import Definition, Target
from .._lowering.schedule import Boundary
from ._graph import Value
from ._lower import lower
from ._model import Model, flatten
from ._weights import Weights

_ONCE_PICKLED = ("_answers_each_row", "_shape", "_cells", "_vectors_on_chip", "_is_spread")


@dataclass(frozen=True, init=False, repr=False)
class Network(LibraryActor):
    """An actor whose handler "forward" works out `output` from the Input that it depends on.

    "reset" zeroes the hidden state, which is the fields h0, c0, h1, ... of the recurrent layers in
    turn. `kernel.update` takes a dict with all of the weights, by the names in `weights`.
    """

    _model: Model
    _shapes: tuple[tuple[int, ...], tuple[int, ...]]  # Of the request and of the reply.
    _ignored: frozenset[str]  # Names that a dict of weights may also have.
    _KIND: ClassVar[str] = "network"

    def __init__(self, output: Value) -> None:
        if not isinstance(output, Value):
            raise TypeError(f"a network is made from its output Value, not {type(output).__name__}")
        model, source = flatten(output)
        self._set_up(model, source._shape, (*source._shape[:-1], output.width), frozenset())

    def _set_up(
        self,
        model: Model,
        request: tuple[int, ...],
        reply: tuple[int, ...],
        ignored: frozenset[str],
    ) -> None:
        """A `reply` of one row is the last."""
        vars(self).update(_model=model, _shapes=(request, reply), _ignored=ignored)
        self._build()

    def _build(self) -> None:
        model, (request, reply) = self._model, self._shapes
        hidden = [(name, "f4", model.layers[index].width) for name, index, _ in model.hidden()]
        super().__init__(
            handlers_for(("f4", request), ("f4", reply)),
            state=[("weights", Tensor("f4", 1, readonly=True)), *hidden],
            resume=RESUME,
        )
        weights = Weights(model, self._ignored)
        vars(self)["_definition"] = replace(self._definition, state_format=weights)

    def _upgrade(self, attributes: dict[str, Any], stored: Definition) -> dict[str, Any]:
        forward = dict(stored.handlers)["forward"]
        shapes = tuple(dtype.shape for dtype in forward._dtypes() if dtype is not None)
        kept = {name: value for name, value in attributes.items() if name not in _ONCE_PICKLED}
        return kept | {"_shapes": shapes}

    def _to_file(self) -> dict[str, Any]:
        shapes = dict(zip(("request", "reply"), self._shapes, strict=True))
        return self._model.to_data() | shapes | {"ignored": sorted(self._ignored)}

    @classmethod
    def _from_file(cls, data: dict[str, Any]) -> "Network":
        request, reply, network = data["request"], data["reply"], cls.__new__(cls)
        network._set_up(Model.from_data(data), request, reply, frozenset(data["ignored"]))
        graph = network._boundary().graphs["forward"]
        sizes = [node.size for node in (*graph.inputs, graph.outputs[0][0])]
        if sizes != [math.prod(request), math.prod(reply)]:
            raise ValueError("its layers do not fit its request and its reply")
        return network

    @property
    def weights(self) -> Mapping[str, tuple[int, ...]]:
        """The shape of each weight that can be replaced, by its name."""
        return self._model.shapes()

    def _boundary(self) -> Boundary:
        model, answers = self._model, math.prod(self._shapes[1])
        assert self.state is not None
        return lower(model, self.state, answers > model.layers[-1].width)

    def _specialise(self, target: Target) -> Definition:
        (digest := hashlib.sha256(repr(self._model.places).encode())).update(self._model.floats)
        return specialise(self._definition, self._boundary(), target, digest.hexdigest()[:16])

    def __repr__(self) -> str:
        count, shapes = sum(map(math.prod, self.weights.values())), map(list, self._shapes)
        return f"<Network {' -> '.join(map(str, shapes))} with {count:,} weights>"
