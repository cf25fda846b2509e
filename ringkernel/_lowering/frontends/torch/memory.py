"""Memory: what each of PyTorch's storages holds, as nodes.

A tensor is a layout over a storage. So no view needs a rule, and a write through one view is seen
through all the others.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ...._core.code import require
from ... import graph as g
from ...graph import Node
from . import layouts
from .halves import settled, written_in_place
from .layouts import Layout
from .values import (
    Pair,
    Tensor,
    Value,
    as_pair,
    by_parts,
    dtype_of,
    half_of,
    has_dtype,
    parts_of,
    rounded_to,
)


def layout_of(tensor: Tensor) -> Layout:
    return Layout(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())


def storage_of(tensor: Tensor) -> int:
    require(
        tensor.layout == torch.strided and not tensor.is_nested,
        "sparse and nested tensors are not supported. Use dense ones",
    )
    return int(tensor.untyped_storage()._cdata)


def fills_its_storage(tensor: Tensor) -> bool:
    return layout_of(tensor).is_dense() and tensor.nbytes == tensor.untyped_storage().nbytes()


def parted(x: Node) -> Pair:
    """From a last axis of two."""
    return Pair(g.select(x, -1, 0), g.select(x, -1, 1))


def joined(value: Pair) -> Node:
    return g.concatenate([g.expand_dims(part, -1) for part in value], -1)


class Cell:
    """One storage. `first` gives the value of the tensor that fills it, once that is needed."""

    def __init__(self, tensor: Tensor, first: Callable[[], Value]) -> None:
        self.storage = tensor.untyped_storage()  # Held, so that no other gets its address.
        self.dtype, self.layout, self.first = tensor.dtype, layout_of(tensor), first
        self.is_written = False
        self.forbids_writes = ""  # Why.
        self._value: Value | None = None

    def load(self) -> Value:
        if self._value is None:
            self._value = by_parts(lambda x: layouts.in_memory_order(x, self.layout), self.first())
        return self._value

    def loaded(self) -> tuple[Node, ...]:
        """The nodes that it has so far."""
        return () if self._value is None else parts_of(self._value)

    def store(self, value: Value) -> None:
        self._value, self.is_written = value, True


class Kept(Cell):
    """One that outlasts the call. A half is rounded as it is written there."""

    def store(self, value: Value) -> None:
        super().store(by_parts(lambda x: rounded_to(x, self.dtype), value))


class Window(Cell):
    """A copy that stands for a view at a place known only at run time. It holds nothing itself."""

    def __init__(
        self, tensor: Tensor, take: Callable[[], Value], put: Callable[[Value], None]
    ) -> None:
        super().__init__(tensor, take)
        self.put = put

    def load(self) -> Value:
        return self.first()

    def store(self, value: Value) -> None:
        self.put(by_parts(lambda x: layouts.read(x, self.layout), value))


class Memory:
    def __init__(self, adopt: Callable[[Tensor], Cell]) -> None:
        """`adopt` makes the cell for a tensor that comes from outside."""
        self.cells: dict[int, Cell] = {}
        self._adopt = adopt
        self._seen: dict[tuple[Node, Layout], Node] = {}

    def knows(self, tensor: Tensor) -> bool:
        return storage_of(tensor) in self.cells

    def add(self, tensor: Tensor, cell: Cell) -> Cell:
        self.cells[storage_of(tensor)] = cell
        return cell

    def hold(self, tensor: Tensor, value: Value) -> Tensor:
        """An op's result, or a copy of it with a storage of its own, which now has that value."""
        if self.knows(tensor) or tensor.is_conj() or not fills_its_storage(tensor):
            tensor = tensor.clone(memory_format=torch.contiguous_format)
        value = settled(value, tensor.dtype)
        self.add(tensor, Cell(tensor, lambda: value)).load()
        return tensor

    def cell_of(self, tensor: Tensor) -> Cell:
        return self.cells.get(storage_of(tensor)) or self.add(tensor, self._adopt(tensor))

    def read(self, tensor: Tensor) -> Value:
        if not tensor.numel():
            empty = g.constant(np.empty(tuple(tensor.shape)), dtype_of(tensor.dtype))
            return Pair(empty, empty) if tensor.is_complex() else empty
        held, layout = self._held(tensor), layout_of(tensor)
        value: Value
        if isinstance(held, Pair) == tensor.is_complex():
            value = by_parts(lambda x: self._part(x, layout), held)
        elif not isinstance(held, Pair):
            value = parted(self._part(held, _as_real(layout)))
        elif any(n > 1 and stride % 2 for n, stride in zip(*layout[:2], strict=True)):
            value = self._part(joined(held), layout)
        else:
            halved = Layout(layout.shape, tuple(n // 2 for n in layout.strides), layout.offset // 2)
            value = self._part(held[layout.offset % 2], halved)
        return _signed(value, tensor)

    def write(self, tensor: Tensor, value: Value) -> None:
        if not tensor.numel():
            return
        cell, layout, value = self.cell_of(tensor), layout_of(tensor), _signed(value, tensor)
        if tensor.dtype == cell.dtype and fills_its_storage(tensor):
            value = settled(value, tensor.dtype)
            cell.store(by_parts(lambda x: layouts.in_memory_order(x, layout), value))
        elif changed := written_in_place(held := self._held(tensor), layout, value, tensor.dtype):
            cell.store(changed)
        elif isinstance(held, Pair) == isinstance(value, Pair):
            cell.store(by_parts(lambda old, new: layouts.written(old, layout, new), held, value))
        elif isinstance(held, Pair):
            assert isinstance(value, Node)
            whole = layouts.written(joined(held), layout, value)
            cell.store(parted(g.reshape(whole, (-1, 2))))
        else:
            cell.store(layouts.written(held, _as_real(layout), joined(as_pair(value))))

    def _held(self, tensor: Tensor) -> Value:
        cell = self.cell_of(tensor)
        require(
            _real(cell.dtype) == _real(tensor.dtype),
            f"the bits of {cell.dtype} cannot be viewed as {tensor.dtype}",
        )
        return cell.load()

    def _part(self, held: Node, layout: Layout) -> Node:
        if (held, layout) not in self._seen:
            self._seen[held, layout] = layouts.read(held, layout)
        return self._seen[held, layout]


def _real(dtype: Any) -> Any:
    return dtype_of(dtype) if has_dtype(dtype) and not half_of(dtype) else dtype


def _as_real(layout: Layout) -> Layout:
    return Layout((*layout.shape, 2), (*(2 * n for n in layout.strides), 1), 2 * layout.offset)


def _signed(value: Value, tensor: Tensor) -> Value:
    """PyTorch conjugates and negates some views by a flag."""
    if tensor.is_conj() and isinstance(value, Pair):
        value = Pair(value.real, g.apply("negative", value.imag))
    return by_parts(lambda x: g.apply("negative", x), value) if tensor.is_neg() else value
