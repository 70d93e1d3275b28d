from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def examples(monkeypatch):
    """The examples' folder, on the path as it is for a script that runs from there."""
    folder = Path(__file__).parents[2] / "examples"
    monkeypatch.syspath_prepend(folder)
    return folder
