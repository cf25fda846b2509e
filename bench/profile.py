"""What a profile costs when it is off and on, and its times against handlers of known length."""

import itertools
import time
from pathlib import Path
from typing import Any

import numpy as np

import ringkernel as rk

from .cases import table, with_kernel
from .latency import BRIEF, doubler
from .targets import verdict
from .timing import Samples, time_doubling

FLOATS = 16
DURATIONS_US = (0, 10, 100, 1000)

_SPIN = "for (const auto began = rk::clock_ns(); rk::clock_ns() - began < request;) {} reply = 1;"
spinner = rk.Actor({"spin": rk.Handler(_SPIN, request="u8", reply="u1")})


def overhead(runtime: rk.Runtime, scale: float) -> dict[str, Any]:
    def plain(kernel: rk.Kernel, count: int) -> Samples:
        return time_doubling(kernel.call, FLOATS, count, BRIEF)

    def profiled(kernel: rk.Kernel, count: int) -> Samples:
        with runtime.profile(max_events=count + 1000) as profile:
            samples = plain(kernel, count)
        assert (len(profile.messages), profile.dropped) == (count, {})
        return samples

    actor = doubler(FLOATS)
    bare = rk.Actor(actor.handlers, options="-DRK_WITHOUT_TRACER")
    cases = {
        "compiled without the tracer": with_kernel(runtime, bare, plain),
        "the same again": with_kernel(runtime, bare, plain),
        "off": with_kernel(runtime, actor, plain),
        "on": with_kernel(runtime, actor, profiled),
    }
    rows = table(cases, 400_000 * scale, rounds=40)
    without, again, off, on = (row["p50"] for row in rows.values())
    print(f"       two runs of one kernel differ by {abs(again / without - 1):.1%}")
    verdict("off, over no tracer", off / without, at_most=1.01)
    verdict("on, over off", on / off, at_most=1.15)
    return rows


def accuracy(runtime: rk.Runtime, scale: float, out: Path) -> dict[str, Any]:
    """The host's own clock is the witness: a round trip grows by what the handler spins."""
    kernel, count = runtime.launch(spinner), int(1000 * scale) + 10
    outside = np.empty((len(DURATIONS_US), count))
    with runtime.profile() as profile:
        for turn, (row, microseconds) in itertools.product(range(count), enumerate(DURATIONS_US)):
            began = time.perf_counter_ns()
            assert kernel.call("spin", 1000 * microseconds) == 1
            outside[row, turn] = (time.perf_counter_ns() - began) / 1e3
    kernel.terminate()
    print(profile)
    profile.export(out / "trace.json")
    messages, rows = profile.messages.reshape(count, -1).T, {}
    for microseconds, some, times in zip(DURATIONS_US, messages, outside, strict=True):
        parts = ("queued", "handled", "returning", "total")
        figures = {part: float(np.median(some[part])) * 1e6 for part in parts}
        figures["by the caller"] = float(np.median(times))
        print(f"  {microseconds:5} µs:", *(f"{name} {us:.2f} " for name, us in figures.items()))
        rows[f"{microseconds} µs"] = figures
    return rows | {"clock error in µs": profile.clock_error * 1e6}


def run(scale: float, out: Path) -> dict[str, Any]:
    with rk.Runtime("cuda") as runtime:
        print((device := runtime._backend.describe())["name"])
        return {
            "device": device,
            "overhead": overhead(runtime, scale),
            "accuracy": accuracy(runtime, scale, out),
        }
