"""Op: one ONNX node, as its rule sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ...._core.code import RefusalError
from ...._core.convert import Array
from ...graph import Node
from .sources import Sources
from .values import Value, without_span


@dataclass(frozen=True)
class Op:
    name: str
    version: int  # Of the opset.
    place: str
    attributes: Mapping[str, Any]  # With the defaults of that opset.
    outputs: Sequence[str]  # One that is not wanted has no name.
    sources: Sources
    visible: Mapping[str, object]  # The values that its subgraphs can see.
    is_users: bool  # Rather than a part of ONNX's definition of another op.
    lower: Callable[[Any, Sequence[Value]], list[Any]]  # A subgraph, which may give a Span.

    def run(self, graph: Any, inputs: Sequence[Value]) -> list[Value]:
        return list(map(without_span, self.lower(graph, inputs)))

    def __getitem__(self, attribute: str) -> Any:
        if attribute not in self.attributes:
            raise RefusalError(f"it has no {attribute}")
        return self.attributes[attribute]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def choice(self, attribute: str, meanings: Mapping[Any, Any], default: Any = None) -> Any:
        if (value := self.get(attribute, default)) not in meanings:
            raise RefusalError(f"{attribute}={value!r} is not supported")
        return meanings[value]

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and bool(self.outputs[output])

    def table(self, name: str, array: Array) -> Node:
        """A weight that is made from attributes, and so cannot be replaced."""
        name = f"{next(filter(None, self.outputs), self.name)}.{name}"
        return self.sources.tensor(
            name, np.asarray(array, order="C"), is_parameter=True, has_name=False
        )

    def fixed(self, x: Node, what: str) -> Array:
        """The value of an input that is needed at compile time."""
        return self.sources.fix(x, f"its {what}")

    def number(self, x: Node, what: str) -> Any:
        return self.fixed(x, what).item()

    def numbers(self, x: Node | None, what: str, default: Any = None) -> Any:
        """A list, from an input or from the attribute that older opsets have in its place."""
        return self.get(what, default) if x is None else self.fixed(x, what).ravel().tolist()


# It takes the Op and its inputs. It gives a value, or a tuple of them if there may be several.
Rule: TypeAlias = Callable[..., Any]
RULES: dict[str, Rule] = {}

_Rule = TypeVar("_Rule", bound=Rule)


def padded(inputs: Sequence[Any], count: int) -> list[Any]:
    """With None for the optional inputs that are left off the end."""
    return [*inputs, *[None] * (count - len(inputs))]


def rule(*names: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register
