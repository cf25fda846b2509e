"""Work after the reply, and work that is prepared for the next message, change no answer."""

from typing import Annotated

import numpy as np
import pytest
from graphs import program_of
from test_random_graphs import assert_agrees, assert_same, launched

import ringkernel as rk
from ringkernel._compiled import Compiled, CompiledObject
from ringkernel._compiler.plan import plan_launch
from ringkernel._lowering import arrays as a
from ringkernel._lowering import graph as g
from ringkernel._lowering.emit import method

PREPARED = "For the next message"


def weight(weights, rng, *shape):
    node = g.placeholder(shape, "f4")
    array = rng.standard_normal(shape, "f4") / shape[-1] ** 0.5
    weights[f"w{len(weights)}"] = g.Weight(node, array.astype("f4"))
    return node


def recurrent(units=48):
    """Two layers. One sum over the state stands alone, and another follows from it."""
    rng, weights = np.random.default_rng(0), {}
    inputs = {"slot": g.placeholder((), "i8"), "x": g.placeholder((units,), "f4")}
    table = weight(weights, rng, 5, units)
    x = g.add(inputs["x"], g.at_step(table, g.checked_index(inputs["slot"], 5, wraps=True)))
    old = [g.placeholder((units,), "f4") for _ in range(2)]

    def layer(x):
        return a.linear(x, weight(weights, rng, units, units), None)

    first = g.apply("tanh", g.add(layer(x), layer(old[0])))
    second = g.apply("tanh", g.add(layer(first), layer(g.apply("tanh", layer(old[1])))))
    # Only the state needs this.
    following = [first, g.apply("tanh", layer(second))]
    states = {
        f"h{n}": g.State(x, rng.standard_normal(units, "f4"), y)
        for n, (x, y) in enumerate(zip(old, following, strict=True))
    }
    return program_of(inputs, [second], weights, states)


def request(seed, units=48):
    return {"slot": np.int64(1), "x": np.random.default_rng(seed).standard_normal(units, "f4")}


@pytest.mark.parametrize(("blocks", "gives_way"), [(1, False), (3, False), (3, True)])
def test_answers_stay_right_through_a_failure_and_a_reset(runtime, monkeypatch, blocks, gives_way):
    program, options = recurrent(80), {"lease": 1e-4} if gives_way else {}
    if gives_way:
        monkeypatch.setattr(method, "LONG_MESSAGE", 0)
        monkeypatch.setattr(method, "BETWEEN_LOOKS", 1)
    with launched(runtime, Compiled(program), blocks, 64, 99, True, **options) as kernel:
        until, after = kernel.explain().split("After the reply")
        assert [part.count("sum of") for part in (until, *after.split(PREPARED))] == [2, 1, 3]
        assert_agrees(kernel, program)


def test_what_was_prepared_is_not_used_after_the_state_or_the_weights_change(runtime, mode):
    program = recurrent()
    kernel, state = runtime.launch(Compiled(program), mode=mode), program.first_state()

    def check(seed):
        wanted, following = program.run(request(seed), state)
        assert_same({"y0": kernel.call("forward", request(seed))}, wanted, f"call {seed}")
        state.update(following)

    check(0)
    state["h0"] = np.ones(48, "f4")
    kernel.update({"h0": state["h0"]})
    check(1)
    for each in program.weights.values():
        each.array[...] *= -1
    kernel.update({name: each.array for name, each in program.weights.items()})
    check(2)
    with runtime.paused():
        pass
    check(3)


@pytest.mark.parametrize("blocks", [1, 3])
def test_messages_that_do_not_wait_for_each_other_each_find_the_last_ones_work_done(
    runtime, blocks
):
    program = recurrent(80)
    requests, state, wanted = [request(n, 80) for n in range(24)], program.first_state(), []
    for each in requests:
        outputs, state = program.run(each, state)
        wanted.append(outputs["y0"])
    with launched(runtime, Compiled(program), blocks, 64, 99, True) as kernel:
        got = [f.result() for f in [kernel.submit("forward", each) for each in requests[:12]]]
        got += list(kernel.map("forward", requests[12:]))
        assert_same({"y": got, **kernel.snapshot()}, {"y": np.array(wanted), **state}, "in all")


def test_nothing_is_prepared_for_one_of_several_instances(runtime):
    program = recurrent()
    kernel = runtime.launch(Compiled(program), instances=2)
    assert PREPARED not in kernel.explain()
    states = [program.first_state(), program.first_state()]
    for seed, n in enumerate([0, 1, 1, 0, 1]):
        wanted, states[n] = program.run(request(seed), states[n])
        assert_same({"y0": kernel[n].call("forward", request(seed))}, wanted, f"call {seed}")


def test_a_method_prepares_only_from_state_that_no_other_changes(runtime):
    step = recurrent()
    kept = {name: state._replace(following=state.node) for name, state in step.states.items()}
    x = g.placeholder((48,), "f4")
    put = program_of({"x": x}, [], step.weights, kept | {"h1": kept["h1"]._replace(following=x)})
    kernel = runtime.launch(CompiledObject(g.Methods({"step": step, "put": put})))
    assert kernel.explain().split(PREPARED)[1].count("sum of") == 1
    state = step.first_state()
    for seed in range(4):
        if seed % 2 == 0:
            state["h1"] = request(9 + seed)["x"]
            kernel.call("put", state["h1"])
        wanted, state = step.run(request(seed), state)
        assert_same({"y0": kernel.call("step", request(seed))}, wanted, f"call {seed}")


def test_a_check_that_only_the_state_needs_still_fails_its_own_message(runtime):
    slot, counts = g.placeholder((), "i8"), g.placeholder((5,), "i4")
    place = g.reshape(g.checked_index(slot, 5, wraps=False), (1,))
    state = g.State(
        counts, np.zeros(5, "i4"), g.scatter(counts, place, g.constant([1], "i4"), "add")
    )
    kernel = runtime.launch(Compiled(program_of({"slot": slot}, [], (), {"counts": state})))
    kernel.call("forward", 3)
    with pytest.raises(rk.HandlerError, match="out of bounds"):
        kernel.call("forward", 5)
    assert kernel.snapshot()["counts"].tolist() == [0, 0, 0, 1, 0]


class Scorer:
    def __init__(self):
        self.h, self.w = np.linspace(-1, 2, 16), np.linspace(3, 1, 16)
        self.score = rk.Emit("f8")

    def step(self, x: Annotated[np.ndarray, ("f8", 16)]):
        self.score(self.w @ self.h)
        while np.abs(x).max() > 1:  # So it gives way, and prepares before it emits.
            x = x / 2
        self.h = x + 0.5 * self.h


def test_what_is_emitted_is_of_this_message_and_not_prepared_for_the_next(runtime):
    kernel, scorer = runtime.launch(rk.compile(Scorer())), Scorer()
    for x in 3 * np.random.default_rng(0).standard_normal((3, 16)):
        kernel.methods.step(x)
        scorer.step(x)
        assert kernel.receive(timeout=10)[1] == pytest.approx(scorer.score.values[-1])


class Gated:
    def __init__(self):
        self.spread, self.x = 2 * np.eye(12), np.ones(12)

    def step(self, z: Annotated[np.ndarray, ("f8", 12)], is_good: bool):
        if is_good:
            gain = np.linalg.inv(self.spread + np.outer(z, z))
            self.x = self.x + gain @ z
            self.spread = self.spread + gain @ gain.T
        return self.x


def test_a_side_that_can_be_skipped_may_serve_both_the_reply_and_the_state(runtime):
    kernel, gated = runtime.launch(rk.compile(Gated())), Gated()
    assert "if a condition holds" in kernel.explain()
    for n, z in enumerate(np.random.default_rng(0).standard_normal((4, 12))):
        np.testing.assert_allclose(kernel.methods.step(z, n != 1), gated.step(z, n != 1))
    np.testing.assert_allclose(kernel.snapshot()["spread"], gated.spread)


def test_long_work_gives_way_though_no_reply_needs_it():
    x, old = g.placeholder((64,), "f4"), g.placeholder((64,), "f4")

    def gives_way(turns, replies):
        (new,), _ = g.loop(turns, [old], lambda _, z: ([g.add(x, g.reduce("add", z[0]))], []))
        states = {"h": g.State(old, np.zeros(64, "f4"), new)}
        program = program_of({"x": x}, [new] * replies, (), states)
        return "pauses<" in plan_launch(Compiled(program)).definition.preamble[0].text

    late, early = ([gives_way(2**n, replies) for n in range(10, 15)] for replies in (0, 1))
    assert late == early == sorted(early)
    assert {*early} == {False, True}
