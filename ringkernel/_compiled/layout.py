"""Where a model's state and weights lie in an actor's types."""

import collections
import functools
import hashlib
from collections.abc import Mapping

import numpy as np

from .._core.convert import Array
from .._core.types import UNIT, Tensor, fields_of, resolve, round_up
from .._lowering.graph import Node, Program, in_order
from .._lowering.graph.halves import is_widening
from .._lowering.schedule import Boundary, Buffer, StateField
from .halves import field_type
from .messages import Messages, field_names

PACKED = Tensor("u4", 1, readonly=True)
_LARGE = 1 << 12  # Elements.


class Packing:
    """Arrays in one Tensor, each by its kind and name.

    Checkpoints hold the Tensor, so `places` must stay as they are made here.
    """

    def __init__(self, program: Program, firsts: Mapping[str, Array]) -> None:
        self._weights, self._states = program.weights, program.states
        self._arrays = {("weight", n): program.weights[n].array for n in sorted(program.weights)}
        self._arrays |= {("first", name): first for name, first in firsts.items()}
        self._transposed = {("weight", name) for name in _summed_by_columns(program)}
        self.places, self.nbytes = {}, 0
        for key, array in self._arrays.items():
            self.places[key], self.nbytes = self.nbytes, round_up(self.nbytes + array.nbytes, UNIT)
        self.nbytes = max(self.nbytes, UNIT)

    def describe(self) -> str:
        halves = {("weight", name): each.half for name, each in self._weights.items()}
        halves |= {("first", name): each.half for name, each in self._states.items()}
        arrays = ", ".join(
            f"{kind} {name!r} {halves[kind, name] or array.dtype.name}{list(array.shape)}"
            + " by columns" * ((kind, name) in self._transposed)
            for (kind, name), array in self._arrays.items()
        )
        # The state's own type has only uint16 for these.
        bits = sorted(name for name, each in self._states.items() if each.half == "bfloat16")
        return f"the arrays {arrays}" + f", with the state {bits} in bfloat16" * bool(bits)

    def packed(self, replaced: Mapping[str, Array]) -> Array:
        data = np.zeros(self.nbytes, "u1")
        for (kind, name), own in self._arrays.items():
            array, at = replaced.get(name, own), self.places[kind, name]
            array = array.T if (kind, name) in self._transposed else array
            data[at : at + own.nbytes].view(own.dtype).reshape(array.shape)[...] = array
        return data.view("u4")

    @functools.cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.describe().encode())
        for array in self._arrays.values():
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]

    def buffer(self, kind: str, name: str) -> Buffer | None:
        if (array := self._arrays.get((kind, name))) is None:
            return None
        at, columns = self.places[kind, name], (kind, name) in self._transposed and array.shape[1]
        return Buffer("weights", array.dtype, array.size, at, columns=columns, is_static=True)

    def weights(self) -> dict[Node, Buffer]:
        buffers = ((w.node, self.buffer("weight", name)) for name, w in self._weights.items())
        return {node: buffer for node, buffer in buffers if buffer}


def _summed_by_columns(program: Program) -> list[str]:
    """The large matrices of halves that are used only as `W` is in `x @ W`.

    They are stored transposed, so that the threads that share a sum read whole lines of memory.
    """
    users = collections.defaultdict[Node, list[Node]](list)
    for node in in_order(program.roots()):
        for each in node.inputs:
            users[each].append(node)

    def is_summed_by_columns(node: Node, columns: int) -> bool:
        if is_widening(node):
            return all(is_summed_by_columns(user, columns) for user in users[node])
        is_down = node.kind == "view" and node.detail[0][-1:] == (columns,)
        return is_down and all(user.kind == "contract" for user in users[node])

    return [
        name
        for name, (node, *_, half) in program.weights.items()
        if half and node.ndim == 2 and node.size >= _LARGE and min(node.shape) > 1 and users[node]
        if all(is_summed_by_columns(user, node.shape[1]) for user in users[node])
    ]


class Layout:
    def __init__(self, program: Program) -> None:
        self.program, self.messages = program, Messages(program, "the model's", {})
        self.state_fields = field_names(sorted(program.states), ["weights"])
        states = {name: program.states[name] for name in self.state_fields}
        self.states = {self.state_fields[name]: state for name, state in states.items()}
        record = [(f, (field_type(s.node, s.half), s.node.shape)) for f, s in self.states.items()]
        self.state = resolve([("weights", PACKED), *record], "the model's state")
        # After the weights come the first values of the state, which `reset` needs. Zeroes are left
        # out, unless a dict of weights can replace them.
        firsts = {
            name: state.first
            for name, state in states.items()
            if name in program.aliases or np.frombuffer(state.first.tobytes(), "u1").any()
        }
        self.packing = Packing(program, firsts)

    def boundary(self) -> Boundary:
        states = []
        for name, (*_, at) in zip(self.state_fields, fields_of(self.state)[1:], strict=True):
            node, first = self.program.states[name].node, self.packing.buffer("first", name)
            states.append(StateField(node, Buffer("state", node.dtype, node.size, at), first))
        return Boundary(self.packing.weights(), states, {"forward": self.messages.graph()})
