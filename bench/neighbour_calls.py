"""What other GPU libraries do in a real program, each of which a plain persistent kernel blocks.

Run as a module, this is one process of `python -m bench neighbours`: it makes each call once,
beside some kernels, and prints the times as JSON.
"""

import ctypes
import itertools
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ringkernel as rk

from .fresh import await_turn

Call = tuple[str, Callable[[], Any]]

# Counts its messages, and keeps the longest time between two leases by the GPU's clock.
witness = rk.Actor(
    state=[("count", "u8"), ("left_at", "u8"), ("longest", "u8")],
    resume="""
        if (ctx.leader() && state.left_at)
          state.longest = max(state.longest, rk::clock_ns() - state.left_at);
    """,
    suspend="if (ctx.leader()) state.left_at = rk::clock_ns();",
    handlers={
        "count": rk.Handler("reply = ++state.count;", reply="u8"),
        "longest": rk.Handler("reply = state.longest; state.longest = 0;", reply="u8"),
    },
)


def neighbour_calls() -> Iterator[Call]:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import cupy
    import jax
    import torch

    x = torch.rand(1 << 16, device="cuda")
    big = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    (big @ big).sum().item()
    streams = [torch.cuda.Stream() for _ in range(32)]
    runtime, holding_the_gil = cupy.cuda.runtime, ctypes.PyDLL("libcuda.so.1")

    def free_device_memory() -> None:
        torch.empty(1 << 26, device="cuda")
        torch.cuda.empty_cache()

    def load_module() -> None:
        source = f'extern "C" __global__ void k(long* p) {{ *p = {time.time_ns()}; }}'
        cupy.RawKernel(source, "k").compile()

    def capture_graph() -> None:
        graph, total = torch.cuda.CUDAGraph(), torch.zeros(4, device="cuda")
        with torch.cuda.graph(graph):
            total += 1
            time.sleep(0.03)  # Long enough for leases to be renewed during the capture.
            total += 2
        graph.replay()
        assert total.tolist() == [3] * 4

    def use_many_streams() -> None:
        for stream in streams:
            with torch.cuda.stream(stream):
                x.add_(1)
            stream.synchronize()

    def multiply() -> None:
        for _ in range(50):
            big @ big
        torch.cuda.current_stream().synchronize()

    def from_another_thread() -> None:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: (x.erf().sum().item(), torch.cuda.synchronize())).result()

    def synchronise_holding_the_gil() -> None:
        assert holding_the_gil.cuCtxSynchronize() == 0

    def of_jax() -> Iterator[Call]:
        """It starts last. Beside it a capture fails every 5 s or so, with or without kernels."""
        y = jax.numpy.ones(1000).block_until_ready()
        yield "JAX: first use of a function", lambda: float(jax.jit(lambda v: (v * v).sum())(y))

    calls: dict[str, Callable[[], Any]] = {
        "nothing, for 0.2 s": lambda: time.sleep(0.2),
        "PyTorch: first use of an op": lambda: x.cumsum(0).sum().item(),
        "PyTorch: synchronize": torch.cuda.synchronize,
        "PyTorch: empty_cache": free_device_memory,
        "PyTorch: capture a graph": capture_graph,
        "PyTorch: work on 32 streams": use_many_streams,
        "PyTorch: 50 products of 8192² bfloat16": multiply,
        "PyTorch: new op from another thread": from_another_thread,
        "CuPy: first use of an op": lambda: float(cupy.arange(1000.0).sum()),
        "CuPy: load a module": load_module,
        "CuPy: free device memory": lambda: runtime.free(runtime.malloc(1 << 24)),
        "CuPy: free pinned memory": lambda: runtime.freeHost(runtime.hostAlloc(1 << 20, 0)),
        "driver: synchronise with the GIL held": synchronise_holding_the_gil,
    }
    return itertools.chain(calls.items(), of_jax())


def measure(calls: Iterator[Call], count: int, busy: bool) -> dict[str, Any]:
    """For each call: its milliseconds, and the longest that a busy kernel was away meanwhile."""
    results, stop = {}, threading.Event()
    with rk.Runtime("cuda") as runtime, ThreadPoolExecutor(1) as pool:
        kernels = [runtime.launch(witness) for _ in range(count)]

        def traffic() -> None:
            turn = 0
            while busy and not stop.wait(0.0002):
                turn += 1
                assert [kernel.call("count") for kernel in kernels] == [turn] * count

        def longest_away_ms() -> float:
            return float(max((kernel.call("longest") for kernel in kernels), default=0)) / 1e6

        checked = pool.submit(traffic)
        try:
            for name, call in calls:
                longest_away_ms()  # An idle kernel is resident again, for its default 0.1 s.
                began = time.perf_counter()
                call()
                results[name] = {"ms": round((time.perf_counter() - began) * 1e3, 1)}
                if busy:
                    results[name]["away_ms"] = round(longest_away_ms(), 3)
        finally:
            stop.set()
        checked.result()
    return results


if __name__ == "__main__":
    prepared = neighbour_calls()
    await_turn()
    print(json.dumps(measure(prepared, int(sys.argv[1]), sys.argv[2] == "busy")))
