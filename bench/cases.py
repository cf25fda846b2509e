"""Timing and reporting that several benchmarks share."""

import mmap
import random
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import ringkernel as rk

from .timing import Case, Pause, Samples, in_rounds, summarise

Rows = dict[str, dict[str, float]]

_ballast: list[mmap.mmap] = []


def timed(call: Callable[[], Any], expected: Any, count: int) -> Samples:
    """From the request to the checked answer."""
    samples = np.empty(count, np.int64)
    record, now = samples.data, time.perf_counter_ns
    for index, gap in enumerate(Pause().draw(count).data):
        until = now() + gap
        while now() < until:
            pass
        began = now()
        right = call() == expected
        record[index] = now() - began
        if not right:
            raise AssertionError(f"call {index} got a wrong answer")
    return samples


def with_kernel(
    runtime: rk.Runtime,
    actor: rk.Actor,
    measure: Callable[[rk.Kernel, int], Samples],
    **options: Any,
) -> Case:
    def case(count: int) -> Samples:
        kernel = runtime.launch(actor, **options)
        try:
            return measure(kernel, count)
        finally:
            kernel.terminate()

    return case


def rehoused(runtime: rk.Runtime, case: Case) -> Case:
    """Gives each turn's ring other pages, so that no row has all the luck or none.

    A GPU reaches some pages of the host 0.2 µs sooner than others. Without this, each launch gets
    the last one's memory, which is what a comparison of two kernels of one runtime needs.
    """

    def turn(count: int) -> Samples:
        runtime.trim()
        size = random.randrange(1, 256) * mmap.PAGESIZE
        _ballast.append(mmap.mmap(-1, size, flags=mmap.MAP_SHARED | mmap.MAP_POPULATE))
        return case(count)

    return turn


def table(
    cases: dict[str, Case], count: float, rounds: int = 5, more: dict[str, int] | None = None
) -> Rows:
    """`more` multiplies the count of some cases."""
    counts = {name: int(count * (more or {}).get(name, 1)) for name in cases}
    samples = in_rounds({name: (case, counts[name]) for name, case in cases.items()}, rounds)
    rows = {name: summarise(values) for name, values in samples.items()}
    for name, row in rows.items():
        tail = f"  p99 {row['p99']:8.2f}" if "p99" in row else ""
        print(f"  {name:52} p50 {row['p50']:9.2f} µs{tail}")
    return rows


def best(rows: Rows, *prefixes: str) -> float:
    return min(row["p50"] for name, row in rows.items() if name.startswith(prefixes))
