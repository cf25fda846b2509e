"""Round trips from Python, against the hardware's floors and the peers."""

import functools
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import ringkernel as rk

from .cases import Rows, rehoused, with_kernel
from .floors import floor
from .peers import peers
from .plot import plot_latency
from .targets import verdict
from .timing import Case, Pause, Samples, in_rounds, summarise, time_doubling

ROUNDS = 20
BRIEF = Pause()
DRAINED = Pause(50_000)  # Long enough for an event-driven kernel to have left.
PARKED = Pause(150_000_000)  # Longer than the default `idle`.


def doubler(floats: int) -> rk.Actor:
    body = f"for (int i : ctx.range({floats})) reply[i] = 2 * request[i];"
    array = ("f4", floats)
    return rk.Actor({"double": rk.Handler(body, request=array, reply=array, scope="block")})


def ours(runtime: rk.Runtime, floats: int, pause: Pause, **options: Any) -> Case:
    def measure(kernel: rk.Kernel, count: int) -> Samples:
        return time_doubling(kernel.call, floats, count, pause)

    return rehoused(runtime, with_kernel(runtime, doubler(floats), measure, **options))


def parked_cost(runtime: rk.Runtime) -> dict[str, Any]:
    kernel = runtime.launch(doubler(16))
    kernel.call("double", np.ones(16, "f4"))
    time.sleep(0.5)
    before, cpu, wall = kernel.status(), time.process_time(), time.perf_counter()
    time.sleep(3)
    share = (time.process_time() - cpu) / (time.perf_counter() - wall)
    after = kernel.status()
    kernel.terminate()
    return {
        "percent_of_a_core": round(100 * share, 3),
        "used_the_gpu": before.resident or after.resident or after.launches != before.launches,
    }


def print_launch_ms() -> None:
    """A process's first launch, as far as its first reply."""
    with rk.Runtime("cuda") as runtime:
        actor, request = doubler(16), np.ones(16, "f4")
        began = time.perf_counter()
        assert (runtime.launch(actor).call("double", request) == 2).all()
        print((time.perf_counter() - began) * 1e3)


def warm_launch_ms() -> float:
    command = [sys.executable, "-c", f"import {__name__} as b; b.print_launch_ms()"]
    return round(float(np.median([float(subprocess.check_output(command)) for _ in range(3)])), 1)


def cases(runtime: rk.Runtime) -> dict[str, tuple[Case, int]]:
    table: dict[str, tuple[Case, int]] = {
        "C++ one word": (floor("one_word", 0, pause=BRIEF), 1_000_000),
        "C++ one word, demoting its line": (floor("one_word", 1, pause=BRIEF), 1_000_000),
        "ringkernel 64 B": (ours(runtime, 16, BRIEF), 1_000_000),
        "ringkernel 64 B, lease=None": (ours(runtime, 16, BRIEF, lease=None), 1_000_000),
        "C++ stamped ring 64 B": (floor("stamped_ring", 16, 0, pause=BRIEF), 100_000),
    }
    if runtime._backend.describe()["display_watchdog"]:  # It would kill such a kernel.
        del table["ringkernel 64 B, lease=None"]
    for name, call in peers().items():
        table[name] = (functools.partial(time_doubling, call, 16, pause=BRIEF), 20_000)
    return table | {
        "ringkernel 512 B": (ours(runtime, 128, BRIEF), 50_000),
        "C++ stamped ring 512 B": (floor("stamped_ring", 128, 0, pause=BRIEF), 50_000),
        "ringkernel 4 KiB": (ours(runtime, 1024, BRIEF), 50_000),
        "C++ stamped ring 4 KiB": (floor("stamped_ring", 1024, 0, pause=BRIEF), 50_000),
        "C++ gathering ring 4 KiB": (floor("stamped_ring", 1024, 1, pause=BRIEF), 50_000),
        "C++ textbook ring 4 KiB": (floor("textbook_ring", 1024, pause=BRIEF), 50_000),
        "ringkernel 64 KiB": (ours(runtime, 16384, BRIEF), 20_000),
        "C++ textbook ring 64 KiB": (floor("textbook_ring", 16384, pause=BRIEF), 20_000),
        "ringkernel event mode": (ours(runtime, 16, BRIEF, mode="event"), 20_000),
        "C++ launch and spin": (floor("launch_and_spin", pause=BRIEF), 20_000),
        "ringkernel event mode after 50 µs": (ours(runtime, 16, DRAINED, mode="event"), 10_000),
        "C++ launch and spin after 50 µs": (floor("launch_and_spin", pause=DRAINED), 10_000),
        "ringkernel parked after 150 ms": (ours(runtime, 16, PARKED), 40),
        "C++ launch and spin after 150 ms": (floor("launch_and_spin", pause=PARKED), 40),
    }


def judge(rows: Rows) -> None:
    def least(figure: str, prefixes: str | tuple[str, ...], suffix: str = "") -> float:
        names = [name for name in rows if name.startswith(prefixes) and name.endswith(suffix)]
        return min(rows[name][figure] for name in names)

    own = rows["ringkernel 64 B"]
    for figure, limit in {"p50": 1.4, "p99": 2, "p99.99": 2}.items():
        if figure in own:
            ratio = own[figure] / least(figure, "C++ one word")
            verdict(f"64 B, {figure}, over the one-word floor", ratio, at_most=limit)
    speed_up = least("p50", ("CuPy", "PyTorch")) / own["p50"]
    verdict("64 B, speed-up over the best peer", speed_up, at_least=2.2)
    for case, suffix, limit in [
        ("4 KiB", " 4 KiB", 1.3),
        ("64 KiB", " 64 KiB", 1.3),
        ("event mode", "spin", 2),
        ("event mode after 50 µs", "50 µs", 2),
        ("parked after 150 ms", "150 ms", 2),
    ]:
        ratio = rows[f"ringkernel {case}"]["p50"] / least("p50", "C++", suffix)
        verdict(f"{case}, over the best in C++", ratio, at_most=limit)


def run(scale: float, out: Path) -> dict[str, Any]:
    with rk.Runtime("cuda") as runtime:
        device = runtime._backend.describe()
        print(f"{device['name']}, CUDA {device['driver_cuda_version']}, {os.cpu_count()} cores")
        parked, launch_ms = parked_cost(runtime), warm_launch_ms()
        scaled = {name: (case, int(n * scale)) for name, (case, n) in cases(runtime).items()}
        samples = in_rounds(scaled, ROUNDS)

    rows = {name: summarise(values) for name, values in samples.items()}
    print(f"{'microseconds':38}{'p50':>9}{'p99':>9}{'p99.99':>9}{'samples':>10}")
    for name, row in rows.items():
        figures = "".join(
            f"{row[p]:9.2f}" if p in row else " " * 9 for p in ("p50", "p99", "p99.99")
        )
        print(f"{name:38}{figures}{row['samples']:10,}")
    judge(rows)
    verdict("parked, percent of a core", parked["percent_of_a_core"], at_most=1)
    verdict("parked, uses of the GPU", parked["used_the_gpu"], at_most=0)
    verdict("a launch with a warm cache, ms", launch_ms, at_most=50)
    plot_latency(samples, device["name"], out / "latency.png")
    return {"device": device, "rows": rows}
