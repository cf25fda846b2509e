"""Tracer: runs each ATen op on the examples, and builds its nodes beside it.

PyTorch's own result gives the shape, the type and the strides, so none of them is worked out here.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._decomp import decomposition_table

from ...._core.code import RefusalError, require
from ...._core.convert import Array
from ... import graph as g
from ...graph import Node, Weight
from .lines import current_line, is_asserting
from .memory import Cell, Memory, parted
from .modes import OnCpu
from .problems import Problem
from .rules import REWRITES, Op, has_rule, lowered
from .schemas import (
    COMPOSITE,
    EXPLICIT,
    by_name,
    has_kernel,
    is_view,
    name_of,
    without_writes,
    written_by,
)
from .values import (
    Pair,
    Tensor,
    Value,
    array_of,
    dtype_of,
    half_of,
    has_dtype,
    loaded,
    mapped,
    parts_of,
    stored_array_of,
    tensors_in,
)

MAX_CONSTANT = 20_000  # Elements. A larger table is a weight, and stays out of the code.

_METADATA = ("size", "stride", "numel", "dim", "storage_offset", "is_contiguous", "is_same_size")
_READS = ("_local_scalar_dense", "item")
_EMPTY = (
    "empty",
    "empty_like",
    "empty_strided",
    "empty_permuted",
    "new_empty",
    "new_empty_strided",
)
_READ_PROBLEM = (
    "Python reads a value that differs from call to call, as `if`, `int()`, `.tolist()` and"
    " `.numpy()` do. Keep it in a tensor: choose with `torch.where` or `torch.cond`, and index with"
    " the tensor itself"
)
_SHAPE_PROBLEM = (
    "`{}` gives a shape that depends on the data. Compute every case and choose with"
    " `torch.where(condition, a, b)` or a product with a mask, or take a fixed number with `topk`"
)
_AS_WRITTEN = {"index": "x[mask]", "index_put": "x[mask] = y", "where": "torch.where(mask)"}
_RANDOM_PROBLEM = (
    "`{}` draws random numbers. Call `model.eval()` if this is dropout. Otherwise pass the noise"
    " as an input, or use a distribution's mean"
)


class Read(NamedTuple):
    """A value that Python or a shape depends on. The graph holds only while it stays the same."""

    node: Node
    value: Array
    problem: Problem  # If it changes from call to call.


def _zeros_like(tensor: Tensor) -> Value:
    zeros = g.full(tensor.shape, 0, dtype_of(tensor.dtype))
    return Pair(zeros, zeros) if tensor.is_complex() else zeros


class Tracer(OnCpu):
    def __init__(self, arrays: Iterable[Array]) -> None:
        """`arrays` are those that the module holds."""
        super().__init__()
        self._arrays = list(arrays)
        self.memory = Memory(self._adopt)
        self.tables: list[Weight] = []
        self.reads: list[Read] = []
        self.checks: list[tuple[Node, str, str]] = []  # What must hold, the problem, the line.
        self.problems: list[Problem] = []
        # Stand-ins for what has no lowering, with what they were made of. Only one that the
        # answer needs is a problem.
        self.unlowered: dict[Node, tuple[Problem, list[Node]]] = {}
        self._running: list[Any] = []

    def run(self, op: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if not hasattr(op, "_schema"):
            raise RefusalError(f"`{op.name()}` is not supported. Use a loop of fixed length")
        if self._running:
            return self._follow(op, args, kwargs)
        with g.located(line := current_line()):
            try:
                return self._follow(op, args, kwargs)
            except RefusalError as error:
                text = str(error) if "`" in str(error) else f"`{name_of(op)}`: {error}"
                text = text.replace("{}", name_of(op))
                return self._go_on_without(op, args, kwargs, Problem(text, line))

    def _follow(self, op: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        self._running.append(op)
        try:
            return self._lower(op, args, kwargs)
        finally:
            self._running.pop()

    def _lower(self, op: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        name, targets = name_of(op), written_by(op, args, kwargs)
        if torch.Tag.inplace_view in op.tags:
            return self._restride(op, args, kwargs)
        for tensor in targets:
            self.require_writable(tensor)
        if name.removeprefix("sym_") in _METADATA:
            return op(*args, **kwargs)
        if name in _READS:
            self.note_read(args[0])
            return op(*args, **kwargs)
        if name == "copy_":
            self.write(args[0], self._as(args[1], args[0]))
            return op(*args, **kwargs)
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        if targets and not is_random and (plain := without_writes(op)) is not None:
            return self._write_through(op, plain, targets, args, kwargs)
        if name in REWRITES:
            with self:
                result = REWRITES[name](self, by_name(op, args, kwargs))
            if result is not NotImplemented:
                return result
        if has_rule(name, args):
            return self._apply_rule(op, args, kwargs)
        if has_kernel(op, COMPOSITE) and op not in self._running[:-1]:
            with self:
                return op._op_dk(COMPOSITE, *args, **kwargs)
        if name == "lift_fresh":
            return self._lift(args[0])
        if is_view(op):
            for tensor in tensors_in(args):
                self.memory.cell_of(tensor)
            return op(*args, **kwargs)
        require(not is_random, _RANDOM_PROBLEM)
        if name in _EMPTY:
            return self._empty(op, args, kwargs)
        if torch.Tag.dynamic_output_shape in op.tags or (
            not targets and self._are_known(args, kwargs)
        ):
            return self._fix_result(op, args, kwargs)
        return self._decompose(op, args, kwargs)

    def _lift(self, tensor: Tensor) -> Tensor:
        """From Python's data, or from a NumPy array, whose memory it shares."""
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            arrays = self._arrays if has_dtype(tensor.dtype) else ()
            is_held = any(np.may_share_memory(stored_array_of(tensor), each) for each in arrays)
        tensor = self.memory.hold(tensor, self._table(tensor))
        if is_held:
            self.memory.cell_of(tensor).forbids_writes = (
                "`{}` changes a NumPy array of the module's. Make it a buffer, with"
                " `register_buffer`"
            )
        return tensor

    def _are_known(self, *arguments: Any) -> bool:
        values = map(self.memory.read, tensors_in(arguments))
        return all(part.is_known for value in values for part in parts_of(value))

    def _empty(self, op: Any, args: list[Any], kwargs: dict[str, Any]) -> Tensor:
        result = op(*args, **kwargs).zero_()
        if len(self._running) > 1 and self._running[0].namespace == "aten":
            # Some of PyTorch's composite ops fill an array by its address, which leaves this.
            problem = Problem(f"`{name_of(self._running[0])}` is not supported", current_line())
            return self.memory.hold(result, self._stand_in(result, problem, []))
        return self.memory.hold(result, _zeros_like(result))

    def _restride(self, op: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        tensor = args[0]
        size = tensor.untyped_storage().nbytes()
        result = op(*args, **kwargs)
        if name_of(op).startswith("resize") and tensor.untyped_storage().nbytes() != size:
            require(not size, "a tensor cannot grow in place. Use `torch.cat`")
            value = _zeros_like(tensor)
            self.memory.add(tensor, Cell(tensor, lambda: value))
        return result

    def _write_through(
        self, op: Any, plain: Any, targets: list[Tensor], args: list[Any], kwargs: dict[str, Any]
    ) -> Any:
        """`add_`, or `add` with `out=`, is `add` and a copy."""
        outs = [each.name for each in op._schema.arguments if each.is_out]
        with self:
            made = plain(*args, **{key: kwargs[key] for key in kwargs if key not in outs})
            for target, result in zip(targets, tensors_in(made), strict=True):
                (target.resize_(result.shape) if outs else target).copy_(result)
        if not op._schema.returns:
            return None
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _apply_rule(self, op: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        given = by_name(op, args, kwargs)
        values = mapped(self.memory.read, given)
        result = op(*args, **kwargs)
        if not any(each.numel() for each in tensors_in(result)):
            return result
        made = lowered(Op(name_of(op), given, tensors_in(result)), values)
        return self._hold(result, made if isinstance(made, list) else [made])

    def _decompose(self, op: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        function = decomposition_table.get(op)
        if torch.Tag.view_copy in op.tags:
            function = getattr(torch.ops.aten, name_of(op).removesuffix("_copy"))
        elif op.namespace == "prims":
            function = functools.partial(op._op_dk, EXPLICIT) if has_kernel(op, EXPLICIT) else None
        unsupported = "`{}` is not supported"
        if function is None or op in self._running[:-1]:
            raise RefusalError(unsupported)
        result = None if op._schema.is_mutable else op(*args, **kwargs)
        try:
            with self:
                made = function(*args, **kwargs)
        except (RuntimeError, TypeError, AssertionError, NotImplementedError) as error:
            raise RefusalError(f"{unsupported} with these arguments: {error}") from error
        require(made is not NotImplemented, f"{unsupported} with these arguments")
        if not tensors_in(result):
            return made
        # The op's own result has the strides that the model's next `view` relies on.
        return self._hold(result, [self.memory.read(each) for each in tensors_in(made)])

    def _hold(self, result: Any, values: list[Value]) -> Any:
        """A rule may leave out the last results, which only a gradient would use."""
        rest = iter(values)

        def hold(tensor: Tensor) -> Tensor:
            value = next(rest, None)
            if not tensor.numel():
                return tensor
            if value is None:
                problem = Problem(f"`{name}`: only its first result is supported", current_line())
                return self.memory.hold(tensor, self._stand_in(tensor, problem, []))
            expected = (tuple(tensor.shape), dtype_of(tensor.dtype), tensor.is_complex())
            for part in parts_of(value):
                found = (part.shape, part.dtype, isinstance(value, Pair))
                require(found == expected, f"these arguments are not supported ({part})")
            return self.memory.hold(tensor, value)

        name = name_of(self._running[0])
        return mapped(hold, result)

    def _fix_result(self, op: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """What has a shape that depends on its arguments is a constant, as long as they are."""
        name = name_of(self._running[0])
        text = _SHAPE_PROBLEM.format(_AS_WRITTEN.get(name, name))
        for tensor in tensors_in([args, kwargs]):
            self.note_read(tensor, text)
        result = op(*args, **kwargs)
        return self._hold(result, [self._table(each) for each in tensors_in(result)])

    def _go_on_without(self, op: Any, args: Any, kwargs: Any, problem: Problem) -> Any:
        """So that one error can list all that is wrong."""
        causes: list[Node] = []
        for tensor in tensors_in([args, kwargs]):
            try:
                causes += parts_of(self.memory.read(tensor))
            except RefusalError:
                continue
        targets = written_by(op, args, kwargs)
        if any(self.memory.cell_of(tensor).forbids_writes for tensor in targets):
            self.problems.append(problem)
            return targets[0]
        result = op(*args, **kwargs)
        if not tensors_in(result) or torch.Tag.dynamic_output_shape in op.tags:
            self.problems.append(problem)
        for tensor in targets:
            self.memory.write(tensor, self._stand_in(tensor, problem, causes))
        if targets:
            return result
        return mapped(lambda x: self.memory.hold(x, self._stand_in(x, problem, causes)), result)

    def _stand_in(self, tensor: Tensor, problem: Problem, causes: list[Node]) -> Value:
        dtype = dtype_of(tensor.dtype) if has_dtype(tensor.dtype) else g.FLOAT32
        node = g.placeholder(tensor.shape, dtype)
        self.unlowered[node] = problem, causes
        return Pair(node, node) if tensor.is_complex() else node

    def _as(self, source: Any, target: Tensor) -> Value:
        with self:
            source = source if isinstance(source, torch.Tensor) else torch.tensor(source)
            extra = max(source.ndim - target.ndim, 0)
            source = source.reshape(source.shape[extra:]).to(target.dtype).expand(target.shape)
        return self.memory.read(source)

    def _table(self, tensor: Tensor) -> Value:
        dtype_of(tensor.dtype)
        with torch._C._DisableTorchDispatch():
            array = np.array(stored_array_of(tensor), order="C")
        if array.size <= MAX_CONSTANT:
            node = g.constant(array)
        else:
            node = g.placeholder(array.shape, array.dtype)
            self.tables.append(Weight(node, array, False, half_of(tensor.dtype)))
        return parted(node) if tensor.is_complex() else loaded(node, tensor.dtype)

    def _adopt(self, tensor: Tensor) -> Cell:
        """A tensor that the module does not hold, such as a global one."""
        with torch._C._DisableTorchDispatch():
            whole = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
        cell = Cell(whole, self.quietly(lambda: self._table(whole)))
        cell.forbids_writes = (
            "`{}` changes a tensor that the module does not hold. Make it a buffer, with"
            " `register_buffer`"
        )
        return cell

    def quietly(self, function: Callable[[], Value]) -> Callable[[], Value]:
        def unseen() -> Value:
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                return function()

        return unseen

    def require_writable(self, tensor: Tensor) -> None:
        if tensor.numel():
            reason = self.memory.cell_of(tensor).forbids_writes
            require(not reason, reason)

    def write(self, tensor: Tensor, value: Value) -> None:
        self.require_writable(tensor)
        self.memory.write(tensor, value)

    def node_of(self, tensor: Tensor) -> Node:
        value = self.memory.read(tensor)
        require(isinstance(value, Node), "a complex value is not supported here")
        return parts_of(value)[0]

    def note_check(self, holds: Tensor, problem: str) -> None:
        self.checks.append((self.node_of(holds), problem, current_line()))

    def note_read(self, tensor: Tensor, text: str = _READ_PROBLEM) -> None:
        """The values in `tensor` have left PyTorch, or have decided a shape."""
        parts = parts_of(self.memory.read(tensor))
        if all(part.is_known for part in parts):
            return
        with torch._C._DisableTorchDispatch():
            value = array_of(tensor).copy()
        if tensor.dtype == torch.bool and value.size == 1 and is_asserting():
            holds = g.apply("equal", parts[0], bool(value.item()))
            self.checks.append((holds, "the model's own check failed", current_line()))
            return
        problem = Problem(text, current_line(), export_may_help=text is _READ_PROBLEM)
        for n, part in enumerate(parts):
            self.reads.append(Read(part, value[..., n] if tensor.is_complex() else value, problem))
