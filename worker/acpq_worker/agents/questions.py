"""What a person is shown of a request: the whole command or the whole diff, as plain text."""

import json
from collections.abc import Iterator
from difflib import unified_diff

from acpq.util.text import one_line
from acpq_worker.agents.permissions import FileChange, ToolRequest

_TITLE_CHARACTERS = 500
# Finding the shortest diff takes quadratic time. Past this, all lines are shown as replaced.
_MOST_COMPARED_LINES = 20_000


def describe(tool_request: ToolRequest, root: str = "") -> str:
    """A heading, then indented lines, so that no line of the agent's can pass for acpq's own."""
    title = one_line(tool_request.title, _TITLE_CHARACTERS)
    changed = {change.path for change in tool_request.changes}
    lines = [
        each
        for each in (*tool_request.paths, *tool_request.urls)
        if each not in changed and each not in title
    ]
    if tool_request.command and title not in (tool_request.command, f"Run {tool_request.command}"):
        lines.append(tool_request.command.rstrip("\n"))
    elif len(tool_request.title) > _TITLE_CHARACTERS:
        lines.append(tool_request.title)
    if tool_request.command and tool_request.cwd not in ("", root):
        lines.append(f"(in {tool_request.cwd})")
    for change in tool_request.changes:
        lines += _diff(change)
    if not tool_request.command and not tool_request.changes and tool_request.arguments:
        lines += (_argument(name, value) for name, value in tool_request.arguments.items())
    lines += tool_request.remarks
    text = "\n".join([f"{title} ({one_line(tool_request.kind)})", *lines])
    return _visible(text).replace("\n", "\n  ")


def _argument(name: str, value: object) -> str:
    return f"{name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"


def _diff(change: FileChange) -> Iterator[str]:
    old, new = change.old or "", change.new
    if "\r\n" in old and "\r\n" in new:  # Then the line ends are not what changes.
        old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    before, after = _lines(old), _lines(new)
    yield f"--- {'/dev/null' if change.old is None else change.path}"
    yield f"+++ {change.path}"
    if min(len(before), len(after)) > _MOST_COMPARED_LINES:
        hunks = [*(f"-{line}" for line in before), *(f"+{line}" for line in after)]
    else:
        hunks = list(unified_diff(before, after))[2:]
    yield from (line.removesuffix("\n") for line in hunks)


def _lines(text: str) -> list[str]:
    # `splitlines` would also split at form feeds and the like, and so hide them.
    *whole, last = text.split("\n")
    return [f"{line}\n" for line in whole] + ([last] if last else [])


def _visible(text: str) -> str:
    """Spell out each character that a screen would act on or hide, such as ESC or U+200B."""
    hidden = {char for char in set(text) if not char.isprintable() and char not in "\n\t"}
    return text.translate({ord(char): ascii(char)[1:-1] for char in hidden})
