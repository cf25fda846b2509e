"""Graphs that are hard to schedule: for their order, their size or their memory."""

import numpy as np
import pytest
from graphs import program_of
from ops_helpers import normal

import ringkernel as rk
from ringkernel._compiler.plan import plan_launch
from ringkernel._definitions.definition import DeviceLimits
from ringkernel._lowering import arrays
from ringkernel._lowering import graph as g

H100 = DeviceLimits(128, 227 << 10)


def weight(seed, *shape):
    return g.Weight(g.placeholder(shape, "f4"), normal(seed, shape))


def plan_for(x, results, weights=None, **options):
    return plan_launch(
        rk.Compiled(program_of({"x": x}, results, weights or {})), limits=H100, **options
    )


def test_a_loop_that_ignores_what_it_carries_still_comes_after_its_first_value(runtime):
    x = g.placeholder((2, 8), "f4")
    first = arrays.softmax(g.select(x, 0, 0))
    (last,), _ = g.loop(2, [first], lambda step, _: ([g.apply("negative", g.at_step(x, step))], []))
    kernel = runtime.launch(rk.Compiled(program_of({"x": x}, [last])), threads=32)
    np.testing.assert_array_equal(kernel.call("forward", given := normal(0, (2, 8))), -given[1])


def shuffle(y, n):
    return g.reshape(g.transpose(g.reshape(y, [(6, 10), (4, 15)][n % 2]), [1, 0]), (60,))


def halve(y, _):
    return g.add(g.slice_along(y, 0, 0, None, 2), g.slice_along(y, 0, 1, None, 2))


@pytest.mark.parametrize("of_a_weight", [False, True])
@pytest.mark.parametrize(
    ("length", "layers", "layer"),
    [(60, 40, shuffle), (60, 40, lambda y, n: g.apply("tanh", shuffle(y, n))), (2**16, 16, halve)],
)
def test_code_grows_with_the_graph_and_no_faster(length, layers, layer, of_a_weight):
    x, w = g.placeholder((length,), "f4"), weight(0, length)
    y = w.node if of_a_weight else x
    for n in range(layers):
        y = layer(y, n)
    plan = plan_for(x, [g.add(y, g.select(x, 0, 0))], {"w": w}, blocks=1)
    assert plan.definition.preamble[0].text.count("\n") < 150 * layers


def test_a_chain_of_views_that_is_cut_keeps_its_meaning(runtime):
    y = x = g.placeholder((60,), "f4")
    expected = given = normal(0, 60)
    for n in range(12):
        y, expected = shuffle(y, n), expected.reshape([(6, 10), (4, 15)][n % 2]).T.ravel()
    kernel = runtime.launch(rk.Compiled(program_of({"x": x}, [y])))
    np.testing.assert_array_equal(kernel.call("forward", given), expected)


def test_what_is_kept_for_a_lease_fits_in_its_share_of_a_block():
    x, weights, results = g.placeholder((16,), "f4"), {}, []
    for n, rows in enumerate([300, 150, 70, 30, 10]):
        weights[str(n)] = weight(n, rows, 16)
        made = g.apply("exp", weights[str(n)].node)
        results += [
            g.add(g.concatenate([made, g.full((1, 16), 0, "f4")], 0), x),
            g.multiply(made, x),
        ]
    values = plan_for(x, results, weights, blocks=1).definition.explanation.split("Values: ")[1]
    assert int(values.split()[0].replace(",", "")) <= H100.shared_bytes // 4


def test_a_sum_of_weights_can_be_gathered_by_another():
    x, w, places = g.placeholder((), "f4"), weight(0, 8, 8), g.placeholder((8, 4), "i4")
    gathered = g.gather(g.reduce("add", w.node, [1]), g.reduce("maximum", places, [1]))
    y = g.add(g.concatenate([gathered, g.constant([1, 2], "f4")], 0), x)
    weights = {"w": w, "places": g.Weight(places, np.ones((8, 4), "i4"))}
    assert "[10] map" in plan_for(x, [y], weights).definition.explanation


def test_a_reload_takes_nothing_that_the_old_code_left_between_blocks(runtime):
    def program(is_new):
        x, more, w = g.placeholder((16,), "f4"), g.placeholder((64,), "f4"), weight(0, 512, 80)
        seen = g.concatenate([x, more], 0) if is_new else x
        rows = g.slice_along(g.slice_along(w.node, 0, 0, 480 if is_new else 512), 1, 0, seen.size)
        return program_of(
            {"x": x, "more": more}, [g.reduce("add", g.contract(rows, seen))], {"w": w}
        )

    request = {"x": normal(1, 16), "more": normal(2, 64)}
    kernel = runtime.launch(rk.Compiled(program(False)), blocks=2)
    kernel.call("forward", request)
    kernel.reload(rk.Compiled(new := program(True)))
    (expected,) = new.run(request, {})[0].values()
    np.testing.assert_allclose(kernel.call("forward", request), expected, rtol=1e-4)


def test_a_reload_that_needs_more_device_memory_is_refused(runtime):
    x = g.placeholder((400,), "f4")
    square = g.apply("sin", g.add(g.expand_dims(x, 1), x))
    large = g.reduce("add", g.contract(g.expand_dims(square, 1), square), [0])
    kernel = runtime.launch(rk.Compiled(program_of({"x": x}, [g.add(x, 1)])))
    with pytest.raises(rk.LaunchError, match="bytes of device memory to work in"):
        kernel.reload(rk.Compiled(program_of({"x": x}, [large])))
    assert kernel.call("forward", np.zeros(400)).tolist() == [1] * 400


def test_blocks_stay_in_step_when_a_loop_with_all_of_their_exchanges_takes_no_turn(runtime):
    turns, x, w = g.placeholder((), "i8"), g.placeholder((256,), "f4"), weight(0, 256, 256)

    def body(old):
        y = g.apply("tanh", g.multiply(g.contract(w.node, old[2]), 0.05))
        return [g.apply("less", 1, old[1]), g.subtract(old[1], 1), y]

    *_, y = g.while_loop([g.apply("less", 0, turns), turns, x], body)
    states = {"x": g.State(x, normal(1, 256), g.add(y, 0.25))}
    program = program_of({"turns": turns}, [y], {"w": w}, states)
    kernel = runtime.launch(rk.Compiled(program), blocks=4, threads=32, instances=2)
    assert "exchange" in kernel.explain()
    counts = [0] * 9 + [2]
    futures = [kernel[n // 25 % 2].submit("forward", counts[n % 10]) for n in range(200)]
    state = [program.first_state()] * 2
    for n, future in enumerate(futures):
        given = {"turns": np.array(counts[n % 10])}
        expected, state[n // 25 % 2] = program.run(given, state[n // 25 % 2])
        np.testing.assert_allclose(future.result(timeout=30), expected["y0"], atol=1e-3)


def test_asking_for_the_blocks_that_a_launch_chose_gives_the_same_code():
    y = x = g.placeholder((32, 256), "f4")
    weights = {
        str(n): weight(n, *each) for n, each in enumerate([(128, 256), (128, 128), (256, 128)])
    }
    for each in weights.values():
        y = g.apply("tanh", arrays.linear(y, each.node))
    chosen = plan_for(x, [y], weights)
    again = plan_for(x, [y], weights, blocks=chosen.blocks)
    assert chosen.blocks > 1
    assert again.definition.preamble == chosen.definition.preamble


def test_a_table_that_messages_index_is_on_the_chip_even_if_a_lease_uses_it_too(runtime):
    x, table = g.placeholder((8,), "i8"), g.placeholder((50,), "i8")
    found = g.gather(table, g.checked_index(x, 50, wraps=False))
    y = g.add(found, g.multiply(g.slice_along(table, 0, 0, 8), 3))
    weights = {"table": g.Weight(table, values := np.arange(50) ** 2)}
    kernel = runtime.launch(rk.Compiled(program_of({"x": x}, [y], weights)))
    assert "device memory" not in kernel.explain().split("Stages")[1]
    places = np.arange(8) * 7
    np.testing.assert_array_equal(kernel.call("forward", places), values[places] + 3 * values[:8])
