"""Escapes: the calls by which a tensor's values would reach Python, unseen by the tracer.

Where Python only passes a value on, as an index or a number, it stays in the graph.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from ...._core.code import RefusalError, require
from ... import arrays
from ... import graph as g
from ...graph import Node
from .lines import current_line, is_augmenting, is_called_by_the_user, is_inside
from .memory import Window
from .numbers import as_number, as_tensors
from .rebuilding import excused
from .tracer import Tracer
from .values import Tensor, Value, by_parts, mapped, tensors_in

_EXPOSES = frozenset(("tolist", "numpy", "__array__", "__dlpack__", "__reduce_ex__"))
# Inside `torch.Tensor([a, b])`, the tracer would not see these.
_CONVERTS = frozenset(("__float__", "__int__", "__index__", "__complex__"))
_TESTS = frozenset(("__bool__", "__format__"))
_MAPS_IN_PYTHON = frozenset(("apply_", "map_", "map2_"))
_ADDRESS_PROBLEM = "`data_ptr` gives a tensor to code that cannot be traced. Use PyTorch's ops"
_FILLS = frozenset(("full", "full_like", "new_full"))
_BUILDS = frozenset(("tensor", "as_tensor", "asarray", "new_tensor"))


def _is_index(value: Any) -> bool:
    is_integer = isinstance(value, torch.Tensor) and not value.is_floating_point()
    return is_integer and value.dtype not in (torch.bool, torch.uint8) and value.numel() == 1


def _as_sum(x: Node) -> tuple[Node, int]:
    """A node and a constant that add up to this single integer."""
    if (x.kind == "view" and x.inputs[0].size == 1) or (x.kind == "map" and x.detail == "cast"):
        return _as_sum(x.inputs[0]) if x.inputs[0].dtype.kind == "i" else (x, 0)
    if x.kind == "map" and x.detail in ("add", "subtract"):
        for rest, other in (x.inputs, x.inputs[::-1])[: 1 + (x.detail == "add")]:
            if (value := g.known(other)) is not None:
                base, offset = _as_sum(rest)
                return base, offset + int(value.item()) * (1 if x.detail == "add" else -1)
    return x, 0


def _axes_used_by(item: Any) -> int:
    if isinstance(item, torch.Tensor) and item.dtype in (torch.bool, torch.uint8):
        return int(item.ndim)
    return 0 if item is None or item is Ellipsis or isinstance(item, bool) else 1


class Escapes(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, tracer: Tracer, keeps_items: bool) -> None:
        """With `keeps_items`, `.item()` gives a Number."""
        super().__init__()
        self.tracer, self.keeps_items = tracer, keeps_items
        self._every_row: list[Tensor] = []

    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(call, "__name__", "").partition(".")[0], kwargs or {}
        if name == "__get__":
            return call(*args)
        args, kwargs = as_tensors(args, kwargs, keeps_width=name in _EXPOSES | _CONVERTS | _TESTS)
        if name in _EXPOSES:
            self.tracer.note_read(args[0])
            with torch._C._DisableTorchDispatch():
                exposed = call(args[0].clone(), *args[1:], **kwargs)
            if isinstance(exposed, np.ndarray):
                exposed.flags.writeable = False  # The tensor would not see a write to this copy.
            return exposed
        require(
            name not in _MAPS_IN_PYTHON,
            f"`{name}` runs Python for each element. Use PyTorch's ops",
        )
        if name == "data_ptr" and is_called_by_the_user():
            self.tracer.note_read(args[0], _ADDRESS_PROBLEM)
        if name == "__bool__" and is_inside("_detect_is_causal_mask"):
            return False  # Only a hint: a transformer then applies the mask that it was given.
        if name in _CONVERTS:
            self.tracer.note_read(args[0])
        if name in ("item", "_local_scalar_dense") and self._stays_a_number(args[0]):
            return as_number(args[0])
        if name == "__getitem__" and self._is_mask(*args) and is_augmenting():
            # `x[mask] += 1` changes every row, and then keeps those that the mask picks.
            self._every_row.append(args[0].flatten(0, args[1].ndim - 1).clone())
            return self._every_row[-1]
        if name == "__setitem__" and self._every_row and args[2] is self._every_row[-1]:
            x, mask, rows = args[0], args[1], self._every_row.pop()
            mask = mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim))
            return call(x, Ellipsis, torch.where(mask, rows.reshape(x.shape), x))
        if name in ("__getitem__", "__setitem__") and tensors_in(_bounds(args[1])):
            args = (*self._indexed(*args[:2]), *args[2:])
        elif name in ("select", "narrow") and len(args) > 2 and self._is_place(args[2]):
            is_select = name == "select"
            length = 1 if is_select else int(args[3] if len(args) > 3 else kwargs["length"])
            window = self._window(args[0], args[1] % args[0].ndim, args[2], length, wraps=True)
            return window.select(args[1], 0) if is_select else window
        elif name == "slice" and len(args) == 4 and tensors_in(args[2:]):
            index = (*[slice(None)] * (args[1] % args[0].ndim), slice(*args[2:]))
            return torch.Tensor.__getitem__(*self._indexed(args[0], index))
        elif name in _BUILDS and args and isinstance(args[-1], list | tuple):
            return self._built(call, args, kwargs)
        elif name in _FILLS and len(args) > 1 and isinstance(args[-1], torch.Tensor):
            with torch._C._DisableTorchDispatch():
                number = args[-1].item()
            return call(*args[:-1], number, **kwargs).fill_(args[-1].reshape(()))
        elif name == "cond" and isinstance(call, torch._ops.HigherOrderOperator):
            return self._cond(*args)
        elif name == "_assert_scalar" and isinstance(args[0], torch.Tensor):
            return torch._assert_async(*args)
        return call(*args, **kwargs)

    def _varies(self, tensor: Tensor) -> bool:
        return not tensor.is_complex() and not self.tracer.node_of(tensor).is_known

    def _stays_a_number(self, tensor: Tensor) -> bool:
        """No object can stand for a bool in the user's `is True`."""
        is_flag = tensor.dtype == torch.bool and is_called_by_the_user()
        return self.keeps_items and not is_flag and self._varies(tensor)

    def _is_mask(self, x: Tensor, index: Any) -> bool:
        is_bool = isinstance(index, torch.Tensor) and index.dtype == torch.bool and index.ndim > 0
        return is_bool and index.shape == x.shape[: index.ndim] and self._varies(index)

    def _is_place(self, value: Any) -> bool:
        return _is_index(value) and self._varies(value)

    def _built(self, call: Any, args: Any, kwargs: Any) -> Tensor:
        """`torch.tensor([a, b])` would read each tensor in the list."""
        with torch._C._DisableTorchDispatch():
            like = call(*args, **kwargs)
        if not tensors_in(args[-1]):
            return torch.ops.aten.lift_fresh(like)

        def flat(data: Any) -> list[Tensor]:
            if isinstance(data, list | tuple):
                return [each for part in data for each in flat(part)]
            return [torch.as_tensor(data, dtype=like.dtype).reshape(-1)]

        return torch.cat(flat(args[-1])).reshape(like.shape)

    def _indexed(self, x: Tensor, index: Any) -> tuple[Tensor, Any]:
        """The same elements, by an index in which PyTorch has no single integer to read."""
        if isinstance(index, list):
            return x, index
        items = list(index) if isinstance(index, tuple) else [index]
        axis = 0
        for n, item in enumerate(items):
            if item is Ellipsis:
                axis = x.ndim - sum(map(_axes_used_by, items[n:]))
            elif isinstance(item, list) and tensors_in(item):
                items[n] = self._built(torch.tensor, (item,), {})
            elif self._is_place(item) and not item.ndim:
                x, items[n] = self._window(x, axis, item, 1, wraps=True), 0
            elif isinstance(item, slice) and self._is_place(item.start) and _is_index(item.stop):
                ends = (_as_sum(self.tracer.node_of(each)) for each in (item.start, item.stop))
                (base, start), (other, stop) = ends
                if base is other and start < stop:
                    x = self._window(x, axis, item.start, stop - start, wraps=False)
                    items[n] = slice(None, None, item.step)
            axis += _axes_used_by(item)
        return x, tuple(items)

    def _window(self, x: Tensor, axis: int, start: Tensor, length: int, wraps: bool) -> Tensor:
        tracer, line = self.tracer, current_line()
        with torch._C._DisableTorchDispatch():
            real = x.narrow(axis, int(start), length).clone(memory_format=torch.contiguous_format)
            x = x.detach()
        with g.located(line):
            first = g.reshape(g.cast(tracer.node_of(start), g.INT64), ())
            if wraps:
                first = g.where(g.apply("less", first, 0), g.add(first, x.shape[axis]), first)
            places = g.add(first, g.iota(length, g.INT64))

        def take() -> Value:
            with g.located(line):
                whole = tracer.memory.read(x)
                return by_parts(lambda part: arrays.take(part, places, axis, wraps=False), whole)

        def put(value: Value) -> None:
            def changed(old: Node, new: Node) -> Node:
                return arrays.put_along(old, places, new, axis)

            with g.located(line):
                tracer.write(x, by_parts(changed, tracer.memory.read(x), value))

        tracer.memory.add(real, Window(real, take, put))
        return real

    def _cond(self, choice: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
        """Both branches are computed, and one is chosen."""
        if not isinstance(choice, torch.Tensor):
            with self:
                return (if_true if choice else if_false)(*operands)
        choice = choice.reshape(()).bool()
        sides = []
        for branch, is_other in ((if_true, ~choice), (if_false, choice)):
            with self._excused(self.tracer.node_of(is_other), operands) as results, self:
                results += torch.utils._pytree.tree_flatten(branch(*operands))
            sides.append(results)
        (yes, structure), (no, _) = sides
        require(
            [(x.shape, x.dtype) for x in yes] == [(x.shape, x.dtype) for x in no],
            "the branches of `torch.cond` must give the same shapes and types",
        )
        return structure.unflatten(
            [torch.where(choice, *pair) for pair in zip(yes, no, strict=True)]
        )

    @contextlib.contextmanager
    def _excused(self, is_other: Node, operands: Any) -> Iterator[list[Any]]:
        """No check in a branch fails a message that takes the other one."""
        tracer, results = self.tracer, list[Any]()
        memory, count = tracer.memory, len(tracer.checks)
        cells = dict(memory.cells)
        reasons = [cell.forbids_writes for cell in cells.values()]
        for cell in cells.values():
            cell.forbids_writes = "a branch of `torch.cond` cannot change what it did not make"
        outer = set(g.in_order(part for cell in cells.values() for part in cell.loaded()))
        try:
            yield results
        except (IndexError, RuntimeError) as error:
            raise RefusalError(
                f"both branches of `torch.cond` must run on the examples, but: {error}"
            ) from error
        for cell, reason in zip(cells.values(), reasons, strict=True):
            cell.forbids_writes = reason

        def spared(root: Node) -> Node:
            return excused([root], is_other, outer)[0]

        def held(tensor: Tensor) -> Tensor:
            value = by_parts(spared, memory.read(tensor))
            with torch._C._DisableTorchDispatch():
                return memory.hold(tensor, value)

        results[0] = mapped(held, results[0])
        tracer.checks[count:] = [
            (g.apply("bitwise_or", spared(holds), is_other), text, line)
            for holds, text, line in tracer.checks[count:]
        ]


def _bounds(index: Any) -> list[Any]:
    items = index if isinstance(index, tuple) else (index,)
    return [item.start if isinstance(item, slice) else item for item in items]
