"""Writes the `Model` of cuda_src/nn/model.cu.in: a line for each stage, which calls layers.cuh."""

import struct
from typing import NamedTuple

from .._core.paths import template
from .._core.types import round_up
from ._graph import GATES
from ._layout import Layout
from ._model import PACK, Layer, Model
from ._stages import Schedule, Stage

_FUNCTIONS = {"tanh": "tanhf"}


class Written(NamedTuple):
    code: str
    register_packs: int  # For each thread.
    cached_packs: int
    cells: int
    is_spread: bool


def write(model: Model, schedule: Schedule, layout: Layout, answers_each_row: bool) -> Written:
    return _Writer(model, schedule, layout).write(answers_each_row)


class _Writer:
    def __init__(self, model: Model, schedule: Schedule, layout: Layout) -> None:
        self._model, self._layers, self._schedule = model, model.layers, schedule
        self._layout = layout
        self._in_registers = self._cached = 0
        self._cells = round_up(schedule.input_floats, 16)

    def write(self, answers_each_row: bool) -> Written:
        schedule, tilings = self._schedule, self._layout.tilings
        spread = [s for s in schedule.stages if s.core in tilings and tilings[s.core].is_spread]
        types, lines = [], []
        for stage in schedule.stages:
            is_last = stage in spread[-1:]
            if stage.core in tilings:
                types += self._types(stage.core, is_last)
            lines += [self._line(stage), *["if (!kLeads) return;"] * is_last]
        hidden = (
            f"visit(state.{name}, {schedule.hidden_offsets[index] + shift}, "
            f"{schedule.offsets[index] + shift});"
            for name, index, place in self._model.hidden()
            for shift in [place * round_up(self._layers[index].width, PACK)]
        )
        code = template("nn/model.cu.in").substitute(
            rows=self._model.rows,
            input_width=self._layers[0].width,
            inputs=schedule.input_floats,
            output_width=self._layers[-1].width,
            output_at=schedule.offsets[len(self._layers) - 1],
            answers_each_row=int(answers_each_row),
            is_spread=int(bool(spread)),
            types="\n  ".join(types),
            fetches="\n    ".join(f"Layer{index}::fetch(shared, local);" for index in tilings),
            stages="\n    ".join(lines),
            hidden="\n    ".join(hidden),
        )
        return Written(code, self._in_registers, self._cached, self._cells, bool(spread))

    def _types(self, index: int, is_last: bool) -> list[str]:
        layer, tiling = self._layers[index], self._layout.tilings[index]
        arguments, gates = (
            [f"Tiling{index}", str(self._cells), str(int(is_last))],
            GATES[layer.kind],
        )
        for place in layer.matrices:
            numbers = f"{gates}, {place.columns}, {place.at}, {self._in_registers}, {self._cached}"
            arguments.append(f"Matrix<Tiling{index}, {numbers}>")
            self._in_registers += tiling.in_registers * tiling.packs(gates, place.columns)
            self._cached += tiling.cached * tiling.packs(gates, place.columns)
        if tiling.is_spread:
            cells = max(1, len(layer.hidden)) * tiling.each * self._layout.blocks
            self._cells += round_up(cells, 16)
        arguments += [str(int(layer.kind == "lstm"))] * bool(layer.hidden)
        template = "Recurrent" if layer.hidden else "Linear"
        return [
            f"using Tiling{index} = Tiling<{', '.join(map(str, tiling))}>;",
            f"using Layer{index} = {template}<{', '.join(arguments)}>;",
        ]

    def _line(self, stage: Stage) -> str:
        core, offsets = self._layers[stage.core], self._schedule.offsets
        out, width = f"v + {offsets[stage.result]}", core.width
        x = f"v + {offsets.get(core.inputs[0])}"
        if core.hidden:
            old = f"v + {self._schedule.hidden_offsets[stage.core]}"
            biases = f"{_pointer(core, 'bias_ih')}, {_pointer(core, 'bias_hh')}"
            return f"Layer{stage.core}::run(step, {x}, {old}, {out}, {biases});"
        if core.kind == "softmax":
            return f"softmax<{width}>({x}, {out});"
        if core.kind in ("layer_norm", "rms_norm"):
            rest = f"{_pointer(core, 'weight')}, {_pointer(core, 'bias')}, {_float(core.number)}"
            return f"norm<{width}, {int(core.kind == 'layer_norm')}>({x}, {out}, {rest});"
        result = f"{{ return {self._expression(stage.result)}; }}"
        if core.kind == "linear":
            return f"Layer{stage.core}::run(step, {x}, {out}, [&](u32 i, float sum) {result});"
        return f"pointwise<{width}>({out}, [&](u32 i) {result});"

    def _operand(self, index: int) -> str:
        if (at := self._schedule.offsets.get(index)) is None:
            return self._expression(index)
        return f"v[{at}{' + i' * (self._layers[index].width > 1)}]"

    def _expression(self, index: int) -> str:
        """For element i of a layer."""
        layer = self._layers[index]
        weights = {role: f"w[{p.at}{' + i' * (layer.width > 1)}]" for role, p in layer.weights}
        bias = f" + {weights['bias']}" if "bias" in weights else ""
        if layer.kind == "linear":
            return f"(sum{bias})"
        if layer.kind in ("number", "constant"):
            return weights.get("") or _float(layer.number)
        x, *others = map(self._operand, layer.inputs)
        if others:
            return f"({x} {layer.kind} {others[0]})"
        if layer.kind == "batch_norm":
            moments = f"{weights['running_mean']}, {weights['running_var']}, {_float(layer.number)}"
            return f"(standardise({x}, {moments}) * {weights.get('weight', 1)}{bias})"
        return f"{_FUNCTIONS.get(layer.kind, layer.kind)}({x})"


def _pointer(layer: Layer, role: str) -> str:
    place = dict(layer.weights).get(role)
    return "nullptr" if place is None else f"w + {place.at}"


def _float(number: float) -> str:
    """By its bits, which spells infinities and NaNs too."""
    return f"__uint_as_float({struct.unpack('I', struct.pack('f', number))[0]:#x})"
