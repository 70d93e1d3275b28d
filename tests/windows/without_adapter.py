"""`.ci/windows` runs these on their own and with no display, where Wine has no adapter."""

import pytest

import webnn


def test_demanding_directml_is_a_clear_error():
    with pytest.raises(webnn.NotSupportedError, match=r"no DirectX 12 adapter\. To fix it"):
        webnn.create_context(backend="dml")


def test_wishing_for_a_gpu_warns_and_uses_the_cpu():
    with pytest.warns(webnn.FallbackWarning, match="gpu"):
        assert webnn.create_context(device_type="gpu").device.id == "cpu"


def test_the_list_of_devices_says_why(python):
    assert "dml: there is no DirectX 12 adapter" in python("-m", "webnn", "devices")
