"""The models in MediaPipe's wheel, against LiteRT."""

import os

import numpy as np
import pytest
from tflite_models import BUILTIN_MODELS, mediapipe_model, run_litert

import webnn
from webnn.testing import relative_error

MODELS = BUILTIN_MODELS[:: 1 if os.environ.get("WEBNN_TEST_FULL") == "1" else 3]


@pytest.mark.parametrize("name", MODELS)
def test_model_matches_litert(name):
    path = mediapipe_model(name)
    model = webnn.load(path)
    ((input_name, image),) = model.inputs.items()
    pixels = np.random.default_rng(0).random(image.shape, np.float32)
    with webnn.create_context(backend="cpu", fallback=False) as context:
        actual = context.compute(context.compile(model), {input_name: pixels})
    expected = dict(zip(model.outputs, run_litert(path, [pixels]), strict=True))
    error = max(relative_error(actual[output], expected[output]) for output in expected)
    print(f"{name}: relative error {error:.1e}")
    assert error <= 1e-3


def test_every_custom_operator_is_named():
    with pytest.raises(webnn.NotSupportedError) as raised:
        webnn.load(mediapipe_model("face_landmark_with_attention"))
    for name in ("Landmarks2TransformMatrix", "TransformTensorBilinear", "TransformLandmarks"):
        assert f"custom operator {name!r}" in str(raised.value)
