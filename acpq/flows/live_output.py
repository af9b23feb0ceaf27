"""What a step's log shows of a command's output while the command runs. No I/O.

`shown.mjs` does the same for TypeScript flows.
"""

import time
from collections.abc import Iterable, Mapping

from acpq.config.environment import SECRET_NAME
from acpq.config.secret_values import secret_values

_SHORTEST_SECRET = 8
_WHOLE_CHARACTERS = 64_000
_SAMPLE_CHARACTERS = 4000
_SAMPLE_SECONDS = 2.0
_STEP_CHARACTERS = 1_000_000
_KEPT_FOR_ENDS = 200_000


class SecretFilter:
    """Hides the values of secret-looking variables, even those that arrive in pieces."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        values = {value for name, value in variables.items() if SECRET_NAME.search(name)}
        secrets = {value for value in values if len(value) >= _SHORTEST_SECRET}
        secrets.update(secret_values(variables.items()))  # such as a URL's password
        self._secrets = sorted(secrets, key=len, reverse=True)
        self._held = ""

    @classmethod
    def of(cls, secrets: Iterable[str]) -> "SecretFilter":
        """A filter for exactly these values."""
        made = cls({})
        made._secrets = sorted(secrets, key=len, reverse=True)
        return made

    def redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[redacted]")
        return text

    def feed(self, text: str, *, is_last: bool = False) -> str:
        """An end that may be the start of a secret is held back until more text comes."""
        text = self.redact(self._held + text)
        cut = len(text)
        for secret in () if is_last else self._secrets:
            start = text.find(secret[0], max(len(text) - len(secret), 0))
            while start >= 0 and not secret.startswith(text[start:]):
                start = text.find(secret[0], start + 1)
            cut = cut if start < 0 else min(cut, start)
        self._held = text[cut:]
        return text[:cut]


class OutputAllowance:
    """How many characters the commands of one step may still add to its log."""

    def __init__(self) -> None:
        self.left = _STEP_CHARACTERS


class OutputSampler:
    """Passes the start of a command's output, then its latest lines now and then, and its end."""

    def __init__(self, allowance: OutputAllowance | None = None) -> None:
        self._allowance = allowance or OutputAllowance()
        self._room = min(_WHOLE_CHARACTERS, max(self._allowance.left - _KEPT_FOR_ENDS, 0))
        self._latest = ""
        self._unsent = 0
        self._sampled_at = time.monotonic()

    def feed(self, text: str, *, is_last: bool = False) -> str:
        shown, rest = text[: self._room], text[self._room :]
        self._room -= len(shown)
        self._latest = (self._latest + rest)[-_SAMPLE_CHARACTERS:]
        self._unsent += len(rest)
        left, now = self._allowance.left, time.monotonic()
        is_due = now - self._sampled_at >= _SAMPLE_SECONDS and left > _KEPT_FOR_ENDS
        if self._unsent and left > 0 and (is_last or is_due):
            if left_out := self._unsent - len(self._latest):
                shown += f"\n[{left_out:,} characters left out]\n"
            shown += self._latest
            self._latest, self._unsent, self._sampled_at = "", 0, now
        self._allowance.left -= len(shown)
        if left > 0 >= self._allowance.left:
            shown += "\n[the output of this step's later commands is left out]\n"
        return shown
