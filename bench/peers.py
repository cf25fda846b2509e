"""What a Python user does today to have the GPU double 16 floats, from NumPy to NumPy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

Call: TypeAlias = Callable[[str, Any], Any]

FLOATS = 16


def peers() -> dict[str, Call]:
    import cupy
    import torch

    pinned = torch.zeros(FLOATS).pin_memory(), torch.zeros(FLOATS).pin_memory()
    request, reply = (tensor.numpy() for tensor in pinned)
    words = reply.data

    def synchronising(start: Callable[[], Any], stream: Any) -> Call:
        def call(_: str, x: Any) -> Any:
            request[:] = x
            start()
            stream.synchronize()
            return reply.copy()

        return call

    def spinning(start: Callable[..., Any], *arguments: Any) -> Call:
        def call(_: str, x: Any) -> Any:
            request[:] = x
            words[-1] = -1.0  # The requests are not negative.
            start(*arguments)
            while words[-1] < 0:
                pass
            return reply.copy()

        return call

    on_gpu, torch_graph = torch.empty(FLOATS, device="cuda"), torch.cuda.CUDAGraph()
    on_gpu.mul_(2)
    with torch.cuda.graph(torch_graph):
        pinned[1].copy_(on_gpu.copy_(pinned[0], non_blocking=True).mul_(2), non_blocking=True)

    raw = cupy.RawKernel(Path(__file__).with_name("double.cu").read_text(), "double_floats")
    stream = cupy.cuda.Stream(non_blocking=True)
    pointers = tuple(np.uint64(tensor.data_ptr()) for tensor in pinned)

    def launch_raw() -> None:
        raw((1,), (FLOATS,), pointers, stream=stream)

    launch_raw()
    stream.begin_capture()
    launch_raw()
    cupy_graph = stream.end_capture()

    return {
        "PyTorch eager": lambda _, x: (torch.from_numpy(x).cuda() * 2).cpu().numpy(),
        "PyTorch graph": synchronising(torch_graph.replay, torch.cuda.current_stream()),
        "PyTorch graph, spinning": spinning(torch_graph.replay),
        "CuPy eager": lambda _, x: (cupy.asarray(x) * 2).get(),
        "CuPy kernel, spinning": spinning(launch_raw),
        "CuPy graph": synchronising(lambda: cupy_graph.launch(stream), stream),
        "CuPy graph, spinning": spinning(cupy_graph.launch, stream),
    }
