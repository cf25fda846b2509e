"""A compiled model that a method calls: its graph becomes part of the method's."""

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ....._core.code import RefusalError, require
from ....._core.signature import Tree
from .... import graph as g
from ....graph import Node
from ....graph.loops import new_loop_number, renumbered
from ..traced import Memory, Traced, as_traced, cast_parts
from ..traced.conversion import fitted
from .heap import BEFORE_ALL, Heap
from .knowledge import Knowledge, packed, unpacked
from .values import described

_ACCEPTED_KINDS = {"b": "biu", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc"}


def is_model(value: Any) -> bool:
    return hasattr(type(value), "_program") and "_host_state" in getattr(value, "__dict__", ())


def converted(value: Any, dtype: np.dtype[Any], shape: g.Shape, what: str) -> tuple[Node, ...]:
    """As a message's field is: nothing but rounding is lost."""
    x = as_traced(value)
    require(
        x.shape == shape and x.dtype.kind in _ACCEPTED_KINDS[dtype.kind],
        f"{what} must be {dtype.name}{list(shape) or ''}, not {x!r}",
    )
    if dtype.kind in "biu" and not np.can_cast(x.dtype, dtype):
        whole = x.node if dtype.kind == "b" else fitted(x.node, dtype)
        if dtype.kind == "b":
            is_bit = g.apply("equal", g.apply("right_shift", whole, 1), 0)
            whole = g.check(whole, is_bit, "a number does not fit in bool")
        return cast_parts((whole,), dtype)
    return cast_parts(x.parts, dtype)


class Model:
    """Its weights and states, among those of the object."""

    def __init__(self, compiled: Any, name: str, knowledge: Knowledge) -> None:
        self.name, self._program = name, compiled._program
        program: g.Program = self._program
        self._weights = {}
        for own, weight in program.weights.items():
            node = self._weights[weight.node] = g.placeholder(weight.node.shape, weight.node.dtype)
            knowledge.weights[f"{name}.{own}"] = weight._replace(node=node)
        for own, other in program.aliases.items():
            knowledge.aliases[f"{name}.{own}"] = other and f"{name}.{other}"
        firsts = vars(compiled)["_host_state"]
        self.states = {
            own: knowledge.add_state(f"{name}.{own}", firsts[own].copy(), is_attribute=False)
            for own in program.states
        }
        knowledge.halves |= {f"{name}.{own}": each.half for own, each in program.states.items()}

    def new_memories(self, heap: Heap) -> dict[str, Memory]:
        return {own: heap.register(Memory([node]), BEFORE_ALL) for own, node in self.states.items()}

    def reset(self, memories: Mapping[str, Memory]) -> None:
        for own, memory in memories.items():
            memory.write(as_traced(self._program.states[own].first).parts)

    def call(
        self, memories: Mapping[str, Memory], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        program: g.Program = self._program
        given = self._weights | self._inputs(args, kwargs)
        given |= {program.states[own].node: memory.parts[0] for own, memory in memories.items()}
        new = _copied(program.roots(), given)
        for own, memory in memories.items():
            memory.write([new[program.states[own].following]])

        def output(name: str) -> Traced:
            node, half = new[program.outputs[name]], program.halves.get(("output", name))
            is_complex = ("output", name) in program.complexes
            return Traced.of(*unpacked(g.widen(node, half) if half else node, is_complex))

        return _filled(program.signature.result, output)

    def _inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[Node, Node]:
        program: g.Program = self._program
        trees = dict(program.signature.parameters)
        given = dict(zip(trees, args, strict=False))
        fits = len(args) <= len(trees) and all(n in trees and n not in given for n in kwargs)
        given = dict(program.signature.defaults) | given | dict(kwargs)
        require(
            fits and all(name in given or tree is None for name, tree in trees.items()),
            f"the model `{self.name}` takes the arguments ({', '.join(trees)})",
        )
        found = {}

        def take(tree: Tree, value: Any, what: str) -> None:
            if isinstance(tree, str):
                node = program.inputs[tree]
                half = program.halves.get(("input", tree))
                dtype, shape = g.FLOAT32 if half else node.dtype, node.shape
                if ("input", tree) in program.complexes:
                    dtype, shape = np.result_type(dtype, 1j), shape[:-1]
                x = packed(converted(value, dtype, shape, what))
                found[node] = g.narrow(x, half) if half else x
            elif isinstance(tree, dict) and isinstance(value, dict) and tree.keys() == value.keys():
                for key, part in tree.items():
                    take(part, value[key], f"{what}[{key!r}]")
            elif all(isinstance(x, tuple | list) for x in (tree, value)) and len(tree) == len(
                value
            ):
                for n, part in enumerate(tree):
                    take(part, value[n], f"{what}[{n}]")
            elif tree is not None or value is not None:
                raise RefusalError(f"{what} must be {described(tree)}, not {described(value)}")

        for name, tree in trees.items():
            take(tree, given.get(name), f"the model's argument {name!r}")
        return found


def _filled(tree: Tree, leaf: Callable[[str], Any]) -> Any:
    if isinstance(tree, dict):
        return {key: _filled(part, leaf) for key, part in tree.items()}
    if isinstance(tree, tuple | list):
        return (tuple if isinstance(tree, tuple) else list)(_filled(part, leaf) for part in tree)
    return None if tree is None else leaf(tree)


def _copied(roots: Sequence[Node], given: Mapping[Node, Node]) -> dict[Node, Node]:
    """With other inputs, loops of its own, and checks that count only on the path at hand."""
    new, numbers = dict(given), collections.defaultdict[int, int](new_loop_number)
    for old in g.in_order(roots, given.__contains__):
        inputs = [new[each] for each in old.inputs]
        detail = renumbered(old.kind, old.detail, numbers)
        if old.kind == "check":
            new[old] = g.check(inputs[0], inputs[1], detail)
        else:
            new[old] = Node(old.kind, inputs, old.shape, old.dtype, detail)
    return new
