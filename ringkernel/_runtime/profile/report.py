"""A profile as text."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._core.convert import Array
from .result import Result

_PARTS = ("queued", "handled", "returning", "total")
_LEAKS_SHOWN = 10


def _groups(table: Array, *fields: str) -> Iterator[tuple[tuple[Any, ...], Array]]:
    rows = collections.defaultdict(list)
    for row, key in enumerate(zip(*(table[field] for field in fields), strict=True)):
        rows[key].append(row)
    return ((key, table[some]) for key, some in rows.items())


def _micro(seconds: Array, *ranks: float) -> list[str]:
    known = seconds[~np.isnan(seconds)]
    return [f"{1e6 * np.percentile(known, rank):,.2f}" if len(known) else "-" for rank in ranks]


def _columns(heads: Sequence[str], rows: list[list[Any]], names: int) -> str:
    """The first `names` columns are text, and the rest figures."""
    cells = [[f"{v:,}" if isinstance(v, int | np.integer) else v for v in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(heads, *cells, strict=True)]
    lines = (
        "  ".join(
            cell.ljust(width) if index < names else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in (heads, *cells)
    )
    return "\n".join(lines) if rows else ""


def _messages(messages: Array) -> str:
    heads = ["kernel", "handler", "from", "messages", "failed"]
    heads += [head for part in _PARTS for head in (f"{part} p50", "p99")] + ["max"]
    rows = [
        [
            *key,
            some["count"].sum(),
            some["failed"].sum(),
            *(figure for part in _PARTS for figure in _micro(some[part], 50, 99)),
            *_micro(some["total"], 100),
        ]
        for key, some in _groups(messages, "kernel", "handler", "sender")
    ]
    return _columns(heads, rows, 3)


def _leases(leases: Array, seconds: float) -> str:
    rows = []
    for (kernel,), some in _groups(leases, "kernel"):
        gaps = some["began"][1:] - (some["began"] + some["seconds"])[:-1]
        resident = f"{min(1, some['seconds'].sum() / seconds):.0%}"
        handovers = _micro(gaps[~some["parked"][:-1]], 50, 100)
        rows.append([kernel, len(some), some["parked"].sum(), resident, *handovers])
    return _columns(["kernel", "leases", "parked", "resident", "handover p50", "max"], rows, 1)


def _launches(launches: Array) -> str:
    rows = [
        [name, len(some), *_micro(some["device_seconds"], 50, 99), *_micro(some["seconds"], 50, 99)]
        for (name,), some in _groups(launches, "name")
    ]
    return _columns(["launch", "count", "device p50", "p99", "total p50", "p99"], rows, 1)


def _copies(copies: Array) -> str:
    rows = [
        [way, len(some), size := some["bytes"].sum(), f"{size / some['seconds'].sum() / 1e9:.3g}"]
        for (way,), some in _groups(copies, "direction")
    ]
    return _columns(["copy", "count", "bytes", "GB/s"], rows, 1)


def _memory(profile: Result) -> list[str]:
    leaks, counts = profile.leaks, collections.Counter(profile.allocations["kind"])
    rows = [
        [kind, counts[kind], peak, leaks["bytes"][leaks["kind"] == kind].sum()]
        for kind, peak in profile.peak_bytes.items()
    ]
    sites = [[*key, len(some), some["bytes"].sum()] for key, some in _groups(leaks, "site", "kind")]
    sites.sort(key=lambda row: -row[-1])
    return [
        _columns(["memory", "allocations", "peak bytes", "not freed"], rows, 1),
        _columns(["not freed, from", "kind", "count", "bytes"], sites[:_LEAKS_SHOWN], 2),
    ]


def render(profile: Result) -> str:
    dropped = ", ".join(f"{count:,} {what}" for what, count in profile.dropped.items())
    sections = [
        f"A profile of {profile.seconds:.3g} s. Times are in µs, and the clocks agree within "
        f"{1e6 * profile.timeline.clock_error:,.2f}.",
        _messages(profile.timeline.messages),
        _leases(profile.timeline.leases, profile.seconds),
        _launches(profile.launches),
        _copies(profile.copies),
        *_memory(profile),
        dropped and f"Dropped: {dropped}.",
    ]
    return "\n\n".join(filter(None, sections))
