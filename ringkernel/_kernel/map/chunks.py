"""Streams arrays through the ring as batches, so that copying one overlaps the work on another."""

import collections
import contextlib
import functools
import os
import threading
import time
from typing import Any, NamedTuple

import numpy as np

from ..._compiler.batch_handlers import SPREAD
from ..._core.convert import Array, to_batch
from ..._core.errors import DeviceFaultError, KernelTimeoutError, MessageError, RingKernelError
from ..._core.types import UNIT, DType, round_up
from ..._device.borrow import Borrower
from ..._device.buffers import Buffer, Pool
from ..arguments import are_out_of_step, naming
from ..lifecycle import Lifecycle
from ..recipient import SLICE
from .progress import Report

_IN_FLIGHT = 4
_COPIED_BYTES, _DIRECT_BYTES = 2 << 20, 32 << 20  # In one chunk.
# Chunks start small and grow while they are quick, so that an interrupt leaves little to finish.
_FIRST_CHUNK, _GROWTH, _QUICK, _SLOW = 256, 64, 0.002, 0.05
# One core copies far less than the bus carries. A concurrent handler's chunks need no order, so
# several threads can stream them.
_MAX_THREADS, _CHUNKS_A_THREAD = 4, 4


class Side:
    """The requests or the replies: a host array to copy, memory to use in place, or neither."""

    def __init__(
        self,
        pool: Pool | None,
        dtype: DType | None,
        array: Any,
        what: str,
        timeout: float | None = None,
    ) -> None:
        self.dtype, self.what = dtype, what
        self.size = 0 if dtype is None else dtype.itemsize
        self.array = array
        self.direct: Buffer | None = None
        if dtype is not None and is_on_device(array):
            if not pool:
                raise MessageError(f"{what} must be on the host: a client has no device")
            self.direct, self.count, self.readonly = _bytes_of(pool, dtype, array, what, timeout)

    def overlaps(self, other: "Side") -> bool:
        """Whether they share memory, other than element for element."""
        if self.direct and other.direct:
            gap = other.direct._address - self.direct._address
            is_in_step = gap == 0 and self.size == other.size
            return not is_in_step and -other.direct.nbytes < gap < self.direct.nbytes
        return are_out_of_step(self._on_host(), other._on_host())

    def _on_host(self) -> Array | None:
        is_mapped = isinstance(self.array, Buffer) and self.array.mapped
        return np.asarray(self.array) if is_mapped or isinstance(self.array, np.ndarray) else None


def is_on_device(array: Any) -> bool:
    if isinstance(array, Buffer):
        return True
    device = getattr(array, "__dlpack_device__", None)
    return bool(device) and device()[0] == 2  # type: ignore[misc]


def _bytes_of(
    pool: Pool, dtype: DType, array: Any, what: str, timeout: float | None
) -> tuple[Buffer, int, bool]:
    lent = Borrower(pool, timeout).borrow(array, what)
    address, *shape = np.frombuffer(lent.view, "u8").tolist()
    # A buffer cannot hold records, so it holds their bytes.
    wanted = (
        (np.dtype("u1"), [dtype.itemsize]) if dtype.base.names else (dtype.base, [*dtype.shape])
    )
    if not shape or (lent.dtype, shape[1:]) != wanted:
        raise MessageError(
            f"{what} must be {wanted[0]}{['n', *wanted[1]]}, not {lent.dtype}{shape}".replace(
                "'", ""
            )
        )
    if address % (alignment := dtype.alignment if dtype.itemsize % UNIT else UNIT):
        raise MessageError(f"{what} must start on a multiple of {alignment} bytes")
    owner = lent.keeper if isinstance(array, Buffer) else lent
    return pool.window(address, shape[0] * dtype.itemsize, owner), shape[0], lent.readonly


def converted(side: Side, first: int, end: int) -> Array:
    assert side.dtype is not None
    is_all = end - first == len(side.array)
    with contextlib.nullcontext() if is_all else naming(first, end):
        return to_batch(side.dtype, side.array[first:end], side.what, end - first)


class _Chunk(NamedTuple):
    first: int
    end: int
    future: Any
    room: int  # Where its staging memory starts.


class Streamer:
    """`instances` has one for each message, is True for a broadcast, or is None."""

    def __init__(
        self,
        endpoint: Any,
        name: str,
        requests: Side,
        replies: Side,
        instances: Array | bool | None,
        count: int,
        timeout: float | None,
    ) -> None:
        self._life: Lifecycle = endpoint._life
        self._endpoint = endpoint[0] if endpoint._index is None else endpoint
        self._runner = self._life.plan.runners[name]
        self._name, self._tag = name, self._life.plan.tag_of(name)
        self._requests, self._replies, self._count = requests, replies, count
        self._to_all = instances is True
        self._instances = instances if isinstance(instances, np.ndarray) else None
        self._timeout = timeout

        copied = [0 if side.direct else side.size for side in (requests, replies)]
        copied.append(0 if self._instances is None else 4)
        limit = min(count, _DIRECT_BYTES // max(requests.size, replies.size, UNIT))
        self._limit = min(limit, _COPIED_BYTES // max(copied)) if any(copied) else limit
        self._starts = np.cumsum(
            [0, *(round_up(self._limit * size, 128) for size in copied)]
        ).tolist()
        self._threads = 1
        if self._runner == SPREAD and any(copied) and count:
            wanted = count // (self._limit * _CHUNKS_A_THREAD)
            self._threads = max(1, min(_MAX_THREADS, len(os.sched_getaffinity(0)) // 2, wanted))
        self._in_flight = _IN_FLIGHT if self._threads == 1 else 2
        size = self._threads * self._in_flight * self._starts[-1]
        # If the kernel migrates, what is in host memory stays good and the rest is refused.
        self._pool = self._life.pool
        self._staging = self._pool.scratch.empty((size,), np.dtype("u1"), mapped=True)
        self._staged = np.asarray(self._staging)

        self._lock = threading.RLock()
        self._claimed = self._finished = 0
        self._size = _FIRST_CHUNK
        self._errors: list[BaseException] = []
        self.accepted = self.failed = 0
        self.first_failure: tuple[int, int] | None = None  # Its index and code.

    def run(self, report: Report) -> None:
        try:
            self._run(report)
        except RingKernelError as error:  # The ring knows only that it was a batch.
            batch, own = (
                self._life.about(self._life.plan.tag_of(n)) for n in (self._runner, self._name)
            )
            error.args = (str(error).replace(batch, own, 1),)
            raise

    def _run(self, report: Report) -> None:
        helpers = [
            threading.Thread(target=self._help, args=(number,), daemon=True)
            for number in range(1, self._threads)
        ]
        try:
            for helper in helpers:
                helper.start()
            self._stream(0, report)
            for helper in helpers:
                helper.join()
        except BaseException as error:
            self._errors.append(error)
            for helper in filter(threading.Thread.is_alive, helpers):
                helper.join(10 * SLICE)
            raise
        if self._errors:
            raise self._errors[0]
        if helpers:
            report(self._finished)

    def _help(self, number: int) -> None:
        try:
            self._stream(number, lambda _: None)
        except BaseException as error:
            self._errors.append(error)

    def _stream(self, number: int, report: Report) -> None:
        rooms = range(number * self._in_flight, (number + 1) * self._in_flight)
        free = [room * self._starts[-1] for room in rooms]
        pending: collections.deque[_Chunk] = collections.deque()
        try:
            while not self._errors:
                if free and (span := self._claim()):
                    pending.append(self._send(*span, free.pop()))
                elif not pending:
                    return
                elif self._wait(pending[0], is_helper=number > 0):
                    chunk = pending.popleft()
                    self._take(chunk)
                    free.append(chunk.room)
                    report(self._finished)
        finally:
            for chunk in pending:
                chunk.future.add_done_callback(functools.partial(_count_failures, self._life))

    def _claim(self) -> tuple[int, int] | None:
        with self._lock:
            first = self._claimed
            self._claimed = min(self._count, first + min(self._size, self._limit))
            return (first, self._claimed) if first < self._claimed else None

    def _send(self, first: int, end: int, room: int) -> _Chunk:
        requests, count = self._requests, end - first
        at = [room + start for start in self._starts]
        taken = (0, 1) if self._to_all else (first, end)
        if requests.dtype is not None and not requests.direct:
            values = converted(requests, *taken).reshape(-1).view("u1")
            self._staged[at[0] : at[0] + len(values)] = values
        named = 0 if self._instances is None else count
        if self._instances is not None:
            self._staged[at[2] : at[2] + 4 * count].view("u4")[:] = self._instances[first:end]
        order = (
            self._window(requests, at[0], *taken),
            self._window(self._replies, at[1], first, end),
            self._pool.window(self._staging._address + at[2], 4 * named, self._staging, "u4"),
            count,
            self._tag,
            int(self._to_all),
            first,
        )
        try:
            future = self._endpoint.submit(self._runner, order, timeout=self._timeout)
        except MessageError:
            if not (cause := self._pool.backend.loss):
                raise
            raise DeviceFaultError(
                f"{self._life.about()}: the map has ended, because {cause}"
            ) from None
        if trace := self._life.trace:
            trace.note_batch(future._origin()[1], self._name, count)
        with self._lock:
            self.accepted += count
        return _Chunk(first, end, future, room)

    def _window(self, side: Side, staged_at: int, first: int, end: int) -> Buffer:
        owner, at = (side.direct, first * side.size) if side.direct else (self._staging, staged_at)
        pool = side.direct._pool if side.direct else self._pool
        return pool.window(owner._address + at, (end - first) * side.size, owner)

    def _wait(self, chunk: _Chunk, *, is_helper: bool) -> bool:
        """False if another thread's error has ended the stream."""
        began = time.perf_counter()
        while is_helper and not chunk.future.done():  # No signal can interrupt a helper.
            waited = time.perf_counter() - began
            if self._errors:
                return False
            if self._timeout is not None and waited > self._timeout:
                break
            with contextlib.suppress(KernelTimeoutError):
                chunk.future.exception(SLICE)
        chunk.future.exception(self._timeout)
        waited, size = time.perf_counter() - began, chunk.end - chunk.first
        if waited < _QUICK:
            self._size = max(self._size, _GROWTH * size)
        elif waited > _SLOW:
            self._size = max(1, size // 4)
        return True

    def _take(self, chunk: _Chunk) -> None:
        first_failure, failed, _ = chunk.future.result().item()
        replies, count = self._replies, chunk.end - chunk.first
        _count_failures(self._life, chunk.future)
        if replies.dtype is not None and not replies.direct:
            values = np.frombuffer(self._staged, replies.dtype, count, chunk.room + self._starts[1])
            replies.array[chunk.first : chunk.end] = values
        with self._lock:
            self._finished += count
            self.failed += failed
            if failed:
                code, index = (~np.array([first_failure], "u8")).view("i4").tolist()
                failure = (chunk.first + index, code)
                self.first_failure = min(failure, self.first_failure or failure)


def _count_failures(life: Lifecycle, future: Any) -> None:
    """To the ring, a batch succeeds whatever becomes of its messages."""
    if future.exception() is None:
        life.count_failures(int(future.result()["failed"]))
