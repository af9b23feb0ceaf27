"""Turning the keys of a fan-out's items into names that are safe in git and as file names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from acpq.util.ids import derived_id
from acpq.util.text import one_line

# The keys of nested forks add up in one file name, which may have 255 bytes.
_MOST_BYTES = 48
_SUFFIX_CHARACTERS = 8


def safe_keys(keys: Sequence[str]) -> tuple[str, ...]:
    """A name for each key. Raises ValueError, with a message for the user, if keys repeat.

    The names differ in more than their case, which some file systems ignore.
    """
    plain = [_plain(key) for key in keys]
    uses = Counter(name.casefold() for name in plain)
    unchanged = Counter(n.casefold() for k, n in zip(keys, plain, strict=True) if k == n)
    names: list[str] = []
    positions: dict[str, int] = {}
    for index, (key, name) in enumerate(zip(keys, plain, strict=True)):
        is_only_claim = (unchanged if key == name else uses)[name.casefold()] == 1
        fits = 0 < len(name.encode()) <= _MOST_BYTES
        names.append(name if fits and is_only_claim else _with_suffix(key))
        if (first := positions.setdefault(names[-1].casefold(), index)) != index:
            raise ValueError(f"items {first} and {index} have the same key {one_line(key, 80)!r}")
    return tuple(names)


def spellings(given: str) -> tuple[str, ...]:
    """The names that a key or an item from the user may stand for, the likeliest first."""
    return given, _with_suffix(given), _plain(given) or given


def _plain(key: str) -> str:
    """Letters, digits, `_` and `-`. Other characters are left to join keys into items' names."""
    return re.sub(r"[^\w-]+", "-", unicodedata.normalize("NFC", key)).strip("-")


def _with_suffix(key: str) -> str:
    start = _plain(key).encode()[: _MOST_BYTES - _SUFFIX_CHARACTERS - 1].decode(errors="ignore")
    return f"{start}-{derived_id(key)[:_SUFFIX_CHARACTERS]}".lstrip("-")
