"""Calls and a timer at 10 kHz, while PyTorch fills the GPU.

A call's time runs from when it was due to its checked answer, so one that is late also counts
against those that it holds up.
"""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import ringkernel as rk
from ringkernel._native import WIRE

from .inference import Model, graph_of, mlp
from .latency import doubler
from .loads import Load, all_loads
from .plot import plot_tails
from .targets import verdict
from .timing import Samples

PERIOD_NS = 100_000
SECONDS = 5
INPUTS = 7
PEER = "CUDA graph"

Exchange = tuple[Callable[[Any], Any], Any, bytes]  # A call, its request and the answer to expect.


class Subject(NamedTuple):
    actor: rk.Actor
    handler: str
    inputs: Any
    expected: Any
    kernels: int = 1  # The calls go to so many kernels in turn.
    blocks: int = 1
    model: Model | None = None


def subjects() -> dict[str, Subject]:
    def of(model: Model, blocks: int) -> Subject:
        return Subject(model.network, "forward", model.inputs, model.expected, 1, blocks, model)

    rows = np.random.default_rng(0).random((INPUTS, 16), "f4")
    return {
        "a model on 1 block": of(mlp(64, 128, 128, 16), 1),
        "a model on 16 blocks": of(mlp(256, 512, 512, 64), 16),
        "16 small kernels": Subject(doubler(16), "double", rows, 2 * rows, 16),
    }


def checked(subject: Subject, calls: Sequence[Callable[[Any], Any]]) -> list[Exchange]:
    """Each answer is checked against the reference once, and must then keep its bytes."""
    exchanges = []
    for x, expected in zip(subject.inputs[:INPUTS], subject.expected, strict=False):
        for call in calls:
            np.testing.assert_allclose(answer := call(x), expected, rtol=1e-3, atol=1e-5)
            exchanges.append((call, x, answer.tobytes()))
    return exchanges


def at_a_rate(exchanges: list[Exchange], seconds: float, *, skips: bool = False) -> Samples:
    """With `skips`, a call whose time has passed is left out, and none is held up by another."""
    samples = np.empty(round(seconds * 1e9 / PERIOD_NS), np.int64)
    record, now, turns = samples.data, time.perf_counter_ns, len(exchanges)
    due, end = now() + PERIOD_NS, now() + round(seconds * 1e9)
    for index in range(len(samples)):
        call, x, expected = exchanges[index % turns]
        while now() < due:
            pass
        if call(x).tobytes() != expected:
            raise AssertionError(f"call {index} got a wrong answer")
        record[index] = taken = now() - due
        due += PERIOD_NS * (1 + taken // PERIOD_NS * skips)
        if skips and due > end:
            return samples[: index + 1]
    return samples


def figures(samples: Samples) -> dict[str, float]:
    ranks = {"p50": 50, "p99": 99, "p99.9": 99.9, "max": 100}
    times = {name: round(np.percentile(samples, rank) / 1e3, 1) for name, rank in ranks.items()}
    return times | {"calls": len(samples)}


def beside(load: Load | None) -> contextlib.AbstractContextManager[dict[str, float]]:
    return load.replaying() if load else contextlib.nullcontext({})


@contextlib.contextmanager
def launched(runtime: rk.Runtime, subject: Subject, overlap: bool) -> Iterator[list[rk.Kernel]]:
    """None starts before all are loaded, which would count as time away."""
    options: dict[str, Any] = {"blocks": subject.blocks, "overlap": overlap, "active": False}
    kernels = [runtime.launch(subject.actor, **options) for _ in range(subject.kernels)]
    for kernel in kernels:
        kernel.activate()
    yield kernels
    for kernel in kernels:
        kernel.terminate()


def by_kernels(
    runtime: rk.Runtime, subject: Subject, load: Load | None, seconds: float, overlap: bool
) -> tuple[Samples, dict[str, float]]:
    with launched(runtime, subject, overlap) as kernels:
        calls = [functools.partial(kernel.call, subject.handler) for kernel in kernels]
        exchanges = checked(subject, calls)
        with beside(load) as neighbour:
            samples = at_a_rate(exchanges, seconds)
            statuses = [kernel.status() for kernel in kernels]
    assert {status.handover for status in statuses} == {"overlapped" if overlap else "in turn"}
    away = round(max(status.longest_away for status in statuses) * 1e6, 1)
    return samples, neighbour | {"away": away}


def by_a_graph(subject: Subject, load: Load, seconds: float) -> tuple[Samples, dict[str, float]]:
    """It cannot keep the rate, so it is let off the calls that it misses."""
    assert subject.model
    stream = torch.cuda.Stream(priority=-100)  # The highest that there is.
    _, spin, _ = graph_of(subject.model, subject.model.module, [], stream)
    with torch.cuda.stream(stream):
        exchanges = checked(subject, [spin])
        with load.replaying() as neighbour:
            return at_a_rate(exchanges, seconds, skips=True), neighbour


def stamp(state: Any, ctx: Any) -> None:
    if state.count < state.times.shape[0]:
        state.times[state.count] = ctx.now()
    state.count += 1


def by_a_timer(runtime: rk.Runtime, load: Load, seconds: float) -> dict[str, float]:
    """No host is timed, so here the neighbour runs eagerly, from Python."""
    actor = rk.Actor(
        {"stamp": rk.Handler(stamp)}, state=[("count", "i8"), ("times", rk.Tensor("i8", 1))]
    )
    times = runtime.zeros(round((2 * seconds + 2) * 1e9 / PERIOD_NS), "i8")
    kernel = runtime.launch(actor, state={"times": times}, active=False)
    timer = kernel.every(PERIOD_NS / 1e9, "stamp")
    kernel.activate()
    load.run_eagerly(seconds)
    away = round(kernel.status().longest_away * 1e6, 1)
    timer.stop()
    start = np.frombuffer(kernel._life.memory.read(WIRE["kTimersAt"], 8), "i8")[0]
    assert kernel.snapshot(["count"])["count"] == timer.runs <= times.shape[0]
    kernel.terminate()
    delays = (times.read()[: timer.runs] - start) % PERIOD_NS
    on_time = 100 * np.count_nonzero(delays <= 20_000) / (timer.runs + timer.overruns)
    return figures(delays) | {"overruns": timer.overruns, "on_time": on_time, "away": away}


def show(name: str, row: dict[str, float]) -> None:
    print(
        f"  {name:36}", "  ".join(f"{key} {value:<8.6g}" for key, value in row.items()), flush=True
    )


def run(scale: float, out: Path) -> dict[str, Any]:
    torch.manual_seed(0)
    loads, seconds = all_loads(), SECONDS * scale
    tails: dict[str, dict[str, Samples]] = {}
    with rk.Runtime("cuda") as runtime, torch.no_grad():
        results: dict[str, Any] = {"card": runtime._backend.describe()["name"]}
        print(f"{results['card']}: microseconds, at 10 kHz for {seconds:g} s")
        all_subjects = subjects()
        first = next(iter(all_subjects))
        samples, more = by_kernels(runtime, all_subjects[first], None, seconds, True)
        results["nothing"] = figures(samples) | more
        show(f"{first}, alone", results["nothing"])
        for neighbour, load in loads.items():
            print(f"beside {neighbour}")
            rows = results[neighbour] = {}
            for name, subject in all_subjects.items():
                ways = {
                    name: functools.partial(by_kernels, runtime, subject, load, seconds, True),
                    f"{name}, in turn": functools.partial(
                        by_kernels, runtime, subject, load, seconds, False
                    ),
                }
                if subject.model:
                    ways[f"{name}, {PEER}"] = functools.partial(by_a_graph, subject, load, seconds)
                for way, measure in ways.items():
                    samples, more = measure()
                    tails.setdefault(neighbour, {})[way], rows[way] = (
                        samples,
                        figures(samples) | more,
                    )
                    show(way, rows[way])
            rows["a timer"] = by_a_timer(runtime, load, seconds)
            show("a timer", rows["a timer"])

    for neighbour in loads:
        rows = results[neighbour]
        for name in all_subjects:
            row, what = rows[name], f"{name} beside {neighbour}"
            verdict(f"{what}, p99.9", row["p99.9"], at_most=50)
            verdict(f"{what}, the longest gap", row["away"], at_most=50)
            cost = row["step_seconds"] / rows[f"{name}, in turn"]["step_seconds"]
            verdict(f"{what}, the neighbour's time over that in turn", cost, at_most=1.1)
        verdict(
            f"a timer beside {neighbour}, % in 20 µs", rows["a timer"]["on_time"], at_least=99.9
        )
    plot_tails(tails, results["card"], out / "deadlines.png")
    return results
