"""Timing and reporting that several benchmarks share."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import ringkernel as rk

from .timing import Case, Pause, Samples, in_rounds, summarise

Rows = dict[str, dict[str, float]]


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


def verdict(what: str, value: float, *, at_least: float = 0, at_most: float = np.inf) -> float:
    limit = f"at least {at_least}" if at_least else f"at most {at_most}"
    print(f"{'met   ' if at_least <= value <= at_most else 'MISSED'} {what}: {value:.3g} ({limit})")
    return value
