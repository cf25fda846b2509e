"""Short messages through the whole grid."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import ringkernel as rk

from ..cases import best, rehoused, table, timed, with_kernel
from ..floors import floor
from ..targets import verdict
from ..timing import Case, Pause, Samples

FLOATS = 1_000_000
_VALUES = rk.Tensor("f4", 1, readonly=True)


def calling(handler: str, request: Any, expected: Any) -> Callable[[rk.Kernel, int], Samples]:
    return lambda kernel, n: timed(functools.partial(kernel.call, handler, request), expected, n)


def empty(runtime: rk.Runtime, scale: float) -> dict[str, Any]:
    """An empty call of grid scope"""
    actor = rk.Actor({"nothing": rk.Handler("", scope="grid")})
    sizes = runtime._backend.limits.grid_blocks, runtime._backend.multiprocessors
    cases = {
        "ringkernel": rehoused(runtime, with_kernel(runtime, actor, calling("nothing", None, None)))
    }
    for blocks in sizes:
        cases[f"C++ whole grid, {blocks} blocks"] = floor("whole_grid", blocks, 0, pause=Pause())
    cases["C++ whole grid, demoting its line"] = floor("whole_grid", sizes[0], 1, pause=Pause())
    rows = table(cases, 100_000 * scale, rounds=20)
    ratio = rows["ringkernel"]["p50"] / best(rows, "C++")
    return {"rows": rows, "ratio": verdict("an empty call, over the floor", ratio, at_most=1.45)}


def summer(*, in_state: bool, **options: Any) -> rk.Actor:
    request = None if in_state else _VALUES
    return rk.Actor(
        {
            "sum": rk.Handler(
                Path(__file__).with_name("sum.cu"), request=request, reply="f4", scope="grid"
            )
        },
        state=[("values", _VALUES)] if in_state else None,
        defines={"VALUES": "state.values" if in_state else "request"},
        **options,
    )


def total(runtime: rk.Runtime, scale: float) -> dict[str, Any]:
    """The sum of a million floats on the device, with the answer on the host"""
    import torch

    # Small whole numbers, so that every order of adding gives the same float.
    values = np.random.default_rng(0).integers(0, 8, FLOATS).astype("f4")
    expected, tensor = float(values.sum(dtype="f8")), torch.from_numpy(values).cuda()
    in_request = functools.partial(with_kernel, runtime, summer(in_state=False))
    cases: dict[str, Case] = {
        # A graph has the array's address built in, as this has.
        "ringkernel": with_kernel(
            runtime, summer(in_state=True), calling("sum", None, expected), state={"values": tensor}
        ),
        "ringkernel, a buffer in the request": in_request(
            calling("sum", runtime.array(values), expected)
        ),
        "ringkernel, a PyTorch tensor in the request": in_request(calling("sum", tensor, expected)),
    }
    cases = {name: rehoused(runtime, case) for name, case in cases.items()}
    for name, call in _peers(runtime, tensor).items():
        cases[name] = functools.partial(timed, call, expected)
    rows = table(cases, 10_000 * scale, rounds=20)
    speed_up = best(rows, "PyTorch", "CuPy") / rows["ringkernel"]["p50"]
    return {
        "rows": rows,
        "speed_up": verdict("the sum, speed-up over the best", speed_up, at_least=2),
    }


def _peers(runtime: rk.Runtime, tensor: Any) -> dict[str, Callable[[], Any]]:
    import cupy
    import torch

    # The graphs write their answer straight to mapped memory, which saves them a copy.
    mapped, array = runtime.zeros(1, mapped=True), cupy.from_dlpack(tensor)
    answer = np.asarray(mapped).data

    def spinning(start: Callable[[], Any]) -> Callable[[], float]:
        def call() -> float:
            answer[0] = -1.0  # type: ignore[call-overload]
            start()
            while answer[0] < 0:
                pass
            return answer[0]

        return call

    torch_out, torch_graph = torch.from_dlpack(mapped)[0], torch.cuda.CUDAGraph()
    torch.sum(tensor, 0, out=torch_out)
    with torch.cuda.graph(torch_graph):
        torch.sum(tensor, 0, out=torch_out)

    # CuPy sums with CUB only if it allocates the result itself.
    stream, cupy_out = cupy.cuda.Stream(non_blocking=True), cupy.from_dlpack(mapped)
    with stream:
        cupy.positive(array.sum(), out=cupy_out[0, ...])
        stream.begin_capture()
        cupy.positive(array.sum(), out=cupy_out[0, ...])
        cupy_graph = stream.end_capture()
    torch.cuda.synchronize()
    return {
        "PyTorch eager": lambda: tensor.sum().item(),
        "PyTorch graph, spinning": spinning(torch_graph.replay),
        "CuPy eager": lambda: array.sum().item(),
        "CuPy graph, spinning": spinning(functools.partial(cupy_graph.launch, stream)),
    }
