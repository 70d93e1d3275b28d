"""Install the project in empty environments outside the checkout, and run the README's examples.

The arguments are the plugins' folders. The git URL installs what is committed.
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
README = (ROOT / "README.md").read_text("utf-8")
CATS = range(281, 286)

ONNX_RUNTIME_PROGRAM = """
import numpy as np
import onnx.parser
import onnxruntime

text = '<ir_version: 9, opset_import: ["": 18]> g (float[n] x) => (float[n] y) { y = Mul(x, x) }'
session = onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString())
print(session.run(None, {"x": np.array([2, 3], np.float32)})[0])
"""


def sample(word):
    """The README's first Python sample that has this word."""
    blocks = re.findall(r"^```python\n(.*?)^```", README, re.S | re.M)
    return next(block for block in blocks if word in block)


def command(pattern):
    """The words of the README's first command that starts with this pattern."""
    return shlex.split(re.search(rf"{pattern}[^`\n]*", README)[0])


class Environment:
    """A new virtual environment, whose commands run in `work`."""

    def __init__(self, work):
        self.work = work
        venv.create(work / "environment", with_pip=True, clear=True)
        self.programs = work / "environment" / ("Scripts" if sys.platform == "win32" else "bin")

    def run(self, program, *arguments):
        words = [self.programs / program, *arguments]
        return subprocess.check_output(words, cwd=self.work, text=True)

    def install(self, *requirements):
        self.run("python", "-I", "-m", "pip", "install", "--quiet", "--no-compile", *requirements)

    def check_core(self, way, device):
        assert device in self.run("webnn", "devices")
        report = json.loads(self.run(*command("webnn classify"), "--json"))
        best = report["results"][0]["classes"][0]
        print(f"{way}: {best['label']} on {report['device']}", flush=True)
        assert best["index"] in CATS and report["device"] == device
        printed = self.run("python", "-I", "-c", sample("GraphBuilder"))
        assert printed.startswith("[[2. 0.]\n [4. 0.]]\n"), printed

    def check_stand_in(self, way):
        find = "import importlib.util; print(importlib.util.find_spec('onnxruntime'))"
        assert self.run("python", "-I", "-c", find) == "None\n"
        printed = self.run("python", "-I", "-c", sample("compat.install") + ONNX_RUNTIME_PROGRAM)
        print(f"{way}: {printed.strip()} from the stand-in, without ONNX Runtime", flush=True)
        assert printed == "[4. 9.]\n"


def from_wheels(work, plugins):
    for source in (".", *plugins):
        build = [sys.executable, "-m", "build", "--outdir", work / "dist", ROOT / source]
        subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
    core, *others = sorted((work / "dist").glob("*.whl"))
    environment = Environment(work)
    environment.install(f"{core}[models]")
    environment.check_core("the core alone", "reference")
    environment.install(*others)
    environment.check_core("wheels", "cpu")
    environment.check_stand_in("wheels")


def from_git(work):
    url = ROOT.as_uri().replace("///", "//localhost/")  # older pips want a host
    _, _, *requirements = command(r'pip install "webnn\S* @ git')
    environment = Environment(work)
    environment.install(*(each.replace("$URL", url) for each in requirements))
    environment.check_core("a git URL", "cpu")
    environment.check_stand_in("a git URL")


def main(plugins):
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        (work / "examples").mkdir()
        shutil.copy(ROOT / "examples" / "chelsea.png", work / "examples")
        from_wheels(work, plugins)
        from_git(work)


if __name__ == "__main__":
    main(sys.argv[1:])
