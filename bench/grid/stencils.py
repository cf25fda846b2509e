"""A small wave, which is bound by latency, and a large diffusion, which is bound by bandwidth.

Each timed run starts from the same field, and its whole result is checked after the clock stops.
"""

import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import ringkernel as rk

from ..cases import best, table, timed, with_kernel
from ..targets import verdict
from ..timing import Case, Samples

WAVE_STEPS, HEAT_STEPS = 1000, 100
WAVE = rk.Stencil(
    "2 * u(0, 0) - previous + 0.25f * (u(-1, 0) + u(1, 0) + u(0, -1) + u(0, 1) - 4 * u(0, 0))",
    shape=(512, 512),
)
HEAT = rk.Stencil(
    "0.25f * u(0, 0, 0) + 0.125f * (u(-1, 0, 0) + u(1, 0, 0) + u(0, -1, 0) + u(0, 1, 0)"
    " + u(0, 0, -1) + u(0, 0, 1))",
    shape=(256, 256, 256),
)


def _around(field: Any) -> Any:
    """The sum of each cell's nearest neighbours, with zeroes outside."""
    import torch

    padded, inside = torch.nn.functional.pad(field, (1, 1) * field.ndim), slice(1, -1)
    shifts = itertools.product((1, -1), range(field.ndim))
    return sum(padded.roll(by, axis)[(inside,) * field.ndim] for by, axis in shifts)


def _checked(
    reset: Callable[[], Any],
    step: Callable[[], Any],
    read: Callable[[], Any],
    expected: Any,
    n: int,
) -> Samples:
    def once() -> Samples:
        reset()
        sample = timed(step, None, 1)
        if (error := float((read().cpu() - expected).abs().max())) > 1e-3:
            raise AssertionError(f"the field is wrong by {error}")
        return sample

    return np.concatenate([once() for _ in range(n)])


def ours(
    runtime: rk.Runtime, stencil: rk.Stencil, steps: int, start: Any, expected: Any, **options: Any
) -> Case:
    result = start.clone()

    def measure(kernel: rk.Kernel, count: int) -> Samples:
        def step() -> None:
            kernel.call("step", steps)

        def read() -> Any:
            kernel.call("read", result)
            return result

        return _checked(lambda: kernel.call("write", start), step, read, expected, count)

    return with_kernel(runtime, stencil, measure, **options)


def wave_problem() -> tuple[Any, Any]:
    import torch

    start = torch.rand(WAVE.shape, device="cuda") - 0.5
    field = previous = start.double()
    for _ in range(WAVE_STEPS):
        field, previous = 2 * field - previous + 0.25 * (_around(field) - 4 * field), field
    return start, field.float().cpu()


def wave(runtime: rk.Runtime, scale: float) -> dict[str, Any]:
    """1,000 steps of a 512 × 512 wave"""
    import cupy
    import torch

    start, expected = wave_problem()
    levels = torch.stack([start, start])
    module = cupy.RawModule(code=(Path(__file__).with_name("wave.cu")).read_text())
    stream, pointers = cupy.cuda.Stream(non_blocking=True), [cupy.asarray(each) for each in levels]

    def reset() -> None:
        levels[:] = start
        torch.cuda.synchronize()

    def replay(graph: Any) -> None:
        graph.launch(stream)
        stream.synchronize()

    cases = {"ringkernel": ours(runtime, WAVE, WAVE_STEPS, start, expected)}
    shapes = [(32, 4), (32, 8), (64, 8), (128, 2), (128, 4), (128, 8)]
    for (name, wide), (bx, by) in itertools.product([("by_cell", 1), ("by_four", 4)], shapes):
        function, grid = module.get_function(name), (512 // wide // bx, 512 // by)
        stream.begin_capture()
        for step in range(WAVE_STEPS):
            function(grid, (bx, by), (pointers[step % 2], pointers[1 - step % 2]), stream=stream)
        run = functools.partial(replay, stream.end_capture())
        cases[f"graph of {name}, blocks of {bx} × {by}"] = functools.partial(
            _checked, reset, run, lambda: levels[0], expected
        )
    rows = table(cases, 30 * scale, rounds=3)
    speed_up = best(rows, "graph") / rows["ringkernel"]["p50"]
    return {
        "rows": rows,
        "speed_up": verdict("the wave, speed-up over the best", speed_up, at_least=1.5),
    }


def heat_problem() -> tuple[Any, Any]:
    import torch

    field = start = 100 * torch.rand(HEAT.shape, device="cuda")
    for _ in range(HEAT_STEPS):
        field = 0.25 * field + 0.125 * _around(field)
    return start, field.cpu()


def heat(runtime: rk.Runtime, scale: float) -> dict[str, Any]:
    """100 steps of a 256³ seven-point stencil, and copies of as many bytes"""
    import torch

    start, expected = heat_problem()

    def copying(fields: int) -> Case:
        pair = torch.zeros(2, fields, *HEAT.shape, device="cuda")

        def copy() -> None:
            for turn in range(HEAT_STEPS // fields):
                pair[turn % 2].copy_(pair[1 - turn % 2])
            torch.cuda.synchronize()

        return functools.partial(timed, copy, None)

    cases = {"ringkernel": ours(runtime, HEAT, HEAT_STEPS, start, expected)}
    cases |= {f"copy, {64 * fields:,} MiB at a time": copying(fields) for fields in (1, 20)}
    rows = table(cases, 15 * scale, rounds=3)
    moved = 2 * start.nbytes * HEAT_STEPS
    rates = {"stencil": moved / best(rows, "ring") / 1e3, "copy": moved / best(rows, "copy") / 1e3}
    print("  GB/s, read and written:", {name: round(rate) for name, rate in rates.items()})
    share = verdict(
        "the stencil, share of the copy's bandwidth", rates["stencil"] / rates["copy"], at_least=0.7
    )
    return {"rows": rows, "gb_per_s": rates, "share": share}
