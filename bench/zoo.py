"""Small models that are served one event at a time, written as users write them. Needs only torch.

ZOO:      NAME -> function returning (module.eval(), tuple of example inputs). Seeded.
FEEDBACK: NAME -> {input index: index in the flattened outputs} for state that the caller threads.
STATEFUL: names whose module changes its own buffers at each call.
fresh(name, example, step): new valid inputs for call number `step`.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

ZOO: dict[str, Callable[[], tuple[Any, tuple[Any, ...]]]] = {}
FEEDBACK: dict[str, dict[int, int]] = {}
STATEFUL: set[str] = set()
_FRESH: dict[str, Callable[[int], tuple[Any, ...]]] = {}


def model(*, feedback=None, stateful=False, fresh=None):
    def register(build):
        name = build.__name__

        @functools.wraps(build)
        def seeded():
            torch.manual_seed(0)
            module, example = build()
            with torch.no_grad():  # As if trained: identity norms would hide mistakes.
                for part in module.modules():
                    if isinstance(part, (nn.BatchNorm1d, nn.BatchNorm2d)):
                        part.running_mean.normal_(0, 0.1)
                        part.running_var.uniform_(0.5, 1.5)
                    if isinstance(part, (nn.BatchNorm1d, nn.BatchNorm2d, nn.LayerNorm)):
                        part.weight.uniform_(0.5, 1.5)
                        part.bias.normal_(0, 0.1)
            return module.eval(), example

        ZOO[name] = seeded
        if feedback:
            FEEDBACK[name] = feedback
        if stateful:
            STATEFUL.add(name)
        if fresh:
            _FRESH[name] = fresh
        return seeded

    return register


def fresh(name: str, example: tuple[Any, ...], step: int) -> tuple[Any, ...]:
    torch.manual_seed(1000 + step)
    if name in _FRESH:
        return _FRESH[name](step)
    kept = FEEDBACK.get(name, {})
    return tuple(x if n in kept else torch.randn_like(x) for n, x in enumerate(example))


def mlp(sizes, act, last=False):
    layers = []
    for a, b in itertools.pairwise(sizes):
        layers += [nn.Linear(a, b), act()]
    return nn.Sequential(*(layers if last else layers[:-1]))


# ---------------------------------------------------------------- robotics
class RunningNormalizer(nn.Module):
    def __init__(self, n, eps=1e-2):
        super().__init__()
        self.eps = eps
        self.register_buffer("_mean", torch.randn(1, n) * 0.3)
        self.register_buffer("_std", torch.rand(1, n) + 0.5)

    def forward(self, x):
        return (x - self._mean) / (self._std + self.eps)


class LeggedPolicy(nn.Module):
    def __init__(self):
        super().__init__()
        self.normalizer = RunningNormalizer(48)
        self.actor = mlp([48, 512, 256, 128, 12], nn.ELU)

    def forward(self, obs):
        return self.actor(self.normalizer(obs))


@model()
def legged_policy():
    return LeggedPolicy(), (torch.randn(1, 48),)


class SACActor(nn.Module):
    def __init__(self):
        super().__init__()
        self.latent = mlp([17, 256, 256], nn.ReLU, True)
        self.mu = nn.Linear(256, 6)
        self.register_buffer("action_scale", torch.full((6,), 2.0))
        self.register_buffer("action_bias", torch.full((6,), 0.5))

    def forward(self, obs):
        return torch.tanh(self.mu(self.latent(obs))) * self.action_scale + self.action_bias


@model()
def sac_actor():
    return SACActor(), (torch.randn(1, 17),)


class AdaptivePolicy(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = mlp([5 * 45, 128, 64, 19], nn.ELU)
        self.actor = mlp([45 + 19, 128, 64, 12], nn.ELU)

    def forward(self, obs, history):
        z = self.encoder(history.flatten(1))
        velocity, latent = z[:, :3], F.normalize(z[:, 3:], dim=-1)
        return self.actor(torch.cat([obs, velocity, latent], dim=-1)).clamp(-100, 100)


@model()
def history_policy():
    return AdaptivePolicy(), (torch.randn(1, 45), torch.randn(1, 5, 45))


# ---------------------------------------------------------------- trading
class WindowLSTM(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(16, 64, num_layers=2, batch_first=True)
        self.fc = nn.Linear(64, 1)

    def forward(self, x):
        h0 = torch.zeros(2, x.size(0), 64).to(x.device)
        c0 = torch.zeros(2, x.size(0), 64).to(x.device)
        out, _ = self.lstm(x, (h0, c0))
        return self.fc(out[:, -1, :])


@model()
def window_lstm():
    return WindowLSTM(), (torch.randn(1, 10, 16),)


class TickGRU(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(20)
        self.gru = nn.GRU(20, 64, batch_first=True)
        self.head = nn.Linear(64, 3)

    def forward(self, x, h):
        out, h = self.gru(self.norm(x), h)
        return self.head(out[:, -1]), h


@model(feedback={1: 1})
def tick_gru():
    return TickGRU(), (torch.randn(1, 1, 20), torch.zeros(1, 1, 64))


class AlphaMLP(nn.Module):
    def __init__(self):
        super().__init__()
        layers, width = [nn.BatchNorm1d(130)], 130
        for size in (160, 160, 160):
            layers += [nn.Linear(width, size), nn.BatchNorm1d(size), nn.SiLU(), nn.Dropout(0.2)]
            width = size
        self.net = nn.Sequential(*layers, nn.Linear(width, 1), nn.Tanh())

    def forward(self, x):
        return 5 * self.net(x).squeeze(-1)


@model()
def alpha_mlp():
    return AlphaMLP(), (torch.randn(1, 130),)


class TemporalBlock(nn.Module):
    def __init__(self, a, b, k, dilation):
        super().__init__()
        self.pad = (k - 1) * dilation
        norm = nn.utils.parametrizations.weight_norm
        self.conv1 = norm(nn.Conv1d(a, b, k, padding=self.pad, dilation=dilation))
        self.conv2 = norm(nn.Conv1d(b, b, k, padding=self.pad, dilation=dilation))
        self.drop = nn.Dropout(0.1)
        self.skip = nn.Conv1d(a, b, 1) if a != b else nn.Identity()

    def forward(self, x):
        y = self.drop(F.relu(self.conv1(x)[:, :, : -self.pad].contiguous()))
        y = self.drop(F.relu(self.conv2(y)[:, :, : -self.pad].contiguous()))
        return F.relu(y + self.skip(x))


class TCN(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(*(TemporalBlock(16 if n else 8, 16, 3, 2**n) for n in range(3)))
        self.fc = nn.Linear(16, 3)

    def forward(self, x):
        return F.log_softmax(self.fc(self.blocks(x)[:, :, -1]), dim=1)


@model()
def tcn():
    return TCN(), (torch.randn(1, 8, 32),)


class SeriesTransformer(nn.Module):
    def __init__(self, d=32, length=16):
        super().__init__()
        self.embed = nn.Linear(10, d)
        self.position = nn.Parameter(torch.randn(1, length, d) * 0.02)
        layer = nn.TransformerEncoderLayer(d, 4, 64, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)
        self.head = nn.Linear(d, 3)

    def forward(self, x):
        x = self.embed(x) + self.position[:, : x.size(1)]
        return self.head(self.encoder(x).mean(dim=1))


@model()
def transformer_encoder():
    return SeriesTransformer(), (torch.randn(1, 16, 10),)


class Forest(nn.Module):
    """Boosted trees as tensors, as converters from XGBoost and LightGBM lay them out."""

    def __init__(self, trees=50, depth=5, features=30):
        super().__init__()
        self.depth, inner = depth, 2**depth - 1
        self.register_buffer("feature", torch.randint(features, (trees, inner)))
        self.register_buffer("threshold", torch.randn(trees, inner))
        self.register_buffer("leaf", torch.randn(trees, inner + 1) * 0.1)

    def forward(self, x):
        node = torch.zeros_like(self.feature[:, :1])
        for _ in range(self.depth):
            value = x[0][self.feature.gather(1, node)]
            node = torch.where(value < self.threshold.gather(1, node), 2 * node + 1, 2 * node + 2)
        return torch.sigmoid(self.leaf.gather(1, node - (2**self.depth - 1)).sum(0))


@model()
def gbdt():
    return Forest(), (torch.randn(1, 30),)


# ---------------------------------------------------------------- audio
class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense = nn.Linear(42, 24)
        self.vad_gru = nn.GRU(24, 24, batch_first=True)
        self.noise_gru = nn.GRU(90, 48, batch_first=True)
        self.gain_gru = nn.GRU(114, 96, batch_first=True)
        self.vad, self.gains = nn.Linear(24, 1), nn.Linear(96, 22)

    def forward(self, x, h1, h2, h3):
        d = torch.tanh(self.dense(x))
        v, h1 = self.vad_gru(d, h1)
        n, h2 = self.noise_gru(torch.cat([d, v, x], -1), h2)
        g, h3 = self.gain_gru(torch.cat([v, n, x], -1), h3)
        return torch.sigmoid(self.gains(g)), torch.sigmoid(self.vad(v)), h1, h2, h3


@model(feedback={1: 2, 2: 3, 3: 4})
def rnnoise():
    return Denoiser(), (torch.randn(1, 1, 42), *(torch.zeros(1, 1, n) for n in (24, 48, 96)))


class SpectralMask(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(256).sqrt())
        self.fc_in, self.fc_out = nn.Linear(129, 64), nn.Linear(64, 129)
        self.gru = nn.GRU(64, 64, 2, batch_first=True)

    def forward(self, frame, h):
        spectrum = torch.fft.rfft(frame * self.window)
        y, h = self.gru(F.relu(self.fc_in(torch.log10(spectrum.abs().pow(2).clamp_min(1e-12)))), h)
        return torch.fft.irfft(spectrum * torch.sigmoid(self.fc_out(y))) * self.window, h


@model(feedback={1: 1})
def nsnet_fft():
    return SpectralMask(), (torch.randn(1, 1, 256), torch.zeros(2, 1, 64))


@model()
def kws_dscnn():
    def unit(*args, **options):
        return [nn.Conv2d(*args, **options), nn.BatchNorm2d(32), nn.ReLU()]

    layers = unit(1, 32, (10, 4), stride=2, padding=(5, 1))
    for _ in range(3):
        layers += unit(32, 32, 3, padding=1, groups=32) + unit(32, 32, 1)
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 12)]
    return nn.Sequential(*layers), (torch.randn(1, 1, 49, 10),)


class GatedCausal(nn.Module):
    def __init__(self, c, dilation):
        super().__init__()
        self.conv, self.mix = nn.Conv1d(c, 2 * c, 3, dilation=dilation), nn.Conv1d(c, c, 1)
        self.register_buffer("past", torch.zeros(1, c, 2 * dilation))

    def forward(self, x):
        padded = torch.cat([self.past, x], dim=2)
        self.past.copy_(padded[:, :, -self.past.shape[2] :])
        a, b = self.conv(padded).chunk(2, dim=1)
        z = torch.tanh(a) * torch.sigmoid(b)
        return x + self.mix(z), z


class StreamingWaveNet(nn.Module):
    def __init__(self, c=8):
        super().__init__()
        self.first, self.last = nn.Conv1d(1, c, 1), nn.Conv1d(c, 1, 1)
        self.layers = nn.ModuleList(GatedCausal(c, 2**n) for n in range(6))

    def forward(self, x):
        x, skips = self.first(x), 0
        for layer in self.layers:
            x, skip = layer(x)
            skips = skips + skip
        return self.last(skips)


@model(stateful=True)
def wavenet_stream():
    return StreamingWaveNet(), (torch.randn(1, 1, 32),)


class AmpLSTM(nn.Module):
    """A guitar amplifier: a block of samples in, a block out, with the state in an attribute."""

    def __init__(self):
        super().__init__()
        self.rec, self.lin, self.hidden = nn.LSTM(1, 32), nn.Linear(32, 1), None

    def forward(self, x):
        y, self.hidden = self.rec(x, self.hidden)
        return self.lin(y) + x


@model(stateful=True)
def amp_lstm():
    return AmpLSTM(), (torch.randn(16, 1, 1),)


# ---------------------------------------------------------------- triggers
@model()
def jet_tagger():
    return nn.Sequential(*mlp([16, 64, 32, 32, 5], nn.ReLU), nn.Softmax(1)), (torch.randn(1, 16),)


# ---------------------------------------------------------------- ranking
class MoE(nn.Module):
    def __init__(self, d=32, experts=4):
        super().__init__()
        self.gate = nn.Linear(d, experts, bias=False)
        self.experts = nn.ModuleList(mlp([d, 64, d], nn.GELU) for _ in range(experts))

    def forward(self, x):
        weights, chosen = self.gate(x).softmax(-1).topk(2, dim=-1)
        weights = weights / weights.sum(-1, keepdim=True)
        y = torch.zeros_like(x)
        for n, expert in enumerate(self.experts):
            token, rank = torch.where(chosen == n)
            y.index_add_(0, token, expert(x[token]) * weights[token, rank, None])
        return y


@model()
def moe_top2():
    return MoE(), (torch.randn(1, 32),)


# ---------------------------------------------------------------- decoding
class GPTBlock(nn.Module):
    def __init__(self, d, heads):
        super().__init__()
        self.heads, self.ln1, self.ln2 = heads, nn.LayerNorm(d), nn.LayerNorm(d)
        self.qkv, self.proj = nn.Linear(d, 3 * d), nn.Linear(d, d)
        self.mlp = mlp([d, 4 * d, d], nn.GELU)

    def forward(self, x):
        B, T, C = x.size()
        q, k, v = self.qkv(self.ln1(x)).split(C, dim=2)
        q, k, v = (t.view(B, T, self.heads, C // self.heads).transpose(1, 2) for t in (q, k, v))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.proj(y.transpose(1, 2).contiguous().view(B, T, C))
        return x + self.mlp(self.ln2(x))


class GPT(nn.Module):
    def __init__(self, vocab=65, d=64, context=16):
        super().__init__()
        self.context = context
        self.wte, self.wpe = nn.Embedding(vocab, d), nn.Embedding(context, d)
        self.blocks = nn.Sequential(GPTBlock(d, 4), GPTBlock(d, 4))
        self.ln, self.head = nn.LayerNorm(d), nn.Linear(d, vocab, bias=False)
        self.wte.weight = self.head.weight

    def forward(self, idx):
        _, t = idx.size()
        assert t <= self.context
        x = self.wte(idx) + self.wpe(torch.arange(t, device=idx.device))
        return self.head(self.ln(self.blocks(x))[:, [-1], :])


@model(fresh=lambda step: (torch.randint(65, (1, 16)),))
def nanogpt():
    return GPT(), (torch.randint(65, (1, 16)),)


class RMSNorm(nn.Module):
    def __init__(self, d):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(d) + 0.5)

    def forward(self, x):
        y = x.float()
        return (y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-5)).type_as(x) * self.weight


def rotate(x, cos, sin):
    a, b = x.chunk(2, dim=-1)
    return x * cos + torch.cat([-b, a], dim=-1) * sin


class LlamaBlock(nn.Module):
    def __init__(self, d, context):
        super().__init__()
        linear = functools.partial(nn.Linear, bias=False)
        self.n1, self.n2 = RMSNorm(d), RMSNorm(d)
        self.q, self.k, self.v, self.o = linear(d, 64), linear(d, 32), linear(d, 32), linear(64, d)
        self.gate, self.up, self.down = linear(d, 176), linear(d, 176), linear(176, d)
        self.register_buffer("k_cache", torch.zeros(1, 2, context, 16), persistent=False)
        self.register_buffer("v_cache", torch.zeros(1, 2, context, 16), persistent=False)

    def forward(self, x, pos, cos, sin, mask):
        B, T, _ = x.shape
        h = self.n1(x)
        q, k, v = (f(h).view(B, T, -1, 16).transpose(1, 2) for f in (self.q, self.k, self.v))
        self.k_cache[:, :, pos] = rotate(k, cos, sin)
        self.v_cache[:, :, pos] = v
        k, v = self.k_cache.repeat_interleave(2, dim=1), self.v_cache.repeat_interleave(2, dim=1)
        y = F.scaled_dot_product_attention(rotate(q, cos, sin), k, v, attn_mask=mask)
        x = x + self.o(y.transpose(1, 2).reshape(B, T, -1))
        h = self.n2(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


class Llama(nn.Module):
    def __init__(self, vocab=256, d=64, context=64):
        super().__init__()
        self.embed, self.norm = nn.Embedding(vocab, d), RMSNorm(d)
        self.head = nn.Linear(d, vocab, bias=False)
        self.blocks = nn.ModuleList(LlamaBlock(d, context) for _ in range(2))
        angle = torch.outer(torch.arange(context), 10000 ** (-torch.arange(0, 16, 2) / 16)).repeat(
            1, 2
        )
        self.register_buffer("cos", angle.cos(), persistent=False)
        self.register_buffer("sin", angle.sin(), persistent=False)
        self.register_buffer(
            "causal", torch.ones(context, context, dtype=torch.bool).tril(), persistent=False
        )

    def forward(self, token, pos):
        x = self.embed(token)
        for block in self.blocks:
            x = block(x, pos, self.cos[pos], self.sin[pos], self.causal[None, None, pos])
        return self.head(self.norm(x))


def _token(step):
    return torch.randint(256, (1, 1)), torch.tensor([step % 64])


@model(stateful=True, fresh=_token)
def llama_kv_step():
    return Llama(), _token(0)
