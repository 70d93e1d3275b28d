"""Install the project as users do, in empty environments outside the checkout, and use it.

The arguments are the plugins' folders. The git URL installs what is committed.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CATS = range(281, 286)


def distribution(folder):
    return tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]["name"]


def classify(work, way, *requirements):
    """The device on which a new environment names the cat."""
    environment = work / "environment"
    venv.create(environment, with_pip=True, clear=True)
    python = environment / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    install = [python, "-m", "pip", "install", "--quiet", "--no-compile", *requirements]
    subprocess.run(install, check=True, cwd=work)
    command = [python, "-I", "-m", "webnn", "classify", "chelsea.png", "--json"]
    report = json.loads(subprocess.check_output(command, cwd=work))
    best = report["results"][0]["classes"][0]
    print(f"{way}: {best['label']} on {report['device']}", flush=True)
    assert best["index"] in CATS
    return report["device"]


def main(plugins):
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        shutil.copy(ROOT / "examples" / "chelsea.png", work)
        for source in (".", *plugins):
            build = [sys.executable, "-m", "build", "--outdir", work / "dist", ROOT / source]
            subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
        core, *others = sorted((work / "dist").glob("*.whl"))
        assert classify(work, "the core alone", f"{core}[models]") == "reference"
        assert classify(work, "wheels", f"{core}[models]", *others) != "reference"
        url = "git+" + ROOT.as_uri().replace("///", "//localhost/")  # older pips want a host
        from_git = [f"{distribution(each)} @ {url}#subdirectory={each}" for each in plugins]
        assert classify(work, "a git URL", f"webnn[models] @ {url}", *from_git) != "reference"


if __name__ == "__main__":
    main(sys.argv[1:])
