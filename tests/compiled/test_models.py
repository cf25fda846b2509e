"""The sample models as kernels, against their modules over a sequence of calls."""

import copy
import sys
import warnings

import numpy as np
import pytest
from helpers import ROOT, import_torch

import ringkernel as rk
from ringkernel._compiler import nvrtc
from ringkernel._compiler.generate import ENTRY, generate
from ringkernel._compiler.plan import plan_launch
from ringkernel._definitions.definition import DeviceLimits

torch = import_torch()
sys.path.insert(0, str(ROOT))

from bench import zoo  # noqa: E402

NAMES = [name for name in zoo.ZOO if name not in ("moe_top2", "amp_lstm")]


def compiled(name):
    module, examples = zoo.ZOO[name]()
    return rk.compile(module, *examples, carry=zoo.FEEDBACK.get(name)), module, examples


def calls(name, module, examples, count):
    """The arguments that are not carried, and the results that are not."""
    module, carried = copy.deepcopy(module), zoo.FEEDBACK.get(name, {})
    kept = {n: examples[n] for n in carried}
    for step in range(count):
        inputs = [kept.get(n, x) for n, x in enumerate(zoo.fresh(name, examples, step))]
        with torch.no_grad():
            outputs = module(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        kept = {n: outputs[m] for n, m in carried.items()}
        yield (
            [x.numpy() for n, x in enumerate(inputs) if n not in carried],
            [y.numpy() for m, y in enumerate(outputs) if m not in carried.values()],
        )


@pytest.mark.parametrize("name", NAMES)
def test_a_model_answers_as_its_module_does_and_again_after_a_reset(runtime, name):
    actor, module, examples = compiled(name)
    methods, sequence = runtime.launch(actor).methods, list(calls(name, module, examples, 5))
    for forward, reset in ((methods.forward, methods.reset), (actor, actor.reset)):
        for inputs, expected in sequence + sequence:
            if inputs is sequence[0][0]:
                reset()
            found = forward(*inputs)
            for x, y in zip(found if expected[1:] else [found], expected, strict=True):
                np.testing.assert_allclose(x, y, rtol=1e-3, atol=2e-5, strict=True)


def test_a_model_with_every_kind_of_stage_fits_and_compiles_for_sm_89():
    plan = plan_launch(compiled("llama_kv_step")[0], limits=DeviceLimits(72, 99 << 10))
    assert plan.blocks > 1
    assert plan.shared_bytes <= 75 << 10
    assert ENTRY.encode() in nvrtc.compile_cubin(generate(plan), 89)


class Spectral(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.response = torch.nn.Parameter(torch.randn(9, dtype=torch.complex64))

    def forward(self, x):
        return torch.fft.irfft(torch.fft.rfft(x) * self.response)


@pytest.mark.parametrize("name", ["tcn", "wavenet_stream", "nanogpt", "spectral"])
def test_update_does_what_load_state_dict_does(runtime, name):
    """Weight norms, buffers that are state, tied weights and complex ones."""
    module, examples = zoo.ZOO[name]() if name in zoo.ZOO else (Spectral(), (torch.randn(16),))
    kernel = runtime.launch(rk.compile(module, *examples))
    kernel.methods.forward(*examples)
    with torch.no_grad():
        for tensor in (*module.parameters(), *module.buffers()):
            tensor += 0.05 * torch.randn_like(tensor)
        kernel.update(module.state_dict())
        expected = [module(*examples) for _ in range(2)]
    for _ in range(2):
        found = [kernel.methods.forward(*examples) for _ in expected]
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=2e-5)
        kernel.methods.reset()


def test_a_reset_does_not_undo_an_update_of_a_weight_that_forward_changes(runtime):
    kernel = runtime.launch(rk.compile(torch.nn.Embedding(3, 2, max_norm=100.0), torch.tensor([1])))
    kernel.update({"weight": torch.ones(3, 2)})
    kernel.methods.reset()
    assert kernel.methods.forward([2]).tolist() == [[1, 1]]


def test_padding_that_pytorch_may_zero_is_warned_of():
    layer = torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    x, padding = torch.randn(1, 3, 4), torch.tensor([[False, False, True]])
    with pytest.warns(UserWarning, match="enable_nested_tensor=False"):
        rk.compile(torch.nn.TransformerEncoder(layer, 1).eval(), x, src_key_padding_mask=padding)
    plain = torch.nn.TransformerEncoder(layer, 1, enable_nested_tensor=False).eval()
    with warnings.catch_warnings(action="error"):
        rk.compile(plain, x, src_key_padding_mask=padding)
