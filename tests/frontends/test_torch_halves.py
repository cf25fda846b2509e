"""PyTorch modules in float16 and bfloat16, against PyTorch."""

import copy

import numpy as np
import pytest

import ringkernel as rk
from ringkernel._lowering import graph as g
from ringkernel._lowering.graph.halves import is_widening
from ringkernel._lowering.graph.loops import scatters_between

torch = pytest.importorskip("torch")
nn = torch.nn

both = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


@pytest.fixture(autouse=True)
def _seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def assert_near(found, expected, dtype, gaps=2):
    expected = expected.float().numpy()
    allowed = gaps * torch.finfo(dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(np.asarray(found, "f4"), expected, rtol=0, atol=allowed)


def shown_as(dtype):
    return np.dtype("f2" if dtype == torch.float16 else "f4")


class Call(nn.Module):
    def __init__(self, function, **held):
        super().__init__()
        self.function = function
        for name, value in held.items():
            if isinstance(value, torch.Tensor):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def forward(self, *inputs):
        return self.function(self, *inputs)


LAYERS = {
    "mlp": (lambda: nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 4)), (8,)),
    "norms": (lambda: nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 8), nn.RMSNorm(8)), (3, 8)),
    "convolution": (
        lambda: nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.PReLU()),
        (1, 2, 8, 8),
    ),
    "transformer": (lambda: nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), (1, 5, 16)),
    "lstm": (lambda: Call(lambda m, x: m.rnn(x)[0], rnn=nn.LSTM(4, 12, 2)), (6, 4)),
}


@both
@pytest.mark.parametrize("name", LAYERS)
def test_layers_answer_as_in_float32_but_for_the_last_rounding(name, dtype):
    make, shape = LAYERS[name]
    model, x = make().eval().to(dtype), torch.randn(shape).to(dtype)
    actor = rk.compile(model, torch.zeros_like(x))
    assert {each.array.dtype for each in actor._program.weights.values()} == {np.dtype("u2")}
    assert actor(x).dtype == shown_as(dtype)
    assert_near(actor(x), copy.deepcopy(model).float()(x.float()), dtype, gaps=0.51)
    assert_near(actor(x), model(x), dtype, gaps=4)


def _by_index_copy(m, x, at):
    m.cache.index_copy_(1, at, x / 3)


def _by_index(m, x, at):
    m.cache[:, at] = x / 3


def _by_a_slice_that_moves(m, x, at):
    m.cache[:, at[0] : at[0] + 1] = x / 3


def _by_a_fixed_slice(m, x, at):
    m.cache[:, 5:6] = x / 3


def _by_a_new_tensor(m, x, at):
    m.cache = m.cache.index_copy(1, at, x / 3)


def _through_views(m, x, at):
    m.cache[0].index_copy_(0, at, x[0] / 3)
    m.cache[1, :, 2:].t()[:, at] = x[1, :, 2:].t() / 3


@both
@pytest.mark.parametrize(
    "write",
    [
        _by_index_copy,
        _by_index,
        _by_a_slice_that_moves,
        _by_a_fixed_slice,
        _by_a_new_tensor,
        _through_views,
    ],
)
def test_a_write_into_a_cache_is_a_scatter_of_bits_which_later_reads_see(write, dtype):
    def step(m, x, at):
        write(m, x, at)
        return m.cache.float().sum(1)

    model = Call(step, cache=torch.zeros(2, 256, 8)).to(dtype)
    actor = rk.compile(model, torch.zeros(2, 1, 8, dtype=dtype), torch.tensor([0]))
    state = actor._program.states["cache"]
    scatters = scatters_between(state.node, state.following)
    assert state.node.dtype == g.UINT16
    assert scatters
    assert all(each.inputs[1].size <= 16 for each in scatters)
    read = g.in_order(actor._program.outputs.values())
    assert scatters[-1] in read
    large = [x for x in read if x.size >= 2048 and x.dtype == g.FLOAT32]
    assert all(is_widening(x) or x.kind == "view" for x in large)
    for at in (3, 200, 3, 7):
        inputs = torch.randn(2, 1, 8).to(dtype), torch.tensor([at])
        np.testing.assert_allclose(actor(*inputs), model(*inputs), atol=1e-6)


@both
def test_a_carried_cache_is_written_in_its_bits(dtype):
    def step(m, x, at, cache):
        cache[at[0]] = x
        cache[0, :2] = 1
        return cache.float().sum(0), cache

    model, cache = Call(step), torch.zeros(512, 8, dtype=dtype)
    actor = rk.compile(model, cache[0], torch.tensor([0]), cache, carry={2: 1})
    (state,) = actor._program.states.values()
    assert len(scatters_between(state.node, state.following)) == 2
    for at in (4, 0, 511):
        inputs = torch.randn(8).to(dtype), torch.tensor([at])
        np.testing.assert_allclose(actor(*inputs), model(*inputs, cache)[0], atol=1e-6)


EXACT = {
    "cast and back": lambda m, x, t: x.to(t).float(),
    "cast from float64": lambda m, x, t: x.double().to(t),
    "cast from integers": lambda m, x, t: (x * 9000).long().to(t).float(),
    "from one half to the other": lambda m, x, t: x.half().bfloat16().to(t),
    "assignment": lambda m, x, t: torch.zeros(64, dtype=t).copy_(x).float(),
    "constants": lambda m, x, t: x * (torch.arange(64, dtype=t) / 7),
    "a table": lambda m, x, t: x * torch.tensor([0.1] * 64, dtype=t),
    "a number in a comparison": lambda m, x, t: (x * 0 + 0.1).to(t) == 0.1,
    "the largest": lambda m, x, t: (x / 0).to(t).nan_to_num(),
}


@both
@pytest.mark.parametrize("name", EXACT)
def test_casts_and_constants_round_as_in_pytorch(name, dtype):
    model, x = Call(lambda m, x: EXACT[name](m, x, dtype)), torch.randn(64)
    np.testing.assert_array_equal(rk.compile(model, torch.ones(64))(x), model(x).float())


def test_mixed_types_and_autocast_keep_each_type():
    def mixed(m, x):
        with torch.autocast("cpu", torch.bfloat16):
            y = m.wide(m.narrow(x.half()).float())
        return y, y.half(), y.float()

    model = Call(mixed, narrow=nn.Linear(8, 8).half(), wide=nn.Linear(8, 8))
    x = torch.randn(8)
    found = rk.compile(model, x)(x)
    assert [each.dtype for each in found] == ["f4", "f2", "f4"]
    for each, expected in zip(found, model(x), strict=True):
        assert_near(each, expected, torch.bfloat16)


@both
def test_state_may_start_as_none_and_python_may_read_a_weight(dtype):
    def step(m, x):
        y, m.hidden = m.rnn(x, m.hidden)
        return y * float(m.rnn.bias_hh_l0.exp().sum())

    model = Call(step, rnn=nn.GRU(4, 8), hidden=None).to(dtype)
    actor = rk.compile(model, np.zeros((2, 4)))
    for x in torch.randn(5, 2, 4).to(dtype):
        assert_near(actor(x), model(x), dtype, gaps=4)


@both
def test_an_exported_program_keeps_its_halves(dtype):
    model, x = nn.Linear(8, 8).to(dtype), torch.randn(8).to(dtype)
    assert_near(rk.compile(torch.export.export(model, (x,)))(x), model(x), dtype)


@both
def test_the_comparison_still_finds_what_a_recording_misses(dtype):
    def unseen(m, x):
        with torch._C._DisableTorchDispatch():
            offset = x / 8
        return m.layer(x + offset)

    model = Call(unseen, layer=nn.Linear(32, 32, bias=False)).to(dtype)
    with pytest.raises(rk.CompileError, match="would be off by"):
        rk.compile(model, torch.randn(32).to(dtype))


@both
@pytest.mark.parametrize("other", [torch.int16, torch.float32, torch.complex32], ids=str)
def test_a_view_of_the_bits_is_refused(dtype, other):
    with pytest.raises(rk.CompileError, match=r"cannot be viewed as|is not supported"):
        rk.compile(Call(lambda m, x: x.view(other).clone().real + 1), torch.ones(4, dtype=dtype))


def test_a_kernel_with_a_cache_of_halves_follows_its_module(runtime):
    def step(m, x, at):
        _through_views(m, x, at)
        return m.cache.float().sum(1)

    model = Call(step, cache=torch.zeros(2, 256, 8)).bfloat16()
    actor = rk.compile(model, torch.zeros(2, 1, 8).bfloat16(), torch.tensor([0]))
    kernel = runtime.launch(actor, blocks=2)
    for at in (3, 255, 3):
        inputs = torch.randn(2, 1, 8).bfloat16(), torch.tensor([at])
        np.testing.assert_allclose(kernel.methods.forward(*inputs), model(*inputs), atol=1e-6)
    with pytest.raises(rk.HandlerError, match="out of bounds"):
        kernel.methods.forward(inputs[0], [256])
    np.testing.assert_array_equal(kernel.snapshot()["cache"], model.cache.float())
