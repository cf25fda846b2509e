"""What the processes of the models benchmark hold: each has one model, and some ways to run it."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import ringkernel as rk

from . import model_peers, zoo
from .model_calls import Calls, Contender, build
from .timing import Case, Samples

PEERS: dict[str, tuple[Callable[..., dict[str, Contender]], dict[str, bool]]] = {
    "PyTorch graph": (model_peers.in_a_graph, {"compiled": False}),
    "torch.compile in a graph": (model_peers.in_a_graph, {"compiled": True}),
    "ONNX Runtime, traced": (model_peers.by_onnx_runtime, {"by_dynamo": False}),
    "ONNX Runtime, exported": (model_peers.by_onnx_runtime, {"by_dynamo": True}),
}


class Host:
    """The hosts of one model share `folder` for their caches, which start empty."""

    def __init__(self, name: str, folder: Path) -> None:
        self._name, self._folder = name, folder
        self._cases: dict[str, Case] = {}
        self._calls: Calls | None = None
        self._kernel: rk.Kernel | None = None

    def begin(self, backend: Any, log: Path) -> Any:
        """What is not timed. With no backend it keeps off the GPU."""
        for stream in (1, 2):
            os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666), stream)
        os.environ["RINGKERNEL_CACHE_DIR"] = str(self._folder / "ringkernel")
        os.environ["CUDA_CACHE_PATH"] = str(self._folder / "cuda")  # NVRTC keeps results there.
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # There is a host for every core.
        torch.set_num_threads(1)
        if backend is None:
            return None
        self._runtime = rk.Runtime(backend)
        return self._runtime._backend.describe()

    def first_answer(self) -> dict[str, Any]:
        """Then it leaves the device, until it has a turn."""
        module, examples = build(self._name)
        carry = zoo.FEEDBACK.get(self._name)
        fresh = zoo.fresh(self._name, examples, 0)
        arguments = [x.numpy() for n, x in enumerate(fresh) if n not in (carry or ())]
        began = time.perf_counter()
        actor = rk.compile(module, *examples, carry=carry)
        compiled = time.perf_counter()
        kernel = self._runtime.launch(actor)
        answer = kernel.methods.forward(*arguments)
        ended = time.perf_counter()
        kernel.deactivate()
        self._kernel, self._first = kernel, answer
        return {"seconds": ended - began, "in rk.compile": compiled - began}

    def check(self) -> dict[str, Any]:
        assert self._kernel
        self.calls.check(0, self._first)
        kernel, methods = self._kernel, self._kernel.methods
        case = self._with_the_device(self.calls.case_for, Contender(methods.forward, methods.reset))
        self._cases["ringkernel"] = lambda count: self._with_the_device(case, count)
        return {"blocks": kernel.blocks, "threads": kernel.threads, "explain": kernel.explain()}

    def _with_the_device(self, work: Callable[..., Any], *arguments: Any) -> Any:
        assert self._kernel
        self._kernel.activate()
        try:
            return work(*arguments)
        finally:
            self._kernel.deactivate()

    @property
    def calls(self) -> Calls:
        self._calls = self._calls or Calls(self._name)
        return self._calls

    def add_peer(self, peer: str) -> list[str]:
        """Returns the names of its cases."""
        make, options = PEERS[peer]
        added = {peer + words: each for words, each in make(self.calls, **options).items()}
        self._cases |= {name: self.calls.case_for(each) for name, each in added.items()}
        return list(added)

    def turn(self, case: str, count: int) -> Samples:
        return self._cases[case](count)
