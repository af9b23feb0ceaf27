"""Finding secrets in a line with detect-secrets.

Only its detectors' `analyze_string` is called. A whole scan would send each key to its provider to
verify it, and would honour comments with which an agent could allow its own secret.
"""

import re

from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
from detect_secrets.filters import heuristic
from detect_secrets.plugins.base import BasePlugin, RegexBasedDetector
from detect_secrets.plugins.keyword import KeywordDetector

# Some detectors take quadratic time, so a long line is read in pieces that overlap.
_PIECE, _OVERLAP = 1000, 250
_SHORTEST_UNNAMED = 16


class AgentKeyDetector(RegexBasedDetector):
    """The keys that a coding agent has at hand, which the library lacks."""

    secret_type = "API Key"
    denylist = (
        re.compile(r"\bsk-(?:ant|proj|svcacct|or)-[\w-]{32,}|\bsk-[A-Za-z0-9]{48}\b"),
        re.compile(r"\b(?:github_pat_\w{50,}|glpat-[\w-]{20,}|AIza[\w-]{35}|pypi-AgE[\w-]{50,})"),
    )


class KeyHeaderDetector(RegexBasedDetector):
    """The library finds a private key only in a whole file."""

    secret_type = "Private Key"
    denylist = (re.compile(r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"),)


_KEYWORDS = KeywordDetector()
_LIBRARY: dict[str, type[BasePlugin]] = get_mapping_from_secret_type_to_class()
# Detectors of mere randomness are left out, as every lock file would hold up the loop.
_DETECTORS = [
    *(each() for each in _LIBRARY.values() if issubclass(each, RegexBasedDetector)),
    AgentKeyDetector(),
    KeyHeaderDetector(),
]
# The library's patterns for these match any text of the right length, such as a checksum.
_NEEDS_WORD = {"Azure Storage Account access key": "accountkey"}
# Examples and tests are full of URLs such as `postgres://user:password@localhost`.
_SHORTEST = {"Basic Auth Credentials": 10}


def kind_of_secret(line: str) -> str | None:
    """The kind of the first secret in the line. The secret itself never leaves this module."""
    for start in range(0, max(len(line) - _OVERLAP, 1), _PIECE - _OVERLAP):
        piece = line[start : start + _PIECE]
        lower = piece.lower()
        for detector in _DETECTORS:
            kind = detector.secret_type
            found = detector.analyze_string(piece) if _NEEDS_WORD.get(kind, "") in lower else ()
            if any(len(value) >= _SHORTEST.get(kind, 0) for value in found):
                return kind
        if any(map(_is_no_placeholder, _KEYWORDS.analyze_string(piece))):
            return "Password or Token"
    return None


def _is_no_placeholder(value: str) -> bool:
    return (
        len(value) >= _SHORTEST_UNNAMED
        and " " not in value
        and any(map(str.isdigit, value))
        and not heuristic.is_templated_secret(value)
        and not heuristic.is_prefixed_with_dollar_sign(value)
    )
