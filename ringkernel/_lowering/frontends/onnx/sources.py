"""Sources: a graph's inputs and weights, and which of them had to be fixed at compile time."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from ...._core.code import RefusalError, require
from ...._core.convert import Array
from ...._core.errors import HandlerError
from ...._core.halves import Half, from_bits
from ... import graph as g
from ...graph import Node, Weight
from ...graph.halves import is_widening

# The most elements of a tensor that goes into the code, and of an input that may be a setting.
MAX_CONSTANT, MAX_SETTING = 64, 16


class Sources:
    def __init__(self) -> None:
        self.inputs: dict[str, Node] = {}
        self.halves: dict[str, Half] = {}  # Of the inputs that are bits.
        self._examples: dict[Node, Array] = {}
        self._weights: dict[Node, tuple[str, Weight]] = {}
        self._by_content: dict[tuple[object, ...], Node] = {}
        self._fixed: frozenset[Node] = frozenset()
        self._assumed: tuple[tuple[Node, str], ...] = ()  # What must hold, and the problem if not.

    def examples(self) -> dict[str, Array]:
        given = {name: self._examples[x] for name, x in self.inputs.items() if x in self._examples}
        return {
            n: from_bits(self.halves[n], x) if n in self.halves else x for n, x in given.items()
        }

    def add_input(self, name: str, node: Node, example: Array | None, half: Half | None) -> Node:
        """Gives its value."""
        self.inputs[name] = node
        if example is not None:
            self._examples[node] = example
        if half:
            self.halves[name] = half
        return g.widen(node, half) if half else node

    def tensor(
        self,
        name: str,
        array: Array,
        *,
        is_parameter: bool,
        has_name: bool,
        half: Half | None = None,
    ) -> Node:
        """A weight or a constant. A body that is lowered twice gets the same weight again."""
        is_float = half or array.dtype.kind == "f"
        if (array.size <= MAX_CONSTANT and not (is_parameter and is_float)) or not array.size:
            return g.constant(from_bits(half, array) if half else array)
        key = (name, has_name, array.shape, half or array.dtype.str, hash(array.tobytes()))
        node = self._by_content.get(key)
        if node is None or self._weights[node][1].array.tobytes() != array.tobytes():
            node = self._by_content[key] = g.placeholder(array.shape, array.dtype)
            self._weights[node] = name, Weight(node, array, has_name, half)
        return g.widen(node, half) if half else node

    def assume(self, node: Node, what: str) -> Array:
        """Its value for the examples. A message may have other inputs if they give that value."""
        value = self._sample(node, self._origins(node), what, may_fix_inputs=True)
        self._insist(node, value, f"{what} must be {value.tolist()}, as for the examples")
        return value

    def fix(self, node: Node, what: str, *, may_fix_inputs: bool = True) -> Array:
        """Its value, for good: its weights cannot be replaced, and its inputs are checked."""
        origins = self._origins(node)
        value = self._sample(node, origins, what, may_fix_inputs)
        for name, each in self.inputs.items():
            if each in origins and each not in self._fixed:
                rule = f"input {name!r} must be {self.examples()[name].tolist()}, as in the example"
                self._insist(each, self._examples[each], rule)
        self._fixed |= {*origins}
        return value

    def depends_on_request(self, node: Node) -> bool:
        return any(each not in self._weights for each in self._origins(node))

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """What is fixed inside is free again if it fails."""
        before = self._fixed, self._assumed
        try:
            yield
        except Exception:
            self._fixed, self._assumed = before
            raise

    def checked(self, outputs: Sequence[Node]) -> list[Node]:
        """They fail a message that does not have the values that the model was compiled for."""
        for holds, problem in self._assumed:
            with g.located(holds.where):
                outputs = [g.check(each, holds, problem) for each in outputs]
        return list(outputs)

    def weights(self, outputs: Iterable[Node]) -> tuple[dict[str, Weight], list[str]]:
        """Those that matter, and the names of the others."""
        used = {*g.in_order(outputs), *self._fixed}
        named: dict[str, list[Weight]] = {}
        for name, weight in self._weights.values():
            named.setdefault(name, []).extend([weight] if weight.node in used else [])
        weights: dict[str, Weight] = {}
        for name, namesakes in named.items():
            for weight in namesakes:
                is_free = len(namesakes) == 1 and weight.node not in self._fixed
                unique = name
                while unique in weights or (unique != name and unique in named):
                    unique += "'"
                weights[unique] = weight._replace(is_replaceable=weight.is_replaceable and is_free)
        return weights, [name for name, namesakes in named.items() if not namesakes]

    def _insist(self, node: Node, value: Array, rule: str) -> None:
        problem = f"{rule}: the model was compiled for that value, which is needed"
        self._assumed += ((g.apply("equal", node, g.constant(value)), problem),)

    def _origins(self, node: Node) -> list[Node]:
        order = g.in_order([node], lambda each: each.is_known)
        return [each for each in order if each.kind == "input"]

    def _sample(self, node: Node, origins: list[Node], what: str, may_fix_inputs: bool) -> Array:
        problem = f"{what} must be known at compile time"
        require(not node.loops, f"{problem}, but changes from one turn of a loop to the next")
        given = {each: self._weights[each][1].array for each in origins if each in self._weights}
        for name, each in self.inputs.items():
            if each in origins:
                # Data would differ in every message, so fixing it would make a useless kernel.
                is_small = each.ndim <= 1 and each.size <= MAX_SETTING
                is_float = each.dtype.kind == "f" or name in self.halves
                is_itself = each is (node.inputs[0] if is_widening(node) else node)
                is_setting = is_small and (not is_float or is_itself)
                require(is_setting and may_fix_inputs, f"{problem}, but depends on input {name!r}")
                require(each in self._examples, f"{problem}, so give an example of input {name!r}")
                given[each] = self._examples[each]
        try:
            return g.evaluate([node], given)[0]
        except HandlerError as error:
            raise RefusalError(f"{problem}, but {error}") from None
