"""A token of a language model in bfloat16, from the request to the checked token.

Ours and the peers have static caches of the same length. Each fills its cache a token at a time,
and is then timed at the last positions. This is a part of `python -m bench models`.
"""

import contextlib
import functools
import importlib.util
import math
import tempfile
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from .decoder_hosts import COMPILED, CONFIGS, EAGER, PEERS, WHOLE_GPU, DecoderHost
from .models import CORES, Entry
from .targets import verdict
from .workers import for_each

POSITIONS = (128, 2048)
CASES = {f"{name}_{count}": (name, count) for name in CONFIGS for count in POSITIONS}
NAMES = [*CONFIGS, *CASES]  # A model's name stands for all of its cases.
OTHERS = [WHOLE_GPU, *PEERS]
TO_PREPARE = 420  # Seconds. `torch.compile` takes minutes for 30 layers.


class _Entry(Entry):
    def ask(self, role: str, method: str, *arguments: Any) -> Any:
        return self.workers[role].ask(method, *arguments, patience=TO_PREPARE)


def _prepare(entries: list[Entry], backend: str, log: Path) -> None:
    def stage(what: str, jobs: list[Callable[[], None]], at_once: int = CORES) -> None:
        began = time.monotonic()
        for_each(jobs, lambda job: job(), at_once=at_once)
        print(f"{what}: {time.monotonic() - began:.0f} s", flush=True)

    def begin(entry: Entry) -> None:
        with entry.trying():
            entry.found["device"] = entry.ask("own", "begin", backend, log)

    def add_peer(entry: Entry, peer: str) -> None:
        if not entry.has_failed:
            with entry.trying(peer):
                entry.ask(peer, "begin", backend, log)
                entry.add_peer(peer, peer)

    def each(work: Callable[..., None], *arguments: Any) -> list[Callable[[], None]]:
        return [functools.partial(work, entry, *arguments) for entry in entries]

    stage("Decoders and their texts", each(begin))
    stage("First tokens, cold", each(Entry.first_answer, "own", "cold"))
    stage("Checks", each(Entry.check), at_once=1)  # Each wants the whole GPU.
    peers = [peer for peer in reversed(OTHERS) if peer in entries[0].workers]
    if peers:
        stage("Peers", [job for peer in peers for job in each(add_peer, peer)])


def _read_rate(entry: Entry) -> float:
    """Of the weights, in GB/s."""
    return float(entry.found.get("bytes read", math.nan) / entry.best() / 1e3)


def _speed_up(entry: Entry) -> float:
    return entry.best((COMPILED,)) / entry.best()


def _print_summary(entries: list[Entry], bandwidth: float) -> None:
    columns = ["blocks", "ours, µs", "whole GPU", "graph", "compile", "speed-up"]
    columns += ["GB/s", "of copy", "cold, s"]
    print(f"\n{'':20}", *(f"{column:>9}" for column in columns))
    for entry in entries:
        figures = [entry.best(), *(entry.best((name,)) for name in (WHOLE_GPU, EAGER, COMPILED))]
        figures += [_speed_up(entry), _read_rate(entry), _read_rate(entry) / bandwidth]
        figures.append(entry.seconds("cold"))
        cells = (f"{'-':>9}" if math.isnan(value) else f"{value:9.2f}" for value in figures)
        print(f"{entry.name:20} {entry.found.get('blocks', '-'):>9}", *cells)
    print(f"A copy reads and writes {bandwidth:,.0f} GB/s\n")


def _judge(entries: list[Entry], bandwidth: float, *, peers: bool) -> None:
    for entry in entries:
        model, positions = CASES[entry.name]
        if positions != POSITIONS[0]:
            continue
        if peers:
            what = f"{entry.name}, speed-up over the best torch.compile in a graph"
            verdict(what, _speed_up(entry), at_least=1 if model == "llama1b" else 2.5)
        if model == "llama1b":
            what = f"{entry.name}, weights read as a share of the copy's bandwidth"
            verdict(what, _read_rate(entry) / bandwidth, at_least=0.7)
        if model == "smollm2":
            what = f"{entry.name}, seconds from the module to the first token, cold"
            verdict(what, entry.seconds("cold"), at_most=90)


def run(
    scale: float, out: Path, only: Collection[str], *, peers: bool, backend: str
) -> dict[str, Any]:
    """What was found for each case that `only` names."""
    chosen = [name for name, (model, _) in CASES.items() if name in only or model in only]
    if not chosen:
        return {}
    if not importlib.util.find_spec("transformers"):
        print("The decoders FAILED: they need `pip install transformers`")
        return {name: {"failure": "transformers is not installed"} for name in chosen}
    (log := out.resolve() / "decoders-workers.log").write_text("")
    caches, bandwidth = tempfile.TemporaryDirectory(ignore_cleanup_errors=True), math.nan
    with caches as folder, contextlib.ExitStack() as stack:
        entries, roles = list[Entry](), ["own", *(OTHERS if peers else ())]
        for name in chosen:
            host = DecoderHost(*CASES[name], Path(folder, name))
            entries.append(_Entry(name, host, roles))
            for worker in entries[-1].workers.values():
                stack.callback(worker.end)
        _prepare(entries, backend, log)
        for entry in entries:
            entry.time(100 * scale)
        for entry in [entry for entry in entries if not entry.has_failed][:1]:
            with entry.trying():
                bandwidth = entry.ask("own", "copy_bandwidth")
    _print_summary(entries, bandwidth)
    _judge(entries, bandwidth, peers=peers)
    return {entry.name: entry.found | {"copy, GB/s": bandwidth} for entry in entries}
