"""Where a program's inputs, outputs, state and weights lie in an actor's types."""

import functools
import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._core.convert import Array
from .._core.cpp_names import check_cpp_name
from .._core.errors import MessageError
from .._core.signature import Signature, Tree
from .._core.types import UNIT, DType, Tensor, fields_of, resolve, round_up
from .._lowering.graph import Node, Program
from .._lowering.schedule import Boundary, Buffer, StateField


def field_names(names: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """For each of a model's names, the nearest that a field can have."""
    fields, used = {}, set(taken)
    for name in names:
        stem = re.sub(r"[^A-Za-z0-9_]+", "_", name)[:120]
        try:
            check_cpp_name(stem, "")
        except MessageError:
            stem = f"x_{stem}"
        field, number = stem, 1
        while field in used:
            field, number = f"{stem}_{number}", number + 1
        fields[name] = field
        used.add(field)
    return fields


def _record(nodes: Mapping[str, Node], fields: Mapping[str, str]) -> list[Any]:
    return [(fields[name], (node.dtype, node.shape)) for name, node in nodes.items()]


def _message(nodes: Mapping[str, Node], fields: Mapping[str, str], what: str) -> DType | None:
    record = _record(nodes, fields)
    return resolve(record if record[1:] else record[0][1], what) if record else None


def _offsets(dtype: DType | None) -> list[int]:
    return [] if dtype is None else [at for *_, at in fields_of(dtype)] or [0]


def _renamed(tree: Tree, fields: Mapping[str, str]) -> Tree:
    if isinstance(tree, dict):
        return {key: _renamed(part, fields) for key, part in tree.items()}
    if isinstance(tree, tuple | list):
        return type(tree)(_renamed(part, fields) for part in tree)
    return tree if tree is None else fields[tree]


class Layout:
    """Checkpoints hold the weights as one array, so `places` must stay as they are made here."""

    def __init__(self, program: Program) -> None:
        self.program = program
        inputs, outputs = field_names(program.inputs), field_names(program.outputs)
        self.request = _message(program.inputs, inputs, "the model's input")
        self.reply = _message(program.outputs, outputs, "the model's output")
        self.signature = Signature(
            tuple((name, _renamed(tree, inputs)) for name, tree in program.signature.parameters),
            _renamed(program.signature.result, outputs),
        )
        self.state_fields = field_names(sorted(program.states), ["weights"])
        states = {name: program.states[name].node for name in self.state_fields}
        weights = ("weights", Tensor("u4", 1, readonly=True))
        self.state = resolve([weights, *_record(states, self.state_fields)], "the model's state")

        # After the weights come the first values of the state, which `reset` needs. Zeroes are left
        # out, unless a dict of weights can replace them.
        self._arrays = {("weight", n): program.weights[n].array for n in sorted(program.weights)}
        for name in states:
            if name in program.aliases or any(program.states[name].first.tobytes()):
                self._arrays["first", name] = program.states[name].first
        self.places, self.nbytes = {}, 0
        for key, array in self._arrays.items():
            self.places[key], self.nbytes = self.nbytes, round_up(self.nbytes + array.nbytes, UNIT)
        self.nbytes = max(self.nbytes, UNIT)

    def describe(self) -> str:
        return "the arrays " + ", ".join(
            f"{kind} {name!r} {array.dtype.name}{list(array.shape)}"
            for (kind, name), array in self._arrays.items()
        )

    def packed(self, replaced: Mapping[str, Array]) -> Array:
        data = np.zeros(self.nbytes, "u1")
        for (kind, name), own in self._arrays.items():
            array, at = replaced.get(name, own), self.places[kind, name]
            data[at : at + own.nbytes].view(own.dtype).reshape(own.shape)[...] = array
        return data.view("u4")

    @functools.cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.describe().encode())
        for array in self._arrays.values():
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]

    def boundary(self) -> Boundary:
        program = self.program

        def among_weights(node: Node, key: tuple[str, str]) -> Buffer:
            return Buffer("weights", node.dtype, node.size, self.places[key], is_static=True)

        inputs = zip(program.inputs.values(), _offsets(self.request), strict=True)
        outputs = zip(program.outputs.values(), _offsets(self.reply), strict=True)
        states = zip(self.state_fields, _offsets(self.state)[1:], strict=True)
        return Boundary(
            inputs={node: Buffer("request", node.dtype, node.size, at) for node, at in inputs},
            weights={
                w.node: among_weights(w.node, ("weight", name))
                for name, w in program.weights.items()
            },
            states=[
                StateField(
                    node,
                    Buffer("state", node.dtype, node.size, at),
                    following,
                    among_weights(node, ("first", name))
                    if ("first", name) in self.places
                    else None,
                )
                for name, at in states
                for node, _, following in [program.states[name]]
            ],
            outputs=[(node, Buffer("reply", node.dtype, node.size, at)) for node, at in outputs],
        )
