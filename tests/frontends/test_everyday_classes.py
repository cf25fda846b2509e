"""Classes as people write them, against the same objects in NumPy over several calls."""

import copy

import everyday_control as control
import everyday_learning as learning
import everyday_signals as signals
import numpy as np
import pytest
from object_helpers import Evaluated, Twins, assert_same, refusal_of

import ringkernel as rk

PROGRAMS = control.PROGRAMS | learning.PROGRAMS | signals.PROGRAMS
OPTIONS = {
    control.Cascade: {"has_types": False},  # At its limits, NumPy has an array of integers.
    signals.Pitch: {"tolerance": 1e-5},  # It sums in float32, and gives float64.
}


def calls_of(make):
    random = np.random.default_rng(0)
    return [call for _ in range(4) for call in PROGRAMS[make](random)]


@pytest.mark.parametrize("make", PROGRAMS, ids=lambda make: make.__name__)
def test_a_class_means_what_it_means_in_numpy(make):
    twins = Twins(make(), **OPTIONS.get(make, {}))
    for method, *args in calls_of(make):
        assert not isinstance(twins.call(method, *args), Exception)


@pytest.mark.parametrize(
    "make",
    [control.Arm, learning.KMeans, learning.Anomaly, signals.SpectralGate],
    ids=lambda make: make.__name__,
)
def test_a_kernel_answers_as_its_object_does(runtime, make):
    methods, reference = runtime.launch(rk.compile(make())).methods, make()
    for method, *args in calls_of(make):
        wanted = getattr(reference, method)(*copy.deepcopy(args))
        assert_same(getattr(methods, method)(*args), wanted, method, tolerance=1e-7)


def test_a_particle_filter_follows_its_target():
    particles, path = Evaluated(learning.Particles()), np.linspace(-1, 1, 20)
    estimates = np.array([particles.call("step", z) for z in path])
    assert abs(estimates - path).max() < 0.3


def test_thompson_sampling_settles_on_the_best_arm():
    bandit, arms = Evaluated(learning.Thompson()), []
    for _ in range(60):
        arms.append(int(bandit.call("choose")))
        bandit.call("learn", arms[-1], arms[-1] == 1)
    assert arms[30:].count(1) > 22


def test_a_write_that_a_view_of_another_type_would_miss_is_refused():
    class Subject:
        def __init__(self):
            self.raw = np.zeros(4)

        def f(self, x: float):
            z = self.raw.view(complex)
            self.raw[0] = x
            return z

    assert "viewed as another type" in refusal_of(Subject())


def test_an_object_that_cannot_be_hashed_is_refused_with_its_remedy():
    class Subject:
        def f(self, x: float):
            return line(x)

    line = np.poly1d([1, 2])
    assert "np.polyval" in refusal_of(Subject())
