"""Random classes agree with NumPy over several calls, on the evaluator and as kernels."""

import random

import numpy as np
import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from object_helpers import FAILURES, Twins, assert_same, attribute_at, define, twin_of
from random_classes import random_calls, random_class

import ringkernel as rk
from ringkernel._lowering.frontends.numpy.interpreter import loops, rolling


def subject_from(seed, depth):
    return define(random_class(random.Random(seed), depth))()


@settings(max_examples=20, deadline=None, phases=[Phase.generate])
@given(st.integers(0, 119), st.booleans())
def test_a_random_class_agrees_with_numpy_or_is_refused_for_its_sharing(seed, keeps_loops):
    with pytest.MonkeyPatch.context() as patch:
        if keeps_loops:
            patch.setattr(rolling, "CHEAP_OPERATIONS", 0)
            patch.setattr(loops, "FEW_TURNS", 1)
        twins, problems = None, []
        try:
            twins = Twins(subject_from(seed, 2))
        except rk.CompileError as error:
            problems = str(error).split("\n- ")[1:]
    assert all("`.copy()`" in each for each in problems)
    assume(twins)
    for name, a, k in random_calls(seed, 6):
        twins.call(name, a, k)


@pytest.mark.parametrize("seed", [2, 3, 4, 5])
def test_a_random_class_agrees_with_numpy_as_a_kernel(runtime, seed):
    real = subject_from(seed, 3)
    kernel = runtime.launch(rk.compile(real))
    for name, a, k in random_calls(seed, 12):
        before = twin_of(real)
        try:
            wanted = getattr(real, name)(a.copy(), k)
        except FAILURES:
            real = before
            with pytest.raises(rk.HandlerError):
                getattr(kernel.methods, name)(a, k)
        else:
            assert_same(getattr(kernel.methods, name)(a, k), wanted)
        for own, value in kernel.snapshot().items():
            if own != "mode":
                np.testing.assert_array_equal(value, attribute_at(real, own), own)
