import pytest
import torch

import webnn


@pytest.fixture(autouse=True)
def fresh_inference():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


@pytest.fixture
def graphs(monkeypatch):
    """Every graph that is compiled during the test."""
    made, compile = [], webnn.Context.compile

    def recording(self, model, **options):
        made.append(compile(self, model, **options))
        return made[-1]

    monkeypatch.setattr(webnn.Context, "compile", recording)
    return made
