"""Ordinary classes as kernels, with the rest of the library around them."""

import io
import pickle
from typing import Annotated

import numpy as np
import pytest
from helpers import import_torch
from object_helpers import assert_same

import ringkernel as rk


class Sensor:
    def __init__(self):
        self.random, self.level = np.random.default_rng(0), 0.0
        self.samples = rk.Outlet("c16")

    def read(self, noise: float = 0.1):
        self.level += 1
        self.samples(self.level + 1j * self.random.normal(0, noise))

    def tick(self):
        self.read()


class Average:
    def __init__(self):
        self.mean, self.count = 0j, 0

    def add(self, value):
        self.count += 1
        self.mean += (value - self.mean) / self.count


class Watcher:
    def __init__(self):
        self.average, self.limits = Average(), np.array([2.5, 100.0])
        self.alarm = rk.Emit([("at", "i8"), ("size", "f8")])

    def observe(self, value: complex):
        self.average.add(value)
        if abs(value) > self.limits[0]:
            self.alarm((self.average.count, abs(value)))
        return self.average.mean

    def limit(self, which: int = 0, *, scale: float = 1.0):
        return {"limit": scale * self.limits[which], "seen": self.average.count}


def test_a_timer_feeds_a_route_that_ends_in_an_emit(runtime):
    sensor, watcher = (runtime.launch(rk.compile(each)) for each in (Sensor(), Watcher()))
    runtime.connect(sensor, "samples", watcher, "observe")
    with sensor.every(0.001, "tick") as timer:
        name, alarm = watcher.receive(10)
    runtime.drain()
    assert (name, alarm["at"], alarm["size"]) == ("alarm", 3, pytest.approx(3, abs=0.1))
    assert watcher.methods.limit() == {"limit": 2.5, "seen": timer.runs}

    sensor.checkpoint(file := io.BytesIO())
    restored = runtime.launch(sensor.actor, restore=io.BytesIO(file.getvalue()))
    runtime.connect(restored, "samples", watcher, "observe")
    means = []
    for each in (sensor, restored):
        watcher.update({"average": {"count": 0, "mean": 0}})
        each.methods.read()
        runtime.drain()
        means.append(watcher.snapshot()["average.mean"])
    assert means[0] == means[1] != means[0].real


def test_instances_are_objects_of_their_own(runtime):
    kernel = runtime.launch(pickle.loads(pickle.dumps(rk.compile(Watcher()))), instances=3)
    objects = [Watcher() for _ in range(3)]
    kernel[1].update({"limits": [9, 10]})
    objects[1].limits = np.array([9.0, 10.0])
    for index, value in [(0, 1), (1, 3j), (0, 2.5), (2, 4 + 3j), (1, -1)]:
        assert_same(kernel[index].methods.observe(value), objects[index].observe(value))
        assert_same(kernel[index].methods.limit(scale=2), objects[index].limit(scale=2))
    assert kernel.receive(10)[1].tolist() == (1, 5)
    with pytest.raises(rk.HandlerError, match=r"test_everyday_kernels.py:\d+"):
        kernel[0].methods.limit(2)


class Pilot:
    def __init__(self, policy):
        self.policy = rk.compile(policy, np.zeros(4, "f4"))
        self.mean = np.zeros(4, "f4")

    def act(self, seen: Annotated[np.ndarray, ("f4", 4)], gain: float = 1.0):
        self.mean += 0.1 * (seen - self.mean)
        return np.clip(gain * self.policy(seen - self.mean), -1, 1)


def test_a_policy_inside_a_class_takes_new_weights(runtime):
    torch = import_torch()
    first, second = (torch.nn.Linear(4, 2) for _ in range(2))
    pilot = Pilot(first)
    kernel = runtime.launch(rk.compile(pilot))
    seen = np.random.default_rng(0).standard_normal((3, 4), "f4")
    assert_same(kernel.methods.act(seen[0]), pilot.act(seen[0]))
    kernel.update({"policy": second.state_dict()})
    pilot.policy = Pilot(second).policy
    assert_same(kernel.methods.act(seen[1], gain=0.5), pilot.act(seen[1], gain=0.5))
