"""An attempt under way: what it has done so far, and the means to stop it."""

import signal
import time
from typing import Literal

import anyio

from acpq.acp.frames import Json
from acpq.wire.holds import Hold
from acpq.wire.items import ItemReport
from acpq.wire.jobs import AgentUse, Job, JobResult, SessionTotal, SetupResult
from acpq.wire.outcomes import NO_USAGE, Failure, Usage
from acpq.wire.placement import Redirect
from acpq.wire.run_events import LogEvent, NoticeEvent
from acpq.wire.sessions import Conversation
from acpq.wire.values import Value
from acpq_worker.jobs.cost_writer import CostWriter
from acpq_worker.jobs.event_writer import EventWriter
from acpq_worker.jobs.restrictions import TurnRestrictions
from acpq_worker.jobs.slots import Slots
from acpq_worker.jobs.stopping import StopChecker

Interruption = Literal["cancelled", "lost", "timed_out"]

_KEPT_LOG_CHARACTERS = 64_000


class StepError(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class LostError(Exception):
    """The attempt was cut short through no fault of its own, and is to be repeated."""


class MovedError(Exception):
    """The step has not begun, and its job is to be placed anew."""

    def __init__(self, redirect: Redirect | None = None) -> None:
        self.redirect = redirect


class HeldError(Exception):
    """The step may take no turn now."""

    def __init__(self, hold: Hold, failure: Failure | None = None) -> None:
        self.hold = hold
        self.failure = failure  # what the agent said, if a turn met the limit


class TurnRecord:
    """A prompt that was sent, and as much of the reply as came."""

    def __init__(self, prompt: list[Json]) -> None:
        self.prompt = prompt
        self.started = time.time()
        self.chunks: list[str] = []
        self.tools: list[str] = []
        self.usage = NO_USAGE
        self.was_refused = False  # a limit ended the turn before the agent had done anything

    @property
    def reply(self) -> str:
        return "".join(self.chunks)


class Attempt:
    """One try at a step. It is kept after a stop, so that its work and cost are still recorded."""

    def __init__(
        self, job: Job, events: EventWriter, costs: CostWriter, stops: StopChecker, slots: Slots
    ) -> None:
        self.job = job
        self.events = events
        self.costs = costs
        self.stops = stops
        self.slots = slots
        self.started = time.time()
        self.scope = anyio.CancelScope()
        self.interruption: Interruption | None = None
        self.reason = ""
        self.starting: str | None = None  # the start-up request that the agent has yet to answer
        self.stuck_at: str | None = None  # the user's frames in a function that timed out
        self.signalled = anyio.Event()
        self.log_text = ""
        self.setup: SetupResult | None = None  # without its log, which is `setup_log`
        self.setup_log = ""
        self.turn_records: list[TurnRecord] = []
        self.conversation: tuple[str, Conversation] | None = None
        self.agent_use: AgentUse | None = None
        self.computed_keys: list[object] | str = []  # what a fork's key= gave, or why it failed
        self.item_reports: tuple[ItemReport, ...] = ()  # what a loop's poll has found
        self.redirect: Redirect | None = None
        self.hold: Hold | None = None
        self.met_limit = False
        self.correction = ""
        self.resets_at: float | None = None  # when the agent says that its limit ends
        self.is_served = anyio.Event()  # the model has begun to work, so no limit holds it up
        self.stop_reason: str | None = None
        self.sandbox: str | None = None  # the protection that is in force, in words
        self.restrictions: TurnRestrictions | None = None  # of a role's turn
        self.session_total: SessionTotal | None = None
        self.cost_changed = anyio.Event()
        self.questions = 0
        self.granted = 0
        self.refused = 0
        self.module_state: Value | None = None
        self.result: JobResult | None = None  # once made; it may yet fail to be stored

    @property
    def usage(self) -> Usage:
        return sum((turn_record.usage for turn_record in self.turn_records), NO_USAGE)

    @property
    def cost(self) -> float:
        return self.usage.cost or 0.0

    async def count_costs(self, *, awaits_cost: bool | None = None) -> None:
        await self.costs.write(self.usage, self.session_total, awaits_cost=awaits_cost)

    def interrupt(self, interruption: Interruption, reason: str = "") -> None:
        if self.interruption is None:
            self.interruption, self.reason = interruption, reason
            self.scope.cancel()

    def wake(self) -> None:
        self.signalled.set()
        self.signalled = anyio.Event()

    def notice(self, message: str, code: str) -> None:
        self.events.emit(NoticeEvent(code=code, message=message))

    def keep_in_log(self, text: str) -> None:
        """Add to the log that the result stores, and write no event."""
        self.log_text = (self.log_text + text)[-_KEPT_LOG_CHARACTERS:]

    async def log(self, text: str) -> None:
        self.keep_in_log(text)
        self.events.emit(LogEvent(text))
        await self.events.keep_up()


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with {code}"
    names = {member.value: member.name for member in signal.Signals}
    return f"was ended by {names.get(-code, f'signal {-code}')}"
