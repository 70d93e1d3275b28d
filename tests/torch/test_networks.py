"""Whole networks on the cpu backend, with nothing left in PyTorch."""

import pytest
import torch
import transformers as hf
from torch import nn
from torch_checks import assert_same, compiled, randomized

import webnn
import webnn_torch

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
SMALL |= {"intermediate_size": 64}


def text():
    mask = torch.ones(2, 12, dtype=torch.int64)
    mask[1, 7:] = 0
    return {"input_ids": torch.randint(0, 99, (2, 12)), "attention_mask": mask}


def image():
    return {"pixel_values": torch.randn(2, 3, 64, 64)}


NETWORKS = {
    "ResNet-50": lambda: (
        hf.ResNetForImageClassification(
            hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32, 64, 64], num_labels=10)
        ),
        image(),
    ),
    "BERT": lambda: (hf.BertModel(hf.BertConfig(vocab_size=99, **SMALL)), text()),
    "ViT": lambda: (hf.ViTModel(hf.ViTConfig(image_size=64, **SMALL)), image()),
    "Llama": lambda: (
        hf.LlamaForCausalLM(
            hf.LlamaConfig(vocab_size=99, num_key_value_heads=2, use_cache=False, **SMALL)
        ),
        text(),
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_transformers_match_eager(name, graphs):
    model, inputs = NETWORKS[name]()
    expected = randomized(model)(**inputs)
    error = assert_same(compiled(model, backend="cpu")(**inputs), expected, 1e-4)
    print(f"{name}: relative error {error:.1e}")
    assert [graph.devices for graph in graphs] == [("cpu",)]


def test_exported_bert_matches_eager():
    model, inputs = NETWORKS["BERT"]()
    exported = webnn_torch.export(randomized(model), inputs)
    context, others = webnn.create_context(backend="cpu", fallback=False), text()
    results = context.compute(context.compile(exported), others)
    assert_same({k: torch.from_numpy(v) for k, v in results.items()}, dict(model(**others)), 1e-4)


def test_fused_kernels_of_torch_nn():
    layers = [
        randomized(nn.TransformerEncoderLayer(16, 4, 8, 0, activation, 1e-3, True, norm_first))
        for activation, norm_first in (("relu", False), ("gelu", True))
    ]
    attention = randomized(nn.MultiheadAttention(16, 4, batch_first=True))

    def each(x, padding, future):
        return [
            *(layers[0](x, src_key_padding_mask=padding), layers[1](x, future), layers[1](x)),
            *(
                attention(x, x, x, padding),
                attention(x, x, x, need_weights=False, attn_mask=future),
            ),
        ]

    inputs = torch.randn(2, 12, 16), text()["attention_mask"] == 0, torch.ones(12, 12).triu(1) > 0
    assert_same(compiled(each)(*inputs), each(*inputs))
