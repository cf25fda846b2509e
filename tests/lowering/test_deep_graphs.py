"""Layers that repeat become a loop, their weights stream, and their caches are written late."""

import re

import numpy as np
import pytest
from graphs import SLOTS, program_of
from hypothesis import given
from hypothesis import strategies as st
from test_random_graphs import assert_agrees, launched

from ringkernel._compiled import Compiled
from ringkernel._compiler.plan import plan_launch
from ringkernel._core.halves import to_bits
from ringkernel._definitions.definition import DeviceLimits
from ringkernel._lowering import arrays as a
from ringkernel._lowering import graph as g
from ringkernel._lowering.emit import level, method, repeats
from ringkernel._lowering.passes import forward_rows
from ringkernel._lowering.schedule import ahead, periods, plan

WIDTH, HEADS = 96, 3


def layers(depth, half=None, positions=20):
    """Each has a cache, in which the input "slot" picks a row to replace and the rows to see."""
    rng, weights, states = np.random.default_rng(depth), {}, {}
    inputs = {"slot": g.placeholder((), "i8"), "x": g.placeholder((WIDTH,), "f4")}
    row = g.multiply(g.checked_index(inputs["slot"], SLOTS, wraps=True), positions // SLOTS)
    shape = (HEADS, positions, WIDTH // HEADS)
    places = g.select(g.reshape(g.iota(np.prod(shape)), shape), 1, 0)
    places = g.reshape(g.add(places, g.multiply(row, shape[2])), (1, WIDTH))

    def linear(x):
        array = rng.standard_normal((WIDTH, WIDTH), "f4") / np.float32(WIDTH**0.5)
        array = to_bits(half, array) if half else array
        node = g.placeholder(array.shape, array.dtype)
        weights[f"w{len(weights)}"] = g.Weight(node, array, half=half)
        return a.linear(x, g.widen(node, half) if half else node, None)

    x, mask = inputs["x"], g.apply("less_equal", g.iota(positions), row)
    for n in range(depth):
        cache = g.placeholder(shape, "f4")
        written = g.scatter(cache, places, g.reshape(linear(x), (1, WIDTH)))
        states[f"cache{n}"] = g.State(cache, rng.standard_normal(shape, "f4"), written)
        query = g.reshape(x, (HEADS, 1, -1))
        seen = a.scaled_dot_product_attention(query, written, written, mask)
        x = g.apply("tanh", g.add(x, linear(g.reshape(seen, (WIDTH,)))))
    return program_of(inputs, [x], weights, states)


def code_for(program, **options):
    limits = DeviceLimits(128, 227 << 10)
    return plan_launch(Compiled(program), limits=limits, **options).definition.preamble[0].text


@pytest.fixture
def _few_layers_are_deep(monkeypatch):
    monkeypatch.setattr(plan, "_DEEP", 10)
    monkeypatch.setattr(method, "_DEEP", 10)
    monkeypatch.setattr(level, "_CROWDED", 3)
    monkeypatch.setattr(ahead, "_MIN_STREAMED", 0)
    monkeypatch.setattr(ahead, "_OWN_CACHE", 0)


@pytest.mark.usefixtures("_few_layers_are_deep")
@pytest.mark.parametrize(
    ("blocks", "half", "positions", "gives_way"),
    [
        (3, "bfloat16", 20, False),
        (1, None, 20, True),
        (3, "float16", 260, True),
        (7, None, 260, False),
    ],
)
def test_a_loop_of_layers_agrees_with_the_evaluator(
    runtime, monkeypatch, blocks, half, positions, gives_way
):
    program, options = layers(6, half, positions), {"lease": 1e-4} if gives_way else {}
    if gives_way:
        monkeypatch.setattr(method, "LONG_MESSAGE", 0)
        monkeypatch.setattr(method, "BETWEEN_LOOKS", 3000)
    with launched(runtime, Compiled(program), blocks, 64, 48, True, **options) as kernel:
        code = kernel._life.plan.definition.preamble[0].text
        assert "layer0" in code
        assert "scatter" not in kernel.explain().split("After the reply")[0]
        assert ("ahead[" in code) == (blocks > 1 and not gives_way)
        assert_agrees(kernel, program)


@pytest.mark.parametrize("at_once", [1 << 20, 36_000, 10_000])  # A matrix has 36,864 bytes.
def test_code_does_not_grow_with_depth(monkeypatch, at_once):
    monkeypatch.setattr(ahead, "_AT_ONCE", at_once)
    shallow, deep = (code_for(layers(depth, positions=100), blocks=16) for depth in (20, 60))
    assert deep.count("\n") < 1.1 * shallow.count("\n")


def test_each_part_of_a_matrix_is_asked_for_once_and_in_order(monkeypatch):
    monkeypatch.setattr(ahead, "_AT_ONCE", 10_000)
    monkeypatch.setattr(ahead, "_MIN_STREAMED", 0)
    monkeypatch.setattr(plan, "_DEEP", 0)
    monkeypatch.setattr(method, "_DEEP", 1000)
    asked = r"bring_near<36864, (\d+), (\d+), \d+>\(\(f.in_weights<float>\((\d+)\)"
    reached = {}
    for first, end, at in re.findall(asked, code_for(layers(5), blocks=8)):
        assert int(first) == reached.get(at, 0) < int(end) <= int(first) + 10_000
        reached[at] = int(end)
    assert len(reached) >= 9
    assert max(reached.values()) > 10_000


def test_tables_of_addresses_leave_constant_memory_before_it_is_full():
    def space(turns):
        tables = repeats.Tables()
        tables.for_any_turn([repeats.marked(n * n) for n in range(turns)], "step")
        return tables.declarations()[0].split()[0]

    assert (space(30), space(17_000)) == ("__constant__", "__device__")


def test_layers_that_repeat_are_explained_once():
    explanation = plan_launch(Compiled(layers(40)), blocks=3).definition.explanation
    assert re.search(r"to \d+: as \d+ to \d+, 3\d more times", explanation)
    assert explanation.count("\n") < 60


def test_a_cache_is_written_after_the_reply_and_read_only_where_the_mask_holds(runtime):
    program = layers(1, positions=600)
    kernel, state = runtime.launch(Compiled(program)), program.first_state()
    assert "scatter" not in kernel.explain().split("After the reply")[0]
    inputs = {"slot": np.int64(2), "x": np.ones(WIDTH, "f4")}
    wanted, _ = program.run(inputs, state)
    kernel.update({"cache0": np.where(np.arange(600)[:, None] < 240, state["cache0"], np.nan)})
    np.testing.assert_allclose(kernel.call("forward", inputs), wanted["y0"], atol=1e-5)
    reads = re.findall(r"load<\d>\(\(f.in_state.*|\*\(f.in_state.*;", code_for(program))
    assert reads
    assert all(re.search(r", t\d+\);$| = t\d+;$| = \(0x0", read) for read in reads)


@given(st.integers(1, 3), st.integers(2, 5), st.integers(1, 4), st.data())
def test_forwarding_a_row_keeps_the_meaning_of_any_scatter(outer, length, width, data):
    x, row = g.placeholder((outer, length, width), "i4"), g.placeholder((), "i4")
    plain = np.arange(x.size).reshape(x.shape)[:, 0]
    known = data.draw(st.sampled_from([plain, plain[::-1], plain[:, :1], plain[:1]]))
    index = g.reshape(g.add(g.constant(known, "i4"), g.multiply(row, width)), (1, -1))
    written = g.scatter(x, index, g.apply("negative", g.reshape(g.iota(index.size), (1, -1))))
    roots = [g.add(written, 1), written]
    new = forward_rows(roots, {x: written})
    if known is plain:
        assert "scatter" not in {node.kind for node in g.in_order(new[:1])}
    values = {x: np.arange(x.size, dtype="i4").reshape(x.shape)}
    values[row] = np.array(data.draw(st.integers(0, length - 1)), "i4")
    np.testing.assert_array_equal(g.evaluate(new, values), g.evaluate(roots, values))


@given(st.lists(st.tuples(st.text("ab", min_size=1, max_size=3), st.integers(1, 5)), max_size=4))
def test_repeats_lie_apart_and_do_repeat(runs):
    pieces = "".join(turn * turns for turn, turns in runs)
    found, done = periods.find_repeats(pieces), 0
    for first, length, turns in found:
        assert first >= done
        done = first + length * turns
        assert pieces[first:done] == pieces[first : first + length] * turns
    assert found or all(turns < 3 for _, turns in runs)
