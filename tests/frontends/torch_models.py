"""What the tests of the PyTorch front end share."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

import ringkernel as rk
from ringkernel._lowering.frontends.torch import lower


class Custom(nn.Module):
    """`function(self, *inputs)` is its `forward`."""

    def __init__(self, function, buffers=None, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)
        for name, value in (buffers or {}).items():
            self.register_buffer(name, value)
        self.eval()

    def forward(self, *x):
        return self.function(self, *x)


def plain(function):
    return Custom(lambda _, *inputs: function(*inputs))


def lowered(model, *examples, **keywords):
    return lower(model, examples, keywords, {})


def refusal(model, *examples, **keywords):
    with pytest.raises(rk.CompileError) as caught:
        lowered(model, *examples, **keywords)
    return str(caught.value)


def run(program, *inputs, state=None):
    pairs = zip(program.inputs.items(), tree_leaves(inputs), strict=True)
    given = {name: np.asarray(value, node.dtype) for (name, node), value in pairs}
    outputs, state = program.run(given, program.first_state() if state is None else state)
    return list(outputs.values()), state


def assert_same(found, expected):
    expected = [each.detach().numpy() for each in tree_leaves(expected) if each is not None]
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=3e-5)
        else:
            np.testing.assert_array_equal(ours, theirs)


def assert_follows(program, module, calls):
    state = None
    for inputs in calls:
        found, state = run(program, *inputs, state=state)
        assert_same(found, module(*copy.deepcopy(inputs)))


def assert_agrees(module, *examples, calls=3):
    """On the examples, and then with other floats. The module is called only after lowering."""
    program = lowered(module, *examples)

    def other(x):
        return torch.randn_like(x) if x.is_floating_point() else x

    others = [tree_map_only(torch.Tensor, other, examples) for _ in range(calls - 1)]
    assert_follows(program, module, [examples, *others])
    return program
