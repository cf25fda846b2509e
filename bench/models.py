"""Compiled models from NumPy inputs to a checked NumPy answer, and the time to a first answer.

Each way of running a model first answers a sequence of calls, which is checked against the module.
Every timed answer must then have the same bytes as that one. Models are prepared side by side in
processes of their own, and then timed one at a time.
"""

import contextlib
import functools
import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from . import recurrent, trees
from .cases import table
from .model_calls import BATCH, NAMES
from .model_hosts import PEERS, Host
from .targets import verdict
from .timing import Samples
from .workers import Worker, WorkerError, for_each

CORES = len(os.sched_getaffinity(0))
TO_PREPARE, FOR_A_TURN = 150, 30  # Seconds, after which a process is given up.
ON_THE_GPU, ON_THE_CPU = ("PyTorch", "torch.compile"), ("ONNX",)


class Entry:
    """One model's processes, and all that is found out about it."""

    def __init__(self, name: str, host: object, roles: Sequence[str]) -> None:
        self.name = name
        self.workers = {role: Worker(host) for role in roles}
        self.cases = {"ringkernel": self.workers["own"]}
        self.found: dict[str, Any] = {"absent": {}}

    @property
    def has_failed(self) -> bool:
        return "failure" in self.found

    @contextlib.contextmanager
    def trying(self, peer: str | None = None) -> Iterator[None]:
        """A peer that fails is absent. Any other failure is the model's."""
        try:
            yield
        except WorkerError as error:
            if peer:
                self.found["absent"][peer] = str(error)
            else:
                self.found.setdefault("failure", str(error))
                print(f"{self.name} FAILED: {error}", flush=True)

    def ask(self, role: str, method: str, *arguments: Any) -> Any:
        return self.workers[role].ask(method, *arguments, patience=TO_PREPARE)

    def begin(self, backend: str, log: Path) -> None:
        with self.trying():
            for role in self.workers:
                device = self.ask(role, "begin", None if role == "cpu" else backend, log)
                self.found.setdefault("device", device)

    def first_answer(self, role: str, cache: str) -> None:
        if role in self.workers and not self.has_failed:
            with self.trying():
                self.found[cache] = self.ask(role, "first_answer")

    def check(self) -> None:
        if not self.has_failed:
            with self.trying():
                self.found |= self.ask("own", "check")

    def add_peers(self, role: str, prefixes: tuple[str, ...]) -> None:
        for peer in PEERS:
            if peer.startswith(prefixes):
                self.add_peer(role, peer)

    def add_peer(self, role: str, peer: str) -> None:
        if role in self.workers and not self.has_failed:
            with self.trying(peer):
                names = self.ask(role, "add_peer", peer)
                self.cases |= dict.fromkeys(names, self.workers[role])

    def time(self, count: float) -> None:
        print(f"\n{self.name}", flush=True)

        def turn(name: str, count: int) -> Samples:
            with self.trying(None if name == "ringkernel" else name):
                samples: Samples = self.cases[name].ask("turn", name, count, patience=FOR_A_TURN)
                return samples
            del self.cases[name]
            raise WorkerError

        while not self.has_failed and "rows" not in self.found:
            cases: Any = {name: functools.partial(turn, name) for name in sorted(self.cases)}
            with contextlib.suppress(WorkerError):  # It starts again without that case.
                # Ours takes longer turns, so that its p99 takes in several ends of a lease.
                self.found["rows"] = table(cases, count, more={"ringkernel": 10})
        for peer, error in self.found["absent"].items():
            print(f"  {peer:52} absent: {error.splitlines()[0][:160]}")

    def best(self, prefixes: tuple[str, ...] = ("ringkernel",)) -> float:
        """The least p50, or NaN, which meets no target."""
        rows = self.found.get("rows", {}).items()
        return min((row["p50"] for n, row in rows if n.startswith(prefixes)), default=math.nan)

    def seconds(self, cache: str) -> float:
        return float(self.found.get(cache, {}).get("seconds", math.nan))


def _prepare(entries: list[Entry], backend: str, log: Path, *, peers: bool, warm: bool) -> None:
    def stage(what: str, jobs: list[Callable[[], None]], at_once: int) -> None:
        began = time.monotonic()
        for_each(jobs, lambda job: job(), at_once=at_once)
        print(f"{what}: {time.monotonic() - began:.0f} s", flush=True)

    def each(method: Callable[..., None], *arguments: Any) -> list[Callable[[], None]]:
        return [functools.partial(method, entry, *arguments) for entry in entries]

    stage("Contexts", each(Entry.begin, backend, log), CORES)
    stage("First answers, cold", each(Entry.first_answer, "own", "cold"), CORES)
    if warm:  # Few at once, since this target has little room for a shared core.
        stage("First answers, warm", each(Entry.first_answer, "second", "warm"), CORES // 3)
    stage("Checks", each(Entry.check), CORES)
    if peers:
        # The zoo's larger models come last, and take the longest.
        on_the_gpu = each(Entry.add_peers, "second", ON_THE_GPU)[::-1]
        stage("Peers", on_the_gpu + each(Entry.add_peers, "cpu", ON_THE_CPU), CORES)


def _print_summary(models: list[Entry]) -> None:
    columns = ("blocks", "ours, µs", "graph", "compile", "speed-up", "ONNX", "cold, s", "warm, s")
    print(f"\n{'':20}", *(f"{column:>9}" for column in columns))
    for entry in models:
        figures = [entry.best(), *(entry.best((prefix,)) for prefix in ON_THE_GPU)]
        figures += [entry.best(ON_THE_GPU) / entry.best(), entry.best(ON_THE_CPU)]
        figures += [entry.seconds("cold"), entry.seconds("warm")]
        cells = (f"{'-':>9}" if math.isnan(value) else f"{value:9.2f}" for value in figures)
        print(f"{entry.name:20} {entry.found.get('blocks', '-'):>9}", *cells)
    print()


def _judge(models: list[Entry], *, peers: bool, warm: bool) -> None:
    speed_ups = {entry.name: entry.best(ON_THE_GPU) / entry.best() for entry in models}
    for entry in models if peers else ():
        name, target = entry.name, 3 if entry.name == BATCH else 2.5
        verdict(f"{name}, speed-up over the best graph", speed_ups[name], at_least=target)
        if name != BATCH:
            speed_up = entry.best(ON_THE_CPU) / entry.best()
            verdict(f"{name}, speed-up over ONNX Runtime", speed_up, at_least=1)
    known = [x for name, x in speed_ups.items() if name != BATCH and not math.isnan(x)]
    if known:
        what = f"geometric mean of the speed-ups of {len(known)} of {len(NAMES) - 1} models"
        verdict(what, statistics.geometric_mean(known), at_least=4.5)
    for cache, limit in [("cold", 15), ("warm", 3)][: 1 + warm]:
        if timed := [entry for entry in models if cache in entry.found]:
            slowest = max(timed, key=lambda entry: entry.seconds(cache))
            what = f"seconds to the first answer, {cache}, of the slowest ({slowest.name})"
            verdict(what, slowest.seconds(cache), at_most=limit)


def run(
    scale: float,
    out: Path,
    *,
    only: Sequence[str] | None = None,
    peers: bool = True,
    warm: bool = True,
    backend: str = "cuda",
) -> dict[str, Any]:
    from . import decoders  # It builds on this module.

    names = [*NAMES, recurrent.NAME, *decoders.NAMES, trees.NAME]
    if unknown := sorted(set(only or ()) - set(names)):
        raise SystemExit(f"there is no model {unknown[0]!r}; the names are {' '.join(names)}")
    small = [name for name in NAMES if name in (only or NAMES)]
    found = _run_small(scale, out, small, peers, warm, backend) if small else {}
    if recurrent.NAME in (only or names):
        found[recurrent.NAME] = recurrent.run(scale, backend)
    found |= decoders.run(scale, out, only or names, peers=peers, backend=backend)
    if trees.NAME in (only or names):
        found[trees.NAME] = trees.run(scale, backend, peers=peers)
    devices = [each.pop("device", None) for each in found.values()]
    device = next(filter(None, devices), None)
    print(f"\n{(device or {}).get('name')}")
    failed = [name for name, each in found.items() if "failure" in each]
    return {"device": device, **found, "failed": failed}


def _run_small(
    scale: float, out: Path, names: list[str], peers: bool, warm: bool, backend: str
) -> dict[str, Any]:
    roles = ["own", *["second"] * (peers or warm), *["cpu"] * peers]
    (log := out.resolve() / "models-workers.log").write_text("")
    caches = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    with caches as folder, contextlib.ExitStack() as stack:

        def entry_for(name: str, roles: list[str]) -> Entry:
            entry = Entry(name, Host(name, Path(folder, name)), roles)
            for worker in entry.workers.values():
                stack.callback(worker.end)
            return entry

        models = [entry_for(name, roles) for name in names]
        _prepare(models, backend, log, peers=peers, warm=warm)
        for entry in models:
            entry.time(2000 * scale)

    _print_summary(models)
    _judge(models, peers=peers, warm=warm)
    return {entry.name: entry.found for entry in models}
