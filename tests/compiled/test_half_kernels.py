"""What users see of a model that has floats of two bytes: never their bits."""

import copy
import pickle
from typing import Annotated

import numpy as np
import pytest
from helpers import STORED

import ringkernel as rk

torch = pytest.importorskip("torch")

both = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


def waves(*shape, seed=0):
    """Not from a generator, as a stored pickle has these."""
    return torch.from_numpy(np.sin(np.arange(np.prod(shape)) * (1.7 + seed)).reshape(shape))


class Stream(torch.nn.Module):
    """Each call rounds only what it stores or returns, so a kernel's answers are within one gap."""

    def __init__(self, dtype, seed=0):
        super().__init__()
        self.weight = torch.nn.Parameter(waves(8, 8, seed=seed) / 4, requires_grad=False)
        self.register_buffer("total", waves(8, seed=seed + 1))
        self.register_buffer("level", torch.tensor(0.5))
        self.to(dtype)

    def forward(self, x, hidden):
        self.total += x
        self.level *= -1
        y = self.weight.float() @ (self.total.float() + hidden.float()) + self.level
        return y.to(x.dtype), x


class Reference:
    def __init__(self, dtype, seed=0):
        self.dtype, self.model = dtype, Stream(dtype, seed)
        self.hidden = torch.full((8,), 0.25, dtype=dtype)

    def __call__(self, x):
        y, self.hidden = self.model(x.to(self.dtype), self.hidden)
        return y.float().numpy()

    def check(self, forward, calls=3):
        for n in range(calls):
            x = waves(8, seed=n + 2).float()
            found = forward(x.numpy())
            assert found.dtype == ("f2" if self.dtype == torch.float16 else "f4")
            assert torch.equal(
                torch.tensor(found).to(self.dtype).float(), torch.tensor(found).float()
            )
            np.testing.assert_allclose(found, self(x), torch.finfo(self.dtype).eps, 1e-6)


def stream_actor(dtype):
    examples = torch.zeros(8, dtype=dtype), Reference(dtype).hidden
    return rk.compile(Stream(dtype), *examples, carry={"hidden": 1})


@both
def test_state_is_shown_and_taken_as_floats(runtime, dtype, tmp_path):
    actor, reference = pickle.loads(pickle.dumps(stream_actor(dtype))), Reference(dtype)
    kernel = runtime.launch(actor)
    reference.check(kernel.methods.forward)
    snapshot, saved = kernel.snapshot(), copy.deepcopy(reference)
    wanted = {**dict(reference.model.named_buffers()), "hidden": reference.hidden}
    for name, value in wanted.items():
        assert snapshot[name].dtype == ("f2" if dtype == torch.float16 else "f4")
        np.testing.assert_array_equal(snapshot[name], value.float().numpy())
    kernel.checkpoint(tmp_path / "saved")

    kernel.methods.reset()
    Reference(dtype).check(kernel.methods.forward)
    kernel.update(snapshot)
    reference.check(kernel.methods.forward)
    saved.check(runtime.launch(actor, restore=tmp_path / "saved").methods.forward)

    kernel.update({"total": [1] * 8, "level": 0.3, "hidden": reference.hidden * 2})
    reference.model.total.fill_(1), reference.model.level.fill_(0.3), reference.hidden.mul_(2)
    reference.check(kernel.methods.forward)
    with pytest.raises(rk.MessageError, match="'level' has a value that is out of range for"):
        kernel.update({"level": 3.4e38})


@both
def test_weights_are_replaced_from_any_type_of_float_and_instances_share_them(runtime, dtype):
    kernel = runtime.launch(stream_actor(dtype), state=Stream(dtype, 3).state_dict(), instances=2)
    references = [Reference(dtype, 3), Reference(dtype, 3)]
    references[1].check(kernel[1].methods.forward)
    totals = [each.model.total.float().numpy() for each in references]
    np.testing.assert_array_equal(kernel.snapshot()["total"], totals)
    kernel[0].update(kernel[1].snapshot())
    references[1].check(kernel[0].methods.forward)

    kernel.update(Stream(torch.float32, 4).state_dict())
    for n in range(2):
        kernel[n].methods.reset()
        Reference(dtype, 4).check(kernel[n].methods.forward)


@both
def test_the_actor_runs_on_the_host(dtype):
    actor = stream_actor(dtype)
    for _ in range(2):
        Reference(dtype).check(actor)
        actor.reset()


def test_a_checkpoint_of_one_half_does_not_open_as_the_other(runtime, tmp_path):
    def actor(dtype):
        return rk.compile(torch.nn.Linear(4, 4).to(dtype), torch.zeros(4, dtype=dtype))

    runtime.launch(actor(torch.float16)).checkpoint(tmp_path / "saved")
    with pytest.raises(rk.RingKernelError, match="bfloat16"):
        runtime.launch(actor(torch.bfloat16), restore=tmp_path / "saved")


def test_carry_does_not_mix_the_halves():
    class Other(torch.nn.Module):
        def forward(self, x):
            return x.bfloat16()

    with pytest.raises(rk.CompileError, match=r"is float16\[2\].* which is bfloat16\[2\]"):
        rk.compile(Other(), torch.zeros(2).half(), carry={0: 0})


def test_only_a_pickle_with_halves_has_the_format_that_older_releases_refuse():
    assert stream_actor(torch.bfloat16).__getstate__()["format"] == 2
    assert stream_actor(torch.float32).__getstate__()["format"] == 1


@pytest.mark.parametrize("name", ["halves-2.pickle", "halves-1.rk"])
def test_a_stored_actor_and_its_checkpoint_open(runtime, name):
    file = STORED / name
    actor = rk.load(file) if file.suffix == ".rk" else pickle.loads(file.read_bytes())
    kernel = runtime.launch(actor, restore=STORED / "halves-2.checkpoint")
    reference = Reference(torch.bfloat16)
    reference(torch.ones(8))
    reference.check(kernel.methods.forward)


class Wrapper:
    def __init__(self, model):
        self.model = model

    def forward(self, x: Annotated[np.ndarray, ("f4", 8)]):
        return self.model(x)

    def restart(self):
        self.model.reset()


@both
def test_a_model_inside_a_class_gives_float32(runtime, dtype):
    actor = pickle.loads(pickle.dumps(rk.compile(Wrapper(stream_actor(dtype)))))
    kernel, reference = runtime.launch(actor), Reference(dtype)

    def forward(x):
        found = kernel.methods.forward(x)
        assert found.dtype == "f4"
        return found.astype("f2" if dtype == torch.float16 else "f4")

    reference.check(forward)
    snapshot = kernel.snapshot()
    np.testing.assert_array_equal(snapshot["model.total"], reference.model.total.float().numpy())
    kernel.methods.restart()
    Reference(dtype).check(forward)
    kernel.update(snapshot)
    reference.check(forward)
    kernel.update({"model": Stream(dtype, 5).state_dict()})
    reference.model = Stream(dtype, 5)
    reference.check(forward)


@pytest.mark.parametrize("library", ["torch", "ml_dtypes"])
def test_bfloat16_is_a_request_wherever_float32_is(runtime, library):
    one = rk.Handler("reply = request[0] - request[2];", request=("f4", 3), reply="f4")
    two = rk.Handler(
        "reply = request.x[1] * request.k;", request=[("x", "f4", 3), ("k", "f4")], reply="f4"
    )
    kernel = runtime.launch(rk.Actor({"one": one, "two": two}))
    rows = waves(5, 3).bfloat16()
    wide = rows.float().numpy()
    if library == "ml_dtypes":
        rows = wide.astype(pytest.importorskip("ml_dtypes").bfloat16)
    expected = wide[:, 0] - wide[:, 2]
    assert kernel.call("one", rows[0]) == expected[0]
    assert kernel.submit("one", rows[1]).result() == expected[1]
    assert kernel.methods.one(rows[2]) == expected[2]
    np.testing.assert_array_equal(kernel.map("one", rows), expected)
    np.testing.assert_array_equal(kernel.map("one", list(rows)), expected)
    assert kernel.methods.two(rows[0], rows[1, 1]) == wide[0, 1] * wide[1, 1]
    np.testing.assert_array_equal(kernel.map("two", [(x, 2) for x in rows]), 2 * wide[:, 1])
    with pytest.raises(rk.MessageError, match=r"must be float32\[3\], not"):
        kernel.call("one", rows[0, :2])
