"""Fuses a model's layers into stages, and gives each stage's result a place in shared memory."""

import collections
from typing import NamedTuple

from .._core.types import round_up
from ._graph import GATES, ROW_KINDS
from ._model import PACK, Model

_LEAVES = ("number", "constant")
_MAX_FUSED_DEPTH = 16


class Stage(NamedTuple):
    """Works out layer `result`, and ends in a barrier. `core` is the layer that it is built around:
    a linear one that pointwise layers follow, or else `result` itself."""

    result: int
    core: int


class Schedule(NamedTuple):
    stages: list[Stage]
    offsets: dict[int, int]  # In floats, of each layer that is stored.
    hidden_offsets: dict[int, int]  # Of each recurrent layer's state from the step before.
    input_floats: int
    floats: int


def is_pointwise(kind: str) -> bool:
    return kind not in (*GATES, *ROW_KINDS, *_LEAVES, "input")


def schedule(model: Model) -> Schedule:
    layers, stages = model.layers, _fuse(model)
    stored = {0, *(stage.result for stage in stages)}

    def reads(index: int) -> set[int]:
        return {n for i in layers[index].inputs for n in ({i} if i in stored else reads(i))}

    def size(index: int) -> int:
        return round_up(layers[index].width, PACK) * max(1, len(layers[index].hidden))

    hidden_offsets, end = {}, size(0)
    for index in (index for index, layer in enumerate(layers) if layer.hidden):
        hidden_offsets[index], end = end, end + size(index)
    last_read = {n: number for number, stage in enumerate(stages) for n in reads(stage.result)}
    offsets, input_floats = {0: 0}, end
    live: list[int] = []
    for number, (result, _) in enumerate(stages):
        # A recurrent layer's result is saved at the end of the step.
        live = [n for n in live if layers[n].hidden or last_read.get(n, number) >= number]
        at = input_floats
        for other in sorted(live, key=offsets.__getitem__):
            if at + size(result) > offsets[other]:
                at = offsets[other] + size(other)
        offsets[result], end = at, max(end, at + size(result))
        live.append(result)
    return Schedule(stages, offsets, hidden_offsets, input_floats, end)


def _fuse(model: Model) -> list[Stage]:
    """A layer joins the pointwise one that alone reads it. Only one linear layer joins a stage."""
    layers = model.layers
    readers = collections.Counter(index for layer in layers for index in layer.inputs)
    cores: dict[int, int] = {}
    depths: dict[int, int] = {}
    for index, layer in enumerate(layers[1:], 1):
        if layer.kind in _LEAVES:
            continue
        cores[index], depths[index] = index, 0
        for other in sorted(layer.inputs, reverse=True) if is_pointwise(layer.kind) else ():
            is_own = readers[other] == 1 and layers[other].width == layer.width
            if other not in cores or not is_own or depths[other] >= _MAX_FUSED_DEPTH:
                continue
            kind = layers[cores[other]].kind
            if is_pointwise(kind) or (kind == "linear" and cores[index] == index):
                core, depths[index] = cores.pop(other), max(depths[index], depths[other] + 1)
                cores[index] = core if kind == "linear" else cores[index]
    return [Stage(*pair) for pair in cores.items()]
