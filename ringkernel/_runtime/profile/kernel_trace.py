"""One kernel's records while it is profiled. cuda_src/ringkernel/wire/trace.h has their format."""

import threading
from typing import NamedTuple

import numpy as np

from ..._core.convert import Array
from ..._core.errors import RingKernelError
from ..._core.types import DType, fields_of
from ..._device.buffers import Buffer, Pool
from ..._kernel.lifecycle import Lifecycle
from ..._native import LAYOUTS
from .recorder import Recorder


def _signed(struct: str) -> DType:
    """Times and counts are subtracted, so their fields are read as signed."""
    fields = [(name, "i8" if t == "u8" else t, at) for name, t, at in fields_of(LAYOUTS[struct])]
    names, formats, offsets = zip(*fields, strict=True)
    size = LAYOUTS[struct].itemsize
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})


_HEAD, EVENT, PASSAGE = map(_signed, ("Trace", "Event", "Passage"))


class Stay(NamedTuple):
    """What a kernel recorded on one device."""

    pool: Pool
    events: Array


class KernelTrace:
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
        self._memory: tuple[Pool, Buffer] | None = None
        self._room = limit  # For events.
        self._is_open = False

    def open(self) -> None:
        self.life.set_trace(self)
        self.first, self._is_open = self.life.channel.trace_ring(self.passages), True

    def follow(self) -> None:
        """With the memory lock. The kernel's next launch records on the device that it has now."""
        with self._lock, self._recorder.looking_away():
            if self._memory and self._memory[0] is self.life.pool:
                return
            self._read()
            pool, size = self.life.pool, _HEAD.itemsize + self._room * EVENT.itemsize
            try:
                memory = pool.scratch.empty((size,), np.dtype("u1"), mapped=False)
                pool.backend.write(memory._address, np.array([(0, self._room)], _HEAD))
            except (MemoryError, RingKernelError):  # The kernel matters more.
                self.lost_stays += 1
                return
            self._memory = pool, memory
            self.life.channel.trace_device(memory._address)

    def note_batch(self, sequence: int, handler: str, count: int) -> None:
        if len(self.batches) < self._limit:
            self.batches[sequence] = handler, count

    def close(self) -> None:
        """Stops the recording. Repeating it is harmless."""
        channel = self.life.channel
        with self._lock:
            if self.life.trace is not self:
                return
            channel.trace_device(0)
            channel.mark_calls(None)
            count = (channel.trace_ring(None) - self.first) * self._is_open
            self.passages = self.passages[:count].copy()
            self.dropped_passages = count - len(self.passages)
            self.life.set_trace(None)

    def finish(self, has_left: bool) -> None:
        """Likewise, and takes what the device has."""
        with self._lock, self._recorder.looking_away():
            self.close()
            if self._memory and not has_left:  # Its handler may return yet, and be recorded.
                self.life.memory.keep(self._memory)
            self._read()

    def _read(self) -> None:
        if not self._memory:
            return
        (pool, memory), self._memory = self._memory, None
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
