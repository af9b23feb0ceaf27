"""Telling a real key from an ordinary value, for checks that must leave ordinary text alone.

`shown.mjs` does the same for TypeScript flows.
"""

import re
from collections.abc import Iterable

from acpq.config.environment import SECRET_NAME

# Such a variable says where a key is or what it is called, or is meant to be published.
_HARMLESS_NAME = re.compile(
    r"PUBLI[CS]|^GIT_CONFIG_KEY_|^GPG_KEY$|_(FILE|PATH|DIR|NAME|ID|URL|MODEL)$", re.IGNORECASE
)
# One word of 12 or more with a letter and a digit, or of 20 or more in both cases. No path or URL.
_KEY = re.compile(
    r"(?![/~.$]|.*://)((?=.*[0-9])(?=.*[A-Za-z])[!-~]{12,}|(?=.*[a-z])(?=.*[A-Z])[!-~]{20,})"
)
_URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/@]+)@")


def secret_values(variables: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Each value that looks like a key, with the name of its secret-looking variable."""
    found: dict[str, str] = {}
    for name, value in variables:
        candidates = _URL_PASSWORD.findall(value)
        if SECRET_NAME.search(name) and not _HARMLESS_NAME.search(name):
            candidates += value.strip().removeprefix("Bearer ").splitlines()
        found |= {each: name for each in candidates if _KEY.fullmatch(each)}
    return found
