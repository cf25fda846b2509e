"""A compiled object has all that a kernel has. What its methods mean is tested elsewhere."""

import copy
import pickle
import re
import time
from typing import Annotated

import numpy as np
import pytest
from compiled_helpers import SLOTS, WIDTH, Memory, memory_actor, weights
from helpers import ROOT
from object_helpers import define
from ops_helpers import normal

import ringkernel as rk

SPREAD = {"blocks": 3, "threads": 32}
Row = Annotated[np.ndarray, ("f4", WIDTH)]


class Average:
    def __init__(self):
        self.long, self.λ = np.zeros(WIDTH, "f4"), 0.25

    def add(self, x):
        self.long += self.λ * (x - self.long)
        return self.long


class Mixer:
    """One method is worth spreading, and the others are not."""

    def __init__(self):
        self.weights, self.gain = normal(0, (WIDTH, WIDTH)) / np.float32(9), 1.0
        self.average, self.phase = Average(), np.ones(2, "c8")
        self.history, self.count, self.shown = np.zeros((4000, WIDTH), "f4"), 0, 3

    def mix(self, x: Row, bias: float = 0.5):
        oldest = self.history[self.count % 2].copy()
        self.history[self.count % 2] = y = np.tanh(self.weights @ self.average.add(x) + bias)
        self.count += 1
        self.phase *= np.complex64(0.6 + 0.8j)
        return self.gain * (y + oldest)[: self.shown], self.phase

    def nudge(self, at: int, by: np.float32):
        self.average.long[at] += by
        self.history[0, at] = by


def check_mixing(methods, reference, seed=0):
    for n in range(seed, seed + 3):
        for each in (methods, reference):
            each.nudge(n - 1, np.float32(n))
        found, expected = (each.mix(normal(n, WIDTH)) for each in (methods, reference))
        for a, b in zip(found, expected, strict=True):
            np.testing.assert_allclose(a, b, atol=1e-5, strict=True)


@pytest.fixture(scope="module")
def mixer():
    return rk.compile(Mixer())


def test_attributes_are_known_by_their_own_names(launch, mixer):
    kernel, reference = launch(mixer, lease=1e-4, **SPREAD), Mixer()
    assert "exchange" in kernel.explain().split("'nudge'")[0]
    check_mixing(kernel.methods, reference)
    reference.gain, reference.average.λ, reference.weights = 2.0, 0.5, reference.weights.T.copy()
    kernel.update({"gain": 2, "average": {"λ": 0.5}, "weights": reference.weights, "shown": 3})
    with pytest.raises(rk.HandlerError, match=r"out of bounds .*test_object_kernels\.py:\d+"):
        kernel.methods.nudge(WIDTH, 1)
    with pytest.raises(rk.MessageError, match=r"'shown' was fixed .*test_object_kernels\.py"):
        kernel.update({"shown": 4, "gain": 9})
    with pytest.raises(rk.MessageError, match="no field 'gian'"):
        kernel.update({"gian": 9})
    check_mixing(kernel.methods, reference, 3)
    state = kernel.snapshot()
    assert (state["count"], state["gain"], state["average.λ"]) == (6, 2, 0.5)
    np.testing.assert_allclose(state["average.long"], reference.average.long, atol=1e-5)
    np.testing.assert_allclose(state["phase"], reference.phase, atol=1e-5, strict=True)


def test_each_instance_is_an_object_of_its_own(runtime, mixer):
    kernel = runtime.launch(mixer, instances=3, state={"gain": 3}, **SPREAD)
    references = [Mixer() for _ in range(3)]
    kernel[1].update({"gain": -1, "weights": -references[1].weights})
    references[1].weights *= -1
    for reference, gain in zip(references, [3, -1, 3], strict=True):
        reference.gain = gain
    for seed, n in enumerate([0, 1, 1, 2, 0]):
        check_mixing(kernel[n].methods, references[n], seed)
    kernel[2].update(kernel[1].snapshot())
    check_mixing(kernel[2].methods, references[1])


def test_a_checkpoint_opens_for_the_same_fixed_values_only(runtime, mixer, tmp_path):
    kernel, reference = runtime.launch(mixer, **SPREAD), Mixer()
    check_mixing(kernel.methods, reference)
    kernel.checkpoint(tmp_path / "saved")
    stored = pickle.dumps(mixer)
    assert set(re.findall(rb"ringkernel[\w.]*", stored)) == {b"ringkernel"}
    restored = runtime.launch(pickle.loads(stored), restore=tmp_path / "saved", **SPREAD)
    with restored.serve(tmp_path / "s"), rk.connect(tmp_path / "s") as client:
        check_mixing(client.methods, reference)
    other = Mixer()
    other.shown = 4
    with pytest.raises(rk.CheckpointError, match="shown = 3"):
        runtime.launch(rk.compile(other), restore=tmp_path / "saved", **SPREAD)


class Source:
    def __init__(self):
        self.ticks, self.level = 0, np.arange(2, dtype="f4")
        self.alarm, self.out = rk.Emit([("at", "i2"), ("level", "f4", 2)]), rk.Outlet("i8")

    def tick(self):
        self.ticks += 1
        self.out(self.ticks)

    def burst(self, limit: float):
        for n in range(12):
            self.level += 1
            if self.level[0] > limit:
                self.alarm({"at": n, "level": self.level})
            if n % 5 == 0:
                self.alarm({"at": -n, "level": -self.level})
        assert limit > 0


class Sink:
    def __init__(self):
        self.total = 0

    def add(self, value: int):
        self.total += value


def check_bursts(kernel, reference):
    with pytest.raises(rk.HandlerError):
        kernel.methods.burst(-1)
    for each in (kernel.methods, reference):
        each.burst(8)
    while reference.alarm.values:
        (name, found), expected = kernel.receive(timeout=10), reference.alarm.values.popleft()
        assert (name, found["at"], *found["level"]) == ("alarm", expected["at"], *expected["level"])


def test_it_emits_sends_and_runs_by_the_clock(runtime):
    source, sink = (runtime.launch(rk.compile(each), threads=32) for each in (Source(), Sink()))
    check_bursts(source, Source())
    runtime.connect(source, "out", sink, "add")
    source.map("tick", 10)
    with source.every(1e-3, "tick") as timer:
        while timer.runs < 3:
            time.sleep(0.01)
    runtime.drain()
    assert sink.snapshot()["total"] == sum(range(1 + 10 + timer.runs))


def test_a_stored_pickle_and_its_checkpoint_open(runtime):
    """They are of a Source after one burst."""
    actor = pickle.loads((ROOT / "tests/stored/object-1.pickle").read_bytes())
    kernel = runtime.launch(actor, restore=ROOT / "tests/stored/object-1.checkpoint", threads=32)
    (reference := Source()).burst(99)
    reference.alarm.values.clear()
    check_bursts(kernel, reference)


class Iteration:
    def __init__(self):
        self.matrix, self.x = normal(0, (WIDTH, WIDTH)) / np.float32(20), np.ones(WIDTH, "f4")
        self.turns = 0

    def run(self, turns: int):
        total, n = np.zeros(WIDTH, "i8"), 0
        while n < turns:
            for k in range(20):
                self.x = np.tanh(self.matrix @ self.x + 1)
                total = np.roll(total, 1) + np.arange(WIDTH) * (n + k)
            n += 1
        self.turns += n
        return total, self.x


@pytest.mark.parametrize("options", [{"blocks": 1, "threads": 32}, SPREAD], ids=["alone", "spread"])
def test_a_long_method_gives_way_and_goes_on(runtime, options):
    kernel, reference = runtime.launch(rk.compile(Iteration()), lease=1e-4, **options), Iteration()
    for turns in (150, 0, 3):
        found, expected = kernel.methods.run(turns), reference.run(turns)
        np.testing.assert_array_equal(found[0], expected[0])
        np.testing.assert_allclose(found[1], expected[1], atol=1e-5)
    endless, leases = kernel.submit("run", 2**62), kernel.status().launches
    while kernel.status().launches < leases + 5:
        time.sleep(0.01)
    runtime.array(np.zeros(1 << 20))
    kernel.terminate(drain=False)
    with pytest.raises(rk.KernelTerminatedError):
        endless.result()


class Pilot:
    def __init__(self):
        self.policy, self.mean = memory_actor(), np.zeros(WIDTH, "f4")

    def act(self, seen: Row, slot: int):
        self.mean += 0.5 * (seen - self.mean)
        return np.clip(self.policy(seen - self.mean, slot)["y"], -0.5, 0.5)


def test_a_model_in_it_has_state_and_weights_that_can_be_replaced(runtime):
    kernel, model = runtime.launch(rk.compile(Pilot()), instances=2, **SPREAD), Memory()
    reference = Pilot()
    reference.policy = model.forward
    for n in range(4):
        if n == 2:
            kernel.update({"policy": weights(5)})
            model.weights = weights(5)
        arguments = normal(n, WIDTH), n % SLOTS
        found = kernel[1].methods.act(*arguments)
        np.testing.assert_allclose(found, reference.act(*arguments), atol=1e-4)
    with pytest.raises(rk.MessageError, match=r"lack \['policy.mix.weight'\]"):
        kernel.update({"policy.mix.bias": np.zeros(WIDTH)})
    with pytest.raises(rk.MessageError, match="instances share"):
        kernel[0].update({"policy": weights(1)})
    kernel[0].update(kernel[1].snapshot())
    found = kernel[0].methods.act(*arguments)
    np.testing.assert_allclose(found, copy.copy(reference).act(*arguments), atol=1e-4)


class Switch:
    def __init__(self, mode):
        self.mode, self.levels = mode, [np.zeros(2), np.ones(3)]

    def flip(self):
        self.mode = "on" if self.mode == "off" else "off"

    def read(self):
        return self.levels[0].sum() if self.mode == "on" else self.levels[1].sum()


def test_a_string_keeps_its_meaning_in_updates_and_checkpoints(runtime, tmp_path):
    kernel = runtime.launch(rk.compile(Switch("off")))
    kernel.update({"mode": "on", "levels": [[2, 3], np.zeros(3)]})
    for wrong in ("dim", 2):
        with pytest.raises(rk.MessageError, match=r"one of \['off', 'on'\]"):
            kernel.update({"mode": wrong})
    kernel.checkpoint(tmp_path / "saved")
    restored = runtime.launch(rk.compile(Switch("on")), restore=tmp_path / "saved")
    assert kernel.methods.read() == restored.methods.read() == 5
    restored.methods.flip()
    kernel.update(restored.snapshot())
    assert kernel.methods.read() == 0


@pytest.mark.parametrize(
    ("first", "parameter", "body", "words"),
    [
        (
            "rk.Outlet('f8')",
            "float",
            "for _ in range(65): self.own(x)",
            "run's sends may come to 65",
        ),
        ("0", "array('f8', 200_000)", "return x[0]", "run's input takes 1,600,000 bytes"),
        ("[np.zeros(2) for _ in range(1025)]", "float", "return x", "holds 1,025 arrays"),
        ("[rk.Outlet('f8') for _ in range(9)]", "float", "return x", "at most 8 outlets"),
    ],
)
def test_an_object_past_a_limit_is_refused(first, parameter, body, words):
    lines = ["class Subject:", " def __init__(self):", f"  self.own = {first}"]
    cls = define("\n".join([*lines, f" def run(self, x: {parameter}):", f"  {body}"]))
    with pytest.raises(rk.CompileError, match=words):
        rk.compile(cls())


def test_what_is_no_object_of_a_user_is_refused():
    for arguments, words in [
        ((Sink,), r"as in Sink\(\), not its class"),
        ((Sink(), 1), "no examples"),
        ((np.zeros(3),), "not ndarray"),
        ((len,), "not builtin_function"),
    ]:
        with pytest.raises(TypeError, match=words):
            rk.compile(*arguments)
