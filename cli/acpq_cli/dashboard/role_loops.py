"""A role loop's iterations, verdicts and tasks, folded from its events. No I/O."""

from collections.abc import Mapping

import msgspec

from acpq.util.text import one_line
from acpq.wire import preset_events
from acpq.wire.presets import PresetTask

_SHOWN_ITERATIONS = 200
_WORDS = 400


class IterationVerdict(msgspec.Struct):
    by: str  # Review, Acceptance, Result or Refused
    text: str
    is_good: bool | None  # None if it is neither
    lines: list[str] = []  # the votes, or the checks that failed


class IterationRow(msgspec.Struct):
    number: int
    preset: str
    role: str
    event: str  # the event that led to it
    step: int  # the index of its step in the timeline
    emitted: str | None = None
    payload: str = ""
    outcome: str = ""  # empty until the loop has taken in the turn
    verdicts: list[IterationVerdict] = []


class GuidanceRow(msgspec.Struct):
    text: str
    is_delivered: bool | None  # None if the events do not say
    iteration: int | None  # the first whose prompt had it, if that is known


class RoleLoopProgress:
    def __init__(self, name: str) -> None:
        self.name = name  # of the flow's node; empty if the loop is the run
        self.rows: dict[int, IterationRow] = {}
        self._limit = 0
        self._tasks: list[PresetTask] = []
        self._ending = ""
        self._messages_read: dict[int, int | None] = {}  # by iteration, for its prompt

    def see(self, body: preset_events.RoleLoopEvent, step: int) -> None:
        match body:
            case preset_events.IterationStartedEvent():
                self._start(body, step)
            case preset_events.TasksChangedEvent():
                self._tasks = body.tasks
            case preset_events.PresetFinishedEvent():
                self._ending = one_line(body.summary or body.reason, _WORDS)
            case preset_events.IterationFinishedEvent() if body.iteration in self.rows:
                row = self.rows[body.iteration]
                row.payload = row.payload if row.emitted == body.emitted else ""
                row.emitted, row.outcome = body.emitted, body.outcome
            case _ if self.rows:
                _add_to(next(reversed(self.rows.values())), body)

    def shown(self) -> dict[str, object]:
        return {
            "name": self.name,
            "limit": self._limit,
            "iterations": list(self.rows.values())[-_SHOWN_ITERATIONS:],
            "earlier": max(len(self.rows) - _SHOWN_ITERATIONS, 0),
            "tasks": self._tasks,
            "ending": self._ending,
        }

    def deliveries(self, guidance: Mapping[int, str]) -> list[GuidanceRow]:
        """`guidance` is by the number of its message."""
        counts = {at: read for at, read in self._messages_read.items() if read is not None}
        unseen = False if len(counts) == len(self._messages_read) else None
        rows = []
        for number, text in guidance.items():
            first = next((at for at, read in counts.items() if read >= number), None)
            # A retry begins in the middle, and an earlier run may have delivered the guidance.
            is_known = first is not None and (first == 1 or first - 1 in counts)
            is_delivered = True if first is not None else unseen
            rows.append(
                GuidanceRow(one_line(text, _WORDS), is_delivered, first if is_known else None)
            )
        return rows

    def _start(self, body: preset_events.IterationStartedEvent, step: int) -> None:
        self._limit, self._ending = body.limit, ""
        row = IterationRow(body.iteration, body.preset, body.role or "", body.event, step)
        self.rows[body.iteration] = row
        self._messages_read[body.iteration] = body.messages_read


def _add_to(row: IterationRow, body: preset_events.RoleLoopEvent) -> None:
    def judged(by: str, text: str, is_good: bool | None, lines: list[str]) -> None:
        shown = [one_line(line, _WORDS) for line in lines if line]
        row.verdicts = [*row.verdicts[-9:], IterationVerdict(by, text, is_good, shown)]

    match body:
        case preset_events.TopicEmittedEvent() if body.source != "operator":
            row.emitted, row.payload = body.topic, one_line(body.payload, _WORDS)
        case preset_events.TopicRefusedEvent():
            judged("Refused", one_line(body.topic), False, [body.reason])
        case preset_events.BranchesFinishedEvent():
            judged("Result", "passed" if body.passed else "not passed", body.passed, body.branches)
        case preset_events.AcceptanceFinishedEvent():
            judged("Acceptance", "passed" if body.passed else "failed", body.passed, body.failed)
        case preset_events.ReviewFinishedEvent():
            judged("Review", body.verdict.lower(), None, [body.reasoning])
