"""What makes a loop fire: one class for each kind of trigger. Times are seconds since the epoch.

A kind's tag is its option and the field of `Schedule` that stores its value.
"""

from collections.abc import Iterator
from datetime import datetime
from hashlib import sha256
from itertools import islice
from typing import Any, ClassVar, get_args
from zoneinfo import ZoneInfo

from msgspec import Struct

from acpq.rules import schedules
from acpq.util.durations import format_duration, parse_duration
from acpq.wire.loops import Schedule


class BaseTrigger(Struct, frozen=True):
    """The defaults. Each kind adds its value as a field, `parse` and `describe`."""

    zone: str
    jitter: float

    follows_calendar: ClassVar[bool] = False  # ticks fall due by `times_after`, even during a run
    fires_once: ClassVar[bool] = False

    @property
    def pause(self) -> float | None:
        """If set, the loop fires at once, and again this long after each tick is over."""
        return None

    def first_due(self, now: float) -> float | None:
        return next(self.times_after(now), None)

    def times_after(self, instant: float) -> Iterator[float]:
        """The later nominal times, as far as they are known in advance."""
        return iter(())

    def upcoming(self, due: float, count: int) -> list[float]:
        """`due` and the nominal times after it, supposing that runs take no time."""
        if self.pause is not None:
            return [due + number * self.pause for number in range(count)]
        return [due, *islice(self.times_after(due), count - 1)]

    def jittered(self, loop: str, due: float) -> float:
        """When a tick really fires. Every process gets the same time, before the next tick's."""
        if not (most := self.jitter):
            return due
        if following := next(self.times_after(due), None):
            most = min(most, following - due)
        draw = int.from_bytes(sha256(f"{loop} {due!r}".encode()).digest()[:4])
        return due + most * draw / (1 << 32)


class IntervalTrigger(BaseTrigger, frozen=True, tag="interval"):
    seconds: float

    @staticmethod
    def parse(value: Any, zone: str, now: float) -> float:
        return parse_duration(value, "--interval")

    def describe(self) -> str:
        return f"every {format_duration(self.seconds)}"

    @property
    def pause(self) -> float:
        return self.seconds


class CronTrigger(BaseTrigger, frozen=True, tag="cron"):
    expression: str

    follows_calendar = True

    @staticmethod
    def parse(value: Any, zone: str, now: float) -> str:
        return schedules.check_cron(value, now)

    def describe(self) -> str:
        return f"{self.expression} ({self.zone})"

    def times_after(self, instant: float) -> Iterator[float]:
        return schedules.firings(self.expression, self.zone, instant)


class AtTrigger(BaseTrigger, frozen=True, tag="at"):
    time: float

    fires_once = True

    @staticmethod
    def parse(value: Any, zone: str, now: float) -> float:
        return schedules.parse_at(value, zone, now)

    def describe(self) -> str:
        at = datetime.fromtimestamp(self.time, ZoneInfo(self.zone))
        return f"at {at:%Y-%m-%d %H:%M:%S} ({self.zone})"

    def first_due(self, now: float) -> float:
        return self.time


class OnceTrigger(BaseTrigger, frozen=True, tag="once"):
    is_set: bool

    fires_once = True

    @staticmethod
    def parse(value: Any, zone: str, now: float) -> bool:
        return True

    def describe(self) -> str:
        return "once"

    def first_due(self, now: float) -> float:
        return now


Trigger = IntervalTrigger | CronTrigger | AtTrigger | OnceTrigger
TRIGGERS: dict[str, type[Trigger]] = {k.__struct_config__.tag: k for k in get_args(Trigger)}


def trigger_of(schedule: Schedule) -> Trigger:
    tag = next(tag for tag in TRIGGERS if getattr(schedule, tag) is not None)
    return TRIGGERS[tag](schedule.zone, schedule.jitter, getattr(schedule, tag))
