"""Messages a second, hops between kernels, and latency against load. Every reply is checked."""

import asyncio
import collections
import functools
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import ringkernel as rk

from .cases import best, table, with_kernel
from .floors import floor
from .plot import plot_load
from .targets import verdict
from .timing import INPUTS, Case, Pause, Samples, time_doubling

FLOATS = ("f4", 16)
MESSAGES = 1 << 22
HOPS, TASKS, INSTANCES = 20_000, 1000, 1024
LOADS = [10_000, 30_000, 100_000, 200_000, 400_000, 600_000, 800_000, 1_000_000, 1_500_000]

_DOUBLE = "for (int i : ctx.range(16)) reply[i] = 2 * request[i];"
_ADD = "for (int i = 0; i < 16; ++i) reply[i] = state.totals[i] += request[i];"
_SCALE = "for (int i : ctx.range(16)) reply[i] = state.gain * request[i];"
doubler = rk.Actor({"double": rk.Handler(_DOUBLE, request=FLOATS, reply=FLOATS, scope="block")})
spreader = rk.Actor({"double": rk.Handler(_DOUBLE, request=FLOATS, reply=FLOATS, concurrent=True)})
adder = rk.Actor(
    {"add": rk.Handler(_ADD, request=FLOATS, reply=FLOATS)}, state=[("totals", FLOATS)]
)
scaler = rk.Actor(
    {"double": rk.Handler(_SCALE, request=FLOATS, reply=FLOATS, scope="block")},
    state=[("gain", "f4")],
)
player = rk.Actor(
    {"hit": rk.Handler(Path(__file__).with_name("hop.cu"), request=("u4", 16))},
    sends={"ball": ("u4", 16)},
    emits={"out": ("u4", 16)},
)


def rate(count: int, work: Callable[[], Any], check: Callable[[Any], bool], runs: int = 5) -> float:
    """Messages a second, in the median run. One more run comes first, to warm up."""
    seconds = []
    for _ in range(runs + 1):
        began = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - began)
        if not check(result):
            raise AssertionError("a reply was wrong")
    return count / float(np.median(seconds[1:]))


def maps(runtime: rk.Runtime, scale: float) -> dict[str, float]:
    count = int(MESSAGES * scale)
    requests = np.random.default_rng(0).integers(0, 4, (count, 16)).astype("f4")
    doubled, out = 2 * requests, np.empty_like(requests)

    def equals(expected: Any) -> Callable[[Any], bool]:
        def check(replies: Any) -> bool:
            right = np.array_equal(replies, expected)
            np.asarray(replies).fill(-1)  # So that the next run cannot pass on these.
            return right

        return check

    kernel = runtime.launch(spreader)
    mapped = runtime.array(requests, mapped=True), runtime.zeros(requests.shape, mapped=True)
    double = functools.partial(kernel.map, "double")
    rates = {
        "map, concurrent": rate(count, lambda: double(requests, out=out), equals(doubled)),
        "map, concurrent, a new array": rate(count, lambda: double(requests), equals(doubled)),
        "map, mapped buffers": rate(
            count, lambda: double(mapped[0], out=mapped[1]), equals(doubled)
        ),
    }
    kernel.terminate()
    for blocks in (4, 16, 64):
        taken = np.median(floor("mapped_echo", blocks, requests.nbytes, pause=Pause())(4)[1:])
        rates[f"C++ mapped echo, {blocks} blocks"] = count / float(taken) * 1e9

    kernel, few = runtime.launch(adder), count // 8

    def add() -> Any:
        kernel.update({"totals": np.zeros(16)})
        return kernel.map("add", requests[:few], out=out[:few])

    rates["map, stateful"] = rate(few, add, equals(np.cumsum(requests[:few], axis=0)))
    kernel.terminate()
    return rates


def singles(runtime: rk.Runtime, scale: float) -> dict[str, float]:
    kernel, rounds = runtime.launch(doubler), int(400 * scale) + 1
    rows = np.random.default_rng(0).random((500, 16), "f4")
    pairs = [(row, (2 * row).tobytes()) for row in rows]

    def pipelined() -> bool:
        """Each reply is taken once 500 more requests have been sent."""
        submit, right = kernel.submit, True
        pending = collections.deque(submit("double", request) for request, _ in pairs)
        for _ in range(rounds - 1):
            for request, expected in pairs:
                pending.append(submit("double", request))
                if pending.popleft().result().tobytes() != expected:
                    right = False
        return right and [future.result().tobytes() for future in pending] == [e for _, e in pairs]

    async def task(request: Any) -> bool:
        wanted, right = (2 * request).tobytes(), True
        for _ in range(rounds // 8 + 1):
            right &= (await kernel.acall("double", request)).tobytes() == wanted
        return right

    async def tasks() -> bool:
        return all(await asyncio.gather(*(task(rows[n % len(rows)]) for n in range(TASKS))))

    rates = {
        "pipelined submit": rate(rounds * len(rows), pipelined, bool),
        "1,000 asyncio tasks": rate(TASKS * (rounds // 8 + 1), lambda: asyncio.run(tasks()), bool),
    }
    kernel.terminate()
    return rates


def rally(runtime: rk.Runtime, hops: int, divisor: int) -> Case:
    """From a message to one kernel until the other, or the same, emits after so many hops."""

    def measure(count: int) -> Samples:
        players = runtime.launch(player), runtime.launch(player)
        for sender, receiver in (players, players[::-1]):
            runtime.connect(sender, "ball", receiver, "hit")
        samples, ball = np.empty(count, np.int64), np.array([hops, *range(15)], "u4")
        expected, last = np.array([0, *(ball[1:] + hops)], "u4").tobytes(), players[hops % 2]
        for index, gap in enumerate(Pause(20_000).draw(count).tolist()):
            until = time.perf_counter_ns() + gap
            while (began := time.perf_counter_ns()) < until:
                pass
            players[0].send("hit", ball)
            if last.receive(10)[1].tobytes() != expected:
                raise AssertionError("the ball came back changed")
            samples[index] = (time.perf_counter_ns() - began) // divisor
        for kernel in players:
            kernel.terminate()
        return samples

    return measure


def hops(runtime: rk.Runtime, scale: float) -> dict[str, Any]:
    each = {
        "a hop, back and forth": rally(runtime, HOPS, HOPS),
        "C++ one-word hop": floor("device_hop", HOPS, pause=Pause()),
    }
    cold = {f"host to host by way of {n} hops, at rest": rally(runtime, n, 1) for n in (0, 1)}
    return table(each, 20 * scale) | table(cold, 5000 * scale)


def instances(runtime: rk.Runtime, scale: float) -> dict[str, Any]:
    def measure(kernel: rk.Kernel, count: int) -> Samples:
        order = np.random.default_rng(0).permutation(INSTANCES).tolist()
        indices = itertools.cycle(order).__next__

        def to_any(handler: str, request: Any) -> Any:
            return kernel[indices()].call(handler, request)

        return time_doubling(to_any if kernel.instances > 1 else kernel.call, 16, count, Pause())

    cases = {
        name: with_kernel(runtime, scaler, measure, instances=count, state={"gain": 2})
        for name, count in (("a lone kernel", 1), ("one of 1,024 instances", INSTANCES))
    }
    return table(cases, 100_000 * scale)


def open_loop(kernel: rk.Kernel, load: int, seconds: float) -> Samples:
    """Each latency runs from when its message was due, however late it could be sent."""
    rows = np.random.default_rng(0).random((INPUTS, 16), "f4")
    pairs = [(row, (2 * row).tobytes()) for row in rows]
    count, now = int(load * seconds), time.perf_counter_ns
    gaps = np.random.default_rng(load).exponential(1e9 / load, count)
    samples, sent = np.empty(count, np.int64), 0
    capacity, submit = kernel.capacity, kernel.submit
    record, pending = samples.data, collections.deque[Any]()
    due = (np.cumsum(gaps).astype(np.int64) + now() + 20_000_000).data
    for done in range(count):
        while not (pending and pending[0].done()):
            while sent < count and len(pending) < capacity and now() >= due[sent]:
                pending.append(submit("double", pairs[sent % INPUTS][0]))
                sent += 1
        if pending.popleft().result().tobytes() != pairs[done % INPUTS][1]:
            raise AssertionError(f"message {done} got a wrong reply")
        record[done] = now() - due[done]
    return samples


def run(scale: float, out: Path) -> dict[str, Any]:
    with rk.Runtime("cuda") as runtime:
        device = runtime._backend.describe()
        print(device["name"])
        rates = maps(runtime, scale) | singles(runtime, scale)
        for name, value in rates.items():
            print(f"  {name:52} {value / 1e6:9.3f} million a second")
        rows = hops(runtime, scale) | instances(runtime, scale)
        kernel = runtime.launch(doubler)
        loads = {load: open_loop(kernel, load, 0.5 * scale) for load in LOADS}

    ceiling = max(value for name, value in rates.items() if name.startswith("C++"))
    hop, instance = (
        best(rows, "a hop") / best(rows, "C++"),
        best(rows, "one of") / best(rows, "a lone"),
    )
    verdict("map, concurrent, millions", rates["map, concurrent"] / 1e6, at_least=50)
    verdict("mapped, share of the echo", rates["map, mapped buffers"] / ceiling, at_least=0.6)
    verdict("map, stateful, millions", rates["map, stateful"] / 1e6, at_least=3)
    verdict("pipelined submit, millions", rates["pipelined submit"] / 1e6, at_least=1.5)
    verdict("asyncio, thousands", rates["1,000 asyncio tasks"] / 1e3, at_least=150)
    verdict("a hop, over the one-word hop", hop, at_most=5)
    verdict("an instance, over a lone kernel", instance, at_most=1.5)
    curve = {
        load: np.round(np.percentile(samples, [50, 99, 99.9]) / 1e3, 1).tolist()
        for load, samples in loads.items()
    }
    print("p50, p99 and p99.9 in µs, by offered load:", curve)
    plot_load(curve, device["name"], out / "load.png")
    return {"device": device, "rates": rates, "rows": rows, "load": curve}
