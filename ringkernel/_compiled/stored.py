"""A program as plain data, which is how it is pickled. Every later release must read all of it."""

from typing import Any

from .._core.signature import Signature
from .._lowering import graph as g
from .._lowering.graph.build import new_loop_number

FORMAT = 1


def to_data(program: g.Program) -> dict[str, Any]:
    given = [
        *program.inputs.values(),
        *(weight.node for weight in program.weights.values()),
        *(state.node for state in program.states.values()),
    ]
    numbers = {node: number for number, node in enumerate(g.in_order([*given, *program.roots()]))}
    return {
        "format": FORMAT,
        "nodes": [
            (n.kind, [numbers[each] for each in n.inputs], n.shape, n.dtype.str, n.detail, n.where)
            for n in numbers
        ],
        "inputs": {name: numbers[node] for name, node in program.inputs.items()},
        "outputs": {name: numbers[node] for name, node in program.outputs.items()},
        "signature": tuple(program.signature),
        "weights": {
            name: (numbers[node], *rest) for name, (node, *rest) in program.weights.items()
        },
        "states": {
            name: (numbers[s.node], s.first, numbers[s.following])
            for name, s in program.states.items()
        },
        "aliases": dict(program.aliases),
    }


def from_data(data: dict[str, Any]) -> g.Program:
    if data["format"] > FORMAT:
        raise ValueError("this model was compiled by a later release of ringkernel: upgrade")
    # An inner loop has a higher number than those around it, and no two loops have the same.
    old = sorted(detail for kind, *_, detail, _ in data["nodes"] if kind == "step")
    loops, nodes = {number: new_loop_number() for number in old}, list[g.Node]()
    for kind, inputs, shape, dtype, detail, where in data["nodes"]:
        if kind in ("step", "carried", "loop"):
            detail = (loops[detail[0]], *detail[1:]) if kind == "loop" else loops[detail]
        with g.located(where):
            nodes.append(g.Node(kind, (nodes[each] for each in inputs), shape, dtype, detail))
    return g.Program(
        inputs={name: nodes[n] for name, n in data["inputs"].items()},
        outputs={name: nodes[n] for name, n in data["outputs"].items()},
        signature=Signature(*data["signature"]),
        weights={name: g.Weight(nodes[n], *rest) for name, (n, *rest) in data["weights"].items()},
        states={
            name: g.State(nodes[n], first, nodes[m])
            for name, (n, first, m) in data["states"].items()
        },
        aliases=data["aliases"],
    )
