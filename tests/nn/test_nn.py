"""Networks built from NumPy arrays, against the same arithmetic in float64."""

import dataclasses
import pickle
import re
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nn_helpers import (
    CELL,
    SMALL,
    assert_close,
    lstm_weights,
    mlp,
    mlp_weights,
    nn,
    recurrent,
    run_mlp,
)
from ops_helpers import normal
from scipy import special

import ringkernel as rk
from ringkernel._compiler.plan import plan_launch
from ringkernel._definitions.definition import DeviceLimits

H100 = DeviceLimits(128, 227 << 10)


def bytes_of_weights(explanation):
    """In registers, in shared memory and in device memory."""
    line = re.search(r"A block's weights: (.*)", explanation)[1]
    return [int(part.split()[0].replace(",", "")) for part in line.split(", ")]


def run_lstm(weights, xs):
    h = c = np.zeros(weights[1].shape[1])
    hs = []
    for x in xs:
        i, f, g, o = np.split(
            weights[0] @ x.astype("f8") + weights[1] @ h + weights[2] + weights[3], 4
        )
        c = special.expit(f) * c + special.expit(i) * np.tanh(g)
        hs.append(h := special.expit(o) * np.tanh(c))
    return np.array(hs), c


@pytest.mark.parametrize("blocks", [None, 3])
def test_an_mlp_answers_each_message_and_each_row_of_a_map(launch, blocks):
    kernel, xs = launch(pickle.loads(pickle.dumps(mlp(SMALL))), blocks=blocks), normal(1, (20, 70))
    assert kernel.blocks == (blocks or 1)
    assert_close(kernel.call("forward", xs[0]), run_mlp(SMALL, xs[0]))
    assert_close(kernel.map("forward", xs), run_mlp(SMALL, xs))


@pytest.mark.parametrize(("threads", "blocks"), [(64, 1), (256, 2)])
def test_weights_in_registers_shared_memory_and_device_memory_give_one_answer(
    runtime, threads, blocks
):
    weights = mlp_weights(0, 101, 110, 130, 1001, 259, 3)
    network, x = mlp(weights, rows=(2,)), normal(1, (2, 101))
    kernel = runtime.launch(network, threads=threads, blocks=blocks)
    assert all(bytes_of_weights(kernel.explain())), kernel.explain()
    assert_close(kernel.call("forward", x), run_mlp(weights, x))


def test_a_small_network_takes_one_block_and_a_larger_one_stays_on_the_chip():
    assert plan_launch(mlp(mlp_weights(0, 64, 128, 128, 16)), limits=H100).blocks == 1
    plan = plan_launch(mlp(mlp_weights(0, 256, 1024, 1024, 64)), limits=H100)
    assert plan.blocks > 1
    assert bytes_of_weights(plan.definition.explanation)[2] == 0


def grow(kind, seed, pairs, draw):
    """One more value, and the same in NumPy."""
    (value, x), (other, y) = draw(st.sampled_from(pairs[-2:])), draw(st.sampled_from(pairs))
    width, (scale, shift) = value.width, normal(seed, (2, value.width))
    if kind == "linear":
        rows = draw(st.sampled_from([1, 7, other.width, 90]))
        weight = normal(seed, (rows, width)) / np.float32(width**0.5)
        return nn.linear(value, weight), x @ weight.T
    if kind in "+*-" and (other.width in (1, width) or width == 1):
        return {
            "+": (value + other, x + y),
            "*": (value * other, x * y),
            "-": (value - other, x - y),
        }[kind]
    centred = x - x.mean(1, keepdims=True)
    return {
        "relu": (nn.relu(value), np.maximum(x, 0)),
        "gelu": (nn.gelu(value), x * special.ndtr(x)),
        "sigmoid": (nn.sigmoid(value), special.expit(x)),
        "tanh": (nn.tanh(value), np.tanh(x)),
        "softmax": (nn.softmax(value), special.softmax(x, 1)),
        "layer_norm": (
            nn.layer_norm(value, scale, shift, eps=0.1),
            centred / np.sqrt(x.var(1, keepdims=True) + 0.1) * scale + shift,
        ),
        "rms_norm": (
            nn.rms_norm(value, scale, eps=0.1),
            x / np.sqrt((x * x).mean(1, keepdims=True) + 0.1) * scale,
        ),
        "batch_norm": (
            nn.batch_norm(value, shift, scale**2, eps=0.1),
            (x - shift) / np.sqrt(scale**2 + 0.1),
        ),
    }.get(kind, ((1 - scale * value) / 2, (1 - scale * x) / 2))


KINDS = [*["linear"] * 5, *"++**-", "relu", "gelu", "sigmoid", "tanh", "softmax", "constants"]
KINDS += ["layer_norm", "rms_norm", "batch_norm"]


@settings(max_examples=8)
@given(
    st.data(),
    st.sampled_from([3, 64, 97]),
    st.lists(st.sampled_from(KINDS), min_size=20, max_size=30),
)
def test_any_graph_of_layers_matches(runtime, data, width, kinds):
    x = normal(0, (2, width))
    pairs = [(nn.Input(x.shape), x.astype("f8"))]
    for seed, kind in enumerate(kinds):
        pairs.append(grow(kind, seed, pairs, data.draw))
    kernel = runtime.launch(nn.Network(pairs[-1][0]), threads=64, blocks=1 + len(kinds) % 3)
    assert_close(kernel.call("forward", x), pairs[-1][1])
    kernel.terminate()


def test_a_nan_or_an_infinity_spoils_no_later_message(runtime):
    kernel, x = runtime.launch(mlp(SMALL), blocks=3), normal(1, 70)
    for bad in (np.nan, np.inf):
        assert np.isnan(kernel.call("forward", np.full(70, bad))).all()
        assert_close(kernel.call("forward", x), run_mlp(SMALL, x))


@pytest.mark.parametrize("blocks", [1, 3])
def test_hidden_state_lasts_across_messages_and_leases_until_a_reset(launch, blocks):
    kernel, xs = launch(recurrent, blocks=blocks, lease=1e-4), normal(1, (60, 9))
    hs, c = run_lstm(CELL, xs)
    assert_close(np.array([kernel.call("forward", x) for x in xs[:30]]), hs[:30])
    middle = kernel.snapshot()
    for _ in range(2):
        assert_close(kernel.map("forward", xs[30:]), hs[30:])
        assert_close(kernel.snapshot()["c0"], c)
        kernel.update(middle)
    kernel.call("reset")
    assert_close(kernel.call("forward", xs[0]), hs[0])


def test_instances_share_the_weights_and_each_has_its_own_hidden_state(runtime):
    kernel, xs = runtime.launch(recurrent, instances=5, blocks=3), normal(1, (40, 9))
    streams = np.random.default_rng(0).integers(0, 5, 40)
    replies = [kernel[n].call("forward", x) for n, x in zip(streams[:20], xs, strict=False)]
    replies = np.vstack([replies, kernel.map("forward", xs[20:], instances=streams[20:])])
    for n in range(5):
        assert_close(replies[streams == n], run_lstm(CELL, xs[streams == n])[0])
    assert runtime.memory().buffers == 1
    kernel[1].call("reset")
    assert kernel.snapshot()["h0"].any(1).tolist() == [True, False, True, True, True]
    kernel[1].update(kernel[0].snapshot())
    assert np.array_equal(*(kernel[n].call("forward", xs[0]) for n in (0, 1)))
    kernel[1].call("reset")
    other = lstm_weights(7, 9, 50)
    named = dict(zip(recurrent.weights, [*other[2:], *other[:2]], strict=True))
    with pytest.raises(rk.MessageError, match="instances share the weights"):
        kernel[1].update(named)
    kernel.update(named)
    assert_close(kernel[1].call("forward", xs[0]), run_lstm(other, xs[:1])[0][0])
    assert runtime.memory().buffers == 1


def test_every_reply_under_traffic_comes_from_one_whole_set_of_weights(runtime):
    sets, x = [SMALL, mlp_weights(5, 70, 130, 90, 5)], normal(1, 70)
    kernel = runtime.launch(mlp(SMALL), blocks=3, state=sets[1])
    assert_close(second := kernel.call("forward", x), run_mlp(sets[1], x))
    updater = threading.Thread(target=lambda: [kernel.update(sets[n % 2]) for n in range(9)])
    updater.start()
    seen = set()
    while updater.is_alive():
        seen.add(kernel.call("forward", x).tobytes())
    assert_close(first := kernel.call("forward", x), run_mlp(sets[0], x))
    assert seen <= {first.tobytes(), second.tobytes()}


def test_bad_weights_are_refused_and_the_old_ones_stay(runtime):
    kernel, x = runtime.launch(mlp(SMALL)), normal(1, 70)
    for values, words in [
        ({"0.weight": SMALL["0.weight"]}, r"lack \['0.bias'"),
        (SMALL | {"extra": 1}, r"have \['extra'\]"),
        (SMALL | {"2.bias": np.zeros(6)}, r"'2.bias' must be float32\[5\], not float64\[6\]"),
        (SMALL | {"2.bias": np.full(5, 1e300)}, "out of range"),
        ({"weights": runtime.zeros(10)}, "replaced all at once"),
        ({"weights": None}, "replaced all at once"),
    ]:
        with pytest.raises(rk.MessageError, match=words):
            kernel.update(values)
    with pytest.raises(rk.LaunchError, match="only code can change"):
        kernel.reload(mlp(mlp_weights(1, 70, 130, 90, 5)))
    kernel.reload(mlp(SMALL))
    assert_close(kernel.call("forward", x), run_mlp(SMALL, x))


def test_a_bad_graph_is_refused_as_it_is_built():
    x, w = nn.Input(4), np.ones((8, 4))
    for build, words in [
        (
            lambda: nn.linear(x, w.T),
            r"`weight` must be float32\[4, 4\], not float32\[4, 8\]|float64\[4, 8\]",
        ),
        (lambda: nn.linear(x, w[0]), "must be a matrix"),
        (lambda: nn.linear(x, w, np.ones(4)), r"`bias` must be float32\[8\]"),
        (lambda: nn.gru(x, w, w), "with 3 rows for each unit"),
        (lambda: nn.lstm(x, w, w), r"`weight_hh` must be float32\[8, 2\]"),
        (lambda: x + nn.linear(x, w), r"cannot combine widths 4 \+ 8"),
        (lambda: x * w, "must be one row"),
        (lambda: nn.layer_norm(x, eps=-1), "`eps` must be zero or more"),
        (lambda: nn.Network(x + nn.Input(4)), "depends on 2"),
        (
            lambda: nn.Network(nn.linear(x, w, name="a") + nn.linear(x, -w, name="a")),
            "named 'a.weight'",
        ),
        (lambda: nn.Input(0), "at least 1"),
    ]:
        with pytest.raises(rk.MessageError, match=words):
            build()
    with pytest.raises(TypeError, match="takes a Value"):
        nn.relu(w)
    with pytest.raises(dataclasses.FrozenInstanceError):
        recurrent.state = None


def test_values_that_are_too_large_for_the_chip_lie_in_device_memory(runtime):
    x = normal(0, 100_000)
    kernel = runtime.launch(nn.Network(nn.softmax(nn.relu(nn.Input(100_000)))))
    assert_close(1e5 * kernel.call("forward", x), 1e5 * special.softmax(np.maximum(x, 0)))
