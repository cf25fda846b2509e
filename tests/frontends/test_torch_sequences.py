"""Python that looks the same on the examples, and differs in a later call or for other inputs."""

import array
import collections
import copy
import ctypes
import dataclasses
import enum
import gc
import itertools
import queue
import random

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch_models import Custom, assert_follows, lowered, plain, refusal, run

import ringkernel as rk


def calls(count=12):
    torch.manual_seed(0)
    return [(torch.randn(4) * size - 2,) for size in (1, 50, 0.1) * (count // 3)]


def highest(self, x):
    self.held = x if self.held is None else torch.maximum(self.held, x)
    return self.held


def difference(self, x):
    last, self.held = self.held, x
    return torch.zeros(4) if last is None else x - last


def from_the_origin(self, x):
    self.held = x if self.held is None else self.held
    return x - self.held


def clipped_later(self, x):
    was_first, self.held = self.held is None, False
    return x if was_first else x.clamp(-20, 20)


def joined_later(self, x):
    self.a += x * (x > 20)
    y, self.b = self.b + x, self.a
    return y


def counted(self, x):
    self.seen[self.place] = x
    self.place = (self.place + 1) % 5
    self.time += 0.25
    return self.seen.mean(0) * self.time * (self.time > 2)


@pytest.mark.parametrize(
    "forward", [highest, difference, from_the_origin, clipped_later, joined_later, counted]
)
@pytest.mark.parametrize("example", [torch.zeros(4), torch.ones(4)], ids=["zeros", "ones"])
def test_a_sequence_is_followed_whatever_the_example(forward, example):
    a, b, seen = torch.zeros(4), torch.zeros(4), torch.zeros(5, 4)
    module = Custom(forward, held=None, a=a, b=b, seen=seen, place=0, time=0.0)
    assert_follows(lowered(module, example), module, calls())


def test_a_kernel_makes_its_first_call_again_after_a_reset():
    module = Custom(from_the_origin, held=None)
    with rk.Runtime("cpu") as runtime:
        methods = runtime.launch(rk.compile(module, torch.zeros(4))).methods
        for sequence in (calls()[:3], calls()[3:6]):
            for (x,) in sequence:
                np.testing.assert_allclose(methods.forward(x.numpy()), module(x))
            methods.reset()
            module.held = None


def test_a_check_of_later_calls_does_not_fail_the_first():
    def forward(self, x):
        last, self.held = self.held, x
        return x if last is None else x * self.table[last - 10]

    module = Custom(forward, {"table": torch.arange(3)}, held=None)
    assert_follows(lowered(module, torch.tensor([11])), module, [(torch.tensor([12]),)] * 3)


def test_an_lstm_whose_state_starts_as_none_is_computed_once():
    def forward(self, x):
        y, self.held = self.lstm(x, self.held)
        return y

    module = Custom(forward, lstm=nn.LSTM(1, 3, 2), held=None)
    program = lowered(module, torch.zeros(4, 1))
    assert sorted(program.states) == ["held.0", "held.1"]
    assert_follows(program, module, [(x[:, None],) for (x,) in calls()])


def test_a_cache_that_the_first_call_builds_follows_the_weights():
    def forward(self, x):
        self.doubled = 2 * self.w if self.doubled is None else self.doubled
        self.held = x * self.doubled + (torch.zeros(4) if self.held is None else self.held)
        return self.held

    module = Custom(forward, w=nn.Parameter(torch.ones(4)), doubled=None, held=None)
    program = lowered(module, torch.ones(4))
    assert (list(program.weights), list(program.states)) == (["w"], ["held"])
    program.weights["w"].array[...] = 3
    module.load_state_dict({"w": torch.full((4,), 3.0)})
    assert_follows(program, module, calls())


CALLS, HISTORY, Phase = 0, collections.deque(), enum.IntEnum("Phase", "A B C D E F")
TOTALS = {"x": torch.zeros(4)}


def with_a_global(self, x):
    global CALLS
    CALLS += 1
    return x * (CALLS > 1000)


def with_a_history(self, x):
    HISTORY.append(x)
    return x


def with_a_total(x):
    TOTALS["x"] = TOTALS["x"] + x * (x > 20)
    return TOTALS["x"]


def with_a_default(self, x, seen=[]):  # noqa: B006
    seen.append(1)
    return x


class Shared(nn.Module):
    calls = 0

    def forward(self, x):
        type(self).calls += 1
        return x


@dataclasses.dataclass(slots=True)
class Slots:
    count: int = 0


def bump(self, x):
    self.held[0] += 1
    return x


def advance(self, x):
    self.held = Phase(min(self.held + 1, 6))
    return x


def through_numpy(self, x):
    self.held.numpy()[0] += 1
    return x


def by_address(x):
    first = ctypes.cast(x.data_ptr(), ctypes.POINTER(ctypes.c_float))
    first[0] = min(first[0], 20)
    return x


def holding(held, function):
    return Custom(lambda self, x: (function(self.held, x), x)[1], held=held)


@pytest.mark.parametrize(
    ("module", "words"),
    [
        (Custom(with_a_global), "CALLS += 1"),
        (Custom(with_a_history), "`HISTORY`"),
        (Custom(with_a_default), "a call changes"),
        (plain(with_a_total), "`TOTALS`"),
        (Shared(), "`calls`"),
        (Custom(bump, held=array.array("i", [0])), "`held`"),
        (Custom(bump, held=collections.UserList([0])), "a call changes"),
        (Custom(advance, held=Phase.A), "`held`"),
        (Custom(through_numpy, held=torch.zeros(1)), "read-only"),
        (holding(Slots(), lambda it, _: setattr(it, "count", it.count + 1)), "`count`"),
        (holding(itertools.cycle([1, 0]), lambda it, _: next(it)), "`held`"),
        (holding(queue.Queue(), lambda it, _: it.put(1)), "a call changes"),
        (holding(np.random.default_rng(0), lambda it, _: it.random()), "random numbers"),
        (holding(np.zeros(4, "f4"), lambda it, x: torch.from_numpy(it).add_(x)), "NumPy array"),
        (plain(lambda x: x * (random.random() > 1e-9)), "random numbers"),
        (plain(lambda x: x * (x.long()[0].item() in {70, 90})), "Python reads a value"),
        (plain(lambda x: x * ((x[0] > 20).item() is True)), "Python reads a value"),
        (plain(lambda x: x.apply_(lambda each: min(each, 20))), "`apply_`"),
        (plain(by_address), "`data_ptr`"),
    ],
)
def test_what_would_show_only_later_is_refused(module, words):
    assert words in refusal(module, torch.zeros(4))


def test_what_the_garbage_collector_calls_is_not_taken_for_the_model():
    def count(phase, _):
        global CALLS
        CALLS += 1

    thresholds = gc.get_threshold()
    gc.callbacks.append(count)
    gc.set_threshold(1, 10**6, 10**6)
    try:
        actor = rk.compile(nn.Linear(4, 2), torch.zeros(4))
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(count)
    assert sorted(actor.weights) == ["bias", "weight"]
    assert gc.isenabled()


def kept_apart(x):
    a = b = x[0].item()
    a += (x[1] > 20).float().item()
    return x * b


@pytest.mark.parametrize(
    "function",
    [
        kept_apart,
        lambda x: x * ((x[0].item() * 1e5 + 0.25) % 1),
        lambda x: x * ((x.long()[0].item() * 10**9 + 123) / 1000 % 1),
        lambda x: x.sum() * x[0].item() + x.long() * (1 - x[1].item()),
        lambda x: x.clamp(max=abs(x[0].item())) + torch.full((4,), -x[1].item()),
    ],
)
def test_an_item_computes_as_pythons_numbers_do(function):
    assert_follows(lowered(plain(function), torch.zeros(4)), plain(function), calls())


def test_what_a_mask_picks_can_be_changed_in_place():
    def forward(x):
        y = x.reshape(2, 2).clone()
        y[y > 3] -= 6
        y[y[:, 0] < -2] *= torch.tensor([2.0, 3.0])
        return y

    def with_another(x):
        x[x > 0] += x[x > 0]
        return x

    assert_follows(lowered(plain(forward), torch.zeros(4)), plain(forward), calls())
    assert "`x[mask]` gives a shape" in refusal(plain(with_another), torch.ones(4))


def test_a_timestamp_that_is_an_int_keeps_its_digits():
    program = lowered(plain(lambda x, time: x * (time * 0.001 % 1)), torch.ones(1), 1)
    assert run(program, torch.ones(1), 1_700_000_000_123)[0][0] == pytest.approx(0.123, abs=1e-5)


def test_numpys_float64_is_narrowed_only_for_a_model_that_cannot_take_it():
    layer = nn.Linear(2, 2)
    wide = Custom(lambda self, x: self.layer((x - 1e9).float()), layer=copy.deepcopy(layer))
    assert lowered(layer, np.zeros(2)).inputs["input"].dtype == "f4"
    assert lowered(wide, np.zeros(2)).inputs["x0"].dtype == "f8"
