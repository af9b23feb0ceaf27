"""Durations as people write and read them."""

import math
import re
from datetime import timedelta

from acpq.errors import UsageError

Duration = str | float | timedelta

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_PART = re.compile(rf"({_NUMBER})\s*(ms|s|m|h|d)\s*")
_LONGEST = 100 * 365 * _SECONDS["d"]


def parse_duration(duration: Duration, what: str = "a duration", bare_unit: str = "s") -> float:
    """Seconds, from `500ms`, `1h30m`, `1.5h`, a timedelta or a bare number."""
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, str):
        seconds = _parse(duration.strip().lower(), bare_unit)
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        seconds = duration * _SECONDS[bare_unit]
    else:
        seconds = math.nan
    if not 0 <= seconds <= _LONGEST:
        raise UsageError(f"{what} cannot be {duration!r}; write it like 500ms, 30s, 1h30m or 2d")
    return seconds


def _parse(text: str, bare_unit: str) -> float:
    if re.fullmatch(_NUMBER, text):
        text += bare_unit
    seconds, position = 0.0, 0
    while part := _PART.match(text, position):
        seconds += float(part[1]) * _SECONDS[part[2]]
        position = part.end()
    return seconds if text and position == len(text) else math.nan


def format_duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{max(seconds, 0) * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (rest, "s")]
    largest = next(index for index, (count, _) in enumerate(parts) if count)
    return "".join(f"{count}{unit}" for count, unit in parts[largest : largest + 2] if count)
