"""Writing tables, code and links."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
GENERATED = DOCS / "reference/generated"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(headings), "|---" * len(headings) + "|", *map(line, rows)])


def code(*words: str) -> str:
    return ", ".join(f"`{word}`" for word in words if word)


def escaped(text: str) -> str:
    """Help text as Markdown. What stands in backticks is left as it is."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = [re.sub(r"([*\[\]])", r"\\\1", part).replace("<", "&lt;") for part in parts[::2]]
    return "`".join(parts)


def split_default(help_text: str) -> tuple[str, str]:
    """A flag's help without the `[default]` at its end, and that default."""
    found = re.fullmatch(r"(.*?)\s*\[(?:default: )?([^\[\]]+)\]", help_text, re.DOTALL)
    return (found[1], found[2]) if found else (help_text, "")


def require_same(what: str, in_code: Iterable[str], described: Iterable[str]) -> None:
    """Refuse to write a page that would leave something out, or list what is gone."""
    present, listed = set(in_code), set(described)
    if present != listed:
        raise LookupError(
            f"in manual/reference/, describe the {what} {sorted(present - listed)}, "
            f"and remove {sorted(listed - present)}"
        )


def with_paths(text: str) -> str:
    """Lead each link such as `limits.md` to the hand-written page whose path ends so.

    A page can then move to another folder with no change here. `./events.md` is a generated page.
    """
    pages = [page for page in DOCS.rglob("*.md") if page.parent != GENERATED]

    def locate(link: re.Match[str]) -> str:
        found = [page for page in pages if page.match(link[1])]
        if len(found) != 1:
            raise LookupError(f"manual/reference/ links to {link[1]}: {len(found)} pages match")
        return f"]({os.path.relpath(found[0], GENERATED)}"

    return re.sub(r"\]\((\w[\w/-]*\.md)", locate, text)
