"""Puts a device's times on the host's clock.

An event on the device that lies between two on the host bounds the offset between the clocks. A
probe makes such a bound at each end of a profile. The clocks drift apart by microseconds a second,
and not evenly, so in between the messages themselves correct the line. On a busy machine a probe
can be milliseconds out, so the result is held within every message's bounds and to a gentle slope.
"""

import contextlib
import struct
import time
from typing import NamedTuple

import numpy as np

from ..._compiler.generate import Unit
from ..._core.convert import Array
from ..._core.deadline import Deadline
from ..._core.errors import RingKernelError
from ..._device.buffers import Pool
from ..._device.modules import see_through
from ..._native import WIRE

_PROBE = Unit('#include "clock_probe.cu"\n', (), (), {})
_PINGS, _ANSWER = 200, 16
_PATIENCE_NS, _PINGING_NS = 250_000_000, 10_000_000
_WINDOW_NS = 20_000_000
_DRIFT = 1e-3  # The most that is believed without proof. NTP's own limit is half of it.


class Fix(NamedTuple):
    """At `at` on the device's clock, that was `offset` ahead of the host's, give or take."""

    at: int
    offset: int
    error: int


def probe(pool: Pool) -> list[Fix]:
    """The best of many pings. There is none if the device is too busy, or has faulted."""
    fixes: list[Fix] = []
    with contextlib.suppress(RingKernelError):
        routine = pool.backend.load_routine(_PROBE)
        memory, queue = pool.scratch.zeros(2 * _ANSWER, "u8", mapped=True), pool.backend.queue()
        words = np.asarray(memory).data
        try:
            queue.launch(routine, (1, 32, 0), struct.pack("QQ", memory._address, 2 * _PATIENCE_NS))
            _ping(words, fixes)
        finally:
            words[0] = WIRE["kNever"]
            see_through(queue.wait, Deadline(_PATIENCE_NS / 1e9), "the clock's probe", memory)
    return sorted(fixes, key=lambda fix: fix.error)[:1]


def _ping(words: memoryview, fixes: list[Fix]) -> None:
    now, answer = time.monotonic_ns, 0
    limit = now() + _PATIENCE_NS
    for number in range(1, _PINGS + 1):
        last, sent = answer, now()
        words[0] = number
        while (answer := words[_ANSWER]) == last:
            if now() > limit:
                return
        half = (now() - sent + 1) // 2
        fixes.append(Fix(answer, answer - sent - half, half))
        limit = min(limit, sent + 2 * half + _PINGING_NS)


class Bounds(NamedTuple):
    """For each message: when it began, and the least and the most that the offset can have been."""

    at: Array
    least: Array
    most: Array


def _floor(at: Array, least: Array, slope: float) -> Array:
    """The lowest curve that is nowhere under `least` or steeper than `slope`. `at` is sorted."""
    rise = slope * at
    from_before = np.maximum.accumulate(least + rise) - rise
    from_after = np.maximum.accumulate((least - rise)[::-1])[::-1] + rise
    return np.asarray(np.maximum(from_before, from_after))


def _ceiling(at: Array, most: Array, slope: float) -> Array:
    return -_floor(at, -most, slope)


def _held(points: dict[int, float], bounds: Bounds, slope: float) -> tuple[Array, Array]:
    """The curve through `points`, changed only if it leaves its bounds or is too steep."""
    knots, estimates = np.array(sorted(points.items())).T
    free = np.full(len(knots), np.inf)
    table = np.concatenate([np.array(bounds, "f8"), [knots, -free, free]], axis=1)
    at, least, most = table[:, np.argsort(table[0])]
    least, most = _floor(at, least, slope), _ceiling(at, most, slope)
    curve = np.asarray(np.clip(np.interp(at, knots, estimates), least, most))
    return at, (_floor(at, curve, slope) + _ceiling(at, curve, slope)) / 2


def _proven_drift(first: Fix, last: Fix) -> float:
    change = abs(last.offset - first.offset) - first.error - last.error
    return change / max(last.at - first.at, 1)


class Clock:
    """One device's. `error` is in nanoseconds, and infinite if nothing ties it to the host's."""

    def __init__(self, fixes: list[Fix], bounds: Bounds, fallback: int) -> None:
        at, least, most = bounds
        if not fixes and len(at):
            best = np.argmin(most - least)
            half = int(most[best] - least[best] + 1) // 2
            fixes = [Fix(int(at[best]), int(least[best]) + half, half)]
        self.error = float(max((fix.error for fix in fixes), default=np.inf))
        fixes = sorted(fixes) or [Fix(0, fallback, 0)]
        # A float cannot hold a time since 1970 to the nanosecond.
        self._origin = origin = fixes[0]
        points = {fix.at - origin.at: float(fix.offset - origin.offset) for fix in fixes}
        order = np.argsort(at)
        at, least, most = at[order] - origin.at, least[order], most[order]
        line = np.interp(at, list(points), list(points.values()))
        bounds = Bounds(at, least - origin.offset, most - origin.offset)
        least, most = bounds.least - line, bounds.most - line
        starts = np.flatnonzero(np.diff(at // _WINDOW_NS, prepend=-(2**62)))
        for first, end in zip(starts, [*starts[1:], len(at)], strict=False):
            low, high, middle = least[first:end].max(), most[first:end].min(), (first + end) // 2
            is_tight = high - low <= 4 * self.error
            change = (low + high) / 2 if is_tight else min(max(0, low), high)
            points[int(at[middle])] = line[middle] + change
        slope = max(_DRIFT, 2 * _proven_drift(origin, fixes[-1]))
        self._at, self._offsets = _held(points, bounds, slope)

    def on_host(self, times: Array) -> Array:
        drift = np.interp(times - self._origin.at, self._at, self._offsets)
        return np.asarray(times - self._origin.offset - np.rint(drift).astype("i8"))
