"""`carry`: an output of one call is an input of the next, so both become state."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._core.errors import CompileError
from .._core.signature import Signature, Tree, leaves
from .._lowering.graph import Program, State
from .halves import stored

_GONE = object()


def with_carry(program: Program, carry: Mapping[Any, Any]) -> Program:
    """An input with no example starts from zeroes."""
    states, pairs = dict(program.states), dict[str, str]()
    for key, value in carry.items():
        name, source = (
            _named(key, list(program.inputs), "input"),
            _named(value, list(program.outputs), "output"),
        )
        node, following = program.inputs[name], program.outputs[source]
        if name in pairs:
            raise CompileError(f"`carry` has the input {name!r} twice")
        half = program.halves.get(("input", name))
        needed = f"{half or node.dtype}{list(node.shape)}"
        found = f"{program.halves.get(('output', source), following.dtype)}{list(following.shape)}"
        if needed != found:
            raise CompileError(
                f"`carry`: the input {name!r} is {needed}, so it cannot be "
                f"given the output {source!r}, which is {found}"
            )
        pairs[name], own_name = source, name
        while own_name in states or own_name in program.weights or own_name in program.aliases:
            own_name += "_carried"
        first = program.examples.get(name, np.zeros(node.shape, node.dtype))
        first = stored(first, node, half, f"the example of {name!r}").copy()
        states[own_name] = State(node, first, following, half)
    gone = {*(("input", name) for name in pairs), *(("output", name) for name in pairs.values())}
    parameters = ((name, _without(tree, pairs)) for name, tree in program.signature.parameters)
    result = _without(program.signature.result, pairs.values())
    if isinstance(result, tuple | list) and len(result) == 1 < len(program.signature.result):
        result = result[0]
    return replace(
        program,
        inputs={name: node for name, node in program.inputs.items() if name not in pairs},
        outputs={
            name: node for name, node in program.outputs.items() if name not in pairs.values()
        },
        states=states,
        halves={role: half for role, half in program.halves.items() if role not in gone},
        signature=Signature(
            tuple(each for each in parameters if each[1] is not _GONE),
            None if result is _GONE else result,
        ),
    )


def _named(key: Any, names: Sequence[str], what: str) -> str:
    if isinstance(key, str) and key in names:
        return key
    if (
        isinstance(key, int | np.integer)
        and not isinstance(key, bool)
        and -len(names) <= key < len(names)
    ):
        return names[int(key)]
    raise CompileError(f"`carry`: the model has no {what} {key!r}; in order, it has {list(names)}")


def _without(tree: Tree, gone: Container[str]) -> Tree:
    if leaves(tree) and all(leaf in gone for leaf in leaves(tree)):
        return _GONE
    if isinstance(tree, dict):
        parts = {key: _without(part, gone) for key, part in tree.items()}
        return {key: part for key, part in parts.items() if part is not _GONE}
    if isinstance(tree, tuple | list):
        return type(tree)(part for each in tree if (part := _without(each, gone)) is not _GONE)
    return tree
