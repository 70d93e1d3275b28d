import itertools
import sys

import numpy as np
import pytest

import webnn

WIDTH, VOCABULARY = 24, 50


def small_model(length, **options):
    from llama import Config, Llama

    random = np.random.default_rng(0)
    shapes = {"embed_tokens": (VOCABULARY, WIDTH), "lm_head": (VOCABULARY, WIDTH), "norm": (WIDTH,)}
    layer = {f"self_attn.{n}_proj": (WIDTH if n == "q" else WIDTH // 2, WIDTH) for n in "qkv"}
    layer |= {"self_attn.o_proj": (WIDTH, WIDTH), "mlp.down_proj": (WIDTH, 40)}
    layer |= dict.fromkeys(["mlp.gate_proj", "mlp.up_proj"], (40, WIDTH))
    layer |= dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (WIDTH,))
    shapes |= {f"layers.{i}.{name}": shape for i in range(2) for name, shape in layer.items()}
    weights = {name: random.normal(len(s) == 1, 0.3, s) for name, s in shapes.items()}
    context = webnn.create_context(fallback=False, **options)
    return Llama(context, Config(WIDTH, 2, 4, 2, 128, 1e-5, 1e4), weights, length)


def test_the_cache_gives_what_reading_the_whole_text_gives():
    """Token by token and block by block are two graphs, which must agree at every position."""
    model = small_model(100, backend="cpu")
    text = [7, *model.generate([7])]
    assert len(text) == 100 and len(set(text)) > 10, "a text that repeats itself would prove little"
    for cut in range(1, 100):
        assert list(itertools.islice(model.generate(text[:cut]), 3)) == text[cut : cut + 3]
    assert list(small_model(100, backend="reference").generate(text[:30])) == text[30:]


def test_lengths_past_the_limits_are_refused():
    with pytest.raises(ValueError, match="takes 128 tokens"):
        small_model(129, backend="reference")
    for prompt in [], [1] * 5:
        with pytest.raises(ValueError, match="expected 1 to 4"):
            next(small_model(5, backend="reference").generate(prompt))


@pytest.mark.heavy
def test_smollm2_answers_as_transformers_does(monkeypatch, capsys):
    import generate_text as example
    import torch
    import transformers

    question, count = "Name three rivers, and say where each of them flows. Ça va?", 56
    tokenizer = transformers.AutoTokenizer.from_pretrained(example.REPOSITORY)
    inputs = tokenizer.apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
    )
    (prompt,) = inputs["input_ids"].tolist()
    folder = example.download()
    assert example.chat_prompt(example.load_tokenizer(folder), question) == prompt
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = theirs.generate(**inputs, max_new_tokens=count, do_sample=False)[0, len(prompt) :]
    assert len(expected) == count, "the answer should cross two blocks"

    monkeypatch.setattr(sys, "argv", ["", question, "--tokens", str(count), "--device", "cpu"])
    example.main()
    assert capsys.readouterr().out == tokenizer.decode(expected) + "\n"
