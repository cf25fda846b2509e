"""What a name in an ONNX graph can stand for."""

from collections.abc import Iterable
from typing import TypeAlias

from ...._core.code import RefusalError
from ...graph import Node

# A tensor, a sequence of them, or an optional that is empty.
Value: TypeAlias = Node | list[Node] | None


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
