"""Network: the actor that runs a model."""

import copy
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._buffers import Buffer, Pool
from .._code import Code
from .._definitions import Actor, Handler, Occasion, Room
from .._errors import MessageError
from .._types import Tensor, resolve
from ._code import write
from ._graph import FLOAT32, Value
from ._layout import THREADS, lay_out
from ._model import PACK, Model, flatten
from ._stages import schedule

_FORWARD = "rk::nn::forward((const float*)&request, (float*)&reply, state, shared, local, ctx);"
_RESET = "rk::nn::reset(state, local);"
_RESUME = "rk::nn::resume(state, shared, local, ctx);"
_ASSIST = "rk::nn::assist(shared, local, ctx);"


@dataclass(frozen=True, init=False, repr=False)
class Network(Actor):
    """An actor whose handler "forward" works out `output` from the Input that it depends on.

    "reset" zeroes the hidden state, which is the fields h0, c0, h1, ... of the recurrent layers in
    turn. `kernel.update` takes a dict with all of the weights, by the names in `weights`.
    """

    _model: Model
    _answers_each_row: bool
    _ignored: frozenset[str]  # Names that a dict of weights may also have.
    # Once it is fitted to a launch:
    _shape: tuple[int, int] | None  # Threads and blocks.
    _cells: int
    _vectors_on_chip: int
    _is_spread: bool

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
        hidden = [(name, "f4", model.layers[index].width) for name, index, _ in model.hidden()]
        forward = Handler(_FORWARD, request=("f4", request), reply=("f4", reply), scope="block")
        super().__init__(
            {"forward": forward, "reset": Handler(_RESET, scope="block")},
            state=[("weights", Tensor("f4", 1, readonly=True)), *hidden],
            resume=_RESUME,
        )
        each_row = np.prod(reply) > model.layers[-1].width
        vars(self).update(_model=model, _answers_each_row=bool(each_row), _ignored=ignored)
        vars(self).update(_shape=None, _cells=0, _vectors_on_chip=0, _is_spread=False)

    @property
    def weights(self) -> Mapping[str, tuple[int, ...]]:
        """The shape of each weight that can be replaced, by its name."""
        return {place.key: place.shape for place in self._model.places if place.key is not None}

    def _fit(self, room: Room, threads: int | None, blocks: int | None) -> Actor:
        stages = schedule(self._model)
        layout = lay_out(self._model, stages.floats, room, threads or THREADS, blocks)
        written = write(self._model, stages, layout, self._answers_each_row)
        floats = {
            "values": stages.floats,
            "vectors": layout.vectors_on_chip,
            "cached": written.cached_packs * PACK * layout.threads,
        }
        shared = [
            *((name, "f4", count or PACK) for name, count in floats.items()),
            ("weights", "u8"),
        ]
        local = [
            ("held", "f4", written.held_packs * PACK or 1),
            ("stamp", "u4"),
            ("instance", "i4"),
        ]
        fitted = copy.copy(self)
        vars(fitted).update(
            _preamble=(Code(written.code),),
            _shared=resolve(shared, "shared"),
            _local=resolve(local, "local"),
            _shape=(layout.threads, layout.blocks),
            _cells=written.cells,
            _vectors_on_chip=layout.vectors_on_chip,
            _is_spread=written.is_spread,
        )
        return fitted

    def _preferred_threads(self) -> int | None:
        return self._shape and self._shape[0]

    def _preferred_blocks(self) -> int | None:
        return self._shape and self._shape[1]

    def _tuning(self, threads: int, blocks: int, instances: int) -> dict[str, object]:
        return {"RK_VECTORS_ON_CHIP": f"{self._vectors_on_chip}u"}

    def _assist(self) -> Code | None:
        return Code(_ASSIST) if self._is_spread else None

    def _scratch_bytes(self) -> int:
        return 8 * self._cells

    def _facts(self) -> dict[str, str]:
        digest = hashlib.sha256(repr(self._model.places).encode() + self._model.floats).hexdigest()
        return {
            "the set of weights, which `update` replaces,": digest[:16],
            "the number of cells between blocks": str(self._cells),
        }

    def _layout(self) -> str:
        places = self._model.places
        return "the weights " + ", ".join(f"{p.key}{list(p.shape)} at {p.at}" for p in places)

    def _state_from(
        self, values: Mapping[str, Any], pool: Pool, what: str, occasion: Occasion
    ) -> Mapping[str, Any]:
        hidden, known = {name for name, _, _ in self._model.hidden()}, self.weights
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
            floats = np.frombuffer(self._model.floats, FLOAT32)
        else:
            missing = [name for name in known if name not in given]
            unknown = [name for name in given if name not in known and name not in self._ignored]
            if missing or unknown:
                problems = [f"lack {missing}"] * bool(missing) + [f"have {unknown}"] * bool(unknown)
                raise MessageError(
                    f"{what}: the weights are replaced all at once, by the names in "
                    f"`network.weights`, and these {' and '.join(problems)}"
                )
            floats = self._model.with_weights(given, what)
        return state | {"weights": pool.array(floats, FLOAT32, mapped=False)}

    def _packed(self, given: Mapping[str, Any]) -> Buffer | None:
        """The weights as a snapshot has them, if that is what this is."""
        packed = given["weights"] if given.keys() == {"weights"} else None
        is_whole = isinstance(packed, Buffer) and packed.nbytes == len(self._model.floats)
        return packed if is_whole else None

    def __repr__(self) -> str:
        forward, count = self.handlers["forward"], sum(np.prod(s) for s in self.weights.values())
        shapes = (list(dtype.shape) for dtype in (forward._request, forward._reply) if dtype)
        return f"<Network {' -> '.join(map(str, shapes))} with {int(count):,} weights>"
