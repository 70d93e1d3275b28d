"""Four architectures with random weights, as each of PyTorch's two exporters writes them."""

import pytest

import webnn
from webnn.testing import error_bound, relative_error

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]  # the exporters say much


def resnet50(torch, transformers):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32, 48, 64])
    assert (list(config.depths), config.layer_type) == ([3, 4, 6, 3], "bottleneck")
    return transformers.ResNetForImageClassification(config), {
        "pixel_values": torch.randn(2, 3, 64, 64)
    }


def vit(torch, transformers):
    config = transformers.ViTConfig(
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=64,
        image_size=32,
        patch_size=8,
    )
    return transformers.ViTForImageClassification(config), {
        "pixel_values": torch.randn(2, 3, 32, 32)
    }


def gpt2(torch, transformers):
    config = transformers.GPT2Config(
        vocab_size=100, n_positions=32, n_embd=32, n_layer=2, n_head=4, use_cache=False
    )
    mask = torch.ones(2, 12, dtype=torch.int64)
    mask[1, 9:] = 0
    inputs = {"input_ids": torch.randint(100, (2, 12)), "attention_mask": mask}
    return transformers.GPT2LMHeadModel(config), inputs


def whisper_encoder(torch, transformers):
    config = transformers.WhisperConfig(
        d_model=32,
        encoder_layers=2,
        encoder_attention_heads=4,
        encoder_ffn_dim=64,
        decoder_layers=1,
        decoder_attention_heads=4,
        num_mel_bins=16,
        max_source_positions=20,
    )
    return transformers.WhisperModel(config).encoder, {"input_features": torch.randn(2, 16, 40)}


@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("make", [resnet50, vit, gpt2, whisper_encoder])
def test_export_imports_and_matches(tmp_path, make, dynamo):
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):
        def __init__(self, network):
            super().__init__()
            self.network = network

        def forward(self, *arguments):
            return self.network(**dict(zip(tensors, arguments)))[0]

    torch.manual_seed(0)
    network, tensors = make(torch, transformers)
    module, path = FirstOutput(network).eval(), tmp_path / "model.onnx"
    arguments = tuple(tensors.values())
    if dynamo:
        free_batch = {"dynamic_shapes": (tuple({0: "batch"} for _ in arguments),)}
    else:
        free_batch = {"dynamic_axes": {name: {0: "batch"} for name in tensors}}
    torch.onnx.export(
        module,
        arguments,
        path,
        input_names=list(tensors),
        output_names=["y"],
        dynamo=dynamo,
        **free_batch,
    )
    with torch.no_grad():
        expected = module(*arguments).numpy()

    inputs = {name: tensor.numpy() for name, tensor in tensors.items()}
    model = webnn.load(path, shapes={name: array.shape for name, array in inputs.items()})
    context = webnn.create_context(backend="reference")
    error = relative_error(context.compute(context.compile(model), inputs)["y"], expected)
    print(f"relative error {error:.1e}")
    assert error <= error_bound("float32")
