"""Time round trips to a kernel, and show their percentiles and a histogram."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.errors import RingKernelError
from .._core.paths import CUDA_SRC
from .._definitions.actor import Actor
from .._definitions.handler import Handler
from .._runtime.runtime import Runtime

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "p99.9": 99.9, "max": 100}
_WARM_UP = 100
_BINS = 12
_BAR = 40
_SPIN_NS = 2_000_000  # A sleep may be this late.


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    payload = ("u1", arguments.size)
    body = CUDA_SRC / "builtins" / "ping.cu"
    actor = Actor({"ping": Handler(body, request=payload, reply=payload, scope="block")})
    random = np.random.default_rng(0)
    requests = [(x, x.tobytes()) for x in random.integers(0, 256, (7, arguments.size), "u1")]
    with Runtime(arguments.backend, device=arguments.device) as runtime:
        kernel = runtime.launch(actor, mode=arguments.mode)

        def ping(index: int) -> None:
            request, expected = requests[index % len(requests)]
            if kernel.call("ping", request).tobytes() != expected:
                raise RingKernelError(f"ping {index} came back changed")

        _after_pauses(ping, _WARM_UP)
        if arguments.rate:
            samples = _at_a_rate(ping, arguments.count, arguments.rate)
        else:
            samples = _after_pauses(ping, arguments.count)
        status, device = kernel.status(), runtime._backend.describe()["name"]

    times = np.array(samples) / 1e3
    counts, edges = np.histogram(times, np.geomspace(times.min(), times.max() * 1.001, _BINS + 1))
    return {
        "ok": True,
        "backend": runtime.backend,
        "device": device,
        "mode": status.mode,
        "handover": status.handover,
        "size": arguments.size,
        "count": arguments.count,
        "rate": arguments.rate,
        "longest_away_us": round(status.longest_away * 1e6, 2),
        "microseconds": {n: round(np.percentile(times, p), 2) for n, p in _PERCENTILES.items()},
        "histogram": [
            {"from_us": round(low, 2), "to_us": round(high, 2), "count": int(count)}
            for low, high, count in zip(edges, edges[1:], counts, strict=False)
        ],
    }


def _after_pauses(ping: Callable[[int], None], count: int) -> list[int]:
    samples, now = [], time.perf_counter_ns
    for index, pause in enumerate(np.random.default_rng(0).integers(0, 2000, count).data):
        until = now() + pause  # Keeps the host out of step with the kernel's polling.
        while now() < until:
            pass
        began = now()
        ping(index)
        samples.append(now() - began)
    return samples


def _at_a_rate(ping: Callable[[int], None], count: int, rate: float) -> list[int]:
    """A slow answer also counts against the requests that it holds up."""
    samples, now = [], time.perf_counter_ns
    start = now()
    for index in range(count):
        due = start + round(index * 1e9 / rate)
        if (early := due - now() - _SPIN_NS) > 0:
            time.sleep(early / 1e9)
        while now() < due:
            pass
        ping(index)
        samples.append(now() - due)
    return samples


def describe(report: dict[str, Any]) -> str:
    tallest = max(row["count"] for row in report["histogram"])
    rate = f", {report['rate']:,g} a second" if report["rate"] else ""
    return "\n".join(
        [
            f"{report['count']:,} round trips of {report['size']:,} bytes to {report['device']}, "
            f"{report['mode']} mode{rate}, in microseconds",
            "  ".join(f"{name} {value:.2f}" for name, value in report["microseconds"].items()),
            f"handover {report['handover']}, away for {report['longest_away_us']:.2f} at the most",
            *(
                f"{row['from_us']:9.2f} to {row['to_us']:9.2f} {row['count']:9,} "
                + "#" * -(-_BAR * row["count"] // tallest)
                for row in report["histogram"]
            ),
        ]
    )
