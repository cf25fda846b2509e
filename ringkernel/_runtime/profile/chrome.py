"""A profile in Chrome's trace event format, which Perfetto opens.

Slices on one track must nest, and messages in flight overlap. So the host's track of a kernel has
only a mark for each request and reply, and arrows join those to the handler's slice on the device.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from .result import Result
from .timeline import HOST, Timeline

Event = dict[str, Any]
Track = dict[str, int]


def _micro(seconds: float) -> float:
    return round(seconds * 1e6, 3)


class _Tracks:
    def __init__(self) -> None:
        self._processes: dict[str, int] = {}
        self._tracks: dict[tuple[str, str], Track] = {}
        self._numbers = itertools.count(1)

    def get(self, process: str, thread: str) -> Track:
        if process not in self._processes:
            self._processes[process] = next(self._numbers)
        if (key := (process, thread)) not in self._tracks:
            self._tracks[key] = {"pid": self._processes[process], "tid": next(self._numbers)}
        return self._tracks[key]

    def names(self) -> Iterator[Event]:
        for name, number in self._processes.items():
            yield {"ph": "M", "name": "process_name", "pid": number, "args": {"name": name}}
        for (_, name), track in self._tracks.items():
            yield {"ph": "M", "name": "thread_name", **track, "args": {"name": name}}


def _slice(track: Track, kind: str, name: str, began: float, seconds: float, **facts: Any) -> Event:
    times = {"ts": _micro(began), "dur": max(_micro(seconds), 0.001)}
    known = {key: value for key, value in facts.items() if value == value}  # JSON has no NaN.
    return {"ph": "X", "cat": kind, "name": name, **track, **times, "args": known}


def _arrow(number: int, kind: str, tail: Event, head: Event) -> Iterator[Event]:
    """Each end belongs to the slice that encloses it. The tail must not come after the head."""
    for phase, end in (("s", tail), ("f", head)):
        place = {key: end[key] for key in ("pid", "tid", "ts")}
        yield {"ph": phase, "bp": "e", "cat": kind, "name": kind, "id": number, **place}


def _messages(timeline: Timeline, tracks: _Tracks) -> Iterator[Event]:
    messages, numbers = timeline.messages.tolist(), itertools.count(1)
    first: dict[int, Event] = {}
    last: dict[int, Event] = {}
    stays: dict[str, list[tuple[float, Track]]] = {}
    for row, device, began, seconds in timeline.runs.tolist():
        kernel, handler, sender, sequence, count, failed, *_ = messages[row]
        track = tracks.get(f"device {device}", kernel)
        if kernel not in stays or stays[kernel][-1][1] is not track:
            stays.setdefault(kernel, []).append((began, track))
        facts = {"sender": sender, "sequence": sequence, "count": count, "failed": failed}
        last[row] = _slice(track, "handler", handler, began, seconds, **facts)
        first.setdefault(row, last[row])
        yield last[row]

    for row, (kernel, handler, sender, sequence, *_, sent, _, _, _, total) in enumerate(messages):
        if math.isnan(sent):
            continue
        # What is left of the clocks' error must not turn an arrow round, so its mark gives way.
        began = first[row]["ts"] / 1e6 if row in first else math.inf
        if sender != HOST:
            during = timeline.sent_during[row]
            if sources := [track for since, track in stays.get(sender, ()) if since <= during]:
                tail = sources[-1] | {"ts": _micro(min(during, began))}
                yield from _arrow(next(numbers), "hop", tail, first[row])
            continue
        track = tracks.get(HOST, f"ring of {kernel}")
        request = _slice(track, "request", handler, min(sent, began), 0, sequence=sequence)
        yield request
        if row in first:
            yield from _arrow(next(numbers), "request", request, first[row])
        if not math.isnan(total):
            facts = {"sequence": sequence, "round trip in µs": _micro(total)}
            tail = last.get(row, request)
            collected = max(sent + total, tail["ts"] / 1e6)
            yield (reply := _slice(track, "reply", f"{handler} reply", collected, 0, **facts))
            yield from _arrow(next(numbers), "reply", tail, reply)


def _leases(timeline: Timeline, end: float, tracks: _Tracks) -> Iterator[Event]:
    leases = timeline.leases.tolist()
    for (kernel, device, began, seconds, parked), later in itertools.zip_longest(
        leases, leases[1:]
    ):
        track = tracks.get(f"device {device}", f"{kernel}: leases")
        yield _slice(track, "lease", "resident", began, seconds)
        until = later[2] if later and later[0] == kernel else end
        if parked and (gap := until - began - seconds - 4e-9) > 0:
            yield _slice(track, "lease", "parked", began + seconds + 2e-9, gap)


def _host(profile: Result, tracks: _Tracks) -> Iterator[Event]:
    tables = {"span": profile.spans, "launch": profile.launches, "copy": profile.copies}
    for kind, table in tables.items():
        for name, thread, began, seconds, *more in table.tolist():
            facts = dict(zip((table.dtype.names or ())[4:], more, strict=True))
            yield _slice(tracks.get(HOST, thread), kind, name, began, seconds, **facts)
    changes = []
    for kind, size, _, made, freed in profile.allocations.tolist():
        changes += [(made, kind, size)] + [(freed, kind, -size)] * (not math.isnan(freed))
    levels: dict[str, int] = {}
    for at, kind, change in sorted(changes):
        levels[kind] = levels.get(kind, 0) + change
        counter = {"name": f"{kind} memory", "args": {"bytes": levels[kind]}}
        yield {"ph": "C", **tracks.get(HOST, "memory"), "ts": _micro(at), **counter}


def events(profile: Result) -> Iterator[Event]:
    timeline = profile.timeline
    tracks = _Tracks()
    yield from _host(profile, tracks)
    yield from _messages(timeline, tracks)
    yield from _leases(timeline, profile.seconds, tracks)
    yield from tracks.names()
