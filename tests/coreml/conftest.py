import pytest
from mil_interpreter import Package

import webnn


@pytest.fixture
def reloaded(tmp_path):
    def save_and_read(model):
        webnn.save(model, tmp_path / "model.mlpackage")
        return Package(tmp_path / "model.mlpackage")

    return save_and_read
