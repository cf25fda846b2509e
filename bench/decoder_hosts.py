"""What the processes of the decoders' benchmark hold: a seeded model, and some ways to run it."""

import copy
import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import ringkernel as rk

from .model_calls import STEPS, Contender, measure
from .model_hosts import Host
from .model_peers import captured
from .timing import Case

_LLAMA = {"model_type": "llama", "tie_word_embeddings": True, "rms_norm_eps": 1e-5}
CONFIGS: dict[str, dict[str, Any]] = {
    "smollm2": _LLAMA
    | {
        "num_hidden_layers": 30,
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "vocab_size": 49_152,
        "max_position_embeddings": 8192,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e5},
    },
    "gpt2": {"model_type": "gpt2", "n_positions": 2048},  # The trained one has 1,024.
    "llama1b": _LLAMA
    | {
        "num_hidden_layers": 16,
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "vocab_size": 128_256,
        "max_position_embeddings": 131_072,
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 5e5,
            "factor": 32.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    },
}
EAGER, COMPILED = "PyTorch graph", "torch.compile"
# Inductor's options. With tuning, it writes its own products of a matrix and a vector.
PEERS: dict[str, dict[str, bool] | None] = {
    EAGER: None,
    f"{COMPILED} in a graph": {},
    f"{COMPILED}, tuned, in a graph": {"coordinate_descent_tuning": True},
}
WHOLE_GPU = "every multiprocessor, ringkernel"  # By default, a model may leave half of them free.
TIMED = 8  # The cache's last positions, which are written again and again with the same tokens.
NEAR = 8  # Times the error that bfloat16 gives the module's own logits.
COPIED = 1 << 30  # Bytes, which is far more than the GPU's caches hold.


class Decoder(torch.nn.Module):  # type: ignore[misc]
    """It takes the position, as the module that transformers exports does."""

    def __init__(self, model: Any, positions: int) -> None:
        import transformers

        super().__init__()
        config, queries = model.config, model.config.num_attention_heads
        heads, width = (
            getattr(config, "num_key_value_heads", queries),
            config.hidden_size // queries,
        )
        self.model, self.cache = model, transformers.StaticCache(config, max_cache_len=positions)
        self.cache.early_initialization(1, heads, width, model.dtype, model.device)

    def forward(self, token: Any, position: Any) -> Any:
        for layer in self.cache.layers:
            layer.cumulative_length.copy_(position)
        return self.model(token.view(1, 1), past_key_values=self.cache).logits.argmax()


def build(name: str, device: str) -> Any:
    """The same every time. A GPU draws the weights far sooner than a core does."""
    import transformers

    config = transformers.AutoConfig.for_model(**copy.deepcopy(CONFIGS[name]))
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    return model.eval().requires_grad_(False)


def bytes_read(model: Any) -> int:
    """Of the weights, for one token. A table that is only looked up in does not count."""
    users = (each for each in model.modules() if not isinstance(each, torch.nn.Embedding))
    return sum(x.nbytes for x in {x for each in users for x in each.parameters(recurse=False)})


class Text:
    """Random tokens that fill a cache, and the tokens that may be chosen after each.

    They come from the model in float32, on the whole text at once and with no cache.
    """

    def __init__(self, model: Any, positions: int) -> None:
        tokens = np.random.default_rng(0).integers(0, model.config.vocab_size, positions)
        given = torch.from_numpy(tokens).to(model.device)[None]
        rounded = model(given, use_cache=False).logits[0]
        logits = copy.deepcopy(model).float()(given, use_cache=False).logits[0]
        error = (rounded - logits).square().mean(-1, keepdim=True).sqrt()
        is_near = logits >= logits.amax(-1, keepdim=True) - NEAR * error
        self._near = set(map(tuple, is_near.nonzero().tolist()))
        self._best = logits.argmax(-1).tolist()
        self.inputs: list[tuple[Any, ...]] = [
            (np.array(token), np.array(position)) for position, token in enumerate(tokens)
        ]
        self.outputs = [[np.array(token)] for token in self._best]
        self.feedback: dict[int, int] = {}

    def check(self, position: int, token: Any) -> None:
        if (position, int(token)) not in self._near:
            raise AssertionError(f"position {position} gave {token}, not {self._best[position]}")

    def fill(self, call: Callable[..., Any]) -> float:
        """Checks every position. Returns the share at which the very best token was chosen."""
        same = 0
        for position, arguments in enumerate(self.inputs):
            self.check(position, token := int(call(*arguments)))
            same += token == self._best[position]
        if 2 * same < len(self.inputs):
            raise AssertionError(f"only {same} of {len(self.inputs)} tokens are the module's")
        return same / len(self.inputs)

    def case_for(self, call: Callable[..., Any]) -> Case:
        """For a cache that has been filled."""
        first = len(self.inputs) - TIMED
        pairs = [(arguments, int(call(*arguments))) for arguments in self.inputs[first:]]
        for position, (_, token) in enumerate(pairs, first):
            self.check(position, token)

        def judge(step: int, token: Any) -> None:
            self.check(first + step % TIMED, token)

        contender = Contender(call, reset=lambda: None)
        return functools.partial(measure, contender, pairs * (STEPS // TIMED), int, judge)


class DecoderHost(Host):
    def __init__(self, name: str, positions: int, folder: Path) -> None:
        super().__init__(name, folder)
        self._positions = positions

    def begin(self, backend: Any, log: Path) -> Any:
        described = super().begin(backend, log)
        self._device = "cuda" if backend == "cuda" else "cpu"
        self._model = build(self._name, self._device)
        self._text = Text(self._model, self._positions)
        torch.cuda.empty_cache()
        return described

    def first_answer(self, blocks: int | None = None) -> dict[str, Any]:
        """Then it leaves the device, until it has a turn."""
        module, first = Decoder(self._model.cpu(), self._positions).eval(), self._text.inputs[0]
        began = time.perf_counter()
        actor = rk.compile(module, *first)
        compiled = time.perf_counter()
        kernel = self._runtime.launch(actor, blocks=blocks)
        token = kernel.methods.forward(*first)
        ended = time.perf_counter()
        kernel.deactivate()
        self._kernel = kernel
        self._text.check(0, token)
        return {"seconds": ended - began, "in rk.compile": compiled - began}

    def check(self) -> dict[str, Any]:
        assert self._kernel
        found = {"same tokens": self._add_own("ringkernel"), "bytes read": bytes_read(self._model)}
        return found | {"blocks": self._kernel.blocks, "explain": self._kernel.explain()}

    def _add_own(self, name: str) -> Any:
        assert self._kernel
        same = self._with_the_device(self._text.fill, self._kernel.methods.forward)
        case = self._with_the_device(self._text.case_for, self._kernel.methods.forward)
        self._cases[name] = functools.partial(self._with_the_device, case)
        return same

    def add_peer(self, peer: str) -> list[str]:
        if peer == WHOLE_GPU:
            self.first_answer(self._runtime._backend.limits.grid_blocks)
            self._add_own(peer)
            return [peer]
        run = Decoder(self._model, self._positions).eval()
        if (options := PEERS[peer]) is not None:
            run = torch.compile(run, dynamic=False, options=options)
        added = captured(run, self._text.inputs[0], self._text)
        self._held = added  # Their `reset` keeps alive the tensors that the graph uses.
        self._text.fill(added[""].call)
        cases = {peer + words: self._text.case_for(each.call) for words, each in added.items()}
        self._cases |= cases
        return list(cases)

    def copy_bandwidth(self) -> float:
        """In GB/s, read and written, as the stencils' benchmark counts it."""
        on_a_gpu = self._device == "cuda"
        source = torch.ones(COPIED if on_a_gpu else 1 << 20, dtype=torch.uint8, device=self._device)
        target, seconds = torch.empty_like(source), []
        for _ in range(4):
            began = time.perf_counter()
            for _ in range(20):
                target.copy_(source)
            target[0].item()  # Waits for them.
            seconds.append((time.perf_counter() - began) / 20)
        return float(2 * source.nbytes / min(seconds) / 1e9)
