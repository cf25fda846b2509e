"""Hugging Face language models with seeded weights, against transformers' own answers."""

import re
import runpy
import sys

import numpy as np
import pytest
from helpers import ROOT, import_torch

import ringkernel as rk
from ringkernel._compiler.plan import plan_launch
from ringkernel._definitions.definition import DeviceLimits
from ringkernel._lowering.graph.views import under_reshapes

torch = import_torch()
transformers = pytest.importorskip("transformers")

EXAMPLE = str(ROOT / "examples" / "complete.py")
WORDS, POSITIONS, PROMPT = 61, 12, [5, 17, 42, 5]
_LLAMA = {"num_key_value_heads": 2, "intermediate_size": 48}
_SCALED = {
    "rope_type": "llama3",
    "rope_theta": 100.0,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
FAMILIES = {
    "llama": _LLAMA | {"rope_parameters": _SCALED, "tie_word_embeddings": True},
    "gpt2": {},
    "qwen2": _LLAMA,
}


def model_of(family, dtype=torch.float32, **more):
    """Its weights are large enough for every token to depend on all before it."""
    sizes = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2}
    config = transformers.AutoConfig.for_model(
        family,
        **sizes | FAMILIES.get(family, _LLAMA) | more,
        vocab_size=WORDS,
        max_position_embeddings=64,
        initializer_range=0.3,
        bos_token_id=None,
        eos_token_id=None,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    return model.eval().requires_grad_(False)


def generated(model, prompt, count):
    tokens = model.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
    return tokens[0, len(prompt) :].tolist()


def text_and_logits(model):
    """From the whole text at once, with no cache."""
    text = np.random.default_rng(0).integers(0, WORDS, POSITIONS)
    return text, model(torch.from_numpy(text)[None], use_cache=False).logits[0].float().numpy()


def is_scattered_into(actor):
    caches = [state for state in actor._program.states.values() if state.node.size > 1]
    return [under_reshapes(state.following).kind for state in caches] == ["scatter"] * 4


class Logits(torch.nn.Module):
    """Its first call allocates the cache."""

    def __init__(self, model, positions=POSITIONS):
        super().__init__()
        self.model = model
        self.cache = transformers.StaticCache(model.config, max_cache_len=positions)

    def forward(self, token):
        return self.model(token.view(1, 1), past_key_values=self.cache).logits[0, 0]


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(EXAMPLE)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_kernel_generates_as_transformers_does_until_its_cache_is_full(runtime, example, family):
    model = model_of(family)
    actor = rk.compile(example["Decoder"](model, POSITIONS), torch.tensor(0))
    assert is_scattered_into(actor)
    methods = runtime.launch(actor).methods
    for prompt in (PROMPT, [9]):
        count = POSITIONS - len(prompt) + 1
        tokens = list(example["completion"](methods.forward, prompt, count, ()))
        assert tokens == generated(model, prompt, count)
        assert len(set(tokens)) > 2
        with pytest.raises(rk.HandlerError, match=f"out of bounds for a length of {POSITIONS}"):
            methods.forward(1)
        methods.reset()


def test_a_layer_has_five_exchanges_even_if_half_a_head_is_as_wide_as_there_are_heads():
    sizes = {"hidden_size": 512, "intermediate_size": 1024, "num_attention_heads": 16}
    actor = rk.compile(Logits(model_of("llama", **sizes), positions=128), torch.tensor(0))
    plan = plan_launch(actor, blocks=16, limits=DeviceLimits(128, 227 << 10))
    assert plan.definition.preamble[0].text.count("cells.gather<") <= 2 * 5 + 1


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-4), (torch.bfloat16, 0.3)])
def test_a_cache_that_the_first_call_allocates_is_written_in_place(family, dtype, error):
    model = model_of(family, dtype)
    actor = rk.compile(Logits(model), torch.tensor(0))
    assert is_scattered_into(actor)
    text, expected = text_and_logits(model)
    for _ in range(2):
        np.testing.assert_allclose([actor(token) for token in text], expected, atol=error)
        actor.reset()


@pytest.mark.parametrize("first", ["value", "place", "saved place"])
def test_a_first_call_that_writes_its_cache_otherwise_is_told_apart(first):
    class Cached(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("at", torch.tensor([0]), persistent=first == "saved place")
            self.scale, self.cache = torch.nn.Parameter(torch.ones(())), None

        def forward(self, x):
            at = self.at
            if self.cache is None:
                self.cache = torch.zeros(8, 4)
                x = 2 * x if first == "value" else x
                at = at if first == "value" else torch.tensor([int(first == "place")])
            self.cache.index_copy_(0, at, x[None])
            self.at += 1
            return self.scale * self.cache

    assert "<started>" in rk.compile(Cached(), torch.ones(4))._program.states


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.filterwarnings("ignore")  # Those of the export.
def test_the_program_that_transformers_exports_gives_its_logits(family):
    from transformers.integrations.executorch import convert_and_export_with_cache

    model = model_of(family)
    text, expected = text_and_logits(model)
    model.generation_config = transformers.GenerationConfig(
        use_cache=True,
        cache_implementation="static",
        cache_config={"batch_size": 1, "max_cache_len": POSITIONS},
    )
    actor = rk.compile(convert_and_export_with_cache(model))
    assert is_scattered_into(actor)
    for _ in range(2):
        found = [actor(input_ids=[[token]], cache_position=[n]) for n, token in enumerate(text)]
        np.testing.assert_allclose(np.array(found)[:, 0, 0], expected, atol=1e-4)
    for outside in (POSITIONS, -1):
        with pytest.raises(rk.HandlerError, match="out of bounds"):
            actor(input_ids=[[1]], cache_position=[outside])


@pytest.mark.parametrize(
    ("window", "grows", "cure"),
    [(None, True, "StaticCache"), (4, True, "StaticCache"), (4, False, "export_with_cache")],
)
def test_a_cache_that_grows_or_slides_is_refused_with_its_cure(window, grows, cure):
    module = Logits(model_of("mistral", sliding_window=window, head_dim=8))
    if grows:
        module.cache = transformers.DynamicCache(config=module.model.config)
    with pytest.raises(rk.CompileError) as caught:
        rk.compile(module, torch.tensor(0))
    _, problem, line = str(caught.value).splitlines()
    assert cure in problem
    assert line.strip().startswith(__file__)
    assert "past_key_values=self.cache" in line


def test_a_full_cache_and_an_unknown_token_are_told_apart_by_the_lines_that_index():
    actor = rk.compile(Logits(model_of("llama"), positions=2), torch.tensor(0))
    with pytest.raises(rk.HandlerError, match=r"modeling_llama\.py:\d+$"):
        actor(WORDS)
    actor(1)
    actor(1)
    with pytest.raises(rk.HandlerError, match=r"cache_utils\.py:\d+$"):
        actor(1)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A model, and a folder with it and a tokenizer whose words are w0, w1 and so on."""
    import tokenizers

    model, folder = model_of("llama"), tmp_path_factory.mktemp("model")
    model.generation_config.eos_token_id = generated(model, PROMPT, 6)[-1]
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({f"w{n}": n for n in range(WORDS)}, unk_token="w0")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    template = "w5 {{ messages[0].content }}{% if add_generation_prompt %} w5{% endif %}"
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template)
    for each in (model, tokenizer):
        each.save_pretrained(folder)
    return model, str(folder)


@pytest.fixture
def complete(example, saved, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["complete", "--model", saved[1], *arguments])
        example["main"]()
        out, err = capsys.readouterr()
        return [int(word[1:]) for word in out.split()], err

    return run


def test_the_completion_example_prints_what_transformers_generates(
    backend, complete, saved, monkeypatch
):
    monkeypatch.setenv("RINGKERNEL_BACKEND", backend)
    model, positions = saved[0], ("--positions", str(POSITIONS))
    *expected, end = generated(model, PROMPT, POSITIONS)
    assert end == model.generation_config.eos_token_id
    assert len(expected) > 2
    assert complete("w17 w42", *positions)[0] == expected
    assert complete("w5 w17 w42 w5", "--plain", "--tokens=2", *positions)[0] == expected[:2]
    tokens, err = complete(" ".join(f"w{n}" for n in range(11)), "--plain", *positions)
    assert tokens == generated(model, list(range(11)), 2)
    assert "positions are full" in err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["w1 " * 9, "--positions=8"], "the prompt has 11 tokens, and the cache holds 8"),
        (["w1 " * 63], "the prompt has 65 tokens, and this model takes at most 64"),
        (["w1", "--positions=65"], "--positions is 65, and this model takes at most 64"),
        (["", "--plain"], "the prompt is empty"),
        (["w1", "--tokens=0"], "at least 1"),
        (["w1", "--model", str(ROOT / "docs")], "cannot be loaded"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_completion_example_says_what_is_wrong(complete, capsys, arguments, words):
    with pytest.raises(SystemExit):
        complete(*arguments)
    assert words in capsys.readouterr().err


def test_the_completion_example_names_a_missing_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(SystemExit, match=re.escape("pip install 'ringkernel[torch]' transformers")):
        runpy.run_path(EXAMPLE)


def test_a_character_of_several_tokens_is_printed_when_it_is_whole(example, capsys):
    class Bytes:
        def decode(self, tokens, **_):
            return bytes(tokens).decode(errors="replace")

    assert example["show"](Bytes(), "aé€b".encode()) == 7
    assert capsys.readouterr().out == "aé€b\n"
