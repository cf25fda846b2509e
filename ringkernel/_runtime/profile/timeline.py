"""From the raw records of both sides to tables on one clock, in seconds since the start."""

import collections
from typing import Any, NamedTuple

import numpy as np

from ..._core.convert import Array
from ..._device.backend import Backend
from ..._native import WIRE
from .clocks import Bounds, Clock, Fix
from .kernel_trace import EVENT, KernelTrace, Stay
from .recorder import Allocation, Record

HOST = "host"
MESSAGE = np.dtype(
    [
        *((name, "O") for name in ("kernel", "handler", "sender")),
        ("sequence", "i8"),
        ("count", "i8"),
        ("failed", "?"),
        *((name, "f8") for name in ("sent", "queued", "handled", "returning", "total")),
    ]
)
LEASE = np.dtype(
    [("kernel", "O"), ("device", "i4"), ("began", "f8"), ("seconds", "f8"), ("parked", "?")]
)
_SPAN = [("name", "O"), ("thread", "O"), ("began", "f8"), ("seconds", "f8")]
SPAN = np.dtype(_SPAN)
LAUNCH = np.dtype([*_SPAN, ("device_seconds", "f8")])
COPY = np.dtype([("direction", "O"), *_SPAN[1:], ("bytes", "i8"), ("bytes_per_second", "f8")])
ALLOCATION = np.dtype(
    [("kind", "O"), ("bytes", "i8"), ("site", "O"), ("made", "f8"), ("freed", "f8")]
)
# One stretch of a body's running. `message` is a row of the messages.
RUN = np.dtype([("message", "i8"), ("device", "i4"), ("began", "f8"), ("seconds", "f8")])

_HANDLED, _FAILED, _GAVE_WAY, _SENT, _LEASE, _PARKED = (
    WIRE[f"Event.k{kind}"] for kind in ("Handled", "Failed", "GaveWay", "Sent", "Lease", "Parked")
)
# `seconds` is by the device's clock and `length` by the host's, so that slices do not overlap.
_PLACED = np.dtype(
    [*((name, EVENT[name]) for name in EVENT.names or ()), *RUN.descr[1:], ("length", "f8")]
)


class Timeline(NamedTuple):
    messages: Array
    runs: Array
    sent_during: Array  # For each message from a kernel, the middle of the run that sent it.
    leases: Array
    clock_error: float


def _of_kind(events: Array, *kinds: int) -> Array:
    return np.asarray(events[np.isin(events["kind"], kinds)])


def _keys(events: Array) -> Array:
    """One number for each message of each link."""
    return np.asarray(events["link"].astype("u8") << 40 | events["sequence"].astype("u8") % 2**40)


def _joined(arrays: list[Array], dtype: Any) -> Array:
    return np.concatenate([np.empty(0, dtype), *arrays])


def _bounds(trace: KernelTrace, stay: Stay) -> Array:
    events = _of_kind(stay.events, _HANDLED, _FAILED, _GAVE_WAY)
    rows = events["sequence"] - trace.first
    known = (events["link"] == 0) & (rows >= 0) & (rows < len(trace.passages))
    events, passages = events[known], trace.passages[rows[known]]
    least, most = events["end"] - passages["collected"], events["begin"] - passages["sent"]
    answered = (passages["collected"] > 0) & (passages["verdict"] < WIRE["kUnhandled"])
    return np.asarray(np.stack([events["begin"], least, most])[:, answered])


def _clocks(
    traces: list[KernelTrace], fixes: dict[Backend, list[Fix]], start: int
) -> dict[Backend, Clock]:
    stays = collections.defaultdict(list)
    for trace in traces:
        for stay in trace.stays:
            if len(stay.events):
                stays[stay.pool.backend].append((trace, stay))
    return {
        backend: Clock(
            fixes.get(backend, []),
            Bounds(*np.concatenate([_bounds(*each) for each in some], axis=1)),
            min(int(stay.events["begin"].min()) for _, stay in some) - start,
        )
        for backend, some in stays.items()
    }


def _placed(stay: Stay, clock: Clock, start: int) -> Array:
    events = np.zeros(len(stay.events), _PLACED)
    for name in EVENT.names or ():
        events[name] = stay.events[name]
    events["device"] = stay.pool.device
    began, ended = clock.on_host(events["begin"]), clock.on_host(events["end"])
    events["began"], events["length"] = (began - start) / 1e9, (ended - began) / 1e9
    events["seconds"] = (events["end"] - events["begin"]) / 1e9
    return events


def build(traces: list[KernelTrace], fixes: dict[Backend, list[Fix]], start: int) -> Timeline:
    clocks = _clocks(traces, fixes, start)
    placed = [
        _joined(
            [_placed(s, clocks[s.pool.backend], start) for s in trace.stays if len(s.events)],
            _PLACED,
        )
        for trace in traces
    ]
    sends = [_of_kind(events, _SENT) for events in placed]
    senders = np.repeat(
        np.array([trace.name for trace in traces], "O"), [len(some) for some in sends]
    )
    order = np.argsort(_keys(all_sends := _joined(sends, _PLACED)))
    messages, runs, sent_during, leases, count = [], [], [], [], 0
    for trace, events in zip(traces, placed, strict=True):
        own, own_runs, during = _messages(trace, events, all_sends[order], senders[order], start)
        own_runs["message"] += count
        count += len(own)
        messages.append(own)
        runs.append(own_runs)
        sent_during.append(during)
        leases.append(_leases(trace, _of_kind(events, _LEASE, _PARKED)))
    error = max((clock.error for clock in clocks.values()), default=0) / 1e9
    tables = _joined(messages, MESSAGE), _joined(runs, RUN), _joined(sent_during, "f8")
    return Timeline(*tables, _joined(leases, LEASE), error)


def _leases(trace: KernelTrace, events: Array) -> Array:
    leases = np.zeros(len(events), LEASE)
    leases["kernel"], leases["parked"] = trace.name, events["kind"] == _PARKED
    leases[["device", "began", "seconds"]] = events[["device", "began", "length"]]
    return leases


def _messages(
    trace: KernelTrace, events: Array, sends: Array, senders: Array, start: int
) -> tuple[Array, Array, Array]:
    """Those that either side has recorded: the host's in order, and then each link's."""
    events, passages = _of_kind(events, _HANDLED, _FAILED, _GAVE_WAY), trace.passages
    from_host = (trace.first + np.arange(len(passages))).astype("u8") % 2**40
    keys, rows = np.unique(np.concatenate([from_host, _keys(events)]), return_inverse=True)
    host_rows, rows = rows[: len(passages)], rows[len(passages) :]
    messages, tags = np.zeros(len(keys), MESSAGE), np.zeros(len(keys), "i8")
    sent, began, ended, collected, during = np.full((5, len(keys)), np.nan)

    tags[host_rows], tags[rows] = passages["tag"], events["tag"]
    messages["kernel"], messages["handler"] = trace.name, np.array(trace.handlers, "O")[tags]
    messages["sender"], messages["count"] = np.where(keys >> 40, "a kernel", HOST), 1
    messages["sender"][(keys >> 40 > 0) & (keys >> 40 <= WIRE["kMaxTimers"])] = "a timer"
    messages["sequence"] = keys % 2**40
    for sequence, batch in trace.batches.items():
        if (row := np.searchsorted(keys, sequence)) < len(keys) and keys[row] == sequence:
            messages["handler"][row], messages["count"][row] = f"{batch[0]} (batch)", batch[1]

    is_collected = passages["collected"] > 0
    sent[host_rows] = (passages["sent"] - start) / 1e9
    collected[host_rows[is_collected]] = (passages["collected"][is_collected] - start) / 1e9
    messages["failed"][host_rows] = is_collected & (passages["verdict"] != 0)
    messages["failed"][rows[events["kind"] == _FAILED]] = True
    found = np.isin(keys, send_keys := _keys(sends))
    places = np.searchsorted(send_keys, keys[found])
    messages["sender"][found] = senders[places]
    sent[found] = sends["began"][places] + sends["seconds"][places]
    during[found] = sends["began"][places] + sends["length"][places] / 2

    np.fmin.at(began, rows, events["began"])
    is_last = events["kind"] != _GAVE_WAY
    ended[rows[is_last]] = (events["began"] + events["seconds"])[is_last]
    handled = np.bincount(rows, events["seconds"], len(keys))
    messages["sent"], messages["handled"] = sent, np.where(np.isnan(ended), np.nan, handled)
    # What is left of the clocks' error must not make a time negative.
    messages["queued"] = np.maximum(began - sent, 0)
    messages["returning"] = np.maximum(collected - ended, 0)
    messages["total"] = np.maximum(np.where(keys >> 40, ended, collected) - sent, 0)

    runs = np.zeros(len(events), RUN)
    runs["message"] = rows
    runs[["device", "began", "seconds"]] = events[["device", "began", "length"]]
    return messages, runs, during


def host_work(records: list[Record], start: int) -> tuple[Array, Array, Array]:
    """The launches, the copies and the spans."""
    rows: dict[str, list[tuple[Any, ...]]] = {"launch": [], "copy": [], "span": []}
    for work, thread, began, ended in sorted(records, key=lambda record: record.began):
        seconds = (ended - began) / 1e9
        more = {
            "launch": (np.nan if work.device_seconds is None else work.device_seconds,),
            "copy": (work.nbytes, work.nbytes / max(seconds, 1e-9)),
            "span": (),
        }[work.kind]
        rows[work.kind].append((work.name, thread, (began - start) / 1e9, seconds, *more))
    return (
        np.array(rows["launch"], LAUNCH),
        np.array(rows["copy"], COPY),
        np.array(rows["span"], SPAN),
    )


def allocation_table(allocations: list[Allocation], start: int) -> Array:
    def since(time: int | None) -> float:
        return np.nan if time is None else (time - start) / 1e9

    rows = [(a.kind, a.nbytes, a.site, since(a.made), since(a.freed)) for a in allocations]
    return np.array(rows, ALLOCATION)
