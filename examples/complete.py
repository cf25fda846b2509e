"""Completes a prompt with a Hugging Face language model that lives on the GPU.

    python examples/complete.py "Why is the sky blue?" [--model NAME_OR_FOLDER] [--bfloat16]

Each message is one token, and its reply is the likeliest next one. The cache of keys and values
never leaves the device. It needs the `torch` extra and `pip install transformers`. The default
model is Hugging Face's (Apache 2.0 licence), and is downloaded once: 270 MB.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import ringkernel as rk

try:
    import torch
    import transformers
except ModuleNotFoundError as error:
    raise SystemExit(f"{error}: run `pip install 'ringkernel[torch]' transformers`") from None

MODEL, POSITIONS = "HuggingFaceTB/SmolLM2-135M-Instruct", 1024


class Decoder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, positions: int) -> None:
        super().__init__()
        config, queries = model.config, model.config.num_attention_heads
        heads = getattr(config, "num_key_value_heads", None) or queries
        width = getattr(config, "head_dim", None) or config.hidden_size // queries
        self.model, self.cache = model, transformers.StaticCache(config, max_cache_len=positions)
        self.cache.early_initialization(1, heads, width, model.dtype, model.device)

    def forward(self, token: Any) -> Any:
        return self.model(token.view(1, 1), past_key_values=self.cache).logits.argmax()


def prompt_tokens(tokenizer: Any, prompt: str, *, as_chat: bool) -> list[int]:
    if not as_chat or not tokenizer.chat_template:
        return list(tokenizer(prompt)["input_ids"])
    chat = [{"role": "user", "content": prompt}]
    return list(tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"])


def end_tokens(model: Any, tokenizer: Any) -> set[int]:
    ends = model.generation_config.eos_token_id
    return {*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id} - {None}


def completion(
    forward: Callable[[int], Any], prompt: list[int], limit: int, ends: Collection[int]
) -> Iterator[int]:
    for token in prompt[:-1]:
        forward(token)
    token = prompt[-1]
    for _ in range(limit):
        if (token := int(forward(token))) in ends:
            return
        yield token


def show(tokenizer: Any, tokens: Iterable[int]) -> int:
    """Prints each as it comes, and returns their number."""
    so_far, shown, text = [], 0, ""
    for token in tokens:
        so_far.append(token)
        text = tokenizer.decode(so_far, clean_up_tokenization_spaces=False)
        whole = text.rstrip("\N{REPLACEMENT CHARACTER}")  # A character may take several tokens.
        print(whole[shown:], end="", flush=True)
        shown = max(shown, len(whole))
    print(text[shown:])
    return len(so_far)


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return number


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("prompt")
    parser.add_argument("--model", default=MODEL, help=f"a name or a folder; by default {MODEL}")
    parser.add_argument("--tokens", type=positive, default=100, help="the most to add")
    parser.add_argument(
        "--positions", type=positive, help=f"the cache's length; by default up to {POSITIONS}"
    )
    parser.add_argument("--bfloat16", action="store_true", help="halves the weights' bytes")
    parser.add_argument("--plain", action="store_true", help="leaves out the chat template")
    return parser


def main() -> None:
    parser = make_parser()
    arguments = parser.parse_args()
    dtype = torch.bfloat16 if arguments.bfloat16 else torch.float32
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=dtype)
        tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    except (OSError, ValueError) as error:
        parser.error(f"{arguments.model} cannot be loaded: {error}")

    longest = getattr(model.config, "max_position_embeddings", sys.maxsize)
    positions = arguments.positions or min(POSITIONS, longest)
    prompt = prompt_tokens(tokenizer, arguments.prompt, as_chat=not arguments.plain)
    if not prompt:
        parser.error("the prompt is empty")
    if max(positions, len(prompt)) > longest:
        what = f"--positions is {positions:,}"
        what = f"the prompt has {len(prompt):,} tokens" if len(prompt) > longest else what
        parser.error(f"{what}, and this model takes at most {longest:,}")
    if len(prompt) > positions:
        parser.error(
            f"the prompt has {len(prompt):,} tokens, and the cache holds {positions:,}: shorten"
            " it, or give more --positions"
        )
    try:
        actor = rk.compile(Decoder(model, positions).eval(), torch.tensor(prompt[0]))
    except rk.CompileError as error:
        parser.error(str(error))

    limit, times = min(arguments.tokens, positions - len(prompt) + 1), []
    with rk.Runtime() as runtime:
        forward = runtime.launch(actor).methods.forward

        def timed(token: int) -> Any:
            began = time.perf_counter_ns()
            following = forward(token)
            times.append((time.perf_counter_ns() - began) / 1e3)
            return following

        count = show(tokenizer, completion(timed, prompt, limit, end_tokens(model, tokenizer)))
    if count == limit < arguments.tokens:
        print(f"stopped, as the cache's {positions:,} positions are full", file=sys.stderr)
    each = f"p50 {statistics.median(times):,.0f} µs each"
    print(f"{count:,} tokens on the {runtime.backend} backend: {each}", file=sys.stderr)


if __name__ == "__main__":
    main()
