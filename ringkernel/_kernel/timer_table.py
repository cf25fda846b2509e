"""One kernel's timers, as the host knows them. cuda_src/ringkernel/wire/timers.h has the format."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._core.convert import Array
from .._core.layouts import pack
from .._device.backend import Backend
from .._native import LAYOUTS, WIRE
from .memory import KernelMemory

MAX_TIMERS = WIRE["kMaxTimers"]


class TimerCounts(NamedTuple):
    runs: int
    overruns: int
    failed: int
    failure: int


@dataclass(eq=False)
class Entry:
    seconds: float
    tag: int
    instance: int
    index: int = 0  # In the table.
    earlier_runs: int = 0  # Of other timers, when it began.
    final: TimerCounts | None = None  # Once it has stopped.
    reported: int = 0  # Failures that have been logged.


class TimerTable:
    """`add`, `remove` and `copy_to` are for a kernel that is still, with the memory lock."""

    def __init__(self, lock: AbstractContextManager[object], memory: KernelMemory) -> None:
        self._lock, self._memory, self._channel = lock, memory, memory.placement.channel
        self._entries: dict[int, Entry] = {}
        self._unreported: list[Entry] = []  # They have stopped.
        self._earlier_runs = self._earlier_failed = 0

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, entry: Entry) -> bool:
        return self._entries.get(entry.index) is entry

    def _shared_counts(self) -> Array:
        region = self._memory.placement.resources[1].mapping
        assert region is not None
        return np.frombuffer(region, LAYOUTS["TimerCounts"], MAX_TIMERS, WIRE["Control.timers"])

    def counts(self, entry: Entry) -> TimerCounts:
        with self._lock:
            return entry.final or TimerCounts(*self._shared_counts()[entry.index].item())

    def runs(self) -> int:
        with self._lock:
            return self._earlier_runs + sum(self.counts(e).runs for e in self._entries.values())

    def failed(self) -> int:
        with self._lock:
            return self._earlier_failed + sum(self.counts(e).failed for e in self._entries.values())

    def add(self, entry: Entry) -> None:
        entry.index = min(set(range(MAX_TIMERS)) - self._entries.keys())
        entry.earlier_runs = self.runs()
        self._shared_counts()[entry.index] = 0
        memory = self._memory
        memory.pool.backend.write(memory.address(_offset_of(entry)), self._packed(entry))
        with self._lock:
            self._entries[entry.index] = entry
            self._tell_channel()

    def remove(self, entry: Entry) -> None:
        with self._lock:
            if not entry.final:
                entry.final = self.counts(entry)
                self._earlier_runs += entry.final.runs
                self._earlier_failed += entry.final.failed
                self._unreported.append(entry)
            if entry in self:
                del self._entries[entry.index]
            self._tell_channel()

    def copy_to(self, backend: Backend, resume_state: int) -> None:
        """For the memory that it is moving to. They start afresh, by that device's clock."""
        for entry in list(self._entries.values()):
            backend.write(resume_state + _offset_of(entry), self._packed(entry))

    def let_go(self) -> None:
        """For a kernel that has left its device for good, while the region is still its own."""
        for entry in list(self._entries.values()):
            self.remove(entry)

    def take_failures(self) -> list[tuple[Entry, TimerCounts]]:
        """Those to log. A timer may fail at every run, so each report waits for twice as many."""
        with self._lock:
            entries, self._unreported = [*self._unreported, *self._entries.values()], []
            due = []
            for entry in entries:
                counts = self.counts(entry)
                if counts.failed > (entry.reported if entry.final else 2 * entry.reported):
                    entry.reported = counts.failed
                    due.append((entry, counts))
        return due

    def _tell_channel(self) -> None:
        self._channel.set_timers(sum(1 << index for index in self._entries))

    def _packed(self, entry: Entry) -> Array:
        counts, period = self.counts(entry), entry.seconds * 1e9
        return pack(
            "Timer",
            start=0,
            tick=0,
            due=0,
            period=period,
            rate=1 / period,
            tag=entry.tag,
            instance=entry.instance,
            runs=counts.runs,
            overruns=counts.overruns,
            failed=counts.failed,
            earlier_runs=entry.earlier_runs,
        )


def _offset_of(entry: Entry) -> int:
    return WIRE["kTimersAt"] + entry.index * LAYOUTS["Timer"].itemsize
