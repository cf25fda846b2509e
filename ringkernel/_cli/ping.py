"""Time round trips to an actor's file or to an echo, and show their percentiles and a histogram."""

import argparse
import functools
import json
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._core import progress
from .._core.convert import to_array
from .._core.errors import HandlerError, RingKernelError
from .._core.paths import CUDA_SRC
from .._core.types import is_plain
from .._definitions.actor import Actor
from .._definitions.handler import Handler
from .._kernel.arguments import unknown_handler
from .._kernel.codec import unpack
from .._kernel.kernel import Kernel
from .._loading import load
from .._runtime.runtime import Runtime
from . import options

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "p99.9": 99.9, "max": 100}
_SIZE = 64
_WARM_UP = 100
_BINS = 12
_BAR = 40
_SPIN_NS = 2_000_000  # A sleep may be this late.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_file(parser, is_optional=True)
    options.add_device(parser)
    options.add_blocks(parser)
    parser.add_argument("--mode", choices=["auto", "persistent", "event"], default="auto")
    parser.add_argument("--count", type=options.positive, default=10_000, help="round trips")
    parser.add_argument(
        "--rate", type=_rate, help="round trips a second, each timed from when it is due"
    )
    parser.add_argument(
        "--size", type=options.positive, default=_SIZE, help="with no file: bytes each way"
    )
    parser.add_argument("--handler", help="with a file: which to call; by default its first")
    parser.add_argument(
        "--request", type=json.loads, metavar="JSON", help="with a file: by default, zeroes"
    )


def _rate(text: str) -> float:
    if not 1e-3 <= float(text) <= 1e9:
        raise argparse.ArgumentTypeError(f"must be from 0.001 to 1e9 a second, not {text!r}")
    return float(text)


class _Subject(NamedTuple):
    actor: Actor[Any]
    ping: Callable[[Kernel[Any], int], None]  # Takes the number of the round trip.
    facts: dict[str, Any]


def _echo(arguments: argparse.Namespace) -> _Subject:
    if arguments.handler or arguments.request is not None:
        raise ValueError("--handler and --request need an actor's file")
    payload, body = ("u1", size := arguments.size), CUDA_SRC / "builtins" / "ping.cu"
    actor = Actor({"ping": Handler(body, request=payload, reply=payload, scope="block")})
    requests = [
        (x, x.tobytes()) for x in np.random.default_rng(0).integers(0, 256, (7, size), "u1")
    ]

    def ping(kernel: Kernel[Any], index: int) -> None:
        request, expected = requests[index % len(requests)]
        if kernel.call("ping", request).tobytes() != expected:
            raise RingKernelError(f"ping {index} came back changed")

    return _Subject(actor, ping, {"size": size})


def _of_file(arguments: argparse.Namespace) -> _Subject:
    if arguments.size != _SIZE:
        raise ValueError("--size is for a ping with no file: a handler's types fix its size")
    actor, file = load(arguments.file), arguments.file
    name = arguments.handler or next(iter(actor.handlers))
    if name not in actor.handlers:
        raise unknown_handler(str(file), name, actor.handlers)
    if (handler := actor.handlers[name])._refers_to_arrays():
        raise ValueError(f"{name!r} takes arrays on the device: choose another with --handler")
    request, dtype = arguments.request, handler._request
    if dtype is not None and request is None:
        request = unpack(dtype, memoryview(bytes(dtype.itemsize)), cut=False)[0]
    elif dtype is not None and is_plain(dtype):  # Converting it would be timed too.
        request = to_array(dtype, request, "--request")[()]

    def ping(kernel: Kernel[Any], _: int) -> None:
        try:
            kernel.call(name, request)
        except HandlerError as error:
            if arguments.request is None and dtype is not None:
                error.add_note("The request was all zeroes: give another with --request.")
            raise

    return _Subject(actor, ping, {"file": str(file), "handler": name})


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    subject = _of_file(arguments) if arguments.file else _echo(arguments)
    with Runtime(arguments.backend, device=arguments.device) as runtime:
        with progress.step("starting the kernel"):
            kernel = runtime.launch(subject.actor, mode=arguments.mode, blocks=arguments.blocks)
        ping = functools.partial(subject.ping, kernel)
        _after_pauses(ping, _WARM_UP)
        reached = None
        if rate := arguments.rate:
            samples = _at_a_rate(ping, count := arguments.count, rate)
            reached = min(rate, count / ((count - 1) / rate + samples[-1] / 1e9))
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
        **subject.facts,
        "count": arguments.count,
        "rate": arguments.rate,
        "reached_rate": reached,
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
    what = repr(report["handler"]) if "file" in report else f"{report['size']:,} bytes"
    remarks = []
    if (reached := report["reached_rate"]) and reached < 0.95 * report["rate"]:
        remarks.append(f"it kept only {reached:,.0f} a second, so these times are mostly a backlog")
    return "\n".join(
        [
            f"{report['count']:,} round trips of {what} to {report['device']}, "
            f"{report['mode']} mode{rate}, in microseconds",
            "  ".join(f"{name} {value:.2f}" for name, value in report["microseconds"].items()),
            *remarks,
            f"handover {report['handover']}, away for {report['longest_away_us']:.2f} at the most",
            *(
                f"{row['from_us']:9.2f} to {row['to_us']:9.2f} {row['count']:9,} "
                + "#" * -(-_BAR * row["count"] // tallest)
                for row in report["histogram"]
            ),
        ]
    )
