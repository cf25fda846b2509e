"""Time round trips to a kernel, and show their percentiles and a histogram."""

import argparse
import time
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


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    payload = ("u1", arguments.size)
    body = CUDA_SRC / "builtins" / "ping.cu"
    actor = Actor({"ping": Handler(body, request=payload, reply=payload, scope="block")})
    random = np.random.default_rng(0)
    requests = [(x, x.tobytes()) for x in random.integers(0, 256, (7, arguments.size), "u1")]
    samples, now = [], time.perf_counter_ns
    with Runtime(arguments.backend, device=arguments.device) as runtime:
        kernel = runtime.launch(actor, mode=arguments.mode)
        for index, pause in enumerate(random.integers(0, 2000, _WARM_UP + arguments.count).data):
            request, expected = requests[index % len(requests)]
            until = now() + pause  # Keeps the host out of step with the kernel's polling.
            while now() < until:
                pass
            began = now()
            right = kernel.call("ping", request).tobytes() == expected
            samples.append(now() - began)
            if not right:
                raise RingKernelError(f"ping {index} came back changed")
        mode, device = kernel.status().mode, runtime._backend.describe()["name"]

    times = np.array(samples[_WARM_UP:]) / 1e3
    counts, edges = np.histogram(times, np.geomspace(times.min(), times.max() * 1.001, _BINS + 1))
    return {
        "ok": True,
        "backend": runtime.backend,
        "device": device,
        "mode": mode,
        "size": arguments.size,
        "count": arguments.count,
        "microseconds": {n: round(np.percentile(times, p), 2) for n, p in _PERCENTILES.items()},
        "histogram": [
            {"from_us": round(low, 2), "to_us": round(high, 2), "count": int(count)}
            for low, high, count in zip(edges, edges[1:], counts, strict=False)
        ],
    }


def describe(report: dict[str, Any]) -> str:
    tallest = max(row["count"] for row in report["histogram"])
    return "\n".join(
        [
            f"{report['count']:,} round trips of {report['size']:,} bytes to {report['device']}, "
            f"{report['mode']} mode, in microseconds",
            "  ".join(f"{name} {value:.2f}" for name, value in report["microseconds"].items()),
            *(
                f"{row['from_us']:9.2f} to {row['to_us']:9.2f} {row['count']:9,} "
                + "#" * -(-_BAR * row["count"] // tallest)
                for row in report["histogram"]
            ),
        ]
    )
