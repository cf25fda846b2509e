"""Programs as plain data, for pickles and files. Every later release must read them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._core.signature import Signature
from .._lowering import graph as g
from .._lowering.graph.halves import halves_in
from .._lowering.graph.loops import new_loop_number, renumbered

FORMAT = 2  # It added floats of two bytes. Programs that have none are written as 1.

# A node's `where` ends in a file and a line. That of an ONNX node has the node's name before them.
_FOLDER = re.compile(r"""^(\S+ \([\w ]+ (?:'.*?'|".*?"), )?.*[/\\](?=[^/\\]*:\d+\)?$)""")


def to_data(program: g.Program) -> dict[str, Any]:
    numbers, nodes = _nodes_to_data([program])
    return {"format": _format_of([program]), "nodes": nodes, **_program_to_data(program, numbers)}


def from_data(data: dict[str, Any]) -> g.Program:
    return _program_from_data(data, _nodes_from_data(data))


def methods_to_data(methods: g.Methods) -> dict[str, Any]:
    numbers, nodes = _nodes_to_data(methods.programs.values())
    return {
        "format": _format_of(methods.programs.values()),
        "nodes": nodes,
        "programs": {name: _program_to_data(p, numbers) for name, p in methods.programs.items()},
        "emits": dict(methods.emits),
        "sends": dict(methods.sends),
        "fixed": dict(methods.fixed),
        "choices": dict(methods.choices),
    }


def methods_from_data(data: dict[str, Any]) -> g.Methods:
    nodes = _nodes_from_data(data)
    programs = {name: _program_from_data(each, nodes) for name, each in data["programs"].items()}
    return g.Methods(programs, data["emits"], data["sends"], data["fixed"], data["choices"])


def without_folders(data: dict[str, Any]) -> dict[str, Any]:
    """Lines are then named by their file's own name."""
    short = {where: _FOLDER.sub(r"\1", where) for where in {node[-1] for node in data["nodes"]}}
    return data | {"nodes": [[*rest, short[where]] for *rest, where in data["nodes"]]}


def _format_of(programs: Iterable[g.Program]) -> int:
    for program in programs:
        arrays: list[g.Weight | g.State] = [*program.weights.values(), *program.states.values()]
        if program.halves or any(each.half for each in arrays) or halves_in(program.roots()):
            return 2
    return 1


def _nodes_to_data(programs: Iterable[g.Program]) -> tuple[dict[g.Node, int], list[Any]]:
    roots = [
        node
        for program in programs
        for node in (
            *program.inputs.values(),
            *(weight.node for weight in program.weights.values()),
            *(state.node for state in program.states.values()),
            *program.roots(),
        )
    ]
    numbers = {node: number for number, node in enumerate(g.in_order(roots))}
    return numbers, [
        (n.kind, [numbers[each] for each in n.inputs], n.shape, n.dtype.str, n.detail, n.where)
        for n in numbers
    ]


def _nodes_from_data(data: dict[str, Any]) -> list[g.Node]:
    if data["format"] > FORMAT:
        raise ValueError("this actor was compiled by a later release of ringkernel: upgrade")
    # An inner loop has a higher number than those around it, and no two loops have the same.
    old = sorted(detail for kind, *_, detail, _ in data["nodes"] if kind == "step")
    loops, nodes = {number: new_loop_number() for number in old}, list[g.Node]()
    for kind, inputs, shape, dtype, detail, where in data["nodes"]:
        detail = renumbered(kind, detail, loops)
        with g.located(where):
            nodes.append(g.Node(kind, (nodes[each] for each in inputs), shape, dtype, detail))
    return nodes


def _program_to_data(program: g.Program, numbers: Mapping[g.Node, int]) -> dict[str, Any]:
    return {
        "inputs": {name: numbers[node] for name, node in program.inputs.items()},
        "outputs": {name: numbers[node] for name, node in program.outputs.items()},
        "signature": tuple(program.signature),
        "weights": {
            name: (numbers[w.node], w.array, w.is_replaceable, *filter(None, [w.half]))
            for name, w in program.weights.items()
        },
        "states": {
            name: (numbers[s.node], s.first, numbers[s.following], *filter(None, [s.half]))
            for name, s in program.states.items()
        },
        "aliases": dict(program.aliases),
        "effects": [
            (name, numbers[when], [numbers[x] for x in fields], instance and numbers[instance])
            for name, when, fields, instance in program.effects
        ],
        "checks": [numbers[node] for node in program.checks],
        "complexes": sorted(program.complexes),
        "halves": dict(program.halves),
    }


def _program_from_data(data: dict[str, Any], nodes: Sequence[g.Node]) -> g.Program:
    return g.Program(
        inputs={name: nodes[n] for name, n in data["inputs"].items()},
        outputs={name: nodes[n] for name, n in data["outputs"].items()},
        signature=Signature(*data["signature"]),
        weights={name: g.Weight(nodes[n], *rest) for name, (n, *rest) in data["weights"].items()},
        states={
            name: g.State(nodes[n], first, nodes[m], *rest)
            for name, (n, first, m, *rest) in data["states"].items()
        },
        aliases=data["aliases"],
        effects=[
            g.Effect(
                name,
                nodes[when],
                tuple(nodes[n] for n in fields),
                None if to is None else nodes[to],
            )
            for name, when, fields, to in data.get("effects", ())
        ],
        checks=[nodes[n] for n in data.get("checks", ())],
        complexes=frozenset(data.get("complexes", ())),
        halves=data.get("halves", {}),
    )
