"""What a name in an ONNX graph can stand for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from ...._core.code import RefusalError
from ...arrays import along
from ...graph import Node, where

# A tensor, a sequence of them, or an optional that is empty.
Value: TypeAlias = Node | list[Node] | None

NO_STRINGS = "string values are not supported"


@dataclass(frozen=True)
class Span:
    """A slice whose length depends on the request, as all of an array and a mask."""

    whole: Node
    axis: int
    is_in: Node  # Of each place along that axis.
    bounds: tuple[Node, Node]
    fixed: Callable[[], Node]  # Makes it a tensor, whose length the examples fix.

    def masked(self, outside: float) -> Node:
        return where(along(self.is_in, self.axis, self.whole.ndim), self.whole, outside)


@dataclass(frozen=True)
class Classes:
    """An initializer of strings, from which a classifier may pick its labels."""

    shape: tuple[int, ...]


@dataclass(frozen=True)
class Labels:
    """Strings, each as its place in a list of classes. That number is what a reply has."""

    places: Node


def without_span(value: Any) -> Any:
    return value.fixed() if isinstance(value, Span) else value


class RefusedError(RefusalError):
    """Stands for a value that could not be made, with the problems of all that it depends on.

    So one pass finds every problem, and none in a node whose result is not used.
    """

    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        super().__init__()


def problems_in(values: Iterable[object]) -> list[str]:
    return [line for each in values if isinstance(each, RefusedError) for line in each.problems]


def tensors_in(values: Iterable[object]) -> list[Node]:
    flat = (part for each in values for part in (each if isinstance(each, list) else [each]))
    return [each for each in flat if isinstance(each, Node)]
