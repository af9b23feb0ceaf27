"""What waits for a person, as the page shows it. No I/O."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from acpq.history.views import Approval
from acpq_cli.dashboard.markdown import MarkupElement, markdown_tree

# Questions are sent with every poll, and a longer text would hold that up.
_LONGEST_MARKDOWN = 20_000
_FENCE_OR_DIFF = re.compile(r"^(?:(?P<fence>```|~~~)|diff --git |--- .*\n\+\+\+ )", re.MULTILINE)


def shown_approvals(approvals: Sequence[Approval]) -> list[dict[str, Any]]:
    """A checkpoint's text goes as `markup`, and `summary` keeps what is to be shown verbatim."""
    shown = []
    for approval in approvals:
        fields = msgspec.to_builtins(approval)
        if approval.kind == "checkpoint" and isinstance(approval.summary, str):
            fields["markup"], fields["summary"] = _split(approval.summary)
        shown.append(fields)
    return shown


def _split(text: str) -> tuple[list[MarkupElement | str], str]:
    """Markdown would show a bare diff's removed and added lines as the same bullets."""
    end, is_fenced = len(text), False
    for found in _FENCE_OR_DIFF.finditer(text):
        if found["fence"]:
            is_fenced = not is_fenced
        elif not is_fenced:
            end = found.start()
            break
    return ([], text) if end > _LONGEST_MARKDOWN else (markdown_tree(text[:end]), text[end:])
