"""Do as a backend's author does, in an empty environment outside the checkout.

A new package and the tutorial's must each install, be listed and pass their own tests.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CATS = range(281, 286)


def main():
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        venv.create(work / "environment", with_pip=True)
        python = work / "environment" / ("Scripts" if sys.platform == "win32" else "bin") / "python"

        def run(*arguments):
            subprocess.run([python, "-I", "-m", *arguments], check=True, cwd=work)

        def report(*arguments):
            command = [python, "-I", "-m", "webnn", *arguments, "--json"]
            return json.loads(subprocess.check_output(command, cwd=work))

        run("pip", "install", "--quiet", "--no-compile", f"{ROOT}[models]")
        run("webnn", "new-backend", "acme-npu")
        shutil.copytree(ROOT / "examples" / "webnn_tutorial", work / "tutorial")
        run("pip", "install", "--quiet", "./webnn-acme-npu[test]", "./tutorial")
        listed = {device["id"] for device in report("devices")["devices"]}
        assert listed == {"acme-npu:0", "tutorial:0", "reference"}, listed
        run("pytest", "--quiet", "webnn-acme-npu")
        run("pytest", "--quiet", "tutorial")

        classify = "classify", ROOT / "examples" / "chelsea.png", "--iterations", "1"
        assert report(*classify)["device"] == "reference"  # neither is chosen unless it is named
        result = report(*classify, "--backend", "tutorial", "--no-fallback")
        best = result["results"][0]["classes"][0]
        print(f"{best['label']} on {result['devices']}")
        assert best["index"] in CATS and result["devices"] == ["tutorial:0"]


if __name__ == "__main__":
    main()
