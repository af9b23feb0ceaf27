"""Builds `docs/` as a site in `.site/html`, with Zensical. A broken link or anchor fails the build.

The pages are written for a forge, so they link to files outside `docs/`. Each such file becomes
a page under `repository/`, and its own links are followed and checked in the same way.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import tomlkit

ROOT = Path(__file__).parents[1]
# Without a copy of its own, the theme would load Mermaid from an outside host.
MERMAID = ROOT / "node_modules/@mermaid-js/tiny/dist/mermaid.tiny.js"

_FIRST = ("index.md", "tutorial.md", "guides", "reference", "internals")
_IMAGES = (".png", ".svg", ".jpg", ".gif")
# Code is matched first, so that what looks like a link inside it stays as it is.
_CODE_OR_LINK = re.compile(
    r"^ *(?P<fence>`{3,})(?s:.*?)^ *(?P=fence)$"
    r"|(?P<ticks>`+).+?(?P=ticks)"
    r"|\]\((?!\w+:)(?P<path>[^)#\s]+)",
    re.MULTILINE,
)


class SitePages:
    """Copies a repository's pages, and all that they link to, into one folder."""

    def __init__(self, root: Path, folder: Path) -> None:
        self.broken_links: list[str] = []
        self._root, self._folder = root, folder
        self._added: set[Path] = set()

    def add(self, source: Path) -> Path:
        """Return the path of the file's copy."""
        if source.is_dir():
            fronts = (source / name for name in ("index.md", "README.md"))
            source = next((front for front in fronts if front.exists()), source)
        copy = self._place_of(source)
        if source not in self._added:
            self._added.add(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if source.suffix in _IMAGES:
                shutil.copy(source, copy)
            else:
                copy.write_text(self._markdown(source, copy), encoding="utf-8")
        return copy

    def _place_of(self, source: Path) -> Path:
        top, *rest = source.relative_to(self._root).parts
        parts = rest if top == "docs" else ["repository", top, *rest]
        # The generator skips hidden files.
        copy = self._folder.joinpath(*(re.sub(r"^\.", "dot-", part) for part in parts))
        if source.is_dir():
            return copy / "index.md"
        return copy if source.suffix in (".md", *_IMAGES) else copy.with_name(f"{copy.name}.md")

    def _markdown(self, source: Path, copy: Path) -> str:
        title = f"# `{source.relative_to(self._root)}`\n\n"
        if source.is_dir():
            names = sorted(each.name for each in source.iterdir() if each.name[0] not in "._")
            return title + "".join(f"- `{name}`\n" for name in names)
        text = source.read_text(encoding="utf-8")
        if source.suffix != ".md":
            return f"{title}``````{source.suffix[1:]}\n{text}\n``````\n"

        def rewrite(found: re.Match[str]) -> str:
            if found["ticks"]:  # In a table, only a forge needs a bar in code to be escaped.
                is_in_table = text.startswith("|", text.rfind("\n", 0, found.start()) + 1)
                return found[0].replace(r"\|", "|") if is_in_table else found[0]
            if not found["path"]:
                return found[0]
            target = (source.parent / unquote(found["path"])).resolve()
            if not target.exists() or self._root not in target.parents:
                self.broken_links.append(f"{source.relative_to(self._root)}: {found['path']}")
                return found[0]
            return f"]({os.path.relpath(self.add(target), copy.parent)}"

        return _CODE_OR_LINK.sub(rewrite, text)


def navigation(docs: Path, folder: Path) -> list[Any]:
    """A folder's pages and folders, in the order in which an `index.md` links to them."""
    linked = [
        (index.parent / found["path"]).resolve()
        for index in (folder / "index.md", docs / "index.md")
        if index.exists()
        for found in _CODE_OR_LINK.finditer(index.read_text(encoding="utf-8"))
        if found["path"]
    ]

    def rank(entry: Path) -> tuple[int, int, str]:
        links = (place for place, link in enumerate(linked) if link.is_relative_to(entry))
        return [*_FIRST, entry.name].index(entry.name), next(links, len(linked)), entry.name

    entries: list[Any] = []
    for entry in sorted(folder.iterdir(), key=rank):
        if entry.suffix == ".md":
            entries.append(str(entry.relative_to(docs)))
        elif entry.is_dir() and (inner := navigation(docs, entry)):
            entries.append({entry.name.capitalize(): inner})
    return entries


def build(root: Path, output: Path) -> int:
    shutil.rmtree(output, ignore_errors=True)
    docs, pages = root / "docs", SitePages(root, output / "pages")
    for page in [root / "README.md", *docs.rglob("*.md")]:
        pages.add(page)
    for link in pages.broken_links:
        print(f"broken link in {link}", file=sys.stderr)
    shutil.copy(MERMAID, output / "pages/mermaid.js")
    settings: Any = tomlkit.parse(Path(__file__).with_name("zensical.toml").read_text()).unwrap()
    settings["project"]["nav"] = navigation(docs, docs)
    (output / "zensical.toml").write_text(tomlkit.dumps(settings))
    built = subprocess.run([sys.executable, "-m", "zensical", "build", "--strict"], cwd=output)
    (output / ".gitignore").write_text("*\n")
    return built.returncode or len(pages.broken_links[:1])


if __name__ == "__main__":
    if build(ROOT, ROOT / ".site"):
        sys.exit(1)
    print("To read it: python3 -m http.server --bind 127.0.0.1 --directory .site/html")
