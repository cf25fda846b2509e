"""What the processes of the programs benchmark hold: each has one program, and ways to run it."""

import contextlib
import copy
import functools
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch

import ringkernel as rk

from . import program_cases
from .model_calls import STEPS, Contender, flat, measure
from .model_peers import captured
from .program_peers import PEERS
from .timing import Case, Pause, Samples, in_rounds, time_doubling

PROGRAMS: dict[str, Any] = program_cases.PROGRAMS
cart_pole: Any = program_cases.cart_pole
_UPRIGHT = 0.4  # In radians. Left alone, the pole passes this within 40 steps.


class Calls:
    """A program's requests, and what its object answers in NumPy.

    Mppi's numbers are random, so each contender gets a pole of its own, and must keep it up.
    """

    def __init__(self, name: str) -> None:
        self.make, request = PROGRAMS[name]
        generator, self._has_pole = np.random.default_rng(0), name == "mppi"
        requests = [request(generator) for _ in range(1 if self._has_pole else STEPS)]
        self.method, self.feedback = requests[0][0], dict[int, int]()
        self.inputs: list[tuple[Any, ...]] = [(x,) for _, x in requests]
        call = getattr(self.make(), self.method)
        self.outputs = [[np.array(y) for y in flat(call(x))] for _, x in requests]

    def check(self, step: int, answer: Any) -> None:
        for got, expected in zip(flat(answer), self.outputs[step % len(self.outputs)], strict=True):
            if (got.dtype, got.shape) != (expected.dtype, expected.shape):
                raise AssertionError(f"call {step} gave {got.dtype}{list(got.shape)}")
            if self._has_pole:
                assert np.isfinite(got), f"call {step} gave {got}"
            else:
                within = 1e-4 if got.dtype == "f4" else 1e-9
                np.testing.assert_allclose(got, expected, within, within, err_msg=f"call {step}")

    def case_for(self, contender: Contender) -> Case:
        """Checks the whole sequence first."""
        contender.reset()
        pairs, (request,) = [], self.inputs[0]
        for step in range(STEPS):
            self.check(step, answer := contender.call(request))
            pairs.append(((request,), _bytes_of(answer)))
            if self._has_pole:
                request = np.array(cart_pole(*request, np.clip(answer, -10, 10)), "f4")
                assert abs(request[2]) < _UPRIGHT, f"the pole fell at call {step}"
            else:
                (request,) = self.inputs[(step + 1) % STEPS]
        return functools.partial(measure, contender, pairs, _bytes_of, self.check)


def _bytes_of(answer: Any) -> Any:
    if type(answer) is tuple:
        return answer[0].tobytes(), answer[1].tobytes()
    return answer.tobytes()


class Host:
    def __init__(self, name: str) -> None:
        self._name = name
        self._cases: dict[str, Case] = {}

    def begin(self, backend: Any, log: Path) -> None:
        for stream in (1, 2):
            os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666), stream)
        self._backend = backend

    def _launch(self, instance: object) -> dict[str, Any]:
        """Then it leaves the device, until it has a turn."""
        self._runtime, began = rk.Runtime(self._backend), time.perf_counter()
        self._kernel: rk.Kernel = self._runtime.launch(rk.compile(instance))
        self._kernel.deactivate()
        return {
            "device": self._runtime._backend.describe(),
            "seconds to launch": time.perf_counter() - began,
            "blocks": self._kernel.blocks,
            "explain": self._kernel.explain(),
        }

    @contextlib.contextmanager
    def _active(self) -> Iterator[None]:
        self._kernel.activate()
        try:
            yield
        finally:
            self._kernel.deactivate()

    def launch(self) -> dict[str, Any]:
        return self._launch(PROGRAMS[self._name][0]())

    def check(self) -> dict[str, Any]:
        calls, kernel = Calls(self._name), self._kernel
        with self._active():
            call, first = getattr(kernel.methods, calls.method), kernel.snapshot()
            call(*calls.inputs[0])
            now = kernel.snapshot()
            changed = {name: x for name, x in first.items() if not np.array_equal(x, now[name])}
            case = calls.case_for(
                Contender(call, lambda: kernel.update(changed) if changed else None)
            )
        self._cases["ringkernel"] = self._active()(case)
        return {}

    def add_peer(self, peer: str) -> list[str]:
        """Returns the names of its cases."""
        calls = Calls(self._name)
        contenders = (
            _in_numpy(calls) if peer == "NumPy" else _in_a_graph(calls, PEERS[self._name][peer])
        )
        self._cases |= {peer + words: calls.case_for(each) for words, each in contenders.items()}
        return [peer + words for words in contenders]

    def turn(self, case: str, count: int) -> Samples:
        return self._cases[case](count)


def _in_numpy(calls: Calls) -> dict[str, Contender]:
    """A reset leaves alone what no call changes, which so stays in the caches."""
    own, first = calls.make(), vars(calls.make())
    getattr(own, calls.method)(*calls.inputs[0])
    changed = {name: x for name, x in first.items() if not np.array_equal(x, getattr(own, name))}
    call = getattr(own, calls.method)
    return {"": Contender(call, lambda: vars(own).update(copy.deepcopy(changed)))}


def _in_a_graph(calls: Calls, make: Callable[..., Any]) -> dict[str, Contender]:
    torch.set_num_threads(1)
    step, state = make(calls.make(), lambda x: torch.from_numpy(np.array(x)).cuda())
    torch.backends.cuda.preferred_linalg_library("cusolver")  # MAGMA waits for the GPU.
    calls.feedback = {1 + n: len(calls.outputs[0]) + n for n in range(len(state))}
    return captured(step, (None, *state), calls)


class Doubler:
    def one(self, x: Annotated[np.ndarray, ("f4", 16)]) -> Any:
        return 2 * x

    def three(self, x: Annotated[np.ndarray, ("f4", 16)], a: float, b: float) -> Any:
        return (a + b) * x


class OverheadHost(Host):
    """For what `kernel.methods` adds to `kernel.call`."""

    def launch(self) -> dict[str, Any]:
        return self._launch(Doubler())

    def in_turns(self, count: int) -> dict[str, Samples]:
        """Short ones, on one kernel."""
        kernel, methods = self._kernel, self._kernel.methods
        ways: dict[str, Callable[[str, Any], Any]] = {
            "call, one argument": lambda _, x: kernel.call("one", x),
            "methods, one argument": lambda _, x: methods.one(x),
            "call, three arguments": lambda _, x: kernel.call("three", (x, 1.5, 0.5)),
            "methods, three arguments": lambda _, x: methods.three(x, 1.5, 0.5),
        }
        cases: Any = {name: (functools.partial(_doubling, x), count) for name, x in ways.items()}
        with self._active():
            return in_rounds(cases, rounds=max(1, count // 500))


def _doubling(call: Callable[[str, Any], Any], count: int) -> Samples:
    return time_doubling(call, 16, count, Pause())
