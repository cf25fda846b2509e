"""`weights_as`, against a module whose weights PyTorch has rounded."""

import copy
import pickle

import numpy as np
import pytest

import ringkernel as rk

torch = pytest.importorskip("torch")
nn = torch.nn

both = pytest.mark.parametrize("half", ["float16", "bfloat16"])


@pytest.fixture(autouse=True)
def _seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def mlp():
    return nn.Sequential(nn.Linear(16, 300), nn.LayerNorm(300), nn.Tanh(), nn.Linear(300, 4))


def rounded(model, half):
    model = copy.deepcopy(model)
    for each in model.parameters():
        if each.ndim > 1:
            each.copy_(each.to(getattr(torch, half)))
    return model


@both
def test_matrices_are_rounded_at_compile_and_at_update_and_nothing_else_is(runtime, half):
    model, x = mlp(), torch.randn(16)
    kernel = runtime.launch(rk.compile(model, x, weights_as=half))
    for _ in range(2):
        found = kernel.methods.forward(x.numpy())
        assert found.dtype == "f4"
        np.testing.assert_allclose(found, rounded(model, half)(x), atol=2e-6)
        assert np.abs(found - model(x).numpy()).max() > 1e-5
        kernel.update((model := mlp()).state_dict())


@both
def test_the_report_is_of_the_size_of_the_true_error_even_for_an_example_of_zeroes(half):
    model = nn.Sequential(nn.Linear(16, 64, bias=False), nn.Linear(64, 32, bias=False))
    actor = pickle.loads(pickle.dumps(rk.compile(model, torch.zeros(16), weights_as=half)))
    report, near, x = actor.conversion, rounded(model, half), torch.rand(3, 16) * 2 - 1
    assert (report.dtype, report.weights, report.mismatches) == (half, ("0.weight", "1.weight"), 0)
    error = (near(x) - model(x)).abs().max()
    assert 1 / 3 < report.error / error < 3
    assert 1 / 3 < report.relative_error / (error / model(x).abs().max()) < 3
    changes = {
        name: float((near.get_parameter(name) - old).norm() / old.norm())
        for name, old in model.named_parameters()
    }
    assert report.worst_weight == max(changes, key=changes.get)
    assert report.weight_error == pytest.approx(max(changes.values()))
    assert f"2 arrays as {half}: outputs off by up to {report.error:.2g}" in repr(actor)
    assert rk.compile(model, torch.zeros(16)).conversion is None


def test_the_report_sees_an_error_that_only_state_brings_out():
    class Late(nn.Linear):
        def forward(self, x, hidden):
            return hidden.clone(), super().forward(x)

    examples = torch.ones(16), torch.zeros(16)
    actor = rk.compile(Late(16, 16), *examples, carry={1: 1}, weights_as="bfloat16")
    assert 1e-4 < actor.conversion.error < 1e-2


def test_the_report_counts_changed_choices_and_names_a_weight_that_underflows():
    class Chooser(nn.Sequential):
        def forward(self, x):
            return super().forward(x).argmax(-1)

    model = Chooser(nn.Linear(16, 16), nn.Linear(16, 16, bias=False))
    model[1].weight.mul_(1e-9)
    report = rk.compile(model, torch.randn(8, 16), weights_as="float16").conversion
    assert (report.worst_weight, report.weight_error) == ("1.weight", 1)
    assert report.mismatches > 16


def test_a_weight_that_overflows_is_an_error_and_changes_nothing(runtime):
    model, x = mlp(), np.ones(16, "f4")
    kernel = runtime.launch(rk.compile(model, x, weights_as="float16"))
    before = kernel.methods.forward(x)
    model[3].weight[1, 2] = 7e4
    with pytest.raises(rk.MessageError, match=r"'3\.weight' .* out of range for float16"):
        kernel.update(model.state_dict())
    np.testing.assert_array_equal(kernel.methods.forward(x), before)
    with pytest.raises(rk.CompileError, match=r"'3\.weight' .* float16.* 7e\+04.*\"bfloat16\""):
        rk.compile(model, x, weights_as="float16")
    assert rk.compile(model, x, weights_as="bfloat16").conversion.relative_error < 0.02


def test_tied_tables_are_converted_once_and_what_python_reads_is_left():
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head, self.read = nn.Embedding(32, 16), nn.Linear(16, 32), mlp()[0]
            self.head.weight = self.table.weight

        def forward(self, token):
            return self.head(self.table(token)) * self.read.weight.tolist()[0][0]

    model, token = Tied(), torch.tensor(3)
    actor = rk.compile(model, token, weights_as="bfloat16")
    assert actor.conversion.weights == ("table.weight",)
    near = rounded(model, "bfloat16")
    near.read = model.read
    np.testing.assert_allclose(actor(token), near(token), atol=1e-5)


def test_other_types_and_objects_are_refused():
    class Plain:
        def step(self):
            return 1

    for wrong in ("int8", torch.float16, np.dtype("f2")):
        with pytest.raises(ValueError, match='must be "float16" or "bfloat16"'):
            rk.compile(mlp(), torch.zeros(16), weights_as=wrong)
    with pytest.raises(TypeError, match="`weights_as` is for models"):
        rk.compile(Plain(), weights_as="float16")
