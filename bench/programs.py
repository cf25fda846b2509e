"""Compiled NumPy classes from a request to a checked answer, through `kernel.methods`.

The peers are the same object in NumPy, and the same steps in PyTorch in a CUDA graph. Each first
answers a sequence of calls, which is checked against NumPy. Programs are prepared side by side in
processes of their own, and then timed one at a time.
"""

import contextlib
import functools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .models import CORES, Entry
from .program_hosts import Host, OverheadHost
from .program_peers import PEERS
from .targets import verdict
from .timing import summarise
from .workers import for_each

OVER_NUMPY = {"kalman": 2.5, "mppi": 80, "fir": 2.5, "nearest": 5, "optics": 5}
OVERHEAD = "overhead"
MORE_THAN_CALL = {"one argument": 0.1, "three arguments": 0.3}  # In µs.
NAMES = [*OVER_NUMPY, OVERHEAD]


def _launch(entry: Entry, out: Path) -> None:
    with entry.trying():
        entry.found |= entry.ask("own", "launch")
        (out / f"programs-{entry.name}.txt").write_text(entry.found.pop("explain") + "\n")
    if entry.name != OVERHEAD:
        entry.check()


def _prepare(entries: list[Entry], backend: str, out: Path) -> None:
    (log := out.resolve() / "programs-workers.log").write_text("")
    began, jobs = time.monotonic(), list[Callable[[], None]]()
    for entry in entries:
        entry.begin(backend, log)
        jobs.append(functools.partial(_launch, entry, out))
        peers = (role for role in entry.workers if role != "own")
        jobs += [functools.partial(entry.add_peer, peer, peer) for peer in peers]
    for_each(jobs, lambda job: job(), at_once=CORES)
    print(f"Launches, checks and peers: {time.monotonic() - began:.0f} s", flush=True)


def _time_overhead(entry: Entry, count: int) -> None:
    print(f"\n{entry.name}", flush=True)
    with entry.trying():
        samples = {} if entry.has_failed else entry.ask("own", "in_turns", count)
        entry.found["rows"] = {name: summarise(each) for name, each in samples.items()}
        for name, row in entry.found["rows"].items():
            print(f"  {name:52} p50 {row['p50']:9.2f} µs")


def _judge(entry: Entry, *, peers: bool) -> None:
    if entry.name == OVERHEAD:
        for words, limit in MORE_THAN_CALL.items():
            more = entry.best((f"methods, {words}",)) - entry.best((f"call, {words}",))
            what = f"µs that `methods` adds to `call`, with {words}"
            verdict(what, max(round(more, 2), 0), at_most=limit)
        return
    what, ours = f"{entry.name}, speed-up over", entry.best()
    verdict(f"{what} NumPy", entry.best(("NumPy",)) / ours, at_least=OVER_NUMPY[entry.name])
    if peers:
        verdict(f"{what} the best graph", entry.best(("PyTorch",)) / ours, at_least=2.5)


def run(
    scale: float,
    out: Path,
    *,
    only: Sequence[str] | None = None,
    peers: bool = True,
    backend: str = "cuda",
) -> dict[str, Any]:
    if unknown := sorted(set(only or ()) - set(NAMES)):
        raise SystemExit(f"there is no program {unknown[0]!r}; the names are {' '.join(NAMES)}")
    with contextlib.ExitStack() as stack:

        def entry_for(name: str) -> Entry:
            # Each peer has a process, since a capture that fails leaves PyTorch unfit for the next.
            if name == OVERHEAD:
                entry = Entry(name, OverheadHost(name), ["own"])
            else:
                entry = Entry(name, Host(name), ["own", "NumPy", *(PEERS[name] if peers else ())])
            for worker in entry.workers.values():
                stack.callback(worker.end)
            return entry

        entries = [entry_for(name) for name in NAMES if name in (only or NAMES)]
        _prepare(entries, backend, out)
        for entry in entries:
            if entry.name == OVERHEAD:
                _time_overhead(entry, int(30_000 * scale))
            else:
                entry.time((200 if entry.name == "mppi" else 2000) * scale)

    results: dict[str, Any] = {"device": None}
    for entry in entries:
        results["device"] = entry.found.pop("device", None) or results["device"]
        results[entry.name] = entry.found
    print(f"\n{(results['device'] or {}).get('name')}")
    for entry in entries:
        _judge(entry, peers=peers)
    return results | {"failed": [entry.name for entry in entries if entry.has_failed]}
