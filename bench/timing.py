"""How a round trip is timed: from the request to the checked answer, after a random pause."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Samples: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]  # Nanoseconds.
Case: TypeAlias = Callable[[int], Samples]

PERCENTILES = {"p50": 50, "p99": 99, "p99.99": 99.99}
INPUTS = 7  # Distinct requests, sent in turn, so that an earlier reply is a wrong one.
JITTER_NS = 8000
SLEEP_FROM_NS = 1_000_000


@dataclass(frozen=True)
class Pause:
    """A random time is added, which keeps the host out of step with a polling kernel.

    It spans several polls. Were it under two, the median would move by 0.1 µs with their phase.
    """

    at_least_ns: int = 0

    def draw(self, count: int) -> Samples:
        return self.at_least_ns + np.random.default_rng(count).integers(0, JITTER_NS, count)


def time_doubling(
    call: Callable[[str, Any], Any], floats: int, count: int, pause: Pause
) -> Samples:
    """Times `call("double", x)`, which must return an array of `2 * x`."""
    requests = np.random.default_rng(0).random((INPUTS, floats), dtype="f4")
    # Comparing bytes is the cheapest whole check. Copying them first is cheaper if they are few.
    few = floats <= 1024
    pairs = [(x, (2 * x).tobytes() if few else bytearray((2 * x).tobytes())) for x in requests]
    samples = np.empty(count, np.int64)
    record, now = samples.data, time.perf_counter_ns
    for index, gap in enumerate(pause.draw(count).data):
        request, expected = pairs[index % INPUTS]
        until = now() + gap
        if gap >= SLEEP_FROM_NS:
            time.sleep(gap / 1e9)
        while now() < until:
            pass
        if few:
            began = now()
            right = call("double", request).tobytes() == expected
            ended = now()
        else:
            began = now()
            right = expected == call("double", request)
            ended = now()
        if not right:
            raise AssertionError(f"call {index} got a wrong answer")
        record[index] = ended - began
    return samples


def in_rounds(cases: dict[str, tuple[Case, int]], rounds: int) -> dict[str, Samples]:
    """Takes turns, so that a noisy second falls on all alike. Each turn's first tenth warms up."""
    gathered: dict[str, list[Samples]] = {name: [] for name in cases}
    for _ in range(rounds):
        for name, (case, count) in cases.items():
            each = max(count // rounds, 2)
            gathered[name].append(case(each + each // 10 + 1)[-each:])
    return {name: np.concatenate(turns) for name, turns in gathered.items()}


def summarise(samples: Samples) -> dict[str, float]:
    """In microseconds. A percentile is given only if at least ten samples lie beyond it."""
    figures = {
        name: round(float(np.percentile(samples, rank)) / 1e3, 2)
        for name, rank in PERCENTILES.items()
        if rank == 50 or len(samples) * (100 - rank) / 100 >= 10
    }
    return figures | {"samples": len(samples)}
