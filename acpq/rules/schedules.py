"""Calendar arithmetic for loops: cron expressions, time zones and days. Times are epoch seconds."""

import re
from collections import deque
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

from acpq.errors import UsageError, suggest
from acpq.wire.loops import Schedule

_NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_LONGEST_EXPRESSION = 1000
_YEARS = range(1970, 9000)


def firings(cron: str, zone: str, after: float) -> Iterator[float]:
    """The nominal times of a cron expression that follow `after`, strictly increasing."""
    for instant in _instants(_fields(cron), ZoneInfo(zone), after):
        if instant > after:
            yield (after := instant)


def day_of(schedule: Schedule, instant: float) -> date:
    return datetime.fromtimestamp(instant, ZoneInfo(schedule.zone)).date()


def next_midnight(schedule: Schedule, instant: float) -> float:
    tomorrow = day_of(schedule, instant) + timedelta(days=1)
    return datetime.combine(tomorrow, time(), ZoneInfo(schedule.zone)).timestamp()


def check_cron(expression: str, now: float) -> str:
    """The expression with its spacing tidied, if it is valid and will fire."""
    tidy = " ".join(expression.split())
    problem = _unsupported(tidy)
    if problem is None:
        try:
            if next(firings(tidy, "UTC", now), None):
                return tidy
            problem = "that date never comes; correct the day or the month"
        except CronSimError as error:
            field = str(error).removeprefix("Bad ")
            never = ", or never comes in that month" if field == "day-of-month" else ""
            problem = f"its {field} is not valid{never}; correct that field"
    raise UsageError(f"--cron cannot be {expression[:80]!r}: {problem}")


def check_zone(name: str | None) -> str:
    """Return the name if the zone exists. Without a name, return that of this host's zone."""
    if name is None:
        return _local_zone()
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        advice = suggest(name[:80], available_timezones())
        advice = advice if advice.startswith("did") else "give a name like Europe/Helsinki or UTC"
        raise UsageError(f"there is no time zone {name[:80]!r}; {advice}") from None
    return name


def parse_at(at: str | datetime, zone: str, now: float) -> float:
    """An ISO date and time, or a time of day, which means its next occurrence."""
    try:
        if isinstance(at, str) and is_time_of_day(at):
            today = datetime.fromtimestamp(now, ZoneInfo(zone)).date()
            clock = time(*map(int, at.split(":")))  # type: ignore[arg-type]
            moment = datetime.combine(today, clock, ZoneInfo(zone))
            return (moment if moment.timestamp() > now else moment + timedelta(days=1)).timestamp()
        moment = datetime.fromisoformat(at.strip()) if isinstance(at, str) else at
        if moment.year in _YEARS:
            return moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone)).timestamp()
    except (ValueError, OverflowError):
        pass
    raise UsageError(f"--at cannot be {str(at)[:80]!r}; write it like 09:30 or 2031-03-01T09:30")


def is_time_of_day(at: str) -> bool:
    return re.fullmatch(r"\s*[0-9]{1,2}(:[0-9]{2}){1,2}\s*", at) is not None


def _local_zone() -> str:
    import warnings

    import tzlocal

    try:
        with warnings.catch_warnings(action="ignore"):
            tzlocal.reload_localzone()
            # A host with no zone set up runs on UTC.
            return check_zone(tzlocal.get_localzone_name() or ("" if _is_offset() else "UTC"))
    except (LookupError, ValueError, OSError, UsageError):
        if _is_offset():
            raise UsageError("this host's time zone has no name; give one with --tz") from None
        return "UTC"


def _is_offset() -> bool:
    from time import daylight, timezone

    return bool(timezone or daylight)


def _unsupported(expression: str) -> str | None:
    fields = expression.upper().split()
    if len(expression) > _LONGEST_EXPRESSION:
        return f"it is longer than {_LONGEST_EXPRESSION:,} characters; shorten it"
    if expression.startswith("@"):
        nickname = expression.lower()
        return None if nickname in _NICKNAMES else suggest(nickname, _NICKNAMES)
    if re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", expression):
        return "a date and time is not a cron expression; use --at for one firing"
    if len(fields) == 7:
        return "a year field is not supported; leave it out, or use --at for one firing"
    if len(fields) not in (5, 6):
        return "it needs five fields, or six with the seconds first; put it in quotes"
    if re.search(r"(?<!L)W", fields[-3]):
        return "W, the nearest weekday, is not supported; name the days"
    if fields[-1].startswith("+"):
        return "+, for both the day and the weekday, is not supported; use # as in MON#1"
    if "#L" in fields[-1]:
        return "#L is not supported; write the last Friday as 5L"
    return None


def _fields(expression: str) -> list[str]:
    """Six fields, as cronsim reads them."""
    fields = _NICKNAMES.get(expression.lower(), expression).upper().replace("?", "*").split()
    fields[-1] = re.sub(r"(?<!SUN)-SUN", "-7", fields[-1])
    return fields if len(fields) == 6 else ["0", *fields]


def _instants(fields: list[str], zone: ZoneInfo, after: float) -> Iterator[float]:
    """Turn the wall-clock times that cronsim gives into instants, in order, across DST changes."""
    is_fixed = not fields[1].startswith("*") and not fields[2].startswith("*")
    wall = datetime.fromtimestamp(after, zone).replace(tzinfo=None)
    first, second = _readings(wall, zone)
    # In an hour that is repeated, earlier wall-clock times are still to come.
    start = wall - timedelta(seconds=second - first)
    repeats: deque[float] = deque()
    for match in CronSim(" ".join(fields), start):
        first, second = _readings(match, zone)
        if first > second:  # The clocks jump over it.
            if not is_fixed:
                continue
            while first > second:
                match = match.replace(second=0) + timedelta(minutes=1)
                first, second = _readings(match, zone)
        while repeats and repeats[0] < first:
            yield repeats.popleft()
        yield first
        if second > first and not is_fixed:
            repeats.append(second)


def _readings(wall: datetime, zone: ZoneInfo) -> tuple[float, float]:
    return (
        wall.replace(tzinfo=zone, fold=0).timestamp(),
        wall.replace(tzinfo=zone, fold=1).timestamp(),
    )
