"""What the backend says of each kind of machine. The adapters are made up."""

import sys
from types import SimpleNamespace

import pytest

import webnn
from webnn_dml import _backend
from webnn_onnx import runtime


def adapter(index, **facts):
    return SimpleNamespace(
        ep_name=_backend.PROVIDER,
        ep_options={"device_id": str(index)},
        device=SimpleNamespace(metadata=facts),
    )


@pytest.fixture
def on_windows(monkeypatch):
    def backend(*adapters, providers=(_backend.PROVIDER,)):
        cpu = SimpleNamespace(ep_name="CPUExecutionProvider")
        ort = SimpleNamespace(
            get_available_providers=lambda: providers, get_ep_devices=lambda: [cpu, *adapters]
        )
        monkeypatch.setattr(runtime, "library", lambda: ort)
        monkeypatch.setattr(_backend.platform, "system", lambda: "Windows")
        return _backend.DmlBackend()

    return backend


@pytest.mark.skipif(sys.platform == "win32", reason="it is about the other systems")
def test_other_systems_get_a_reason():
    with pytest.raises(webnn.NotSupportedError, match="Windows only"):
        webnn.create_context(backend="dml")


@pytest.mark.parametrize(
    ("preference", "expected"),
    [("default", "Big"), ("high-performance", "Big"), ("low-power", "Small")],
)
def test_the_power_preference_picks_the_adapter(on_windows, preference, expected):
    backend = on_windows(
        adapter(0, Description="Small", Discrete="0"),
        adapter(1, Description="Big", Discrete="1"),
        adapter(2, Description="A virtual display"),
    )
    assert [device.id for device in backend.devices()] == ["dml:0", "dml:1", "dml:2"]
    context = webnn.create_context(power_preference=preference, backend=backend)
    assert (context.device.name, context.device.type) == (expected, "gpu")


def test_a_missing_adapter_is_explained(on_windows):
    with pytest.raises(webnn.NotSupportedError, match=r"no DirectX 12 adapter\. To fix it"):
        on_windows().devices()


def test_the_wrong_distribution_is_explained(on_windows):
    with pytest.raises(webnn.NotSupportedError, match=r"has overwritten .* To fix it"):
        on_windows(providers=["CPUExecutionProvider"]).devices()
