"""PyTorch's ops, each against PyTorch."""

import inspect

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from torch_models import assert_agrees, assert_same, lowered, plain, run

import ringkernel as rk
from ringkernel._lowering.frontends.torch import supported_ops
from ringkernel._lowering.graph import in_order

aten = torch.ops.aten


def examples_for(function):
    """Its parameters' names say what it takes."""
    torch.manual_seed(0)
    square = torch.randn(2, 4, 4)
    known = {
        "x": torch.randn(3, 4),
        "y": torch.randn(3, 4),
        "wide": torch.randn(4, dtype=torch.float64),
        "one": torch.randn((), dtype=torch.float64),
        "n": torch.tensor([[3, -7, 2, 5], [1, 4, -2, 9], [6, -1, 8, -3]]),
        "byte": torch.tensor([0, 3, 200, 255], dtype=torch.uint8),
        "i": torch.tensor([2, 0, 2]),
        "at": torch.tensor(1),
        "mask": torch.rand(3, 4) > 0.5,
        "wave": torch.randn(2, 4, 12),
        "image": torch.randn(1, 4, 6, 7),
        "volume": torch.randn(1, 2, 4, 4, 5),
        "square": square,
    }
    return [known[name] for name in inspect.signature(function).parameters]


def ramp(*shape):
    return torch.arange(float(torch.Size(shape).numel())).sin().reshape(shape)


def parts(z):
    return z.real, z.imag


def each(names, *arguments, of=torch):
    return [getattr(of, name)(*arguments) for name in names.split()]


def positive_definite(square):
    return square @ square.mT + torch.eye(4)


CASES = {
    "functions": lambda x: each("sin cos tanh exp expm1 erf erfc sigmoid asinh atan sinc", x),
    "logarithms": lambda x: each("log log2 log10 log1p sqrt rsqrt lgamma digamma", x.abs() + 0.1),
    "inverses": lambda x: each("asin acos atanh erfinv", x.tanh() * 0.99),
    "rounding": lambda x, n: [
        *each("floor ceil round trunc sign frac signbit", 3 * x),
        *each("floor round sign abs neg", n),
        x.round(decimals=1),
    ],
    "activations": lambda x: each(
        "relu relu6 elu selu celu gelu silu mish softplus softsign hardswish hardsigmoid hardtanh"
        " leaky_relu logsigmoid tanhshrink softshrink hardshrink glu rrelu",
        4 * x,
        of=F,
    ),
    "their options": lambda x: [
        F.elu(x, 0.3),
        F.gelu(x, approximate="tanh"),
        F.softplus(x, 2, 1),
        F.threshold(x, 0.2, 7),
        F.prelu(x, ramp(4)),
    ],
    "two arguments": lambda x, y: each(
        "add sub mul div maximum fmin atan2 copysign hypot logaddexp remainder fmod lt ge", x, y
    ),
    "three arguments": lambda x, y: [
        x.lerp(y, y),
        x.addcmul(y, x, value=2),
        x.add(y, alpha=3),
        x.clamp(y, y + 1),
    ],
    "promotion": lambda x, wide, one, n, byte, mask: [
        *(x + wide, x * one, n * one, n * 0.5, n / 2, byte + 100, byte * n, mask + mask),
        *(mask * x, n > 2.5, 2 - n, n.exp(), torch.where(mask, n, 0.5), byte.sum(), 2 ** n.abs()),
    ],
    "integers": lambda n: [
        *(n // 2, n % -3, n.fmod(3), n.div(2, rounding_mode="trunc"), 20 // n, n**2),
        *(n & 6, n | 1, n ^ 5, ~n, n << 2, n >> 1, n.logical_not()),
    ],
    "infinities": lambda x: [
        *each("isnan isinf isfinite nan_to_num", x.log() / x.round()),
        torch.isclose(x, x.round(), atol=0.2),
    ],
    "casts": lambda x, n: [(3 * x).int(), x.round().bool(), n.double(), n.to(torch.int8)],
    "sums": lambda x: [x.sum(), x.mean((0, 1)), x.prod(1, True), x.logsumexp(0), x.nansum(1)],
    "spreads": lambda x: [x.var(), x.std(1, False), *torch.var_mean(x, 0, correction=2)],
    "extremes": lambda x, mask: [
        *(x.max(), *x.min(1), x.amax(0), x.argmax(), x.argmin(1, True), *x.aminmax(dim=0)),
        *(mask.any(0), mask.all(), mask.count_nonzero()),
    ],
    "norms": lambda x, y: [
        *(x.norm(), x.norm(1, 1), torch.linalg.norm(x, torch.inf, 0), F.normalize(x)),
        *(F.cosine_similarity(x, y), torch.cdist(x, y), F.pdist(x), F.mse_loss(x, y)),
    ],
    "scans": lambda x, mask: [
        *(x.cumsum(1), x.cumprod(0), *x.cummax(1), x.logcumsumexp(1), mask.cumsum(0), x.diff())
    ],
    "order": lambda x: [
        *(*x.topk(2), *x.sort(0, True), x.argsort(), *x.kthvalue(2), *x.median(1), x.median()),
        *(torch.bucketize(x, torch.tensor([-1.0, 0, 1])), torch.searchsorted(x.sort()[0], -x)),
        *(x.round().mode()[0], x.histc(5, -1, 1)),
    ],
    "views": lambda wave: [
        *(wave.permute(2, 0, 1).reshape(6, -1), wave[1, ::2, 3:], wave.unfold(2, 4, 3)),
        *(wave.diagonal(1, 1, 2), wave[:, :1].expand(2, 3, 12), *wave.chunk(2, 1)),
        *(wave.as_strided((3, 3), (5, 2), 7), wave.transpose(0, 2).exp()[1], wave[:, :0]),
        aten.permute_copy(wave, [1, 0, 2]),
    ],
    "joining": lambda x, n: [
        *(torch.cat([x, n, torch.tensor([])], 1), torch.stack([x, -x], -1), x.repeat(2, 1, 2)),
        *(x.flip(0), x.roll((1, -2), (0, 1)), x.roll(5), x.repeat_interleave(2, 1), x.tril(1)),
        *(torch.diag_embed(x), torch.kron(x, x), torch.cat([x, -x], 1)[:, 5:7]),
    ],
    "making": lambda x, at: [
        *(x.new_ones(2), torch.full_like(x, 2.5), torch.arange(1, 2, 0.25), torch.arange(2, 9, 3)),
        *(torch.eye(3), torch.linspace(0, 1, 5), torch.full((2,), at), torch.tensor([x[0, 0], 2])),
    ],
    "reading": lambda x, n, i: [
        *(x[i], x[:, -i], x[i, i], x[i[:, None], [0, 3]], x.index_select(1, i), x.take(n)),
        *(x.gather(1, n % 4), F.embedding(i, x), F.one_hot(i, 5), F.nll_loss(x, i)),
    ],
    "reading at one place": lambda x, at: [
        *(x[at], x[..., None, -at], x[at, at + 1 : at + 3], x.narrow(1, at, 2), x[:, [at, 0]])
    ],
    "writing": lambda x, y, n, i, mask: [
        *(x.index_add(0, i, y, alpha=2), x.index_fill(1, i, 9), x.index_copy(0, i[:2], y[:2])),
        *(x.scatter(1, n[:, :1] % 4, 5.0), x.scatter_add(1, n % 4, y), x.masked_scatter(mask, y)),
        *(x.scatter_reduce(1, n % 4, y, "amax", include_self=False), x.masked_fill(mask, -1)),
        *(x.index_put((i,), y, accumulate=True), x.index_put((mask,), y[0, 0])),
        *(x.slice_scatter(y[:, :2], 1, 0, 4, 2), x.select_scatter(y[0], 0, 2)),
        x.repeat_interleave(i, 0, output_size=4),
    ],
    "bags": lambda x, i: [
        F.embedding_bag(i, x, torch.tensor([0, 2, 2]), mode=mode) for mode in ("sum", "mean", "max")
    ],
    "products": lambda x, y, wave: [
        *(x @ y.T, x @ wave, x[0] @ y[0], torch.addmm(x[:, :3], x, y.T, beta=2, alpha=3)),
        *(torch.einsum("ij,bjk->bki", x, wave), F.bilinear(x, y, ramp(2, 4, 4), ramp(2))),
        *(torch.baddbmm(wave[:, :1, :4], wave, wave.mT), torch.tensordot(x, y), x[0].outer(y[0])),
    ],
    "matrices": lambda square, x: [
        torch.linalg.solve(positive_definite(square).flip(1), x.T),
        torch.linalg.inv(positive_definite(square)),
        *torch.linalg.slogdet(square),
        lower := torch.linalg.cholesky(positive_definite(square)),
        torch.cholesky_solve(x.T, lower),
        torch.linalg.solve_triangular(lower, x, upper=False, left=False),
    ],
    "attention": lambda wave, mask: [
        F.scaled_dot_product_attention(wave, wave, wave, is_causal=True),
        F.scaled_dot_product_attention(wave[:, :3], wave, wave, mask, scale=0.1),
        *(wave.softmax(1), wave.log_softmax(-1)),
    ],
    "normalizing": lambda image: [
        F.layer_norm(image, (6, 7), ramp(6, 7)),
        F.rms_norm(image, (7,), ramp(7)),
        F.group_norm(image, 2, ramp(4), -ramp(4)),
        F.instance_norm(image),
        F.batch_norm(image, ramp(4), ramp(4) + 2, ramp(4)),
        F.local_response_norm(image, 3),
    ],
    "convolutions": lambda wave, image, volume: [
        F.conv1d(wave, ramp(6, 2, 3), ramp(6), 2, 1, 2, 2),
        F.conv2d(image, ramp(3, 4, 3, 3), padding="same"),
        F.conv3d(volume, ramp(2, 2, 2, 2, 3), stride=(1, 2, 1)),
        F.conv_transpose2d(image, ramp(4, 1, 3, 2), ramp(2), 2, 1, 1, 2),
    ],
    "pooling": lambda wave, image, volume: [
        F.max_pool1d(wave, 3, 2, 1),
        *F.max_pool2d(image, 2, ceil_mode=True, return_indices=True),
        F.max_unpool2d(*F.max_pool2d(image[..., :6], 2, return_indices=True), 2),
        F.avg_pool2d(image, 3, 2, 1, count_include_pad=False),
        F.avg_pool3d(volume, 2),
        F.adaptive_avg_pool2d(image, (4, 3)),
        F.adaptive_max_pool1d(wave, 5),
    ],
    "padding": lambda image: [
        *(F.pad(image, (2, 1, 0, 3), mode) for mode in ("reflect", "replicate", "circular")),
        F.pad(image, (-1, 2), value=3),
    ],
    "resizing": lambda image: [
        *(F.interpolate(image, None, 1.7, mode) for mode in ("nearest", "bilinear", "bicubic")),
        *(F.interpolate(image, (4, 9), mode=mode) for mode in ("nearest-exact", "area")),
        F.interpolate(image, (9, 4), mode="bilinear", align_corners=True),
        F.interpolate(image, (3, 3), mode="bilinear", antialias=True),
        F.grid_sample(image, image[:, :2].permute(0, 2, 3, 1), align_corners=False),
        F.pixel_shuffle(image, 2),
        F.pixel_unshuffle(image[..., :4], 2),
        F.fold(F.unfold(image, 2, padding=1), (6, 7), 2, padding=1),
    ],
    "fourier": lambda wave: [
        *parts(torch.fft.rfft(wave, 10, norm="ortho")),
        *parts(torch.fft.ifft2(wave)),
        torch.fft.irfft2(torch.fft.rfft2(wave)[..., :4].conj(), (4, 9)),
        torch.stft(wave[0], 8, 2, window=torch.hann_window(8), return_complex=True).abs(),
    ],
    "complex": lambda x, y: [
        *parts(z := torch.complex(x, y)),
        *(*parts(z * z.conj().exp()), *parts(1j / (z + 2)), *parts(z @ z.mH), *parts(z.sum(0))),
        *(z.angle(), torch.view_as_real(z).flatten(), torch.view_as_complex(x.view(3, 2, 2)).abs()),
    ],
    "quantizing": lambda x: torch.fake_quantize_per_tensor_affine(x, 0.25, 3, 0, 7),
}


@pytest.mark.parametrize("name", CASES)
def test_ops_give_pytorchs_values_and_types(name):
    assert_agrees(plain(CASES[name]), *examples_for(CASES[name]), calls=2)


def through_views(x, y):
    z = x.clone()
    row, column = z[1], z[:, 2]
    row.mul_(2)
    z[:, ::2] = y[:, 1::2]
    z.T[1:3, :2] += 1
    z.diagonal().neg_()
    z.view(-1)[1::5].zero_()
    return z, row, column


def by_masks(x, y):
    z = x.clone()
    z[z < 0] = 0.5
    z[y.sum(1) > 0] = y[0]
    z[:, torch.tensor([True, False, True, False])] = y[:, :2]
    return z


def at_one_place(x, y, at):
    z = x.clone()
    view = z[at]
    z[at] = y[0]
    z[at - 2, 1:] += 1
    z[:, at : at + 2].mul_(3)
    return z, view


def into_given_arrays(x, n):
    z, whole = torch.empty(0), n.clone()
    torch.add(x, 1, out=z)
    whole.copy_(3 * x)
    return z.t_().unsqueeze_(0), whole


def into_complex_parts(x, y):
    z, real = torch.complex(x, y), x.clone()
    z.imag[0] = 0
    z[:, 1] *= 1j
    torch.view_as_complex(real.view(3, 2, 2))[1] *= 1j
    return torch.view_as_real(z), real


@pytest.mark.parametrize(
    "function", [through_views, by_masks, at_one_place, into_given_arrays, into_complex_parts]
)
def test_a_write_is_seen_through_every_view(function):
    assert_agrees(plain(function), *examples_for(function))


def test_an_array_that_is_filled_step_by_step_is_one_concatenation():
    def running(wave):
        totals = torch.empty_like(wave)
        for t in range(12):
            totals[..., t] = wave[..., t] + (totals[..., t - 1] if t else 0)
        return totals

    program = assert_agrees(plain(running), *examples_for(running))
    assert [node.kind for node in in_order(program.roots())].count("concatenate") == 1


def test_a_recurrent_layer_is_a_loop_and_is_not_unrolled():
    program = lowered(torch.nn.LSTM(2, 3), torch.zeros(100, 1, 2))
    assert len(in_order(program.roots())) < 100


@pytest.mark.parametrize(
    ("function", "stray"),
    [
        (lambda x, at: x[at], 3),
        (lambda x, at: x[at[None]], -4),
        (lambda x, at: x[at : at + 2], 2),
        (lambda x, at: F.embedding(at, x), -1),
        (lambda x, at: x.index_add(0, at[None], x[:1]), 3),
        (lambda x, at: 5 // at, 0),
    ],
)
def test_a_stray_index_fails_its_message_and_names_the_line(function, stray):
    x, at = examples_for(function)
    with pytest.raises(rk.HandlerError, match=f"ops.py:{function.__code__.co_firstlineno}$"):
        run(lowered(plain(function), x, at), x, stray)


def test_a_check_in_the_branch_that_is_not_taken_does_not_fail():
    def guarded(x, at):
        return torch.cond(at < 3, lambda: x[at[None]], lambda: 2 * x[:1])

    x, at = examples_for(guarded)
    program = lowered(plain(guarded), x, at)
    assert_same(run(program, x, 2)[0], x[2:])
    assert_same(run(program, x, 50)[0], 2 * x[:1])
    with pytest.raises(rk.HandlerError, match="out of bounds"):
        run(program, x, -50)


def test_every_listed_op_is_one_of_atens():
    assert {"convolution", "lstm", "_fft_r2c"} <= set(supported_ops())
    assert [name for name in supported_ops() if not hasattr(aten, name)] == []
