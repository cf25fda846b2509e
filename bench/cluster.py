"""Calls and streams through Ray on the CPU backend, against a bare Ray actor on the same node."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import ray

import ringkernel as rk
from ringkernel.ray import Runtime

from .cases import best, table
from .latency import BRIEF
from .targets import verdict
from .timing import Case, time_doubling

FLOATS = 16
ROUNDS = 5

# Of thread scope: the CPU backend takes over 100 µs to run the 256 fibers of a block.
DOUBLER = rk.Actor(
    {
        "double": rk.Handler(
            f"for (int i : ctx.range({FLOATS})) reply[i] = 2 * request[i];",
            request=("f4", FLOATS),
            reply=("f4", FLOATS),
        )
    }
)

Call = Callable[[str, Any], Any]


class Bare:
    def double(self, request: Any) -> Any:
        return 2 * request

    def double_bytes(self, request: bytes) -> Any:
        return (2 * np.frombuffer(request, "f4")).tobytes()


class Wrapper:
    """Shows what is the kernel's own time, and what is ringkernel.ray's."""

    def __init__(self, actor: rk.Actor) -> None:
        self._runtime = rk.Runtime("cpu")
        self._kernel = self._runtime.launch(actor)

    def double_bytes(self, request: bytes) -> Any:
        return self._kernel.call("double", np.frombuffer(request, "f4")).tobytes()


def in_bytes(actor: Any) -> Call:
    send = actor.double_bytes.remote
    return lambda _, request: np.frombuffer(ray.get(send(request.tobytes())), "f4")


def latency(call: Call) -> Case:
    def case(count: int) -> Any:
        time.sleep(0.15)  # Until the kernel parks, it spins on a core that a peer could use.
        return time_doubling(call, FLOATS, count, BRIEF)

    return case


def rates(streams: dict[str, tuple[Callable[[Any], Any], float]]) -> dict[str, float]:
    """Messages a second, from the first request to the last checked reply. The median turn's."""
    turns: dict[str, list[float]] = {name: [] for name in streams}
    for turn in range(ROUNDS + 1):
        for name, (stream, count) in streams.items():
            requests = np.random.default_rng(turn).random((max(int(count), 2), FLOATS), dtype="f4")
            expected = 2 * requests
            time.sleep(0.15)
            began = time.perf_counter()
            right = np.array_equal(stream(requests), expected)
            turns[name].append(len(requests) / (time.perf_counter() - began))
            if not right:
                raise AssertionError(f"{name} got a wrong answer")
    medians = {name: float(np.median(figures[1:])) for name, figures in turns.items()}
    for name, rate in medians.items():
        print(f"  {name:52} {rate:13,.0f} messages a second")
    return medians


def compare(runtime: Runtime, scale: float) -> dict[str, Any]:
    kernel = runtime.launch(DOUBLER)
    plain = ray.remote(Bare).remote()
    # What ringkernel does to make Ray quicker, a user of Ray can do too.
    tuned = ray.remote(enable_task_events=False)(Bare).remote()
    wrapper = ray.remote(enable_task_events=False)(Wrapper).remote(DOUBLER)
    double, double_bytes = plain.double.remote, tuned.double_bytes.remote

    def tuned_stream(requests: Any) -> Any:
        replies = ray.get([double_bytes(request.tobytes()) for request in requests])
        return np.frombuffer(b"".join(replies), "f4").reshape(requests.shape)

    def submits(requests: Any) -> Any:
        return [future.result() for future in [kernel.submit("double", x) for x in requests]]

    calls: dict[str, Call] = {
        "ringkernel, call": kernel.call,
        "bare actor, arrays": lambda _, request: ray.get(double(request)),
        "bare actor, bytes and no task events": in_bytes(tuned),
        "the same around a local kernel": in_bytes(wrapper),
    }
    rows = table({name: latency(call) for name, call in calls.items()}, 4000 * scale, rounds=20)
    ours = rows["ringkernel, call"]["p50"]
    ratios = {
        "call over a bare actor's": ours / rows["bare actor, arrays"]["p50"],
        "call over the best bare actor's": ours / best(rows, "bare"),
    }
    for what, ratio in ratios.items():
        verdict(what, ratio, at_most=1.2)

    streams = rates(
        {
            "ringkernel, map": (lambda x: kernel.map("double", x), 1_000_000 * scale),
            "ringkernel, submit": (submits, 20_000 * scale),
            "bare actor, arrays": (lambda xs: ray.get([double(x) for x in xs]), 2000 * scale),
            "bare actor, bytes and no task events": (tuned_stream, 2000 * scale),
        }
    )
    bare = max(rate for name, rate in streams.items() if name.startswith("bare"))
    what = "map over the best bare actor's rate"
    ratios[what] = verdict(what, streams["ringkernel, map"] / bare, at_least=100)
    return {"round trips": rows, "rates": streams, "ratios": ratios}


def run(scale: float, out: Path) -> dict[str, Any]:
    setting = f"Ray {ray.__version__}, {os.cpu_count()} cores"
    print(setting)
    with Runtime("cpu", workers=1) as runtime:
        return {"setting": setting, **compare(runtime, scale)}
