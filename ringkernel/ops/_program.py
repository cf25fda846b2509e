"""From an op's arrays to its steps, with every check on the way. None of this needs a device."""

import math
import struct
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .._core.errors import MessageError
from .._core.types import DType, round_up
from .._device.queue import BlasCall
from ._routines import THREADS, Routine

FLOAT32, FLOAT16 = np.dtype("f4"), np.dtype("f2")
MAX_PARTS = 2**31 - 1


class Region(NamedTuple):
    """`runs` runs of `size` bytes, `stride` apart."""

    address: int
    size: int
    runs: int = 1
    stride: int = 0

    def overlaps(self, other: "Region") -> bool:
        if not (self.size and self.runs and other.size and other.runs):
            return False
        if self.address >= other._end() or other.address >= self._end():
            return False
        return bool(np.shares_memory(self._as_array(), other._as_array()))

    def _end(self) -> int:
        return self.address + (self.runs - 1) * self.stride + self.size

    def _as_array(self) -> Any:
        """For its addresses alone: nothing may read it."""
        interface = {"version": 3, "typestr": "|u1", "data": (self.address, True)}
        interface |= {"shape": (self.runs, self.size), "strides": (self.stride, 1)}
        return np.asarray(SimpleNamespace(__array_interface__=interface))


class Operand(NamedTuple):
    name: str
    address: int
    shape: tuple[int, ...]
    dtype: DType
    readonly: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def region(self) -> Region:
        return Region(self.address, self.size * self.dtype.itemsize)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


class Scratch(int):
    """An offset in the op's own device memory."""


Argument = Operand | Scratch | int | float | None


class Step(NamedTuple):
    routine: Routine
    parts: int
    arguments: tuple[Argument, ...]
    workspace: int  # The least, in bytes.
    has_total: bool

    def words(self, scratch: int) -> bytes:
        """As Arguments in invoke.cuh takes them."""

        def word(value: Argument) -> bytes:
            if isinstance(value, float):
                return struct.pack("d", value)
            number = value.address if isinstance(value, Operand) else value or 0
            return struct.pack("q", number + scratch * isinstance(value, Scratch))

        return b"".join(map(word, self.arguments))


class Program:
    """What one op does. The function that plans the op fills it in."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.steps: list[Step] = []
        self.scratch_bytes = 0
        self.written: list[Region] = []
        self.outputs: set[str] = set()  # The names of the arrays that those are in.
        self.is_exclusive = False  # Whether it is refused while others write what it writes.
        self.by_blas: BlasCall | None = None  # The same, if it is large enough for cuBLAS.
        self.is_blas_faster = True
        self.workspace = 0

    def run(
        self,
        routine: Routine,
        parts: int,
        *arguments: Argument,
        workspace: int = 0,
        has_total: bool = False,
    ) -> None:
        if parts:
            least = max(workspace, routine.least_bytes)
            self.workspace = max(self.workspace, least)
            self.steps.append(Step(routine, min(parts, MAX_PARTS), arguments, least, has_total))

    def scratch(self, size: int) -> Scratch:
        at, self.scratch_bytes = self.scratch_bytes, self.scratch_bytes + round_up(size, 256)
        return Scratch(at)

    def check_room(self, needed: int, room: int, where: str) -> None:
        if needed > room:
            advice = "; flash_attention needs less" * (self.name == "attention")
            raise MessageError(
                f"{self.name}: it needs {needed:,} bytes of shared memory, and "
                f"{where} has {room:,}{advice}"
            )

    def require(self, condition: object, problem: str) -> None:
        if not condition:
            raise MessageError(f"{self.name}: {problem}")

    def check_dtype(self, operand: Operand, dtypes: Sequence[Any] = (FLOAT32, FLOAT16)) -> None:
        wanted = " or ".join(np.dtype(dtype).name for dtype in dtypes)
        self.require(operand.dtype in dtypes, f"`{operand.name}` must be {wanted}, not {operand}")

    def check(self, dtype: DType, shape: Sequence[int], *operands: Operand | None) -> None:
        for operand in filter(None, operands):
            self.require(
                (operand.dtype, operand.shape) == (dtype, tuple(shape)),
                f"`{operand.name}` must be {dtype}{list(shape)}, not {operand}",
            )

    def writes(
        self,
        out: Operand | None,
        apart_from: Iterable[Operand | None] = (),
        or_over: Iterable[Operand | None] = (),
    ) -> None:
        """`or_over` is the inputs that `out` may be, though it may not straddle them."""
        if out:
            others = [*apart_from, *(x for x in or_over if x and x.region != out.region)]
            self.writes_region(out, out.region, {x.name: x.region for x in others if x})

    def writes_region(self, out: Operand, region: Region, others: dict[str, Region]) -> None:
        self.require(not out.readonly, f"`{out.name}` is read-only")
        for name, other in others.items():
            self.require(not region.overlaps(other), f"`{out.name}` overlaps `{name}`")
        self.written.append(region)
        self.outputs.add(out.name)


def pieces(whole: int, each: int) -> int:
    return -(-whole // each)


def power_of_two(wanted: int, limit: int) -> int:
    return min(1 << max(wanted - 1, 0).bit_length(), limit)


def row_parts(rows: int, columns: int) -> int:
    """As many as `each_row` has work for. Like every count of parts, it affects only speed."""
    return pieces(rows, THREADS // power_of_two(pieces(columns, 16), THREADS))
