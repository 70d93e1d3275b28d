"""What MkDocs does for this manual beyond its settings.

A page may link to any file of the repository, which works on GitHub. The site gets a copy of each
such file, so that it is complete wherever it is served from.
"""

import logging
import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
LINK = re.compile(r"(?<=\]\()(?!\w+:)[\w./-]+(?=[#)])")
FOREIGN = re.compile(r"<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)=\"((?:https?:)?//[^\"]*)")
FENCE_OR_NESTED_ITEM = re.compile(r"^(`{3,}).*?^\1|^  - ", re.S | re.M)
# Two samples in a row, each after a paragraph that starts in bold, as the guides have them.
SAMPLE = r"^\*\*(?:.+\n)+\n```\w+\n(?:(?!```).*\n)*```\n"
PAIR = re.compile(rf"{SAMPLE}\n{SAMPLE}", re.M)
IMAGES = (".png", ".jpg", ".svg")

log = logging.getLogger("mkdocs.site_hooks")


def is_copied(path):
    return not path.is_relative_to(DOCS) or path.suffix == ".py"


def address(path):
    """Where the site has a file or a folder of the repository."""
    if not is_copied(path):
        return path.relative_to(DOCS).as_posix()
    copy = f"repository/{path.relative_to(ROOT).as_posix()}"
    return copy if path.suffix in (".md", *IMAGES) else f"{copy}.md"


def as_markdown(path):
    title = f"# `{path.relative_to(ROOT).as_posix()}`\n\n"
    if path.is_dir():
        names = sorted(each.name for each in path.iterdir() if each.name[0] not in "._")
        return title + "".join(f"- [`{name}`]({path.name}/{name})\n" for name in names)
    text = path.read_text("utf-8")
    return text if path.suffix == ".md" else f"{title}`````{path.suffix[1:]}\n{text}`````\n"


def on_files(files, config):
    pending = [(Path(file.abs_src_path), file) for file in files.documentation_pages()]

    def relinked(link, source, page):
        target = (source.parent / link).resolve()
        if not target.exists() or not target.is_relative_to(ROOT):
            return link  # MkDocs reports it
        uri = address(target)
        if is_copied(target) and uri not in files.src_uris:
            if target.suffix in IMAGES:
                files.append(File.generated(config, uri, abs_src_path=str(target)))
            else:
                text, inclusion = as_markdown(target), InclusionLevel.NOT_IN_NAV
                files.append(copy := File.generated(config, uri, content=text, inclusion=inclusion))
                if target.is_dir() or target.suffix == ".md":
                    pending.append((target, copy))
        return posixpath.relpath(uri, posixpath.dirname(page.src_uri) or ".")

    while pending:
        source, page = pending.pop()
        page.content_string = LINK.sub(
            lambda match, source=source, page=page: relinked(match[0], source, page),
            page.content_string,
        )
    return files


def on_page_markdown(markdown, page, config, files):
    if page.file.src_uri.startswith("guides/"):
        page.meta["hide"] = ["toc"]  # the second column needs its room
        markdown = PAIR.sub(r'<div class="side-by-side" markdown>\n\n\g<0>\n</div>\n', markdown)
    # GitHub nests a list by two spaces, and Python-Markdown only by four.
    return FENCE_OR_NESTED_ITEM.sub(lambda match: match[0] if match[1] else "    - ", markdown)


def on_post_page(output, page, config):
    for url in FOREIGN.findall(output):
        log.warning("%s loads %s from another host", page.file.src_uri, url)
