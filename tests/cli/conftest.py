import json
from types import SimpleNamespace

import pytest

from webnn._cli import main


@pytest.fixture
def webnn_command(capsys):
    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err, json=lambda: json.loads(out))

    return run


@pytest.fixture(scope="session")
def cat(pytestconfig):
    return pytestconfig.rootpath / "examples" / "chelsea.png"
