"""A module's arguments, weights and state, and how it is refused."""

import collections
import itertools
import random
import threading
import types

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch_models import (
    Custom,
    assert_agrees,
    assert_follows,
    assert_same,
    lowered,
    plain,
    refusal,
    run,
)

import ringkernel as rk

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

Both = collections.namedtuple("Both", "low high")


class Nested(nn.Module):
    def forward(self, seen, pair, *, gain, mask=None):
        y = gain * seen["a"] + pair[0] * pair[1]
        return y, {"range": Both(y.min(), y.max()), "none": None}, [y > 0]


def test_inputs_and_outputs_have_the_models_names():
    x = np.ones(2, "f4")
    program = lowered(Nested(), {"a": x}, mask=None, gain=torch.ones(()), pair=(x, x))
    assert list(program.inputs) == ["seen.a", "pair.0", "pair.1", "gain"]
    assert program.signature == (
        (
            ("seen", {"a": "seen.a"}),
            ("pair", ("pair.0", "pair.1")),
            ("gain", "gain"),
            ("mask", None),
        ),
        ("output0", {"range": ("range.low", "range.high"), "none": None}, ["output3"]),
        (),
    )


def test_examples_that_do_not_fit_are_refused():
    assert "missing a required argument: 'input'" in refusal(nn.Linear(2, 2))
    assert "it raises RuntimeError" in refusal(nn.Linear(2, 2), torch.ones(3))
    eighths = torch.ones(2).to(torch.float8_e5m2)
    assert "the input 'input': float8_e5m2" in refusal(nn.Linear(2, 2), eighths)
    assert "view_as_real" in refusal(nn.Identity(), np.ones(2, "c8"))
    assert "has no values yet" in refusal(nn.LazyLinear(2), torch.ones(2))


class Sampler(nn.Module):
    def forward(self, x, temperature, place, k, is_sorted):
        y = (x / temperature).softmax(0)
        return y.topk(k)[0] if is_sorted else y, y[place], x.sum() * temperature


def test_a_number_is_an_input_unless_a_shape_or_a_branch_depends_on_it():
    x = torch.randn(5)
    program = lowered(Sampler(), x, 0.5, 1, 2, True)
    assert [name for name, _ in program.signature.parameters] == ["x", "temperature", "place"]
    assert_same(run(program, x, 3.0, 4)[0], Sampler()(x, 3.0, 4, 2, True))


def test_a_number_that_a_tensor_cannot_stand_for_is_fixed():
    module = plain(lambda x, gain: x * gain if type(gain) is float else x + gain)
    assert list(lowered(module, torch.ones(2), 3.0).inputs) == ["x0"]


def test_carry_is_refused_where_a_fixed_argument_makes_positions_unclear():
    module = plain(lambda x, k, h: h + x[:k].sum())
    with pytest.raises(rk.CompileError, match="'x1' is fixed"):
        rk.compile(module, torch.ones(3), 2, torch.ones(1), carry={2: 0})


def test_none_keeps_its_place_among_the_arguments():
    module = plain(lambda x, mask, h: (h + x, h + x))
    actor = rk.compile(module, torch.ones(1), None, torch.full((1,), 5.0), carry={"x2": 1})
    assert [actor(np.ones(1, "f4"), None).item() for _ in range(2)] == [6, 7]


def pruned():
    return prune.l1_unstructured(nn.Linear(4, 4), "weight", 0.5)


def hooked():
    layer, other = nn.Linear(4, 4), nn.Linear(4, 4)
    module = nn.Sequential(layer, other)
    module.lock = threading.Lock()
    layer.register_forward_hook(lambda _, inputs, y: other(y) + inputs[0])
    return module


def tied():
    module = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4))
    module[2].weight = module[0].weight
    return module


def with_a_view_and_a_spare():
    weight = nn.Parameter(torch.randn(4, 4))
    turned, spare = weight.detach().T[:2], nn.Linear(1, 1)
    return Custom(lambda self, x: F.linear(x, self.turned), w=weight, turned=turned, spare=spare)


def compiled_in_place():
    module = nn.Linear(4, 4)
    module.compile(backend="eager")
    return module


KINDS = {
    "pruned": pruned,
    "hooked": hooked,
    "tied": tied,
    "a view": with_a_view_and_a_spare,
    "old weight norm": lambda: nn.utils.weight_norm(nn.Linear(4, 4)),
    "weight norm": lambda: parametrizations.weight_norm(nn.Linear(4, 4)),
    "old spectral norm": lambda: nn.utils.spectral_norm(nn.Linear(4, 4)),
    "spectral norm": lambda: parametrizations.spectral_norm(nn.Linear(4, 4)),
    "compiled": lambda: torch.compile(nn.Linear(4, 4), backend="eager"),
    "compiled in place": compiled_in_place,
    "scripted": lambda: torch.jit.script(tied().eval()),
    "traced": lambda: torch.jit.trace(tied().eval(), torch.ones(2, 4)),
    "fx": lambda: torch.fx.symbolic_trace(tied()),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_module_is_followed_and_so_is_another_state_dict(kind):
    torch.manual_seed(0)
    module, other, x = KINDS[kind]().eval(), KINDS[kind]().eval(), torch.randn(2, 4)
    program, saved = assert_agrees(module, x), other.state_dict()
    assert saved.keys() <= {*program.weights, *program.aliases}
    for name, weight in program.weights.items():
        weight.array[...] = saved[name].numpy()
    assert_follows(program, other, [(x,)])


def test_only_what_is_in_the_state_dict_is_replaceable():
    module = Custom(lambda self, x: x * self.a + self.b + self.c, {"a": torch.ones(2)})
    module.register_buffer("b", torch.ones(2), persistent=False)
    module.c = torch.ones(2)
    weights = lowered(module, torch.ones(2)).weights
    assert {name: each.is_replaceable for name, each in weights.items()} == {
        "a": True,
        "b": False,
        "c": False,
    }
    assert lowered(tied().eval(), torch.ones(2, 4)).aliases == {
        "1.num_batches_tracked": None,
        "2.weight": "0.weight",
    }


def test_a_weight_that_python_read_fails_messages_once_it_has_changed():
    module = Custom(lambda self, x: x * float(self.gain), {"gain": torch.tensor(3.0)})
    program = assert_agrees(module, torch.ones(2))
    program.weights["gain"].array[...] = 4
    with pytest.raises(rk.HandlerError, match="Compile the model again"):
        run(program, torch.ones(2))


def test_a_device_that_the_model_names_does_not_matter():
    module = plain(lambda x: x.to("meta") + torch.ones(2, device="meta"))
    assert_same(run(lowered(module, torch.ones(2)), np.array([1, 2]))[0], torch.tensor([2.0, 3.0]))


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
def test_a_module_on_a_gpu_is_followed_and_stays_there():
    def forward(self, x):
        return self.lstm(x + torch.tensor([1.0, 2.0], device="cuda"))[0] * torch.ones(3).cuda()

    module, x = Custom(forward, lstm=nn.LSTM(2, 3)).cuda(), torch.randn(4, 2, device="cuda")
    found = run(lowered(module, x), x.cpu())[0][0]
    np.testing.assert_allclose(found, module(x).detach().cpu(), atol=1e-3)
    assert module.lstm.weight_ih_l0.is_cuda


def ring(self, x):
    self.seen[self.place] = x
    self.place.add_(1).remainder_(3)
    return self.seen.mean(0)


def shifting(self, x):
    self.older, self.old = self.old, x
    return self.older - x


def smoothing(self, x):
    self.level = 0.9 * self.level + 0.1 * x
    return self.level


def recurring(self, x):
    self.held.hidden = self.cell(x, self.held.hidden)
    return self.held.hidden


def caching(self, x):
    if self.length < len(x):
        self.length, self.table = len(x), torch.arange(len(x)).cos()
    self.last = x * self.table
    return self.last


@pytest.mark.parametrize(
    ("make", "states"),
    [
        (lambda: Custom(ring, {"seen": torch.zeros(3, 2), "place": torch.tensor(0)}), "place seen"),
        (lambda: Custom(shifting, {"old": torch.ones(2), "older": torch.zeros(2)}), "old older"),
        (lambda: Custom(smoothing, level=torch.ones(2)), "level"),
        (lambda: Custom(smoothing, level=5.0), "<started> level"),
        (
            lambda: Custom(
                recurring, cell=nn.GRUCell(2, 2), held=types.SimpleNamespace(hidden=None)
            ),
            "held.hidden",
        ),
        (lambda: Custom(caching, length=0, table=None), ""),
    ],
)
def test_what_a_call_leaves_for_the_next_is_state(make, states):
    assert sorted(assert_agrees(make(), torch.randn(2), calls=7).states) == states.split()


def test_a_batch_norm_in_training_moves_its_statistics_and_the_users_module_stays_as_it_was():
    module = Custom(lambda self, x: self.norm(x) + self.norm.running_var, norm=nn.BatchNorm1d(2))
    module.train()
    x, before = (
        torch.randn(4, 2),
        {name: each.clone() for name, each in module.state_dict().items()},
    )
    seed = torch.get_rng_state()
    program = lowered(module, x)
    assert module.training
    assert torch.equal(seed, torch.get_rng_state())
    assert all(torch.equal(before[name], each) for name, each in module.state_dict().items())
    assert_follows(program, module, [(x,), (2 * x,), (x + 1,)])


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x if self.calls > 1000 else -x


def test_a_counter_is_refused_with_its_line_however_late_it_would_show():
    module = Counting()
    text = refusal(module, torch.ones(2))
    assert "self.calls += 1" in text
    assert "register_buffer" in text
    assert module.calls == 0


TICKS, TOTAL = itertools.count(), torch.zeros(2)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x if x.sum() > 0 else -x, "Python reads a value"),
        (lambda x: torch.from_numpy(np.tanh(x.numpy())), "Python reads a value"),
        (lambda x: torch.Tensor([x[1], x[0]]), "Python reads a value"),
        (lambda x: x[x > 0].sum(), "a shape that depends on the data"),
        (lambda x: F.dropout(x), "model.eval()"),
        (lambda x: x + random.random(), "random numbers from `random`"),
        (lambda x: x + next(TICKS), "changes `TICKS`"),
        (lambda x: TOTAL.add_(x), "a tensor that the module does not hold"),
        (lambda x: x.to(torch.float8_e5m2).float(), "float8_e5m2 is not supported"),
        (lambda x: x.view(torch.int32), "cannot be viewed"),
        (lambda x: torch.distributions.Normal(x, 1), "is a Normal"),
    ],
)
def test_what_a_kernel_cannot_follow_is_refused(function, words):
    assert words in refusal(plain(function), torch.ones(2))
    assert not TOTAL.any()


def test_one_refusal_lists_every_op_with_its_line():
    def forward(x):
        values = torch.linalg.svdvals(x)
        noisy = values + torch.randn_like(values)
        torch.linalg.eigvalsh(x)
        return torch.special.zeta(noisy, 2)

    text, first = refusal(plain(forward), torch.eye(2)), forward.__code__.co_firstlineno
    for name, line in (("linalg_svdvals", 1), ("randn_like", 2), ("special_zeta", 4)):
        assert (
            text.partition(f"- `{name}`")[2]
            .split("\n")[1]
            .strip()
            .startswith(f"{__file__}:{first + line}: ")
        )
    assert "eigvalsh" not in text


def test_the_models_own_check_fails_the_message():
    def forward(x):
        if (x > 100).any():
            raise ValueError("too large")
        return x / x.abs().max().item()

    program = assert_agrees(plain(forward), torch.ones(2))
    with pytest.raises(rk.HandlerError, match="the model's own check failed"):
        run(program, np.array([0, 101]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.fft.fft(x).angle(),
        lambda x: torch.fft.rfft(x).abs().log(),
        lambda x: x.relu().topk(20)[1],
        lambda x: (x - 2).sqrt(),
        lambda x: (1e4 * x).exp().sum(),
    ],
)
def test_rounding_ties_and_nans_are_no_reason_to_refuse(function):
    x = torch.arange(1.0, 31).sin().abs() / 2000
    found = run(lowered(plain(function), torch.ones(30)), x)[0][0]
    np.testing.assert_allclose(np.cos(found), np.cos(function(x)), atol=1e-2)


def test_a_change_to_an_input_is_warned_of():
    with pytest.warns(UserWarning, match="changes its input 'x0' in place"):
        lowered(plain(lambda cache, x: cache.add_(x).sum()), torch.ones(2), torch.ones(2))
