"""Op: a request for work on device arrays, and its binding to a runtime."""

import functools
import numbers
import struct
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .._core.errors import MessageError
from .._core.layouts import struct_for
from .._core.types import UNIT, DType
from .._device.borrow import Borrower, note_write
from .._device.buffers import Buffer, Pool
from .._native import dlpack_stream
from ._program import Operand, Program

# Takes the Program, an Operand or None for each array, and then the options.
Planner = Callable[..., None]
_HEAD = struct_for("StepHead", "routine", "arguments", "has_total", "parts")


class Op:
    """Work on particular arrays, which the functions of `rk.ops` and `rk.blas` describe.

    It can be run any number of times, on whatever the arrays then hold. It is checked when it is
    run, and keeps their memory alive.
    """

    __slots__ = ("_arrays", "_bound", "_name", "_options", "_planner")

    def __init__(self, name: str, planner: Planner, arrays: dict[str, Any], *options: Any) -> None:
        self._name = name
        self._planner = planner
        self._arrays = arrays
        self._options = options
        self._bound: Bound | None = None

    def _ready(self, pool: Pool, timeout: float | None) -> "Bound":
        """Returns once the streams that produce its arrays have done so."""
        bound = self._bound
        if bound is None or bound.pool is not pool or (bound.foreign and not bound.is_current()):
            bound = self._bound = Bound(self, pool, timeout)
        if bound.foreign:
            for name in bound.program.outputs:
                note_write(self._arrays[name])
        return bound

    def __reduce__(self) -> NoReturn:
        raise TypeError("an op refers to device memory, and cannot be pickled or copied")

    def __repr__(self) -> str:
        arrays = ", ".join(name for name, array in self._arrays.items() if array is not _ABSENT)
        return f"<Op {self._name}({arrays})>"


class Words(NamedTuple):
    """An op in each of the forms that it is sent in."""

    arguments: list[bytes]  # Of each step.
    steps: bytes  # As steps.h says.
    payload: bytes  # Of a message with this op alone.


class Bound:
    """An op that has passed its checks."""

    __slots__ = ("foreign", "kept", "pool", "program", "words")

    def __init__(self, op: Op, pool: Pool, timeout: float | None) -> None:
        self.pool = pool
        self.kept: list[object] = []
        self.foreign: list[tuple[Any, object]] = []
        facts: list[_Facts] = []
        borrower = None
        for name, array in op._arrays.items():
            if type(array) is Buffer and array._pool is pool and (storage := array._storage):
                self.kept.append(storage)
                facts.append((name, array._view, array._dtype, False))
            elif array is _ABSENT:
                facts.append(None)
            else:
                borrower = borrower or Borrower(pool, timeout)
                lent = borrower.borrow(array, f"{op._name}: `{name}`")
                self.kept.append(lent)
                self.foreign.append((array, _layout_of(array)))
                facts.append((name, lent.view, lent.dtype, lent.readonly))
        self.program, self.words = _plan(op._name, op._planner, op._options, *facts)
        if size := self.program.scratch_bytes:
            self.kept.append(scratch := pool.scratch.empty((size,), np.dtype("u1"), False))
            self.words = _words(self.program, scratch._address)

    def is_current(self) -> bool:
        """Whether other libraries' arrays are sure to be where they were, with no work queued."""
        backend, idle = self.pool.backend, None
        for array, layout in self.foreign:
            if layout is None or layout != _layout_of(array):
                return False
            if type(array) is not idle:
                table = getattr(idle := type(array), "__dlpack_c_exchange_api__", None)
                stream = dlpack_stream(table, backend.dlpack_device)
                if stream is None or not backend.is_idle(stream):
                    return False
        return True


def _layout_of(array: Any) -> object:
    """A PyTorch tensor can say this quickly. Any other array is borrowed afresh for each run."""
    try:
        return array.data_ptr(), array.shape, array.stride(), array.dtype
    except AttributeError:
        return None


_Facts = tuple[str, bytes, DType, bool] | None
_ABSENT = object()


def optional(array: Any) -> Any:
    return _ABSENT if array is None else array


@functools.lru_cache(maxsize=1024)
def _plan(name: str, planner: Planner, options: Any, *facts: _Facts) -> tuple[Program, Words]:
    """Cached, since a loop tends to describe the same op again and again."""

    def operand(name: str, view: bytes, dtype: DType, readonly: bool) -> Operand:
        address, *shape = struct.unpack(f"{len(view) // 8}q", view)
        return Operand(name, address, tuple(shape), dtype, readonly)

    program = Program(name)
    planner(program, *(each and operand(*each) for each in facts), *options)
    return program, _words(program, 0)


def _words(program: Program, scratch: int) -> Words:
    arguments = [step.words(scratch) for step in program.steps]
    steps = b"".join(
        _HEAD.pack(step.routine.tag, len(step.arguments), step.has_total, step.parts) + own
        for step, own in zip(program.steps, arguments, strict=True)
    )
    return Words(arguments, steps, as_payload(steps))


def as_payload(steps: bytes) -> bytes:
    """That of a Vector of words."""
    return (len(steps) // 8).to_bytes(UNIT, "little") + steps + bytes(len(steps) % UNIT)


def ready(ops: Any, pool: Pool, timeout: float | None, about: str) -> list[Bound]:
    """For one op, or a list of them."""
    chain = ops if isinstance(ops, list | tuple) else [ops]
    for op in chain:
        if type(op) is not Op:
            raise MessageError(f"{about} takes an Op or a list of them, not {type(op).__name__}")
    return [op._ready(pool, timeout) for op in chain]


def real(value: Any, op: str, name: str) -> float:
    if type(value) is float:
        return value
    if not isinstance(value, numbers.Real):
        raise MessageError(f"{op}: `{name}` must be a real number, not {value!r}")
    try:
        return float(value)
    except OverflowError:
        raise MessageError(f"{op}: `{name}` is too large for a float") from None


def whole(value: Any, op: str, name: str) -> int:
    if not isinstance(value, numbers.Integral):
        raise MessageError(f"{op}: `{name}` must be a whole number, not {value!r}")
    return int(value)


def choice(value: Any, choices: tuple[str, ...], op: str, name: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise MessageError(f"{op}: `{name}` must be one of {choices}, not {value!r}")
    return value
