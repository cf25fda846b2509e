"""Each op against PyTorch, from Python until the host knows that it is done.

Outputs stay on the GPU. They are reset before a turn's last call, and checked against PyTorch's.
"""

import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import ringkernel as rk

from .ops_cases import LARGE, SMALL, Problem
from .targets import verdict
from .timing import Case, Pause, Samples, in_rounds, summarise

GROWTH_STEPS = 7


def measure(problem: Problem, outputs: list[Any], call: Callable[[], Any], count: int) -> Samples:
    samples, now = np.empty(count, np.int64), time.perf_counter_ns
    call()
    for index, gap in enumerate(Pause().draw(count).data):
        if index == count - 1:
            problem.reset(outputs)
        until = now() + gap
        while now() < until:
            pass
        began = now()
        call()
        samples[index] = now() - began
    problem.check(outputs)
    return samples


def peers(problem: Problem, *, with_graph: bool) -> dict[str, Case]:
    wait = torch.cuda.current_stream().synchronize

    def turn(start: Callable[[], Any], count: int) -> Samples:
        def call() -> None:
            start()
            wait()

        return measure(problem, [], call, count)

    cases: dict[str, Case] = {}
    for name, run in problem.by_pytorch.items():
        cases[f"PyTorch eager{name}"] = functools.partial(turn, run)
        if with_graph:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                run()
            cases[f"PyTorch graph{name}"] = functools.partial(turn, graph.replay)
    return cases


def as_message(
    kernel: rk.Kernel, problem: Problem, arrays: list[Any], *, afresh: bool = False
) -> Case:
    outputs = [torch.from_dlpack(array) for array in arrays[len(problem.inputs) :]]
    describe, send = problem.describe, kernel.call
    call = (
        (lambda: send("run", describe(*arrays)))
        if afresh
        else functools.partial(send, "run", describe(*arrays))
    )

    def turn(count: int) -> Samples:
        kernel.activate()
        try:
            return measure(problem, outputs, call, count)
        finally:
            kernel.deactivate()

    return turn


def medians(cases: dict[str, Case], count: float, rounds: int) -> dict[str, float]:
    samples = in_rounds({name: (case, int(count)) for name, case in cases.items()}, rounds)
    return {name: summarise(values)["p50"] for name, values in samples.items()}


def sweep(runtime: rk.Runtime, workers: dict[str, rk.Kernel], name: str, scale: float) -> Any:
    """Grows the input until PyTorch is faster than each worker.

    The op is on buffers and is made once, as a graph is, unless a column says otherwise.
    """
    (make, first, growth), rows, winning = SMALL[name], {}, dict(workers)
    for size in (first * growth**step for step in range(GROWTH_STEPS)):
        problem = make(size)
        buffers = [runtime.array(tensor.cpu().numpy()) for tensor in problem.arrays]
        cases = peers(problem, with_graph=True)
        cases |= {label: as_message(kernel, problem, buffers) for label, kernel in winning.items()}
        if size == first:
            cases["made afresh"] = as_message(workers["1 block"], problem, buffers, afresh=True)
            cases["on tensors"] = as_message(workers["1 block"], problem, problem.arrays)
        row = rows[size] = medians(cases, (1000 if size == first else 100) * scale, 2)
        print(f"  {name} {size:,}: {row}")
        peer, eager = (
            min(row[k] for k in row if k.startswith(s)) for s in ("PyTorch", "PyTorch e")
        )
        if size == first:
            own = min(row[label] for label in workers)
            verdict(f"{name}, 1 block's speed-up over eager", eager / row["1 block"], at_least=1.5)
            verdict(f"{name}, the better one's over a graph", peer / own, at_least=1.5)
        if not (winning := {label: k for label, k in winning.items() if row[label] < peer}):
            break
    return rows


def small(runtime: rk.Runtime, scale: float) -> dict[str, Any]:
    blocks = {"1 block": 1, "the grid": runtime._backend.limits.grid_blocks}
    workers = {
        k: runtime.launch(rk.ops.Worker(), blocks=n, active=False) for k, n in blocks.items()
    }
    return {name: sweep(runtime, workers, name, scale) for name in SMALL}


def large(runtime: rk.Runtime, scale: float) -> dict[str, Any]:
    results = {}
    for name, (make, target) in LARGE.items():
        problem = make()
        op, cases = problem.describe(*problem.arrays), peers(problem, with_graph=False)
        for label in ["own", *["cuBLAS"] * name.startswith(("gemm", "gemv", "ger"))]:
            call = functools.partial(rk.ops.launch, runtime, op, cublas=label == "cuBLAS")
            cases[label] = functools.partial(measure, problem, problem.outputs, call)
        row = results[name] = medians(cases, 30 * scale, 2)
        print(f"  {name}: {row}")
        if target:
            verdict(
                f"{name}, of PyTorch's speed", row["PyTorch eager"] / row["own"], at_least=target
            )
    return results


def run(scale: float, out: Path) -> dict[str, Any]:
    torch.manual_seed(0)
    with rk.Runtime("cuda") as runtime:
        device = runtime._backend.describe()
        print(f"{device['name']}, p50 in µs")
        return {"device": device, "large": large(runtime, scale), "small": small(runtime, scale)}
