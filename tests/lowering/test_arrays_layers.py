"""Composite ops against PyTorch: the layers of networks."""

import functools
import math

import numpy as np
import pytest
from composites import assert_as_numpy, assert_as_torch, integers, kinds_in, normal, run
from hypothesis import assume, given
from hypothesis import strategies as st

import ringkernel as rk
from ringkernel._lowering import arrays as a
from ringkernel._lowering import graph as g

torch = pytest.importorskip("torch")
F = torch.nn.functional

ranks = st.integers(1, 3)
EXTREMES = np.array([0, 1e-20, 1e-4, 0.5, 1, 3, 19, 21, 100, 1e20, np.nan], "f4")


def some(data, rank, low, high):
    return data.draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))


def last_first(pads):
    return [amount for pair in reversed(pads) for amount in pair]


def test_activations_are_accurate_at_extremes():
    names = "relu leaky_relu elu selu celu gelu silu mish softplus hardsigmoid hardswish"
    pairs = {getattr(a, name): getattr(F, name) for name in names.split()}
    pairs |= {getattr(a, name): getattr(torch, name) for name in ("sign", "isnan", "isfinite")}
    pairs |= {
        a.log_sigmoid: F.logsigmoid,
        lambda x: a.gelu(x, approximate=True): lambda x: F.gelu(x, approximate="tanh"),
        lambda x: a.celu(x, 0.3): lambda x: F.celu(x, 0.3),
        lambda x: a.softplus(x, 2, 1): lambda x: F.softplus(x, 2, 1),
        lambda x: a.clip(x, 2, -1): lambda x: x.clamp(2, -1),
        lambda x: a.isinf(a.square(x)): lambda x: (x * x).isinf(),
        lambda x: a.logaddexp(a.square(x), a.square(x)): lambda x: (x * x).logaddexp(x * x),
    }
    for n in (0, 1, 2, 3, 4, 5, 0.5, -0.5, -1, -2, 1.5):
        pairs[functools.partial(a.power, exponent=n)] = functools.partial(torch.pow, exponent=n)
    assert_as_torch(
        lambda x: [ours(x) for ours in pairs],
        lambda x: [theirs(x) for theirs in pairs.values()],
        np.concatenate([EXTREMES, -EXTREMES]),
        tolerance=2e-6,
    )


@pytest.mark.parametrize("dtype", ["i1", "i8", "f4"])
def test_truncated_division(dtype):
    x, y = np.array([[7], [-7], [0], [-128]], dtype), np.array([2, -2, 7, 127], dtype)
    assert_as_torch(a.truncated_divide, lambda x, y: x.div(y, rounding_mode="trunc"), x, y)


@pytest.mark.parametrize("order", [0, 1, 2, 3, -1, 0.5, math.inf, -math.inf])
def test_vector_norms(order):
    assert_as_torch(
        lambda x: a.vector_norm(x, order, [0, 2]),
        lambda x: torch.linalg.vector_norm(x, order, [0, 2]),
        normal(2, 3, 4),
    )


def test_softmax_and_running_extremes_of_special_values():
    x = np.array([[1e4, 1e4, 0], [-np.inf, 1, 1], [-np.inf] * 3, [np.inf, 0, 1], [0, np.nan, 1]])
    assert_as_torch(
        lambda x: (a.softmax(x), a.log_softmax(x), a.logsumexp(x, [1]), *a.cummax(x, 1)),
        lambda x: (x.softmax(1), x.log_softmax(1), x.logsumexp(1), *x.cummax(1)),
        x,
    )
    assert_as_torch(lambda x: a.cummin(x, 0), lambda x: x.cummin(0), integers(0, 40, 200, 2))


def test_norms():
    def ours(x, weight, bias, spread):
        return (
            a.layer_norm(x, [-1], weight, bias, 0.01),
            a.rms_norm(x, [-1], weight, 0.01),
            a.group_norm(x, 2, weight, bias, 0.01),
            a.instance_norm(x, weight, None, 0.01),
            a.batch_norm(x, bias, spread, weight, bias, 0.01),
        )

    def theirs(x, weight, bias, spread):
        return (
            F.layer_norm(x, [6], weight, bias, 0.01),
            F.rms_norm(x, [6], weight, 0.01),
            F.group_norm(x, 2, weight, bias, 0.01),
            F.instance_norm(x, weight=weight, eps=0.01),
            F.batch_norm(x, bias, spread, weight, bias, eps=0.01),
        )

    assert_as_torch(ours, theirs, normal(2, 6, 3, 6), normal(6), normal(6, seed=1), normal(6) ** 2)


@pytest.mark.parametrize("heads", [1, 2, 4])
@pytest.mark.parametrize("masking", ["none", "causal", "bool", "added"])
def test_attention(heads, masking):
    mask = normal(4, 3, 5) > 0
    mask[1, 2] = False
    masks = {"bool": [mask], "added": [np.where(mask, normal(3, 5), -np.inf)]}.get(masking, [])
    options = {"is_causal": masking == "causal", "scale": 0.3 if heads == 2 else None}
    assert_as_torch(
        functools.partial(a.scaled_dot_product_attention, **options),
        functools.partial(F.scaled_dot_product_attention, enable_gqa=True, **options),
        *(normal(2, 4, 3, 8), normal(2, heads, 5, 8), normal(2, heads, 5, 6), *masks),
    )


@given(st.data(), st.sampled_from(["constant", "reflect", "replicate", "circular"]), ranks)
def test_padding_that_cuts(data, mode, rank):
    low, high = (-1, 3) if mode == "circular" else (-2, 4)
    pads = [tuple(some(data, 2, low, high)) for _ in range(rank)]
    value = 1.5 * (mode == "constant")
    assert_as_torch(
        lambda x: a.pad(x, pads, mode, value),
        lambda x: F.pad(x, last_first(pads), mode, value),
        normal(1, 2, *[5] * rank),
    )


@given(st.data(), ranks, st.integers(1, 3), st.integers(1, 2), st.integers(1, 2))
def test_convolution(data, rank, groups, channels, outputs):
    kernel, strides, dilations = (some(data, rank, 1, 3) for _ in range(3))
    pads = [tuple(some(data, 2, -1, 3)) for _ in range(rank)]
    assert_as_torch(
        functools.partial(
            a.convolution, strides=strides, pads=pads, dilations=dilations, groups=groups
        ),
        lambda x, *rest: getattr(F, f"conv{rank}d")(
            F.pad(x, last_first(pads)), *rest, strides, 0, dilations, groups
        ),
        normal(2, groups * channels, *some(data, rank, 9, 10)),
        normal(groups * outputs, channels, *kernel),
        normal(groups * outputs),
    )


@given(st.data(), ranks, st.integers(1, 3), st.integers(1, 2), st.integers(1, 2))
def test_transposed_convolution(data, rank, groups, channels, outputs):
    kernel, strides, dilations, lengths = (some(data, rank, 1, 4) for _ in range(4))
    pads, extra = [tuple(some(data, 2, -2, 2)) for _ in range(rank)], some(data, rank, 0, 2)
    for n, (before, after) in enumerate(pads):
        whole = (lengths[n] - 1) * strides[n] + (kernel[n] - 1) * dilations[n] + 1
        assume(whole > max(before, 0) + max(after, 0))

    def theirs(x, weight, bias):
        full = getattr(F, f"conv_transpose{rank}d")(
            x, weight, None, strides, 0, 0, groups, dilations
        )
        cuts = [(-before, more - after) for (before, after), more in zip(pads, extra, strict=True)]
        return F.pad(full, last_first(cuts)) + bias.reshape(-1, *[1] * rank)

    options = {"strides": strides, "pads": pads, "dilations": dilations, "groups": groups}
    assert_as_torch(
        functools.partial(a.transposed_convolution, output_padding=extra, **options),
        theirs,
        normal(2, groups * channels, *lengths),
        normal(groups * channels, outputs, *kernel),
        normal(groups * outputs),
    )


@given(st.data(), ranks, st.booleans(), st.booleans())
def test_pooling(data, rank, ceil_mode, count_include_pad):
    kernel, strides, dilations = (some(data, rank, 1, high) for high in (4, 4, 2))
    amounts = [data.draw(st.integers(0, taps // 2)) for taps in kernel]
    window = a.Window(kernel, strides, [(n, n) for n in amounts], (), ceil_mode)
    assert_as_torch(
        lambda x: (
            *a.max_pool(x, window._replace(dilations=dilations)),
            a.average_pool(x, window, count_include_pad=count_include_pad),
            a.lp_pool(x, window._replace(pads=(), ceil_mode=False), 3),
        ),
        lambda x: (
            *getattr(F, f"max_pool{rank}d")(
                x, kernel, strides, amounts, dilations, ceil_mode, True
            ),
            getattr(F, f"avg_pool{rank}d")(
                x, kernel, strides, amounts, ceil_mode, count_include_pad
            ),
            getattr(F, f"lp_pool{rank}d")(x.abs(), 3, kernel if rank > 1 else kernel[0], strides),
        ),
        normal(1, 2, *some(data, rank, 7, 10)).round(),
    )


@given(st.data(), ranks)
def test_adaptive_pooling(data, rank):
    lengths = some(data, rank, 1, 6)
    assert_as_torch(
        lambda x: (*a.adaptive_max_pool(x, lengths), a.adaptive_average_pool(x, lengths)),
        lambda x: (
            *getattr(F, f"adaptive_max_pool{rank}d")(x, lengths, True),
            getattr(F, f"adaptive_avg_pool{rank}d")(x, lengths),
        ),
        normal(2, 2, *some(data, rank, 1, 9)).round(),
    )


@given(st.data(), st.sampled_from(["nearest", "linear", "cubic"]), st.booleans())
def test_resize(data, mode, antialias):
    old, new, antialias = some(data, 2, 2, 9), some(data, 2, 2, 12), antialias and mode != "nearest"
    ratios = {axis: old[axis] / new[axis] for axis in (-2, -1)}
    half = 0 if mode == "nearest" else 0.5
    sources = {n: (np.arange(new[n]) + half) * old[n] / new[n] - half for n in ratios}
    options = {"cubic_a": -0.5, "exclude_outside": True, "stretches": ratios} if antialias else {}
    name = mode if mode == "nearest" else f"bi{mode}"
    assert_as_torch(
        lambda x: a.resize(x, sources, mode, **options),
        lambda x: F.interpolate(x, new, mode=name, antialias=antialias),
        normal(1, 2, *old),
    )


@pytest.mark.parametrize(
    ("mode", "lengths"),
    [("nearest", (4, 5)), ("linear", (1, 5)), ("linear", (3, 4, 2)), ("cubic", (4, 5))],
)
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_grid_sample(mode, lengths, padding, align_corners):
    name = mode if mode == "nearest" else f"bi{mode}"
    assert_as_torch(
        lambda x, grid: a.grid_sample(x, grid, mode, padding, align_corners),
        lambda x, grid: F.grid_sample(x, grid, name, padding, align_corners),
        normal(2, 3, *lengths),
        1.5 * normal(2, *[4] * len(lengths), len(lengths)),
    )


@pytest.mark.parametrize("combine", ["add", "multiply", "maximum", "minimum", "mean"])
@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_scatter_and_gather_along_an_axis(combine, include_self, dtype):
    name = {"add": "sum", "multiply": "prod", "maximum": "amax", "minimum": "amin"}.get(combine)
    assert_as_torch(
        lambda x, at, values: (
            a.scatter_along_axis(x, at, values, 1, combine, include_self=include_self),
            a.take_along_axis(x, at, -2),
        ),
        lambda x, at, values: (
            x.scatter_reduce(1, at, values, name or combine, include_self=include_self),
            x.gather(1, at),
        ),
        integers(-5, 6, 3, 5, 4).astype(dtype),
        integers(0, 5, 2, 6, 3),
        integers(-5, 6, 3, 7, 3).astype(dtype),
    )


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("offsets", [None, [0, 2, 2, 7], [0, 4], [0, 4, 8]])
@pytest.mark.parametrize("padding_index", [None, -2])
def test_embedding_bag(mode, offsets, padding_index):
    index = integers(0, 5, 8) if offsets else integers(0, 5, 4, 2)
    weights = [normal(*index.shape)] if mode == "sum" else []
    has_last = offsets == [0, 4, 8]
    options = {"include_last_offset": has_last, "padding_index": padding_index}
    assert_as_torch(
        lambda table, at, *w: a.embedding_bag(
            table, at, offsets and g.constant(offsets), mode, *w, **options
        ),
        lambda table, at, *w: F.embedding_bag(
            *(at, table, offsets and torch.tensor(offsets)),
            mode=mode,
            per_sample_weights=w[0] if w else None,
            include_last_offset=has_last,
            padding_idx=padding_index,
        ),
        *(normal(5, 3), index, *weights),
    )


@pytest.mark.parametrize("offsets", [[1, 2], [0, 5], [0, -1]])
def test_stray_offsets_fail(offsets):
    with pytest.raises(rk.HandlerError, match="offsets of bags must rise"):
        run(a.embedding_bag, normal(5, 3), integers(0, 5, 4), np.array(offsets))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("kind", ["rnn", "relu", "gru", "lstm", "projected"])
@pytest.mark.parametrize("lengths", [[1, 1], [5, 5], [5, 2]])
def test_recurrent_layers_in_both_directions(kind, lengths):
    torch.manual_seed(0)
    module, options = {
        "relu": (torch.nn.RNN, {"nonlinearity": "relu"}),
        "projected": (torch.nn.LSTM, {"proj_size": 2}),
    }.get(kind) or (getattr(torch.nn, kind.upper()), {})
    layer = module(3, 4, bidirectional=True, **options)
    sizes = {"lstm": [4, 4], "projected": [2, 4]}.get(kind, [4])

    def ours(x, counts, *states):
        halves = []
        for side, weights in enumerate(layer.all_weights):
            weights = [g.constant(each.detach().numpy()) for each in weights]
            extra = {"activation": a.relu} if kind == "relu" else {}
            extra |= {"projection": weights[4]} if kind == "projected" else {}
            extra |= {"lengths": counts} if len(set(lengths)) > 1 else {}
            first = [g.select(state, 0, side) for state in states]
            function = getattr(a, module.__name__.lower())
            halves.append(function(x, *first, a.Gates(*weights[:4]), reverse=bool(side), **extra))
        outputs, *lasts = zip(*halves, strict=True)
        assert ("loop" in kinds_in(*outputs)) == (lengths[0] > 1)
        return g.concatenate(outputs, -1), *map(a.stack, lasts)

    def theirs(x, counts, *states):
        packed = torch.nn.utils.rnn.pack_padded_sequence(x, counts)
        outputs, last = layer(packed, states if states[1:] else states[0])
        return torch.nn.utils.rnn.pad_packed_sequence(outputs)[0], *(last if states[1:] else [last])

    states = [normal(2, 2, size, seed=n) for n, size in enumerate(sizes)]
    assert_as_torch(ours, theirs, normal(lengths[0], 2, 3), np.array(lengths), *states)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_a_gru_that_resets_before_its_product():
    def theirs(x, h, w, u, b, c):
        (wz, wr, wn), (uz, ur, un), (bz, br, bn) = (np.split(each, 3) for each in (w, u, b + c))
        z, r = sigmoid(x[0] @ wz.T + h @ uz.T + bz), sigmoid(x[0] @ wr.T + h @ ur.T + br)
        return (1 - z) * np.tanh(x[0] @ wn.T + (r * h) @ un.T + bn) + z * h

    assert_as_numpy(
        lambda x, h, *gates: a.gru(x, h, a.Gates(*gates), order="zrn", linear_before_reset=False)[
            1
        ],
        theirs,
        *(normal(1, 2, 3), normal(2, 4), normal(12, 3), normal(12, 4), *normal(2, 12)),
    )


def test_an_lstm_with_peepholes():
    def theirs(x, h, c, w, u, *peeps):
        i, o, f, new = np.split(x[0] @ w.T + h @ u.T, 4, -1)
        c = sigmoid(f + peeps[2] * c) * c + sigmoid(i + peeps[0] * c) * np.tanh(new)
        return sigmoid(o + peeps[1] * c) * np.tanh(c), c

    assert_as_numpy(
        lambda x, h, c, w, u, *p: a.lstm(x, h, c, a.Gates(w, u), order="iofg", peepholes=p)[1:],
        theirs,
        *(normal(1, 2, 3), *normal(2, 2, 4), normal(16, 3), normal(16, 4), *normal(3, 4)),
    )
