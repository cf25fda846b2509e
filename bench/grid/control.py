"""A control loop at 1 kHz, whose matrix another thread replaces every second."""

import ctypes
import functools
import gc
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import ringkernel as rk

from ..targets import verdict

ROWS, COLUMNS = 2000, 5000
PERIOD_NS, SECONDS = 1_000_000, 20

# The loop spins on this between two ticks. It lets go of the GIL, and unlike a sleep is punctual.
_yield = ctypes.CDLL(None).sched_yield

controller = rk.Actor(
    {
        "step": rk.Handler(
            Path(__file__).with_name("control.cu"),
            request=("f4", COLUMNS),
            reply=("f4", ROWS),
            scope="grid",
        )
    },
    state=[("matrix", "f4", (ROWS, COLUMNS)), ("integral", "f4", ROWS)],
)


@functools.cache
def problem() -> tuple[Any, Any, Any]:
    """Two matrices, some inputs, and their products. All are small whole numbers, and so exact."""
    draw = np.random.default_rng(0)
    matrices = draw.integers(-1, 2, (2, ROWS, COLUMNS)).astype("f4")
    inputs = draw.integers(-1, 2, (7, COLUMNS)).astype("f4")
    return matrices, inputs, inputs @ matrices.transpose(0, 2, 1)


def paced(step: Callable[[Any], Any], replace: Callable[[Any], Any], ticks: int) -> dict[str, Any]:
    matrices, inputs, products = problem()
    stop, now = threading.Event(), time.perf_counter_ns
    replace(matrices[0])
    integral = step(np.zeros(COLUMNS, "f4"))

    updates: list[list[int]] = []

    def keep_replacing() -> int:
        count = 0
        while not stop.wait(1):
            count += 1
            updates.append([now(), 0])
            replace(matrices[count % 2])
            updates[-1][1] = now()
        return count

    late, taken = np.empty((2, ticks), np.int64)
    current = changes = 0
    with ThreadPoolExecutor(1) as pool:
        replaced, first = pool.submit(keep_replacing), now() + PERIOD_NS
        try:
            for tick in range(ticks):
                due, which = first + tick * PERIOD_NS, tick % len(inputs)
                x, expected = inputs[which], [(integral + p[which]).tobytes() for p in products]
                while (began := now()) < due:
                    _yield()
                integral = step(x)
                used = expected.index(integral.tobytes())  # Raises for a mixture of the two.
                late[tick], taken[tick] = began - due, now() - began
                current, changes = used, changes + (used != current)
        finally:
            stop.set()
    if replaced.result() - changes not in (0, 1):
        raise AssertionError(f"{replaced.result()} matrices were sent, and {changes} seen")
    missed = first + PERIOD_NS * np.flatnonzero(late + taken > PERIOD_NS)
    p50, p999, longest = np.round(np.percentile(taken, [50, 99.9, 100]) / 1e3, 1).tolist()
    return {
        "p50": p50,
        "p99.9": p999,
        "max": longest,
        "calls_over_a_period": int((taken > PERIOD_NS).sum()),
        "deadlines_missed": len(missed),
        "missed_in_updates": sum(
            any(a - PERIOD_NS < t < b for a, b in updates) for t in missed.tolist()
        ),
        "update_ms": round(max((b - a for a, b in updates), default=0) / 1e6, 1),
        "latest_start": round(int(late.max()) / 1e3, 1),
        "matrices": changes,
    }


def ours(runtime: rk.Runtime, ticks: int) -> dict[str, Any]:
    kernel = runtime.launch(controller, threads=512)
    try:
        step = functools.partial(kernel.call, "step")
        return paced(step, lambda matrix: kernel.update({"matrix": matrix}), ticks)
    finally:
        kernel.terminate()


def with_cublas(ticks: int) -> dict[str, Any]:
    import torch

    pinned = torch.zeros(COLUMNS).pin_memory(), torch.zeros(ROWS).pin_memory()
    request, reply = (tensor.numpy() for tensor in pinned)
    x, integral = (tensor.cuda() for tensor in pinned)
    matrix, staged = torch.zeros(2, ROWS, COLUMNS, device="cuda")
    graph, main, side = torch.cuda.CUDAGraph(), torch.cuda.current_stream(), torch.cuda.Stream()
    integral.addmv_(matrix, x)
    with torch.cuda.graph(graph):
        x.copy_(pinned[0], non_blocking=True)
        pinned[1].copy_(integral.addmv_(matrix, x), non_blocking=True)

    def step(values: Any) -> Any:
        request[:] = values
        graph.replay()
        main.synchronize()
        return reply.copy()

    def replace(values: Any) -> None:
        with torch.cuda.stream(side):
            staged.copy_(torch.from_numpy(values))
        side.synchronize()
        matrix.copy_(staged)

    return paced(step, replace, ticks)


def run(runtime: rk.Runtime, scale: float) -> dict[str, Any]:
    """A 2,000 × 5,000 matrix times a vector, and an integrator, at 1 kHz; times in µs"""
    ticks = int(SECONDS * 1e9 / PERIOD_NS * scale)
    gc.collect()  # A full collection, with PyTorch loaded, takes a hundred periods.
    gc.freeze()
    rows = {"ringkernel": ours(runtime, ticks), "cuBLAS in a graph": with_cublas(ticks)}
    for name, row in rows.items():
        print(f"  {name:20}{row}")
    ratio = rows["ringkernel"]["p50"] / rows["cuBLAS in a graph"]["p50"]
    verdict("the control loop, p50 over cuBLAS's", ratio, at_most=1)
    verdict("the control loop, deadlines missed", rows["ringkernel"]["deadlines_missed"], at_most=0)
    return {"rows": rows, "ratio": ratio}
