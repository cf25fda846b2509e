"""The host's side of a profile: launches, copies, spans and allocations."""

import collections
import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._device.activity import Work
from ..._device.resource_cache import Resource


class Record(NamedTuple):
    work: Work
    thread: str
    began: int
    ended: int


@dataclass
class Allocation:
    kind: str
    nbytes: int
    site: str
    made: int
    freed: int | None = None


class Recorder:
    def __init__(self, limit: int, domain: Any) -> None:
        """`domain` is NVTX's, or None."""
        self.records: list[Record] = []
        self.allocations: list[Allocation] = []
        self.peaks: collections.Counter[str] = collections.Counter()
        self.dropped: collections.Counter[str] = collections.Counter()
        self._limit, self._domain = limit, domain
        self._lock = threading.RLock()  # The garbage collector may come in while it is held.
        self._live: dict[Resource, Allocation] = {}
        self._bytes: collections.Counter[str] = collections.Counter()
        self._thread = threading.local()

    @contextlib.contextmanager
    def looking_away(self) -> Iterator[None]:
        """For the profile's own work."""
        self._thread.is_hidden = True
        try:
            yield
        finally:
            self._thread.is_hidden = False

    def _is_hidden(self) -> bool:
        return getattr(self._thread, "is_hidden", False)

    @contextlib.contextmanager
    def during(self, work: Work) -> Iterator[None]:
        if self._is_hidden():
            yield
            return
        if self._domain:
            self._domain.push_range(self._domain.get_event_attributes(message=work.name))
        began = time.monotonic_ns()
        try:
            yield
        finally:
            record = Record(work, threading.current_thread().name, began, time.monotonic_ns())
            if self._domain:
                self._domain.pop_range()
            self._keep(self.records, record, "launches, copies and spans")

    def _keep(self, records: list[Any], record: object, what: str) -> None:
        with self._lock:
            if len(records) < self._limit:
                records.append(record)
            else:
                self.dropped[what] += 1

    def allocated(self, resource: Resource, kind: str) -> None:
        if self._is_hidden():
            return
        allocation = Allocation(kind, resource.size, _users_line(), time.monotonic_ns())
        with self._lock:
            self._keep(self.allocations, allocation, "allocations")
            self._live[resource] = allocation
            self._bytes[kind] += resource.size
            self.peaks[kind] = max(self.peaks[kind], self._bytes[kind])

    def released(self, resource: Resource) -> None:
        with self._lock:
            if allocation := self._live.pop(resource, None):
                allocation.freed = time.monotonic_ns()
                self._bytes[allocation.kind] -= allocation.nbytes

    def take_unfreed(self) -> list[Allocation]:
        with self._lock:
            live, self._live = self._live, {}
        return list(live.values())


def _users_line() -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "ringkernel":
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
