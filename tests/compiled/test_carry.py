import numpy as np
import pytest
from helpers import import_torch

import ringkernel as rk

torch = import_torch()


class Step(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = torch.nn.LSTMCell(3, 5)

    def forward(self, x, state):
        h, c = self.cell(x, state)
        return 2 * h, (h, c)


def examples():
    torch.manual_seed(0)
    return torch.randn(1, 3), (torch.randn(1, 5), torch.randn(1, 5))


@pytest.mark.parametrize("carry", [{1: 1, 2: 2}, {"state.0": "output1", "state.1": -1}])
def test_carried_values_start_from_the_examples_and_leave_the_messages(carry):
    module, (x, state) = Step(), examples()
    actor = rk.compile(module, x, state=state, carry=carry)
    for _ in range(3):
        expected, state = module(x, state)
        np.testing.assert_allclose(actor(x), expected.detach(), atol=1e-6)
    assert actor.handlers["forward"].request == np.dtype(("f4", (1, 3)))
    assert actor.state.names == ("weights", "state_0", "state_1")


def test_a_model_whose_every_input_is_carried_takes_no_request(runtime):
    module, x = torch.nn.Linear(300, 300), torch.ones(300)
    kernel = runtime.launch(rk.compile(module, x, carry={0: 0}), blocks=3)
    for _ in range(3):
        assert kernel.methods.forward() is None
        x = module(x)
    np.testing.assert_allclose(kernel.snapshot()["input"], x.detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("carry", "words"),
    [
        ({"hidden": 1}, r"no input 'hidden'; in order, it has \['x', 'state.0', 'state.1'\]"),
        ({1: 3}, "no output 3"),
        ({0: 0}, r"'x' is float32\[1, 3\].*float32\[1, 5\]"),
        ({1: 1, "state.0": 2}, "twice"),
    ],
)
def test_a_carry_that_does_not_fit_is_refused(carry, words):
    with pytest.raises(rk.CompileError, match=words):
        rk.compile(Step(), *examples(), carry=carry)


def test_a_fixed_argument_does_not_move_the_example_of_a_carried_input():
    class Sum(torch.nn.Module):
        def forward(self, x, count, total):
            return total + x[:count].sum(), total

    actor = rk.compile(Sum(), torch.ones(3), 2, torch.tensor(5.0), carry={"total": 0})
    assert [actor(np.ones(3, "f4")) for _ in range(2)] == [5, 7]
