"""Profile: starts and stops the recording, and holds the result."""

import contextlib
import functools
import json
import operator
import os
import threading
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

from ..._core.convert import Array
from ..._core.deadline import Deadline
from ..._core.errors import RingKernelError
from ..._device.activity import Activity, Work
from ..._device.backend import Backend
from ..._device.residents import wait_until_away
from ..._kernel.lifecycle import Lifecycle
from ..._kernel.state import await_earlier_messages
from ..._native import Holds
from ..devices import Devices
from . import chrome, clocks, report, timeline
from .kernel_trace import KernelTrace
from .recorder import Recorder
from .result import Result

MAX_EVENTS = 1 << 26
PATIENCE = 1.0  # For a kernel to finish what it has accepted, and again for it to leave.


def _from_result(name: str, meaning: str) -> Any:
    read = operator.attrgetter(name)
    return property(lambda self: read(self._finished()), doc=meaning)


class Profile:
    """What happened inside a `with` block. `Runtime.profile` makes one, and `print` shows it.

    The tables are NumPy record arrays. Times are in seconds, from the start of the block, and NaN
    where nothing was recorded.
    """

    seconds: float = _from_result("seconds", "The length of the block.")
    messages: Array = _from_result("timeline.messages", "Each message, or batch of a `map`.")
    leases: Array = _from_result("timeline.leases", "Each stay of a kernel on its device.")
    launches: Array = _from_result("launches", "Each ordinary launch.")
    copies: Array = _from_result("copies", "Each copy to, from or within a device.")
    spans: Array = _from_result("spans", "Each `span`, and each of the runtime's longer steps.")
    allocations: Array = _from_result("allocations", "Each allocation.")
    leaks: Array = _from_result("leaks", "The allocations that outlived the block.")
    peak_bytes: dict[str, int] = _from_result("peak_bytes", "Of the block's allocations, by kind.")
    dropped: dict[str, int] = _from_result("dropped", "What was not kept, by kind.")
    clock_error: float = _from_result("timeline.clock_error", "Between host and device, at most.")

    def __init__(self, devices: Devices, max_events: int, nvtx: bool) -> None:
        if type(max_events) is not int or not 1 <= max_events <= MAX_EVENTS:
            raise ValueError(f"max_events must be from 1 to {MAX_EVENTS:,}, not {max_events!r}")
        self._devices, self._limit = devices, max_events
        self._domain = _nvtx_domain() if nvtx else None
        self._recorder = Recorder(max_events, self._domain)
        self._lock = threading.RLock()
        self._traces: list[KernelTrace] = []
        self._fixes: dict[Backend, list[clocks.Fix]] = {}
        self._activities: list[Activity] = []
        self._start = 0
        self._is_recording = False
        self._result: Result | None = None

    def __enter__(self) -> Self:
        devices = self._devices
        devices.check_open()
        with devices.lock:
            if devices.observer or self._start:
                raise RuntimeError("a runtime has one profile at a time, and each is used once")
            devices.observer = self._follow
        try:
            self._probe()
            lives = devices.lives()
            # No kernel runs meanwhile, so that a hop is recorded at both of its ends or neither.
            with _stepping_aside(lives):
                self._start, self._is_recording = time.monotonic_ns(), True
                for life in devices.lives():
                    with life.memory.lock:
                        self._follow(life)
            self._activities = list({backend.activity for backend in devices.backends()})
            for activity in self._activities:
                activity.watchers.append(self._recorder)
        except BaseException:
            self._stop()
            raise
        return self

    def _follow(self, life: Lifecycle) -> None:
        """With its memory lock, for a kernel that is new to the profile or to its device."""
        with self._lock:
            if not self._is_recording or life.channel.ended:
                return
            if not isinstance(trace := life.trace, KernelTrace):
                self._traces.append(trace := KernelTrace(life, self._limit, self._recorder))
                trace.open()
                if self._domain:
                    life.channel.mark_calls(_ranges(self._domain, trace))
            trace.follow()

    def _probe(self) -> None:
        with self._recorder.looking_away():
            for backend, pool in {
                pool.backend: pool for pool in self._devices.pools.values()
            }.items():
                self._fixes.setdefault(backend, []).extend(clocks.probe(pool))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if os.getpid() != self._devices.process:
            return
        try:
            deadline = Deadline(0 if isinstance(error, KeyboardInterrupt) else PATIENCE)
            for life in self._devices.router.upstream_first(self._devices.lives()):
                with contextlib.suppress(RingKernelError):
                    await_earlier_messages(life, deadline, "")
        finally:
            ended = self._stop()
        self._probe()
        recorder, traces, start = self._recorder, self._traces, self._start
        dropped = {
            "messages on the host": sum(trace.dropped_passages for trace in traces),
            "events on the device": sum(trace.dropped_events for trace in traces),
            "traces that the device could not give": sum(trace.lost_stays for trace in traces),
            **recorder.dropped,
        }
        self._result = Result(
            (ended - start) / 1e9,
            timeline.build(traces, self._fixes, start),
            *timeline.host_work(recorder.records, start),
            timeline.allocation_table(recorder.allocations, start),
            timeline.allocation_table(recorder.take_unfreed(), start),
            dict(recorder.peaks),
            {what: count for what, count in dropped.items() if count},
        )
        self._traces, self._fixes = [], {}

    def _stop(self) -> int:
        """Returns when the last kernel left."""
        with self._lock:
            self._is_recording = False
        for activity in self._activities:
            if self._recorder in activity.watchers:
                activity.watchers.remove(self._recorder)
        lives, gone = [trace.life for trace in self._traces], set[Lifecycle]()
        try:
            with _stepping_aside(lives):
                gone = {life for life in lives if wait_until_away(life.channel, Deadline(0.01))}
                for trace in self._traces:
                    trace.close()
                return time.monotonic_ns()
        finally:
            for trace in self._traces:
                trace.close()
            self._devices.observer = None
            for trace in self._traces:
                trace.finish(trace.life in gone)

    def span(self, name: str) -> AbstractContextManager[None]:
        """Marks a stretch of the host's time, in the trace and as an NVTX range."""
        if not self._is_recording:
            raise RuntimeError("a span belongs inside its profile's `with` block")
        return self._recorder.during(Work("span", str(name)))

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a Chrome trace, for Perfetto."""
        events = chrome.events(self._finished())
        facts = {"dropped": self.dropped}
        with Path(path).open("w", encoding="utf-8") as file:
            file.write(f'{{"displayTimeUnit": "ns", "metadata": {json.dumps(facts)}, ')
            file.write('"traceEvents": [\n')
            for index, event in enumerate(events):
                file.write(",\n" * bool(index) + json.dumps(event))
            file.write("\n]}\n")

    def _finished(self) -> Result:
        if self._result is None:
            raise RuntimeError("a profile has results once its `with` block has ended")
        return self._result

    def __str__(self) -> str:
        return report.render(self._result) if self._result else repr(self)

    def __repr__(self) -> str:
        if not self._result:
            return f"<Profile that is {'' if self._is_recording else 'not '}recording>"
        return f"<Profile of {self.seconds:.3g} s and {self.messages['count'].sum():,} messages>"


def _stepping_aside(lives: list[Lifecycle]) -> Holds:
    """A launch keeps the trace that it began with. One that will not leave is not waited for."""

    def wait() -> None:
        deadline = Deadline(PATIENCE)
        for life in lives:
            life.channel.wait_gone(deadline.remaining())

    return Holds([life.channel for life in lives], wait, urgent=True)


def _nvtx_domain() -> Any:
    try:
        import nvtx
    except ImportError:
        raise ImportError("NVTX ranges need NVIDIA's nvtx: install the `nvtx` extra") from None
    return nvtx.get_domain("ringkernel")


def _ranges(domain: Any, trace: KernelTrace) -> tuple[tuple[Any, Any], ...]:
    named = (domain.get_event_attributes(message=f"{trace.name}.{name}") for name in trace.handlers)
    return tuple((functools.partial(domain.push_range, each), domain.pop_range) for each in named)
