"""A step of an LSTM with float16 weights, against a plain call: paced, and back to back.

Part of a step's work follows its reply, so only the rate shows all of it.
"""

import copy
import time
from typing import Any

import numpy as np
import torch

import ringkernel as rk

from .cases import rehoused, table, with_kernel
from .latency import doubler
from .model_calls import STEPS, Contender, measure, refuse
from .targets import verdict
from .timing import Case, Pause, Samples, time_doubling
from .workers import apart

NAME = "recurrent"
# By layers and units: how many plain calls a step may take.
LIMITS = {(2, 96): 1.6, (3, 192): 2.5}
PLAIN = "a plain call"


class Stream(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, layers: int, units: int) -> None:
        super().__init__()
        self.lstm = torch.nn.LSTM(units, units, layers)
        self.hidden = (torch.zeros(layers, units), torch.zeros(layers, units))

    def forward(self, x: Any) -> Any:
        y, self.hidden = self.lstm(x, self.hidden)
        return y


def _label(layers: int, units: int) -> str:
    return f"LSTM, {layers} layers of {units}"


def _case(runtime: rk.Runtime, layers: int, units: int, found: dict[str, Any]) -> Case:
    torch.manual_seed(0)
    # Its weights lose nothing as float16, so it can be held to the error of float32.
    module = Stream(layers, units).eval().requires_grad_(False).half().float()
    inputs, reference = torch.randn(STEPS, 1, units), copy.deepcopy(module)
    wanted = [reference(x).numpy() for x in inputs]
    actor = rk.compile(module, inputs[0], weights_as="float16")

    def paced(kernel: rk.Kernel, count: int) -> Samples:
        forward, reset = kernel.methods.forward, kernel.methods.reset
        answers = [forward(x) for x in inputs.numpy()]
        np.testing.assert_allclose(answers, wanted, rtol=0, atol=1e-5)
        pairs = [((x,), y.tobytes()) for x, y in zip(inputs.numpy(), answers, strict=True)]
        rounds, began = max(1, count // STEPS), time.perf_counter()
        for _ in range(rounds):
            reset()
            for step, ((x,), expected) in enumerate(pairs):
                if forward(x).tobytes() != expected:
                    refuse(step, None)
        seconds = time.perf_counter() - began
        found.setdefault("calls a second", []).append(rounds * STEPS / seconds)
        found.update(blocks=kernel.blocks, plan=kernel.explain())
        return measure(Contender(forward, reset), pairs, np.ndarray.tobytes, refuse, count)

    return rehoused(runtime, with_kernel(runtime, actor, paced))


def _measure(scale: float, backend: Any) -> dict[str, Any]:
    def plain(kernel: rk.Kernel, count: int) -> Samples:
        return time_doubling(kernel.call, 16, count, Pause())

    print("\nA step with float16 weights", flush=True)
    found: dict[str, Any] = {_label(*shape): {} for shape in LIMITS}
    with rk.Runtime(backend) as runtime:
        cases = {_label(*x): _case(runtime, *x, found[_label(*x)]) for x in LIMITS}
        cases[PLAIN] = rehoused(runtime, with_kernel(runtime, doubler(16), plain))
        return found | {"rows": table(cases, 10_000 * scale), "device": runtime._backend.describe()}


def run(scale: float, backend: str) -> dict[str, Any]:
    found = apart(NAME, _measure, scale, backend)
    for shape, limit in LIMITS.items() if "failure" not in found else ():
        name = _label(*shape)
        rate, blocks = np.median(found[name]["calls a second"]), found[name]["blocks"]
        print(f"{name}, on {blocks} blocks: {rate:,.0f} calls a second back to back")
        times = found["rows"][name]["p50"] / found["rows"][PLAIN]["p50"]
        verdict(f"{name}, times a plain call", times, at_most=limit)
    return found
