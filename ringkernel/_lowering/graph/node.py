"""Node: one immutable array in a graph, of fixed shape and type.

| Kind | Its elements | `detail` |
|---|---|---|
| input | Given from outside: a field of the request, state or a weight | None |
| constant | Known now | The array |
| iota | 0, 1, 2, ... | None |
| view | `x.flat[offset + coordinates @ strides]` | (strides, offset) |
| map | A function of the same element of each input | A name in scalars.py |
| reduce | The input with its last axes combined | A name in scalars.py |
| contract | The sum over the last axes of the product of two inputs | None |
| concatenate | The inputs, joined | The axis |
| gather | `x.flat[index]` | None |
| scatter | `x`, with `values` put at `x.flat[index]` | How they combine, or None |
| check | Its first input. The message fails unless all of the second is true. | The problem |
| step | The number of a loop's turn | The loop's number |
| carried | Its input in the first turn, and then what the last turn left | The loop's number |
| within | Its first input. What uses it lies in the loop whose step is its second. | None |
| loop | None. Inputs: step, carried, their next values, stacked. | (number, turns, carried count) |
| result | A loop's last carried value, or a stacked value of all turns | Its place among those |

A loop of 0 turns goes on while its first carried value is true, and stacks nothing.
"""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from ..._core.code import RefusalError
from ..._core.types import DType

Shape: TypeAlias = tuple[int, ...]

BOOL, UINT16, INT32, INT64, FLOAT32, FLOAT64 = map(np.dtype, ("?", "u2", "i4", "i8", "f4", "f8"))
TYPES = frozenset(map(np.dtype, ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")))
MAX_ELEMENTS = 2**31 - 1

_where = contextvars.ContextVar("where", default="")


@contextlib.contextmanager
def located(where: str) -> Iterator[None]:
    """Nodes that are made inside have this as the user's line."""
    token = _where.set(where)
    try:
        yield
    finally:
        _where.reset(token)


class Node:
    __slots__ = (
        "__weakref__",
        "detail",
        "dtype",
        "inputs",
        "is_known",
        "kind",
        "loops",
        "shape",
        "size",
        "where",
    )

    def __init__(
        self,
        kind: str,
        inputs: Iterable["Node"],
        shape: Iterable[int],
        dtype: Any,
        detail: Any = None,
    ) -> None:
        self.kind, self.inputs, self.detail = kind, tuple(inputs), detail
        self.shape: Shape = tuple(map(int, shape))
        self.dtype: DType = np.dtype(dtype)
        self.size = math.prod(self.shape)
        self.where = _where.get()
        # Whether it depends on no input.
        self.is_known: bool = kind not in ("input", "step", "carried") and all(
            each.is_known for each in self.inputs
        )
        # The loops from one of whose turns to the next it may change.
        self.loops: frozenset[int] = frozenset().union(*(each.loops for each in self.inputs))
        if kind in ("step", "carried"):
            self.loops |= {detail}
        if kind == "loop":
            self.loops -= {detail[0]}
        # Not by `require`: wording these would take longer than all of the above.
        if self.dtype not in TYPES:
            raise RefusalError(f"{self.dtype.name} values are not supported")
        if self.size > MAX_ELEMENTS and kind != "view":
            raise RefusalError(
                f"an array of shape {list(self.shape)} has more than {MAX_ELEMENTS:,} elements"
            )

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def with_inputs(self, inputs: Iterable["Node"]) -> "Node":
        if (inputs := tuple(inputs)) == self.inputs:
            return self
        with located(self.where):
            return Node(self.kind, inputs, self.shape, self.dtype, self.detail)

    def __repr__(self) -> str:
        return f"<{self.kind} {self.dtype.name}{list(self.shape)}>"


class _HasInputs(Protocol):
    @property
    def inputs(self) -> tuple[Self, ...]: ...


T = TypeVar("T", bound=_HasInputs)


def in_order(roots: Iterable[T], stops_at: Callable[[T], bool] = lambda _: False) -> list[T]:
    """All that the roots depend on, each after its inputs."""
    order: list[T] = []
    seen: set[T] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            order.append(node)
        elif node not in seen and not stops_at(node):
            seen.add(node)
            pending += [(node, True), *((each, False) for each in reversed(node.inputs))]
    return order


def replaced(roots: list[Node], others: Mapping[Node, Node]) -> list[Node]:
    new = dict(others)
    for node in in_order(roots, others.__contains__):
        new[node] = node.with_inputs(new[each] for each in node.inputs)
    return [new[root] for root in roots]


def strides_of(shape: Shape) -> Shape:
    """Of an array in C order, in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
