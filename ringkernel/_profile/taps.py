"""One kernel's records while it is profiled. cuda_src/ringkernel/trace.h has their format."""

import threading
from typing import NamedTuple

import numpy as np

from .._buffers import Buffer, Pool
from .._convert import Array
from .._errors import RingKernelError
from .._lifecycle import Lifecycle
from .._native import WIRE
from .._types import DType
from .recorder import Recorder


def _layout(record: str, **fields: str) -> DType:
    offsets = [WIRE[f"{record}.{name}"] for name in fields]
    size = WIRE[f"sizeof({record})"]
    return np.dtype(
        {"names": [*fields], "formats": [*fields.values()], "offsets": offsets, "itemsize": size}
    )


_HEAD = _layout("Trace", count="i8", limit="i8")
EVENT = _layout("Event", begin="i8", end="i8", sequence="i8", lane="u4", kind="u1", tag="u1")
PASSAGE = _layout("Passage", sent="i8", collected="i8", tag="u4", verdict="u4")


class Stay(NamedTuple):
    """What a kernel recorded on one device."""

    pool: Pool
    events: Array


class Tap:
    def __init__(self, life: Lifecycle, limit: int, recorder: Recorder) -> None:
        self.life, self._limit, self._recorder = life, limit, recorder
        self.name, self.handlers = life.name, list(life.plan.handlers)
        self.passages = np.zeros(limit, PASSAGE)
        self.passages["sent"] = 0  # Touches each page now, and not during a message.
        self.first = 0  # The sequence number of the first passage.
        self.batches: dict[int, tuple[str, int]] = {}  # The handler and count, by sequence number.
        self.stays: list[Stay] = []
        self.dropped_passages = self.dropped_events = self.lost_stays = 0
        self._lock = threading.RLock()
        self._trace: tuple[Pool, Buffer] | None = None
        self._room = limit  # For events.
        self._is_open = False

    def open(self) -> None:
        self.life.tap = self
        self.first, self._is_open = self.life.channel.trace_ring(self.passages), True

    def follow(self) -> None:
        """With the memory lock. The kernel's next launch records on the device that it has now."""
        with self._lock, self._recorder.looking_away():
            if self._trace and self._trace[0] is self.life.pool:
                return
            self._read()
            pool, size = self.life.pool, _HEAD.itemsize + self._room * EVENT.itemsize
            try:
                memory = pool.scratch.empty((size,), np.dtype("u1"), mapped=False)
                pool.backend.write(memory._address, np.array([(0, self._room)], _HEAD))
            except (MemoryError, RingKernelError):  # The kernel matters more.
                self.lost_stays += 1
                return
            self._trace = pool, memory
            self.life.channel.trace_device(memory._address)

    def note_batch(self, sequence: int, handler: str, count: int) -> None:
        if len(self.batches) < self._limit:
            self.batches[sequence] = handler, count

    def close(self) -> None:
        """Stops the recording. Repeating it is harmless."""
        channel = self.life.channel
        with self._lock:
            if self.life.tap is not self:
                return
            channel.trace_device(0)
            channel.mark_calls(None)
            count = (channel.trace_ring(None) - self.first) * self._is_open
            self.passages = self.passages[:count].copy()
            self.dropped_passages = count - len(self.passages)
            self.life.tap = None

    def finish(self, has_left: bool) -> None:
        """Likewise, and takes what the device has."""
        with self._lock, self._recorder.looking_away():
            self.close()
            if self._trace and not has_left:  # Its handler may return yet, and be recorded.
                self.life.kept.append(self._trace)
            self._read()

    def _read(self) -> None:
        if not self._trace:
            return
        (pool, memory), self._trace = self._trace, None
        try:
            head = np.frombuffer(pool.backend.read(memory._address, _HEAD.itemsize), _HEAD)
            kept = min(count := int(head[0]["count"]), self._room)
            data = pool.backend.read(memory._address + _HEAD.itemsize, kept * EVENT.itemsize)
        except RingKernelError:
            self.lost_stays += 1
        else:
            self.stays.append(Stay(pool, np.frombuffer(data, EVENT)))
            self._room -= kept
            self.dropped_events += count - kept
