"""Checked messages of mixed sizes from several threads, amid every other disturbance."""

import collections
import contextlib
import itertools
import os
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from operator import methodcaller
from pathlib import Path
from typing import Any

import numpy as np

import ringkernel as rk

from .latency import doubler

MESSAGES = 100_000_000
LAUNCHES = 10_000
SENDERS = 4
BATCH = 5000
SHORT, LONG = 28, 20_000  # Words.
FLAT_MIB = 32
REPORT_SECONDS = 20

_TYPES = {"short": rk.Vector("u4", SHORT), "long": rk.Vector("u4", LONG)}
_BODY = Path(__file__).with_name("soak.cu")
actor = rk.Actor(
    {name: rk.Handler(_BODY, request=t, reply=t, scope="block") for name, t in _TYPES.items()},
    state=[("counts", "u4", 8)],
)


def send_and_check(kernel: rk.Kernel, sender: int, batches: int, batch: int) -> None:
    draw = np.random.default_rng(sender)
    limits = draw.choice([SHORT, 100, 2000, LONG], batch, p=[0.98, 0.015, 0.004, 0.001])
    lengths = draw.integers(1, limits + 1)
    starts = np.cumsum(lengths) - lengths
    words = draw.integers(0, 2**32, lengths.sum(), "u4")
    requests = np.split(words, starts[1:])
    handlers = ["short" if length <= SHORT else "long" for length in lengths]
    before = np.repeat(np.arange(batch, dtype="u4"), lengths)
    for number in range(batches):
        words += draw.integers(2**32, dtype="u4")
        words[starts] = sender
        # A few go one at a time, which takes other slots and another kind of poll.
        few = int(draw.integers(batch // 50 + 1))
        replies = list(map(kernel.call, handlers[:few], requests[:few]))
        futures = list(map(kernel.submit, handlers[few:], requests[few:]))
        replies += map(methodcaller("result"), futures)
        if b"".join(replies) != (3 * words + before).tobytes():
            raise AssertionError(f"sender {sender} got a wrong reply in batch {number}")
        before += np.uint32(batch)
        if draw.random() < 0.1:
            time.sleep(draw.uniform(0, 0.005))


def disturb(runtime: rk.Runtime, kernel: rk.Kernel, stop: threading.Event) -> dict[str, int]:
    def deactivate() -> None:
        kernel.deactivate()
        time.sleep(random.uniform(0, 0.003))
        kernel.activate()

    def use_pytorch() -> None:
        import torch

        ones = torch.ones(1024, 1024, device="cuda")
        assert (ones @ ones).min().item() == 1024
        del ones
        torch.cuda.synchronize()
        torch.cuda.empty_cache()

    disturbances: list[Callable[[], Any]] = [
        deactivate,
        kernel.snapshot,
        *([use_pytorch] * (runtime.backend == "cuda")),
    ]
    counts: collections.Counter[str] = collections.Counter()
    while True:
        for disturbance in disturbances:
            disturbance()
            counts[disturbance.__name__] += 1
        if stop.wait(random.uniform(0, 0.3)):
            return dict(counts)


def footprint(runtime: rk.Runtime) -> dict[str, float]:
    figures = {}
    if runtime.backend == "cuda":
        import torch

        free, total = torch.cuda.mem_get_info()
        figures["device_mib"] = round((total - free) / 2**20, 1)
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return figures | {
        "host_mib": round(pages * os.sysconf("SC_PAGE_SIZE") / 2**20, 1),
        "files": len(os.listdir("/proc/self/fd")),
        "threads": len(os.listdir("/proc/self/task")),
    }


def require_flat(before: dict[str, float], after: dict[str, float]) -> None:
    print(f"  before {before}\n  after  {after}")
    for name in before:
        if after[name] - before[name] > (FLAT_MIB if name.endswith("mib") else 2):
            raise AssertionError(f"{name} grew from {before[name]} to {after[name]}")


def soak(runtime: rk.Runtime, messages: int) -> dict[str, Any]:
    batch = min(BATCH, messages // SENDERS // 10 + 1)
    batches = -(-messages // (SENDERS * batch))
    kernel, stop = runtime.launch(actor, lease=0.001, idle=0.0005, threads=64), threading.Event()
    # One round first, so that what PyTorch loads on first use does not count as growth.
    stop.set()
    disturb(runtime, kernel, stop)
    stop.clear()
    began = time.perf_counter()
    with ThreadPoolExecutor(SENDERS + 1) as pool:
        disturbed = pool.submit(disturb, runtime, kernel, stop)
        senders = [pool.submit(send_and_check, kernel, n, batches, batch) for n in range(SENDERS)]
        try:
            # The allocators have warmed up by a fifth of the way.
            while kernel.status().handled < messages / 5 and not any(s.done() for s in senders):
                time.sleep(0.05)
            before = footprint(runtime)
            while wait(senders, REPORT_SECONDS).not_done:
                print(f"  after {time.perf_counter() - began:.0f} s: {kernel!r}", flush=True)
            for sender in senders:
                sender.result()
            after = footprint(runtime)
        finally:
            stop.set()
    status, seconds = kernel.status(), round(time.perf_counter() - began, 1)
    assert kernel.snapshot()["counts"][:SENDERS].tolist() == [batches * batch] * SENDERS
    assert (status.handled, status.failed) == (SENDERS * batches * batch, 0)
    kernel.terminate()
    report = {"messages": status.handled, "seconds": seconds, "launches": status.launches}
    print("every reply was right:", report | disturbed.result())
    require_flat(before, after)
    return report | disturbed.result() | {"before": before, "after": after}


def churn(runtime: rk.Runtime, launches: int) -> dict[str, Any]:
    # The second has a variable, which each launch has to set afresh.
    plain, request = doubler(16), np.ones(16, "f4")
    definitions = plain, rk.Actor(plain.handlers, preamble="__device__ int variable;")

    def footprint_after(turns: int) -> dict[str, float]:
        for turn in range(turns):
            kernel = runtime.launch(definitions[turn % 2])
            assert (kernel.call("double", request) == 2).all()
            kernel.terminate()
        time.sleep(0.1)  # For the last kernel's threads to end.
        return footprint(runtime)

    before, after = footprint_after(10), footprint_after(launches)
    print(f"{launches:,} launches and terminations:")
    require_flat(before, after)
    return {"launches": launches, "before": before, "after": after}


def fault(runtime: rk.Runtime) -> dict[str, Any]:
    """From sending a message that uses an illegal address to an error. CUDA is dead afterwards."""
    poke = rk.Handler("*(volatile int*)request = 1;", request="u8")
    kernel = runtime.launch(rk.Actor({"poke": poke, "nothing": rk.Handler("")}))
    kernel.call("nothing")
    began, answered = time.perf_counter(), 0
    with contextlib.suppress(rk.DeviceFaultError):
        # A store does not wait for its outcome, so its own message may still be answered.
        for request in itertools.chain([("poke", 8)], itertools.repeat(("nothing", None), 10**6)):
            kernel.call(*request, timeout=30)
            answered += 1
        raise AssertionError("the illegal address was never reported")
    taken = round((time.perf_counter() - began) * 1e3, 1)
    print(f"an illegal address was reported after {taken} ms and {answered} replies")
    return {"ms": taken, "replies": answered}


def run(scale: float, out: Path) -> dict[str, Any]:
    with rk.Runtime() as runtime:
        device = runtime._backend.describe()["name"]
        print(device)
        return {
            "device": device,
            "soak": soak(runtime, int(MESSAGES * scale)),
            "churn": churn(runtime, int(LAUNCHES * scale) + 1),
            "fault": fault(runtime),
        }
