"""Reading from an agent's error when its limit ends, or that waiting will not end it."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from acpq.acp.frames import Json, as_object, dig

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_LEAD = r"\b(?:resets?|try again|retry)[ -]"
_PART = (
    r"(\d{1,9}(?:\.\d+)?) ?"
    r"(ms|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)(?![a-z])"
)
_DELAY = re.compile(rf"{_LEAD}(?:in|after):? ((?:{_PART}(?:,? and |,? ?))+)", re.IGNORECASE)
_EPOCH = re.compile(r"limit reached\|(\d{10})\b")
_ISO = re.compile(
    rf"{_LEAD}(?:at |on )?(\d{{4}}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:\d\d))", re.IGNORECASE
)
_CLOCK = re.compile(
    rf"{_LEAD}(?:at |on )?"
    rf"(?:(?P<month>{'|'.join(_MONTHS)})[a-z]* (?P<day>\d\d?)(?:st|nd|rd|th)?,? "
    r"(?:(?P<year>\d{4}),? )?(?:at )?)?"
    r"(?P<hour>\d\d?)(?=:\d\d|\s?[ap]m)(?::(?P<minute>\d\d)(?::(?P<second>\d\d))?)?"
    r"\s?(?P<half>[ap]m)?(?: \(?(?P<zone>UTC|(?<=\()[\w/+-]+))?",
    re.IGNORECASE,
)
_NO_CREDITS = re.compile(
    r"credit balance|(out of|insufficient|not enough|no more|more).(credits?|balance|funds)"
    r"|spend(ing)?.?(cap|limit)|payment required|billing|insufficient.quota",
    re.IGNORECASE,
)
# Agents round to the minute, so a time of day that has just passed does not mean tomorrow.
_JUST_PASSED = timedelta(minutes=10)
# No plan's period is longer. A later time is a misreading, and must not hold steps for ever.
_LONGEST_SECONDS = 32 * 86400


def named_reset(said: str, now: float, zone_name: str | None = None) -> float | None:
    """The time that the text names, which may have just passed. `zone_name` is the agent's TZ."""
    reset = None
    with suppress(ValueError, OverflowError):  # It only looks like a date.
        if found := _EPOCH.search(said):
            reset = float(found[1])
        elif found := _ISO.search(said):
            reset = datetime.fromisoformat(found[1].upper()).timestamp()
        elif found := _DELAY.search(said):
            parts = re.findall(_PART, found[1].lower())
            reset = now + sum(float(n) * _UNITS.get(unit, _UNITS[unit[0]]) for n, unit in parts)
        elif found := _CLOCK.search(said):
            reset = _next_time(found, now, _zone(found["zone"]) or _zone(zone_name))
    return reset if reset and reset < now + _LONGEST_SECONDS else None


def reported_reset(update: Json, now: float) -> float | None:
    """The reset in one of Claude's usage updates, if that is of a limit which it has reached."""
    report = as_object(dig(update, "_meta", "_claude/rateLimit"))
    reset = report.get("resetsAt")
    if str(report.get("status")).startswith("allowed") or not isinstance(reset, int | float):
        return None
    return reset if now < reset < now + _LONGEST_SECONDS else None


def lacks_credits(said: str) -> bool:
    return _NO_CREDITS.search(said) is not None


def _next_time(found: re.Match[str], now: float, zone: tzinfo | None) -> float:
    hour = int(found["hour"])
    if half := found["half"]:
        hour = hour % 12 + (12 if half.lower() == "pm" else 0)
    # With no zone this is a naive local time, which `timestamp` reads in the worker's zone.
    today = datetime.fromtimestamp(now, zone)
    minute, second = int(found["minute"] or 0), int(found["second"] or 0)
    named = today.replace(hour=hour, minute=minute, second=second, microsecond=0)
    if found["month"]:
        month = _MONTHS.index(found["month"].lower()) + 1
        year = int(found["year"] or today.year + (month < today.month - 1))
        return named.replace(year=year, month=month, day=int(found["day"])).timestamp()
    days = (named + timedelta(days=count) for count in (-1, 0, 1))
    return next(day for day in days if day >= today - _JUST_PASSED).timestamp()


def _zone(name: str | None) -> tzinfo | None:
    if name and name.upper() == "UTC":
        return UTC
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo(name) if name else None
    return None
