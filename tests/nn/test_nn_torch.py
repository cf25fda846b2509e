"""Networks from PyTorch modules, against those modules in float64."""

import copy

import numpy as np
import pytest
from helpers import import_torch, run_python
from nn_helpers import assert_close
from ops_helpers import normal

import ringkernel as rk

torch = import_torch()
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore:.*starts from zeroes")


class Custom(nn.Module):
    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.run(self, x)


class Streaming(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(6, 40, 2, batch_first=True), nn.Linear(40, 3)

    def forward(self, x, hidden=None):
        y, hidden = self.lstm(x, hidden)
        return self.head(y), hidden


class Cells(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LSTMCell(6, 7), nn.GRUCell(7, 5, bias=False)

    def forward(self, x, hidden):
        h, c = self.first(x, hidden[0])
        top = self.second(h, hidden[1])
        return top * 2, ((h, c), top)


def randomised(module, seed=0):
    torch.manual_seed(seed)
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            tensor.normal_(0, tensor.shape[-1] ** -0.5 if tensor.ndim > 1 else 0.5)
            tensor.abs_() if name.endswith("running_var") else None
    return module.eval()


def in_float64(module, x, *rest):
    with torch.no_grad():
        return copy.deepcopy(module).double()(torch.tensor(x).double(), *rest)


def gated(self, x):
    x = x.view(x.size(0), -1)
    x = (x - self.centre) / self.spread
    h = self.first(x)
    kept = h
    h += F.gelu(self.shared(h), approximate="tanh")
    self.relu(h)
    gate = torch.sigmoid(self.gate(h))
    h = gate * self.shared(kept).tanh() + (1 - gate) * F.silu(F.layer_norm(h, (20,), self.scale))
    return F.linear(-h.softmax(-1), self.last).squeeze(-1)


def everything():
    module = Custom(
        gated,
        first=nn.Sequential(
            *(nn.Linear(12, 33), nn.BatchNorm1d(33), nn.GELU(), nn.Dropout(), nn.LayerNorm(33)),
            *(
                nn.Tanh(),
                nn.Linear(33, 20, bias=False),
                nn.RMSNorm(20),
                nn.Sigmoid(),
                nn.Softmax(1),
            ),
        ),
        shared=nn.Linear(20, 20),
        gate=nn.Linear(20, 1),
        relu=nn.ReLU(inplace=True),
        unused=nn.Conv1d(1, 1, 1),
        scale=nn.Parameter(torch.ones(20)),
        last=nn.Parameter(torch.ones(1, 20)),
    )
    module.register_buffer("centre", torch.zeros(12))
    module.register_buffer("spread", torch.linspace(1, 2, 12), persistent=False)
    return module


def test_every_layer_matches_before_and_after_a_new_state_dict(runtime):
    module, x = randomised(everything()), normal(0, (3, 2, 6))
    before = copy.deepcopy(module.state_dict())
    kernel = runtime.launch(rk.nn.from_torch(module, torch.tensor(x)))
    assert all(torch.equal(before[name], value) for name, value in module.state_dict().items())
    assert_close(kernel.call("forward", x), in_float64(module, x).numpy())
    kernel.update(
        randomised(module, 1).to("cuda" if runtime.backend == "cuda" else "cpu").state_dict()
    )
    assert_close(kernel.call("forward", x), in_float64(module.cpu(), x).numpy())


@pytest.mark.parametrize(
    ("make", "shape", "axis"),
    [
        (lambda: nn.LSTM(6, 37, 3), (1, 6), 0),
        (lambda: nn.GRU(6, 70, 2), (2, 1, 6), 0),
        (Streaming, (1, 3, 6), 1),
    ],
)
def test_messages_in_turn_match_one_long_sequence(runtime, make, shape, axis):
    module, xs = randomised(make()), normal(0, (5, *shape))
    kernel = runtime.launch(rk.nn.from_torch(module, xs[0]), blocks=3 - axis)
    whole = in_float64(module, torch.cat(list(torch.tensor(xs)), axis).numpy())[0]
    for x, expected in zip(xs, whole.chunk(5, axis), strict=True):
        assert_close(kernel.call("forward", x), expected.numpy())


def test_cells_keep_the_state_that_the_module_passes_around(runtime):
    module, hidden = randomised(Cells()), (None, None)
    kernel = runtime.launch(rk.nn.from_torch(module, torch.zeros(6)))
    for x in normal(0, (4, 6)):
        expected, hidden = in_float64(module, x, hidden)
        assert_close(kernel.call("forward", x), expected.numpy())


def test_the_last_step_can_be_picked_from_the_output_or_the_hidden_state(runtime):
    def last(self, x):
        out, h = self.gru(x)
        return self.head(out[:, -1] + h[0] * h[-1])

    module = randomised(Custom(last, gru=nn.GRU(6, 8, 2, batch_first=True), head=nn.Linear(8, 2)))
    x = normal(0, (1, 4, 6))
    kernel = runtime.launch(rk.nn.from_torch(module, x))
    assert_close(kernel.call("forward", x), in_float64(module, x).numpy())


def test_an_initial_state_of_zeroes_is_the_same_as_none():
    def from_zeroes(self, x):
        zeroes = torch.zeros(1, x.size(0), 8).to(x.device)
        return self.lstm(x, (zeroes, zeroes))[0]

    parts, x = {"lstm": nn.LSTM(6, 8, batch_first=True)}, torch.zeros(1, 4, 6)
    plain = rk.nn.from_torch(Custom(lambda self, x: self.lstm(x)[0], **parts), x)
    assert rk.nn.from_torch(Custom(from_zeroes, **parts), x) == plain


class Optional(nn.Module):
    def __init__(self, start):
        super().__init__()
        self.gru, self.start = nn.GRU(4, 4), start

    def forward(self, x, hidden=None, target=None):
        y, hidden = self.gru(x, self.start if hidden is None else hidden)
        return y.softmax(-1) if target is None else y, hidden.detach()


def image(self, x):
    h = self.gru(self.fc(((x - 0.5) / 0.2).relu().flatten(1)), x.new_zeros(2, 5))[1]
    F.relu(h[-1], inplace=True)
    return h[-1] + h[0]


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: Optional(None), (3, 4)),
        (lambda: Custom(image, fc=nn.Linear(12, 4), gru=nn.GRU(4, 5, 2)), (1, 3, 4)),
    ],
)
def test_defaults_images_and_views_of_hidden_state_mean_what_they_do_in_pytorch(
    runtime, make, shape
):
    module, x = randomised(make()), normal(0, shape)
    expected = in_float64(module, x)
    module.cached = torch.ones(1, requires_grad=True) * 2  # This cannot be deep-copied.
    reply = runtime.launch(rk.nn.from_torch(module, x)).call("forward", x)
    assert_close(reply, (expected[0] if type(expected) is tuple else expected).numpy())


def patched():
    module = nn.ReLU()
    module.forward = torch.tanh
    return module


def hooked():
    module = nn.Linear(4, 4)
    module.register_forward_hook(lambda *_: 0)
    return module


def using(run):
    parts = {"fc": nn.Linear(4, 4), "gru": nn.GRU(4, 4), "lstm": nn.LSTM(4, 4)}
    return lambda: Custom(
        run, row=nn.Parameter(torch.ones(1, 4)), w=nn.Parameter(torch.ones(4, 4)), **parts
    )


REFUSED = [
    (lambda: nn.Sequential(nn.ReLU(), nn.Sequential(nn.Conv1d(4, 4, 1))), r"'1.0' \(Conv1d\)"),
    (lambda: nn.LeakyReLU(), "the layer LeakyReLU"),
    (lambda: nn.Sequential(nn.BatchNorm1d(4)), r"'0' \(BatchNorm1d\).*call eval"),
    (lambda: nn.Dropout(), "Dropout.*call eval"),
    (using(lambda self, x: F.dropout(x, 0.5)), "dropout.*call eval"),
    (lambda: nn.Softmax(0), "along the last axis"),
    (lambda: nn.LayerNorm((4, 4)), "along the last axis"),
    (lambda: nn.LSTM(4, 4, bidirectional=True), "bidirectional"),
    (lambda: nn.LSTM(4, 4, proj_size=2), "proj_size"),
    (lambda: nn.Linear(5, 4), "fails on the example"),
    (patched, "ReLU has a forward hook, or"),
    (lambda: nn.Linear(4, 4, device="meta"), "cannot be copied"),
    (lambda: Optional(nn.Parameter(torch.ones(1, 4))), "initial state"),
    (using(lambda self, x: x.relu() if torch.is_tensor(x) else x), "answers otherwise"),
    (using(lambda self, x: x + torch.randn(4)), "answers otherwise"),
    (using(lambda self, x: F.linear(x, self.row).squeeze(-1) * x), "across rows"),
    (hooked, "Linear has a forward hook"),
    (using(lambda self, x: x.exp()), r"exp\(\) is not supported"),
    (using(lambda self, x: self.fc(x).transpose(0, 1)), "only a reshape"),
    (using(lambda self, x: self.fc(x)[0]), "only a reshape"),
    (using(lambda self, x: self.fc(x).to(torch.float16)), "changes the type"),
    (using(lambda self, x: self.fc(x).view(8, 2).softmax(-1)), "reshaped from 4"),
    (using(lambda self, x: x + self.fc(x)[-1]), "the last row with all rows"),
    (using(lambda self, x: x * self.w), "must be one row"),
    (using(lambda self, x: x * self.fc.bias.view(4, 1)), "only a reshape"),
    (using(lambda self, x: x * self.fc.bias.sigmoid()), "come from the input"),
    (using(lambda self, x: F.linear(x, x)), "only its first argument"),
    (using(lambda self, x: torch.add(x, x, alpha=2)), "no options"),
    (using(lambda self, x: x if x.sum() > 0 else -x), "cannot trace"),
    (using(lambda self, x: (x.relu(), x.tanh())), "one tensor"),
    (using(lambda self, x: self.gru(x.unsqueeze(0))[0]), "a batch of 4"),
    (using(lambda self, x: self.gru(x, torch.ones(1, 4))[0]), "initial state"),
    (using(lambda self, x: self.gru(x, self.gru(x)[1])[0]), "initial state"),
    (using(lambda self, x: self.lstm(x)[1][1].relu()), "hidden state"),
]


@pytest.mark.parametrize(("make", "words"), REFUSED)
def test_what_is_not_supported_is_refused_by_name(make, words):
    with pytest.raises(rk.CompileError, match=words):
        rk.nn.from_torch(make(), torch.ones(4, 4))


def smoother(self, x):
    self.level = 0.5 * self.level + 0.5 * x
    return self.level


def difference(self, x):
    y, self.seen[0] = x - self.seen[0], x
    return y


def counting(self, x):
    self.calls += 1
    return x * min(1, 100 / self.calls)


def carrying(self, x):
    y, self.h = self.gru(x, self.h)
    self.latest = y
    return y


class FedBack(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.norm = nn.GRUCell(4, 8), nn.LayerNorm(8)

    def forward(self, x, h):
        return self.norm(self.cell(x, h))


def with_a_view():
    module = Custom(lambda self, x: F.linear(x, self.turned), w=nn.Parameter(torch.ones(4, 4)))
    module.turned = module.w.detach().t()
    return module


def two_results(self, x):
    y = self.gru(x)[0]
    return self.fc(y), y


@pytest.mark.parametrize(
    "module", [Custom(smoother, level=0.0), Custom(difference, seen=[torch.zeros(4)])]
)
def test_state_that_the_trace_cannot_see_is_refused(module):
    with pytest.raises(rk.CompileError, match="from the second call on"):
        rk.nn.from_torch(module, torch.ones(4))


@pytest.mark.parametrize(
    ("make", "shape", "words"),
    [
        (using(lambda self, x: self.fc(self.lstm(x)[0][-1])), (3, 4), "call 'reset'"),
        (lambda: Custom(counting, calls=0), (4,), "changes `calls`"),
        (FedBack, (1, 4), "fed back"),
        (lambda: nn.Linear(4, 4).double(), (4,), "float64"),
        (using(two_results), (1, 4), "the first alone"),
        (using(lambda self, x: x * next(self.parameters()).sum().item()), (4,), "`update` misses"),
        (using(lambda self, x: x + self.state_dict()["fc.bias"]), (4,), "`update` misses"),
        (with_a_view, (4,), "a view of a weight"),
    ],
)
def test_what_may_answer_otherwise_than_the_module_is_warned_of(make, shape, words):
    with pytest.warns(UserWarning, match=words) as said:
        rk.nn.from_torch(make(), torch.ones(shape))
    assert [each.filename for each in said] == [__file__]


@pytest.mark.filterwarnings("error")
def test_a_module_that_keeps_its_hidden_state_in_an_attribute_is_right(runtime):
    module = randomised(Custom(carrying, gru=nn.GRU(4, 4), h=None))
    kernel = runtime.launch(rk.nn.from_torch(module, np.zeros((1, 4))))
    for x in normal(0, (3, 1, 4)):
        assert_close(kernel.call("forward", x), module(torch.tensor(x)).detach().numpy())
    for plain, shape in [(Cells(), 6), (nn.GRUCell(4, 4), 4), (everything().eval(), (3, 2, 6))]:
        rk.nn.from_torch(plain, torch.zeros(shape))


def test_a_tuple_of_examples_and_a_hook_on_all_modules_are_refused():
    with pytest.raises(rk.MessageError, match="not a tuple"):
        rk.nn.from_torch(nn.Linear(4, 4), (torch.ones(4),))
    with (
        nn.modules.module.register_module_forward_hook(lambda *given: 2 * given[2]),
        pytest.raises(rk.CompileError, match="for all modules"),
    ):
        rk.nn.from_torch(nn.Linear(4, 4), torch.ones(4))


@pytest.mark.parametrize("way", ["quick", "converted", "op", "launch"])
def test_autograd_refuses_a_gradient_whose_saved_tensor_has_been_written(runtime, way):
    body = "for (float& x : request.x) x *= request.by;"
    handlers = {
        "scale": rk.Handler(body, request=[("x", rk.Tensor("f4", 1)), ("by", "f4")]),
        "read": rk.Handler(
            "reply = request[0];", request=rk.Tensor("f4", 1, readonly=True), reply="f4"
        ),
    }
    kernel = runtime.launch(rk.Actor(handlers))
    w, x = (torch.full((2,), 3.0, device=runtime.backend, requires_grad=n == 0) for n in range(2))
    op = rk.ops.add(x, x, x)
    worker = runtime.launch(rk.ops.Worker(rk.ops.add)) if way == "op" else None
    write = {
        "quick": lambda: kernel.call("scale", (x, np.float32(2))),
        "converted": lambda: kernel.call("scale", [x, 2]),
        "op": lambda: worker.call("run", op),
        "launch": lambda: rk.ops.launch(runtime, op),
    }[way]
    write()
    loss = (w * x).sum()
    assert kernel.call("read", x) == rk.ops.launch(runtime, rk.ops.max(x))[0] == 6
    loss.backward(retain_graph=True)
    assert w.grad.tolist() == [6, 6]
    write()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        kernel.call("scale", (y := torch.ones(2, device=runtime.backend), np.float32(2)))
    assert y.tolist() == [2, 2]


def test_a_parameter_that_handlers_may_write_in_the_state_is_warned_of(runtime):
    actor = rk.Actor({"go": rk.Handler("")}, state=[("w", rk.Tensor("f4", 1))])
    with pytest.warns(UserWarning, match="autograd cannot see"):
        runtime.launch(actor, state={"w": nn.Parameter(torch.ones(2, device=runtime.backend))})


def test_an_op_follows_a_tensor_that_has_moved(runtime):
    x = torch.ones(5000, device="cuda" if runtime.backend == "cuda" else "cpu")
    op = rk.ops.sum(x)
    assert rk.ops.launch(runtime, op) == rk.ops.launch(runtime, op) == [5000]
    x.resize_(1_000_000).resize_(5000).fill_(2)
    assert rk.ops.launch(runtime, op) == [10_000]
    x.data = x.new_ones(7)
    assert rk.ops.launch(runtime, op) == [7]


def test_importing_ringkernel_does_not_import_pytorch():
    assert run_python("import sys; print('torch' in sys.modules)") == "False\n"
