import runpy
from pathlib import Path

import pytest

import webnn
from webnn import ops


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(Path(__file__).parents[2] / "docs" / "generate.py"))


def test_the_pages_are_fresh(generator):
    stale = [p.name for p, text in generator["pages"]().items() if p.read_text("utf-8") != text]
    assert not stale, "run `python docs/generate.py`"


@pytest.mark.parametrize("backend", ["cpu", "opencl", "openvino"])
def test_the_rules_in_the_table_are_a_real_devices(generator, backend):
    real = webnn.create_context(backend=backend, device_type="cpu")._require_alive()
    stated, support = generator["targets"]()[backend], generator["support"]
    for operator in (ops.add, ops.conv2d, ops.gather, ops.max_pool2d, ops.cast):
        assert support(real, operator) == support(stated, operator)
