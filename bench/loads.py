"""PyTorch work that fills the GPU, as a neighbour of the kernels that have a deadline."""

import contextlib
import ctypes
import functools
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

QUEUE_SECONDS = 0.1  # So much work is queued at a time.
_ON_GPU: dict[str, Any] = {"device": "cuda", "dtype": torch.bfloat16}


def products() -> Callable[[], Any]:
    matrix = torch.randn(8192, 8192, **_ON_GPU)
    return lambda: matrix @ matrix


def convolutions() -> Callable[[], Any]:
    layer = torch.nn.Conv2d(256, 256, 3, padding=1, **_ON_GPU).requires_grad_(False)
    images = torch.randn(128, 256, 56, 56, **_ON_GPU).to(memory_format=torch.channels_last)
    return lambda: layer(images).relu_()


def training() -> Callable[[], Any]:
    layer = torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True, **_ON_GPU)
    model = torch.nn.TransformerEncoder(layer, 4)
    optimiser = torch.optim.AdamW(model.parameters(), capturable=True)
    tokens = torch.randn(32, 512, 1024, **_ON_GPU)

    def step() -> None:
        optimiser.zero_grad()
        with torch.enable_grad():
            model(tokens).square().mean().backward()
        optimiser.step()

    return step


@functools.cache
def _replayer() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as scratch:
        source, library = Path(__file__).with_name("replay.cpp"), f"{scratch}/replay.so"
        subprocess.run(["c++", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        return ctypes.CDLL(library)


class Load:
    """One step of work, over and over. Its code is loaded, and its memory taken, up front."""

    def __init__(self, step: Callable[[], Any]) -> None:
        self._step, self._stream, self._graph = step, torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self._at_once = 3
        torch.cuda.synchronize()
        self.run_eagerly(0)
        with torch.cuda.graph(self._graph, stream=self._stream):
            step()
        self.run_eagerly(0)
        self._at_once = max(1, round(QUEUE_SECONDS / self.run_eagerly(0)))
        with self.replaying():
            pass

    def run_eagerly(self, seconds: float) -> float:
        """On this thread, for at least so long. Returns the seconds of a step."""
        began, steps = time.perf_counter(), 0
        with torch.cuda.stream(self._stream):
            while not steps or time.perf_counter() - began < seconds:
                for _ in range(self._at_once):
                    self._step()
                self._stream.synchronize()
                steps += self._at_once
        return (time.perf_counter() - began) / steps

    @contextlib.contextmanager
    def replaying(self) -> Iterator[dict[str, float]]:
        """As a graph, from a thread outside Python. The dict gets the seconds of a step."""
        cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        cuda.cuCtxGetCurrent(ctypes.byref(context))
        calls = cuda.cuCtxSetCurrent, cuda.cuGraphLaunch, cuda.cuStreamSynchronize
        driver = (ctypes.c_void_p * 3)(*(ctypes.cast(call, ctypes.c_void_p) for call in calls))
        control, replay = np.zeros(2, "i8"), _replayer().replay
        result: dict[str, float] = {}
        handles = self._graph.raw_cuda_graph_exec(), self._stream.cuda_stream
        arguments = map(ctypes.c_void_p, (*handles, self._at_once, control.ctypes.data))

        def run() -> float:
            began = time.perf_counter()
            if error := replay(driver, context, *arguments):
                raise RuntimeError(f"the neighbour failed with CUDA error {error}")
            return (time.perf_counter() - began) / int(control[1])

        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(run)
            time.sleep(0.02)
            try:
                yield result
            finally:
                control[0] = 1
        result["step_seconds"] = running.result()


def all_loads() -> dict[str, Load]:
    return {make.__name__: Load(make()) for make in (products, convolutions, training)}
