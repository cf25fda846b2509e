"""Runs an op in each of the ways that there are, on arrays with guards around them."""

import functools

import numpy as np
import pytest
from helpers import shared_array, to_numpy

import ringkernel as rk

GUARD, MARGIN = 77, 8
WAYS = {"message": {}, "grid": {"blocks": 3}, "launch": None}


class Bench:
    def __init__(self, runtime, run):
        self.runtime, self.run = runtime, run
        self._guarded = []

    def put(self, values, dtype=None, shift=0):
        """An array of another library, `shift` elements off its alignment."""
        values = np.asarray(values, dtype)
        start = MARGIN + shift
        padded = np.pad(values.ravel(), (start, MARGIN), constant_values=GUARD)
        whole = shared_array(self.runtime, padded)
        self._guarded.append((whole, start))
        return whole[start : start + values.size].reshape(values.shape)

    def blank(self, shape, dtype="f4", shift=0):
        return self.put(np.full(shape, np.nan), dtype, shift)

    def get(self, array):
        while self._guarded:
            whole, start = self._guarded.pop()
            whole = to_numpy(whole)
            assert (whole[:start] == GUARD).all()
            assert (whole[-MARGIN:] == GUARD).all()
        return to_numpy(array)


def bench_fixture(*functions):
    @pytest.fixture(params=WAYS)
    def bench(request, runtime):
        if (options := WAYS[request.param]) is None:
            return Bench(runtime, functools.partial(rk.ops.launch, runtime))
        kernel = runtime.launch(rk.ops.Worker(*functions), **options)
        return Bench(runtime, functools.partial(kernel.call, "run"))

    return bench


def normal(seed, shape, dtype="f4"):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def assert_close(found, expected, scale=1.0):
    """To a few roundings of `found`'s type, in a result made from terms of size `scale`."""
    tolerance = {2: 2e-3, 4: 4e-6, 8: 1e-14}[found.dtype.itemsize]
    with np.errstate(over="ignore"):
        expected = np.where(
            np.isinf(expected.astype(found.dtype)), expected.astype(found.dtype), expected
        )
    assert found.shape == expected.shape
    np.testing.assert_allclose(found.astype("f8"), expected, rtol=tolerance, atol=tolerance * scale)
