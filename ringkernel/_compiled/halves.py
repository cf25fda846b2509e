"""Floats of two bytes as users see them: float16 as itself, and bfloat16 as float32.

A program has only their bits.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._core.convert import Array, to_array
from .._core.errors import MessageError
from .._core.halves import Half, from_bits, to_bits
from .._core.types import DType
from .._lowering import graph as g
from .._lowering.graph import Node, Program

_PAST_BFLOAT16 = (2 - 2**-8) * 2.0**127  # The least that rounds to infinity.


def field_type(node: Node, half: Half | None) -> DType:
    """That of its field in a message or in state."""
    return np.dtype("f2") if half == "float16" else node.dtype


def stored(value: Any, node: Node, half: Half | None, what: str) -> Array:
    """A user's value as the node has it. One that is of that type already is not copied."""
    if not half:
        return to_array(node.dtype, value, what, node.shape)
    is_tensor = str(getattr(value, "dtype", "")) == f"torch.{half}"
    if is_tensor and tuple(value.shape) == node.shape:
        import torch

        return np.asarray(value.detach().cpu().view(torch.uint16).numpy(), order="C")
    if half == "float16":
        return to_array(np.dtype("f2"), value, what, node.shape).view("u2")
    wide = to_array(g.FLOAT32, value, what, node.shape)
    if np.abs(wide).max(where=np.isfinite(wide), initial=0) >= _PAST_BFLOAT16:
        raise MessageError(f"{what} has a value that is out of range for bfloat16")
    return to_bits(half, wide)


def shown(array: Array, half: Half | None) -> Array:
    if half == "bfloat16":
        return from_bits(half, array)
    return array.view("f2") if half else array


def to_state_fields(
    values: Mapping[str, Any], states: Mapping[str, g.State], what: str
) -> dict[str, Any]:
    """`states` are by their fields. A value for one that is bfloat16 becomes its bits."""
    return {
        field: stored(value, state.node, state.half, f"{what}: the state's field {field!r}")
        if (state := states.get(field)) and state.half == "bfloat16"
        else value
        for field, value in values.items()
    }


def from_state_fields(values: Mapping[str, Any], states: Mapping[str, g.State]) -> dict[str, Any]:
    return {
        field: shown(value, state.half)[()]
        if (state := states.get(field)) and state.half == "bfloat16"
        else value
        for field, value in values.items()
    }


def with_plain_messages(program: Program) -> Program:
    """Its bfloat16 inputs and outputs are float32."""
    wide = {role for role, half in program.halves.items() if half == "bfloat16"}
    inputs, outputs, narrowed = dict(program.inputs), dict(program.outputs), {}
    for name, node in program.inputs.items():
        if ("input", name) in wide:
            inputs[name] = g.placeholder(node.shape, g.FLOAT32)
            narrowed[node] = g.narrow(inputs[name], "bfloat16")
    for name, node in program.outputs.items():
        if ("output", name) in wide:
            with g.located(node.where):
                outputs[name] = g.widen(node, "bfloat16")
    halves = {role: half for role, half in program.halves.items() if role not in wide}
    return replace(program, inputs=inputs, outputs=outputs, halves=halves).with_nodes(narrowed)
