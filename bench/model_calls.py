"""A model's sequence of calls, and how any way of running the model is checked and timed on it."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from . import zoo
from .timing import Pause, Samples

STEPS = 96  # After so many, a model is reset. The decoder's cache has wrapped round by then.
BATCH = "mlp_64_rows"
REFUSED = ("moe_top2", "amp_lstm")
NAMES = [*(name for name in zoo.ZOO if name not in REFUSED), BATCH]


def build(name: str) -> tuple[Any, tuple[Any, ...]]:
    """A new module and its examples, which are the same every time."""
    if name != BATCH:
        return zoo.ZOO[name]()
    torch.manual_seed(0)
    make: Any = zoo.mlp
    return make([64, 128, 128, 16], torch.nn.ReLU).eval(), (torch.randn(64, 64),)


def flat(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) else [result]


class Contender(NamedTuple):
    call: Callable[..., Any]  # From the inputs that are not fed back, to such outputs: one or more.
    reset: Callable[[], object]
    settle: Callable[[], object] | None = None  # What comes between two calls, and is not timed.


class Calls:
    """The inputs of each call, and what the module answers. Neither has what is fed back."""

    def __init__(self, name: str) -> None:
        self.name, self.feedback = name, zoo.FEEDBACK.get(name, {})
        self.inputs: list[tuple[Any, ...]] = []
        self.outputs: list[list[Any]] = []
        module, examples = build(name)
        first = {key: buffer.clone() for key, buffer in module.named_buffers()}
        carried = {index: examples[index] for index in self.feedback}
        for step in range(STEPS):
            fresh = zoo.fresh(name, examples, step)
            with torch.no_grad():
                outputs = flat(module(*(carried.get(n, x) for n, x in enumerate(fresh))))
            carried = {index: outputs[source] for index, source in self.feedback.items()}
            self.inputs.append(tuple(x.numpy() for n, x in enumerate(fresh) if n not in carried))
            self.outputs.append([y.numpy().copy() for y in self.answer_in(outputs)])
        # The names of the buffers that are state.
        self.changed = [key for key, now in module.named_buffers() if not now.equal(first[key])]

    def answer_in(self, outputs: list[Any]) -> list[Any]:
        return [y for n, y in enumerate(outputs) if n not in self.feedback.values()]

    def check(self, step: int, answer: Any) -> None:
        for got, expected in zip(flat(answer), self.outputs[step], strict=True):
            words = f"{self.name}: call {step}"
            if (got.dtype, got.shape) != (expected.dtype, expected.shape):
                raise AssertionError(f"{words} gave {got.dtype}{list(got.shape)}")
            np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-4, err_msg=words)

    def case_for(self, contender: Contender) -> Callable[[int], Samples]:
        """Checks the whole sequence against the module. Timed answers must have the same bytes."""
        as_bytes = _joined if len(self.outputs[0]) > 1 else np.ndarray.tobytes
        contender.reset()
        pairs = []
        for step, arguments in enumerate(self.inputs):
            answer = contender.call(*arguments)
            pairs.append((arguments, as_bytes(answer)))
            self.check(step, answer)
        return functools.partial(measure, contender, pairs, as_bytes, refuse)


def _joined(arrays: Any) -> bytes:
    return b"".join(map(np.ndarray.tobytes, arrays))


def refuse(step: int, _: Any) -> None:
    raise AssertionError(f"call {step} got other bytes than it did before")


def measure(
    contender: Contender,
    pairs: list[tuple[tuple[Any, ...], Any]],
    as_bytes: Callable[[Any], Any],
    judge: Callable[[int, Any], None],
    count: int,
) -> Samples:
    """An answer whose bytes are not those of the first time goes to `judge`, untimed."""
    call, reset, settle = contender
    samples = np.empty(count, np.int64)
    record, now = samples.data, time.perf_counter_ns
    for index, gap in enumerate(Pause().draw(count).data):
        if index % STEPS == 0:
            reset()
        arguments, expected = pairs[index % STEPS]
        if settle:
            settle()
        until = now() + gap
        while now() < until:
            pass
        began = now()
        right = as_bytes(answer := call(*arguments)) == expected
        record[index] = now() - began
        if not right:
            judge(index % STEPS, answer)
    return samples
