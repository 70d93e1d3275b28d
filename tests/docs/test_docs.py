import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("[wpe]*/**/README.md")]


def samples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def named(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.filterwarnings("ignore::webnn.FallbackWarning")
@pytest.mark.parametrize("page", sorted(filter(samples, PAGES)), ids=named)
def test_samples_run(page, tmp_path, monkeypatch):
    """The samples of a page share their names, and carry their own assertions."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples" / "webnn_tutorial")
    names = {}
    for sample in samples(page):
        exec(compile(sample, named(page), "exec"), names)


@pytest.mark.parametrize("page", sorted(PAGES), ids=named)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
