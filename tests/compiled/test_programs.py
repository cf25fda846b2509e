"""The benchmark's programs, as kernels beside the same objects in NumPy."""

import runpy

import numpy as np
import pytest
from helpers import ROOT
from object_helpers import assert_same

import ringkernel as rk
from ringkernel._compiler.plan import plan_launch
from ringkernel._definitions.definition import DeviceLimits

PROGRAMS = runpy.run_path(str(ROOT / "bench" / "program_cases.py"))["PROGRAMS"]


# The pole example's test has Mppi, whose numbers are random.
@pytest.mark.parametrize("name", ["kalman", "fir", "nearest", "optics"])
def test_a_program_answers_as_it_does_in_numpy(runtime, name):
    (make, request), generator = PROGRAMS[name], np.random.default_rng(0)
    reference = make()
    kernel = runtime.launch(rk.compile(reference))
    for call in range(6):
        method, x = request(generator)
        x = 50 * x if (name, call) == ("kalman", 3) else x
        assert_same(getattr(kernel.methods, method)(x), getattr(reference, method)(x))
    for attribute, value in kernel.snapshot().items():
        assert_same(value, getattr(reference, attribute), attribute)
    assert 0 < getattr(reference, "rejected", 1) < 6


@pytest.mark.parametrize("multiprocessors", [58, 128])
def test_a_small_gain_is_not_worth_the_room_for_a_successor(multiprocessors):
    limits = DeviceLimits(multiprocessors, 99 << 10)
    blocks = plan_launch(rk.compile(PROGRAMS["mppi"][0]()), limits=limits).blocks
    assert multiprocessors // 4 < blocks <= multiprocessors // 2
