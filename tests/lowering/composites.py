"""Compares a function of nodes with one of arrays or tensors."""

import numpy as np

from ringkernel._lowering import graph as g


def normal(*shape, dtype="f4", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(low, high, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape)


def as_list(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def run(function, *arrays):
    inputs = [g.placeholder(array.shape, array.dtype) for array in arrays]
    roots = as_list(function(*inputs))
    values = g.evaluate(roots, dict(zip(inputs, arrays, strict=True)))
    assert [value.shape for value in values] == [root.shape for root in roots]
    return values


def assert_as_numpy(ours, theirs, *arrays, tolerance=2e-5):
    for got, wanted in zip(run(ours, *arrays), as_list(theirs(*arrays)), strict=True):
        wanted = np.asarray(wanted)
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if got.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, wanted)


def assert_as_torch(ours, theirs, *arrays, **options):
    import torch

    def on_tensors(*arrays):
        return [x.detach().numpy() for x in as_list(theirs(*map(torch.tensor, arrays)))]

    assert_as_numpy(ours, on_tensors, *arrays, **options)


def kinds_in(*roots):
    return [node.kind for node in g.in_order(roots) if not node.is_known]
