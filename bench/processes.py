"""Calls to an isolated kernel and from other processes, and how long a restart and a load take."""

import contextlib
import ctypes
import functools
import multiprocessing
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any

import numpy as np

import ringkernel as rk
from ringkernel._cli.prefix import CLIENT

from . import loading
from .cases import rehoused, table, with_kernel
from .floors import WITH_CELLS
from .latency import BRIEF, doubler
from .targets import verdict
from .timing import INPUTS, Case, Samples, time_doubling

FLOATS = 16
CLIENTS = (1, 2, 4, 8)
RATE_SECONDS, RUNS = 0.3, 5


def round_trips(kernel: rk.Kernel | rk.Client, count: int) -> Samples:
    return time_doubling(kernel.call, FLOATS, count, BRIEF)


def round_trips_of_a_client(path: str, count: int) -> Samples:
    with rk.connect(path) as client:
        return round_trips(client, count)


@functools.cache
def _in_c() -> ctypes.CDLL:
    source, library = Path(__file__).resolve().with_name("client.c"), CLIENT / "lib"
    flags = [f"-I{CLIENT / 'include'}", f"-L{library}", f"-Wl,-rpath,{library}", "-lringkernel"]
    with tempfile.TemporaryDirectory() as scratch:
        built = f"{scratch}/client.so"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, *flags, "-o", built], check=True)
        return ctypes.CDLL(built)


def round_trips_in_c(path: str, count: int) -> Samples:
    pauses, samples = BRIEF.draw(count), np.empty(count, np.int64)
    if _in_c().measure(path.encode(), count, pauses.ctypes, samples.ctypes):
        raise AssertionError("the C client failed, or got a wrong answer")
    return samples


def calls_between(path: str, start: float, end: float) -> int:
    """Back to back, each waiting for its reply and checking it."""
    requests = np.random.default_rng().random((INPUTS, FLOATS), dtype="f4")
    pairs, calls = [(x, (2 * x).tobytes()) for x in requests] * 10, 0
    with rk.connect(path) as client:
        call = client.call
        while (now := time.monotonic()) < end:
            for request, expected in pairs:
                if call("double", request).tobytes() != expected:
                    raise AssertionError("a client got a wrong answer")
            calls += len(pairs) * (now >= start and time.monotonic() <= end)
    return calls


@contextlib.contextmanager
def served(kernel: rk.Kernel) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder, kernel.serve(Path(folder, "socket")) as server:
        yield str(server.path)


def latency(runtime: rk.Runtime, workers: Pool, scale: float) -> dict[str, Any]:
    def from_a_client(measure: Callable[[str, int], Samples]) -> Case:
        def turn(kernel: rk.Kernel, count: int) -> Samples:
            with served(kernel) as path:
                return workers.apply(measure, (path, count))

        return rehoused(runtime, with_kernel(runtime, actor, turn))

    actor = doubler(FLOATS)
    with rk.Runtime(isolation="process") as isolated:
        cases = {
            "in process": rehoused(runtime, with_kernel(runtime, actor, round_trips)),
            "isolated": rehoused(isolated, with_kernel(isolated, actor, round_trips)),
            "from a client": from_a_client(round_trips_of_a_client),
            "from the C client": from_a_client(round_trips_in_c),
        }
        rows = table(cases, 200_000 * scale, rounds=20)
    for name in list(cases)[1:]:
        verdict(
            f"{name}, over in process", rows[name]["p50"] / rows["in process"]["p50"], at_most=1.15
        )
    return rows


def between_cores() -> list[float]:
    """The p50 of each run, since each may get another pair of cores."""
    source = Path(__file__).resolve().with_name("cores.cpp")
    with tempfile.TemporaryDirectory() as scratch:
        program = f"{scratch}/cores"
        flags = ["-O3", "-std=c++17", "-pthread", *WITH_CELLS]
        subprocess.run(["c++", *flags, source, "-o", program], check=True)
        medians = sorted(int(subprocess.check_output(program)) / 1e3 for _ in range(RUNS))
    print(f"  C++, the same message to another thread and back, in µs: {medians}")
    return medians


def rates(runtime: rk.Runtime, workers: Pool) -> dict[int, float]:
    def rate(path: str, clients: int) -> float:
        start = time.monotonic() + 0.1
        spans = [(path, start, start + RATE_SECONDS)] * clients
        return sum(workers.starmap(calls_between, spans, chunksize=1)) / RATE_SECONDS

    kernel = runtime.launch(doubler(FLOATS))
    with served(kernel) as path:
        runs = [list(map(functools.partial(rate, path), CLIENTS)) for _ in range(RUNS)]
    kernel.terminate()
    medians = dict(zip(CLIENTS, np.median(runs, axis=0).tolist(), strict=True))
    for clients, calls in medians.items():
        print(f"  {clients} clients: {calls:12,.0f} calls a second")
    verdict("8 clients, over one", medians[8] / medians[1], at_least=5)
    return medians


def recovery(faults: int) -> list[float]:
    """From sending an illegal address to an answer that shows the state restored."""
    poke = rk.Handler("*(volatile int*)request = 1; state.value = 0;", request="u8")
    read = rk.Handler("reply = state.value;", reply="i4")
    actor, times = rk.Actor({"poke": poke, "read": read}, state=[("value", "i4")]), []
    with rk.Runtime(isolation="process", max_restarts=faults) as runtime:
        kernel = runtime.launch(actor, state={"value": 7})
        for _ in range(faults):
            time.sleep(1)
            assert kernel.call("read") == 7
            began, answer = time.perf_counter(), 0
            kernel.submit("poke", 8)
            while answer != 7:
                with contextlib.suppress(rk.DeviceFaultError):
                    answer = kernel.call("read", timeout=60)
            times.append(round(time.perf_counter() - began, 3))
        assert kernel.status().restarts == faults
    print(f"  from an illegal address to the next answer, in seconds: {times}")
    verdict("the slowest restart, seconds", max(times), at_most=3)
    return times


def run(scale: float, out: Path) -> dict[str, Any]:
    loads, recovered = loading.measure(), recovery(int(4 * scale) + 1)
    with (
        rk.Runtime() as runtime,
        multiprocessing.get_context("spawn").Pool(max(CLIENTS)) as workers,
    ):
        print((device := runtime._backend.describe())["name"])
        return {
            "device": device,
            "loading": loads,
            "recovery": recovered,
            "latency": latency(runtime, workers, scale),
            "between cores": between_cores(),
            "rates": rates(runtime, workers),
        }
