"""Identifiers. All are safe as a subject token, a file name and part of a git ref."""

import os
from base64 import b32encode
from hashlib import sha256

ALPHABET = "abcdefghijklmnopqrstuvwxyz234567"
LENGTH = 12


def new_id() -> str:
    return _encode(os.urandom(8))


def derived_id(*meaning: str) -> str:
    """An id that depends only on its arguments, so that a repeated action gets the same id."""
    return _encode(sha256("\0".join(meaning).encode(errors="backslashreplace")).digest())


def retry_id(run: str) -> str:
    """A run has one retry, so that asking twice cannot pay twice."""
    return derived_id("retry", run)


def continuation_id(first_run: str, item: str, number: int) -> str:
    """An item's continuations form one line, so that no two work in its directory at once."""
    return derived_id("continue", first_run, item, str(number))


def check_id(run: str, purpose: str) -> str:
    """The id of the condition or hook that belongs to a loop's run."""
    return derived_id("check", run, purpose)


def could_start_id(text: str) -> bool:
    return 0 < len(text) <= LENGTH and not text.strip(ALPHABET)


def _encode(entropy: bytes) -> str:
    return b32encode(entropy[:8])[:LENGTH].decode().lower()
