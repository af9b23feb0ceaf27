"""A forge closes each ticket that a merged commit's message says it fixes."""

import re

_CLOSING = re.compile(
    rb"(?i)(?<![a-z0-9])(?:clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolv(?:e[sd]?|ing)|reopen(?:s|ed)?)"
    rb"(?=[\s:(\[]*(?:[\w.-]+/[\w.-]+)?[#!]\d|[\s:]+gh-\d|[\s:(\[<]+https?://\S+/(?:issues|pulls?)/\d)"
)


def without_closing_words(message: bytes) -> bytes:
    """`Fixes #5` becomes `Refs #5`, which links to the ticket and leaves it open."""
    return _CLOSING.sub(lambda found: b"Refs" if found[0][:1].isupper() else b"refs", message)
