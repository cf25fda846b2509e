"""Whole models as people write them, over several calls, and as exported programs."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from helpers import run_python
from torch import distributions, nn
from torch_models import Custom, assert_agrees, assert_follows, assert_same, lowered, plain, refusal

import ringkernel as rk
from bench import zoo


def calls_of(name, examples):
    return [examples, *(zoo.fresh(name, examples, step) for step in range(1, 4))]


@pytest.mark.parametrize("name", [name for name in zoo.ZOO if name != "moe_top2"])
def test_a_sample_model_answers_as_its_module_does(name):
    module, examples = zoo.ZOO[name]()
    program = lowered(module, *examples)
    assert bool(program.states) == (name in zoo.STATEFUL)
    assert_follows(program, module, calls_of(name, examples))


def test_experts_that_are_chosen_by_the_data_are_refused_with_the_line_and_a_remedy():
    module, examples = zoo.ZOO["moe_top2"]()
    text = refusal(module, *examples)
    assert "token, rank = torch.where(chosen == n)" in text
    assert "Compute every case" in text


def unit(*arguments, **options):
    convolution = nn.Conv2d(*arguments, 3, padding=1, **options)
    return nn.Sequential(convolution, nn.BatchNorm2d(arguments[1]), nn.ReLU6(inplace=True))


def residual():
    def forward(self, x):
        y = self.second(self.first(x))
        y += x
        y = F.channel_shuffle(y * F.hardsigmoid(self.gate(F.adaptive_avg_pool2d(y, 1))), 2)
        return F.max_pool2d(y, 3, 2, 1).flatten(1)

    module = Custom(forward, first=unit(4, 8), second=unit(8, 4, groups=2), gate=nn.Conv2d(4, 4, 1))
    return module.to(memory_format=torch.channels_last), torch.randn(2, 4, 6, 6)


def u_net():
    def forward(self, x):
        top = self.top(x)
        low = self.low(F.max_pool2d(top, 2))
        return torch.cat([top, self.up(low), F.interpolate(low, None, 2.0, "bilinear")], 1)

    low = nn.Sequential(unit(2, 4), nn.InstanceNorm2d(4, track_running_stats=True), nn.PReLU(4))
    up = nn.ConvTranspose2d(4, 2, 2, 2)
    return Custom(forward, top=unit(1, 2), low=low, up=up), torch.randn(1, 1, 8, 8)


def conformer():
    def forward(self, x, lengths):
        y, weights = self.attend(x, x, x, torch.arange(x.size(1)) >= lengths[:, None])
        return self.convolve(y.transpose(1, 2)), weights

    attend = nn.MultiheadAttention(8, 2, batch_first=True)
    convolve = nn.Sequential(nn.Conv1d(8, 16, 1), nn.GLU(1), nn.Conv1d(8, 8, 3, groups=8))
    module = Custom(forward, attend=attend, convolve=convolve)
    return module, torch.randn(2, 5, 8), torch.tensor([5, 3])


def translator():
    def forward(self, source, target, padding):
        causal = nn.Transformer.generate_square_subsequent_mask(3)
        return self.model(source, target, tgt_mask=causal, src_key_padding_mask=padding)

    module = Custom(forward, model=nn.Transformer(8, 2, 1, 1, 16, batch_first=True))
    return module, torch.randn(1, 4, 8), torch.randn(1, 3, 8), torch.arange(4)[None] > 2


def ranker():
    def forward(self, dense, ids, offsets):
        features = torch.stack([self.dense(dense), self.bags(ids, offsets)], 1)
        rows, columns = torch.tril_indices(2, 2)
        return torch.bmm(features, features.mT)[:, rows, columns]

    module = Custom(forward, dense=nn.Linear(3, 4), bags=nn.EmbeddingBag(10, 4))
    return module, torch.randn(2, 3), torch.randint(10, (6,)), torch.tensor([0, 2])


def two_way_lstm():
    module = nn.LSTM(3, 5, 2, bidirectional=True, dropout=0.3, bias=False).eval()
    return module, torch.randn(4, 2, 3), (torch.randn(4, 2, 5), torch.randn(4, 2, 5))


def cells():
    def forward(self, x):
        return self.rnn(self.gru(self.lstm(x)[0])[None])

    rnn = nn.RNN(2, 2, nonlinearity="relu", bidirectional=True)
    return Custom(forward, lstm=nn.LSTMCell(3, 4), gru=nn.GRUCell(4, 2), rnn=rnn), torch.randn(3)


def policy():
    def forward(self, x):
        mean, spread = self.head(x), self.log_std.exp()
        normal = distributions.Normal(mean, spread, validate_args=True)
        normal.sample()
        joint = distributions.MultivariateNormal(mean, spread.diag())
        choice = distributions.Categorical(logits=mean)
        return normal.log_prob(x), joint.log_prob(x), choice.mode, choice.entropy()

    module = Custom(forward, head=nn.Linear(3, 3), log_std=nn.Parameter(torch.randn(3)))
    return module, torch.randn(1, 3)


def spectral():
    def forward(self, x):
        spectrum = torch.stft(x, 16, 4, window=self.window, return_complex=True)
        return torch.istft(spectrum * self.turn, 16, 4, window=self.window)

    turn = torch.polar(torch.ones(9, 1), torch.randn(9, 1))
    return Custom(forward, {"window": torch.hann_window(16)}, turn=turn), torch.randn(1, 48)


@pytest.mark.parametrize(
    "make", [residual, u_net, conformer, translator, ranker, two_way_lstm, cells, policy, spectral]
)
def test_other_models_answer_as_their_modules_do(make):
    torch.manual_seed(0)
    assert not assert_agrees(*make()).states


def test_a_kernel_follows_a_module_and_then_its_new_weights(runtime):
    module, x, lengths = conformer()
    kernel = runtime.launch(rk.compile(module, x, lengths))
    for each in (module, conformer()[0]):
        kernel.update(each.state_dict())
        assert_same(kernel.methods.forward(x.numpy(), lengths.numpy()), each(x, lengths))


def test_a_module_is_compiled_without_importing_dynamo_which_takes_seconds():
    code = """
import sys, torch, ringkernel as rk
rk.compile(torch.nn.TransformerEncoderLayer(8, 2, 16).eval(), torch.ones(3, 1, 8))
print("torch._dynamo" in sys.modules)
"""
    assert run_python(code).split() == ["False"]


def streaming():
    return zoo.GatedCausal(2, 1).eval(), (torch.randn(1, 2, 4),)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("form", ["program", "core", "file"])
def test_an_exported_program_keeps_its_names_and_its_state(form, tmp_path):
    module, examples = streaming()
    exported = torch.export.export(module, examples)
    if form == "core":
        exported = exported.run_decompositions()
    if form == "file":
        torch.export.save(exported, tmp_path / "model.pt2")
        exported = tmp_path / "model.pt2"
    program = lowered(exported)
    assert (list(program.inputs), list(program.states)) == (["x"], ["past"])
    assert set(program.weights) == {name for name, _ in module.named_parameters()}
    assert_follows(program, module, calls_of("", examples))


def test_examples_fix_the_dynamic_shapes_of_an_exported_program():
    module, rows = nn.Sequential(nn.Flatten(), nn.Linear(6, 2)), {0: torch.export.Dim("rows")}
    exported = torch.export.export(module, (torch.ones(4, 2, 3),), dynamic_shapes=(rows,))
    x = torch.randn(7, 2, 3)
    assert_follows(lowered(exported, x.numpy()), module, [(x,)])
    assert "raises" in refusal(exported, np.ones((7, 5, 3), "f4"))
    exported.example_inputs = None
    assert "Pass an example for each input" in refusal(exported)


def test_an_exported_program_is_refused_with_the_line_that_it_recorded():
    class Singular(nn.Module):
        def forward(self, x):
            return torch.linalg.svdvals(x)

    exported = torch.export.export(Singular(), (torch.eye(2),))
    assert "return torch.linalg.svdvals(x)" in refusal(exported)


def test_a_number_that_export_fixed_is_no_input():
    exported = torch.export.export(plain(lambda x, gain: x * gain), (torch.ones(2), 3))
    assert len(lowered(exported).inputs) == 1


def test_a_file_that_is_no_program_is_refused(tmp_path):
    (tmp_path / "model.pt2").write_text("no program")
    assert "cannot read it" in refusal(tmp_path / "model.pt2")


def test_python_that_a_library_skips_during_export_is_skipped():
    def scaled(x):
        if not torch.compiler.is_compiling() and x.max() > 1e6:
            print("large")
        return 2 * x

    assert_agrees(plain(scaled), torch.ones(2))
