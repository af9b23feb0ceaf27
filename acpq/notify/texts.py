"""Making a summary safe to show in a chat."""

import re

from acpq.util.text import inert, well_formed

_NO_WIDTH = "\u200b"
_REPLACEMENTS = (
    # `@everyone`, `@ann`
    (re.compile("@"), f"@{_NO_WIDTH}"),
    # Slack's `<!channel>`, Google Chat's `<users/all>`, Teams' `<at>` and all of HTML
    (re.compile(r"<(?!\s)"), "\u2039"),
    # `&#64;`, which Markdown turns into `@`
    (re.compile(r"&(?=#?\w+;)"), f"&{_NO_WIDTH}"),
    # A link or an image of Markdown's, which hides its address
    (re.compile(r"\](?=\()"), "] "),
)


def without_markup(text: str) -> str:
    """The text, such that it can mention nobody and hide no link."""
    text = inert(well_formed(text))
    for pattern, replacement in _REPLACEMENTS:
        text = pattern.sub(replacement, text)
    return text
