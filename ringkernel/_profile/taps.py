"""One kernel's records while it is profiled. cuda_src/ringkernel/trace.h has their format."""

from dataclasses import dataclass

import numpy as np

from .._buffers import Buffer, Pool
from .._convert import Array
from .._errors import RingKernelError
from .._lifecycle import Lifecycle
from .._native import WIRE
from .._types import DType


def _layout(record: str, **fields: str) -> DType:
    offsets = [WIRE[f"{record}.{name}"] for name in fields]
    size = WIRE[f"sizeof({record})"]
    return np.dtype(
        {"names": [*fields], "formats": [*fields.values()], "offsets": offsets, "itemsize": size}
    )


_HEAD = _layout("Trace", count="i8", limit="i8")
EVENT = _layout("Event", begin="i8", end="i8", sequence="i8", lane="u4", kind="u1", tag="u1")
PASSAGE = _layout("Passage", sent="i8", collected="i8", tag="u4", verdict="u4")


@dataclass
class Stay:
    """What a kernel recorded on one device."""

    pool: Pool
    memory: Buffer | None
    events: Array


class Tap:
    def __init__(self, life: Lifecycle, limit: int) -> None:
        self.life, self._limit = life, limit
        self.name, self.handlers = life.name, list(life.plan.handlers)
        self.passages = np.zeros(limit, PASSAGE)
        self.passages["sent"] = 0  # Touches each page now, and not during a message.
        self.first = 0  # The sequence number of the first passage.
        self.batches: dict[int, tuple[str, int]] = {}  # The handler and count, by sequence number.
        self.stays: list[Stay] = []
        self.dropped_passages = self.dropped_events = self.lost_stays = 0
        self._is_open = False

    def open(self) -> None:
        self.first, self._is_open = self.life.channel.trace_ring(self.passages), True

    def follow(self) -> None:
        """With the memory lock. The kernel's next launch records on the device that it has now."""
        pool, size = self.life.pool, _HEAD.itemsize + self._limit * EVENT.itemsize
        memory = pool.scratch.empty((size,), np.dtype("u1"), mapped=False)
        pool.backend.write(memory._address, np.array([(0, self._limit)], _HEAD))
        self.stays.append(Stay(pool, memory, np.empty(0, EVENT)))
        self.life.channel.trace_device(memory._address)

    def note_batch(self, sequence: int, handler: str, count: int) -> None:
        if len(self.batches) < self._limit:
            self.batches[sequence] = handler, count

    def close(self) -> None:
        channel = self.life.channel
        channel.trace_device(0)
        channel.mark_calls(None)
        count = (channel.trace_ring(None) - self.first) * self._is_open
        self.passages = self.passages[:count]
        self.dropped_passages = count - len(self.passages)

    def read(self, has_left: bool) -> None:
        for stay in self.stays:
            memory, stay.memory = stay.memory, None
            assert memory
            if not has_left:  # Its handler may return yet, and be recorded.
                self.life.kept.append(memory)
            try:
                read = stay.pool.backend.read
                count = int(np.frombuffer(read(memory._address, _HEAD.itemsize), _HEAD)[0]["count"])
                size = min(count, self._limit) * EVENT.itemsize
                stay.events = np.frombuffer(read(memory._address + _HEAD.itemsize, size), EVENT)
                self.dropped_events += count - len(stay.events)
            except RingKernelError:
                self.lost_stays += 1
