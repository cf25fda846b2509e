"""Where a program's inputs, outputs and effects lie in a handler's types."""

import collections
import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from .._core.cpp_names import is_cpp_name
from .._core.errors import MessageError
from .._core.halves import Half
from .._core.signature import Tree
from .._core.types import DType, fields_of, resolve
from .._definitions.handler import MAX_PAYLOAD_BYTES, MAX_SENDS
from .._lowering.graph import Node, Program
from .._lowering.schedule import Buffer, Dispatch, Graph
from .halves import field_type


def field_names(names: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """For each of a user's names, the nearest that a field can have."""
    fields, used = {}, set(taken)
    for name in names:
        stem = re.sub(r"[^A-Za-z0-9_]+", "_", name)[:120]
        stem = stem if is_cpp_name(stem) else f"x_{stem}"
        field, number = stem, 1
        while field in used:
            field, number = f"{stem}_{number}", number + 1
        fields[name] = field
        used.add(field)
    return fields


def type_of(node: Node, is_complex: bool, half: Half | None) -> tuple[DType, tuple[int, ...]]:
    """That of its field."""
    if is_complex:
        return np.dtype(f"c{2 * node.dtype.itemsize}"), node.shape[:-1]
    return field_type(node, half), node.shape


def offsets_in(dtype: DType | None) -> list[int]:
    """Of each array in it."""
    if dtype is None:
        return []
    return [at + inner for _, field, at in fields_of(dtype) for inner in offsets_in(field)] or [0]


def _renamed(tree: Tree, fields: Mapping[str, str]) -> Tree:
    if isinstance(tree, dict):
        return {key: _renamed(part, fields) for key, part in tree.items()}
    if isinstance(tree, tuple | list):
        return type(tree)(_renamed(part, fields) for part in tree)
    return tree if tree is None else fields[tree]


# For each emit and outlet, by the program's name for it: which it is, its own name, and its type.
Exits = Mapping[str, tuple[Literal["emit", "send"], str, DType]]


class Messages:
    """`whose` is for errors, as in "the model's"."""

    def __init__(self, program: Program, whose: str, exits: Exits) -> None:
        self._program, self._exits = program, exits
        inputs, outputs = field_names(program.inputs), field_names(program.outputs)
        self.request = self._type("input", program.inputs, inputs, whose)
        self.reply = self._type("output", program.outputs, outputs, whose)
        parameters, result, _ = program.signature
        self.signature = program.signature._replace(
            parameters=tuple((name, _renamed(tree, inputs)) for name, tree in parameters),
            result=_renamed(result, outputs),
        )
        self.sends = collections.Counter[str]()
        for effect in program.effects:
            kind, name, _ = exits[effect.name]
            self.sends += {name: effect.when.size * (kind == "send")}
        if self.sends.total() > MAX_SENDS:
            raise MessageError(
                f"{whose} sends may come to {self.sends.total():,} in one message, and the limit "
                f"is {MAX_SENDS}: send an array of the values"
            )

    def _type(
        self,
        role: Literal["input", "output"],
        nodes: Mapping[str, Node],
        fields: Mapping[str, str],
        whose: str,
    ) -> DType | None:
        complexes, halves = self._program.complexes, self._program.halves
        record: list[Any] = [
            (fields[name], type_of(node, (role, name) in complexes, halves.get((role, name))))
            for name, node in nodes.items()
        ]
        if (size := sum(node.nbytes for node in nodes.values())) > MAX_PAYLOAD_BYTES:
            raise MessageError(
                f"{whose} {role} takes {size:,} bytes, and the limit for a message is "
                f"{MAX_PAYLOAD_BYTES:,} (1 MiB): use a narrower type, or several smaller calls"
            )
        return (
            resolve(record if record[1:] else record[0][1], f"{whose} {role}") if record else None
        )

    def graph(self) -> Graph:
        program = self._program
        inputs = zip(program.inputs.values(), offsets_in(self.request), strict=True)
        replied = zip(program.outputs.values(), offsets_in(self.reply), strict=True)
        outputs = [(node, Buffer("reply", node.dtype, node.size, at)) for node, at in replied]

        def set_aside(node: Node) -> Buffer:
            outputs.append((node, buffer := Buffer("shared", node.dtype, node.size)))
            return buffer

        dispatches = [
            Dispatch(
                kind,
                name,
                set_aside(effect.when),
                list(zip(offsets_in(dtype), map(set_aside, effect.fields), strict=True)),
                set_aside(effect.instance) if effect.instance else None,
            )
            for effect in program.effects
            for kind, name, dtype in [self._exits[effect.name]]
        ]
        return Graph(
            {node: Buffer("request", node.dtype, node.size, at) for node, at in inputs},
            outputs,
            {s.node: s.following for s in program.states.values() if s.following is not s.node},
            program.checks,
            dispatches,
        )
