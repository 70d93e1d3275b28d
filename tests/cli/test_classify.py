import numpy as np
import pytest
import random_weights
from safetensors.numpy import save_file

CATS = range(281, 286)
SMALL = ("--shape", "image=1x3x64x64", "--iterations", 1, "--json")


@pytest.fixture(scope="module")
def squeezenet(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "squeezenet.safetensors"
    save_file(random_weights.squeezenet(classes=3), path)
    return "--model", "squeezenet", "--weights", path


def probabilities(result):
    assert result.status == 0, result.err
    classes = result.json()["results"][0]["classes"]
    return [entry["probability"] for entry in sorted(classes, key=lambda entry: entry["index"])]


@pytest.mark.parametrize("model", ["resnet18", "resnet50"])
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_pretrained_networks_name_the_cat(webnn_command, cat, model, layout):
    result = webnn_command("classify", cat, "--model", model, "--layout", layout, "--json")
    report = result.json()
    best, *others = report["results"][0]["classes"]
    assert best["index"] in CATS and "cat" in best["label"] and len(others) == 4
    assert report["devices"] == [report["device"]] != ["reference"]


def test_text_shows_probability_device_and_time(webnn_command, cat, squeezenet):
    result = webnn_command("classify", cat, *squeezenet, "--top", 2, "--backend", "reference")
    image, first, _, timing = result.out.splitlines()
    assert image == str(cat) and "%  class " in first
    assert timing.endswith("ms on reference (median of 5 runs)")


@pytest.mark.parametrize(
    ("model", "weights"),
    [
        ("mobilenet_v2", lambda: random_weights.mobilenet_v2(4)),
        ("squeezenet", lambda: random_weights.squeezenet(4, "1.0")),
    ],
)
def test_layouts_and_kinds_of_weights_agree(webnn_command, cat, tmp_path, model, weights):
    save_file(weights(), tmp_path / "all.safetensors")
    for name, array in weights().items():
        np.save(tmp_path / f"{name}.npy", array.astype(np.float64))
    common = "classify", cat, "--model", model, "--json", "--iterations", 1
    nchw = webnn_command(*common, "--weights", tmp_path / "all.safetensors")
    nhwc = webnn_command(*common, "--weights", tmp_path, "--layout", "nhwc")
    assert probabilities(nchw) == pytest.approx(probabilities(nhwc), rel=1e-3)


def test_bgr_matches_rgb_on_swapped_filters(webnn_command, cat, squeezenet, tmp_path):
    weights = random_weights.squeezenet(3)
    weights["features.0.weight"] = weights["features.0.weight"][:, ::-1].copy()
    save_file(weights, path := tmp_path / "bgr.safetensors")
    common = "classify", cat, *squeezenet, *SMALL, "--std", "2"
    rgb = webnn_command(*common, "--mean", "0.1,0.5,0.9")
    bgr = webnn_command(
        *common, "--mean", 0.9, 0.5, 0.1, "--channel-order", "bgr", "--weights", path
    )
    assert probabilities(rgb) == pytest.approx(probabilities(bgr), rel=1e-4)
    assert probabilities(rgb) != pytest.approx(probabilities(webnn_command(*common)), rel=1e-4)


@pytest.mark.parametrize("text", ["é\nb c\n猫", "\ufeffé \r\nb c\r\n猫\r\n\r\n", "\né\rb c\r猫"])
def test_labels_as_editors_save_them(webnn_command, cat, squeezenet, tmp_path, text):
    (path := tmp_path / "labels.txt").write_bytes(text.encode())
    report = webnn_command("classify", cat, *squeezenet, *SMALL, "--labels", path).json()
    labels = {entry["index"]: entry["label"] for entry in report["results"][0]["classes"]}
    assert labels == {0: "é", 1: "b c", 2: "猫"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--labels", "two.txt"], "has 2 labels; expected 3"),
        (["--labels", "wide.txt"], "not UTF-8"),
        (["--labels", "absent.txt"], "absent.txt"),
        (["--weights", "two.txt"], "Expected a safetensors file"),
        (["--weights", "absent"], "cannot read weights from absent"),
        (["--model", "resnet18"], "lack 'conv1.weight'"),
        (["--mean", "1,2"], "expected one or three"),
        (["--std", "0"], "--std holds 0"),
        (["--top", "0"], "at least 1"),
        (["--shape", "x=1x2"], "image=1x3x288x288"),
        (["--backend", "nonesuch"], "The devices here are"),
    ],
)
def test_mistakes_get_one_message(
    webnn_command, cat, squeezenet, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "two.txt").write_text("a\nb\n")
    (tmp_path / "wide.txt").write_text("a\nb\nc\n", encoding="utf-16")
    result = webnn_command("classify", cat, *squeezenet, *arguments)
    assert result.status and not result.out and message in result.err


def test_a_network_without_pretrained_weights_asks_for_some(webnn_command, cat):
    assert "--weights" in webnn_command("classify", cat, "--model", "mobilenet_v2").err


def test_a_bad_photo_does_not_cost_the_others(webnn_command, cat, squeezenet, tmp_path):
    (cut := tmp_path / "cut.png").write_bytes(cat.read_bytes()[:9000])
    result = webnn_command("classify", cut, cat, tmp_path / "absent.jpg", *squeezenet, *SMALL)
    assert result.status == 1 and "cut.png" in result.err and "absent.jpg" in result.err
    assert [entry["image"] for entry in result.json()["results"]] == [str(cat)]
