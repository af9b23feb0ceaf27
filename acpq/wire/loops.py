"""A loop: what was asked for, its whole state, and the messages that change it."""

from typing import Literal

from msgspec import field
from msgspec.structs import replace

from acpq.wire import Wire
from acpq.wire.holds import Hold
from acpq.wire.items import ItemReport
from acpq.wire.outcomes import NO_USAGE, Failure, RunStatus, Usage
from acpq.wire.runs import RunSpec
from acpq.wire.values import Value

Overlap = Literal["skip", "queue", "replace", "allow"]
TickCause = Literal["schedule", "catch_up", "trigger", "retry", "item"]
# `checking` runs --if, `ready` waits for the run that it replaces, and `judging` runs --until.
# With --each, a firing is `polling` in place of `running`, and each item's run is a tick too.
TickPhase = Literal["queued", "checking", "ready", "polling", "running", "judging"]
SkipReason = Literal[
    "overlap",
    "replaced",
    "missed",
    "paused",
    "if",
    "quota",
    "daily_budget",
    "ceiling",
    "ending",
    "unreachable",
]
EndReason = Literal[
    "until", "max", "timeout", "budget", "once", "failures", "cancelled", "abandoned", "removed"
]
LoopStatus = Literal["active", "paused", "ended", "removed"]
LoopAction = Literal["pause", "resume", "trigger", "cancel", "remove"]


class Schedule(Wire, frozen=True):
    """The stored form of a trigger (`acpq.rules.triggers`). Only the field of its kind is set."""

    zone: str
    interval: float | None = None
    cron: str | None = None
    at: float | None = None
    jitter: float = 0.0
    once: bool | None = None


class LoopSpec(Wire, frozen=True):
    name: str
    schedule: Schedule
    spec: RunSpec  # its timeout and budget apply to each run
    digest: str = ""  # the same for the same definition, whatever the submitter's environment
    lease: float | None = None  # set if the loop lives only as long as its client
    overlap: Overlap = "skip"
    catch_up: int = 1
    max_runs: int | None = None
    timeout: float | None = None
    budget: float | None = None
    daily_budget: float | None = None
    max_failures: int = 5  # 0 is no limit
    fallback: str | None = None
    backoff: float = 60.0
    if_cmd: str | None = None
    until: str | None = None
    until_regex: str | None = None
    until_cmd: str | None = None
    on_failure: str | None = None
    on_done: str | None = None
    cmd_timeout: float = 600.0
    source: str | None = None  # the loops file that defined the loop
    each: str | None = None  # the command that prints the items
    each_key: str = "$.id"
    max_active: int = 1

    def with_labels_of(self, other: "LoopSpec") -> "LoopSpec":
        spec = replace(self.spec, options=replace(self.spec.options, owner=other.owner))
        return replace(self, spec=spec, source=other.source)

    @property
    def owner(self) -> str | None:
        return self.spec.options.owner

    @property
    def has_until(self) -> bool:
        return bool(self.until or self.until_regex or self.until_cmd)


class RoleLoopEnding(Wire, frozen=True):
    run: str
    plan: Value
    state: Value | None  # None if the loop ended before its first step
    failure_code: str | None
    directory: str | None  # where it worked, if that was in a worktree


class LoopCheck(Wire, frozen=True):
    """The input of a `check` step, which succeeds if any one of the three tests holds."""

    flag: str
    command: str | None = None
    text: str | None = None
    regex: str | None = None
    run: str | None = None  # the run that is being checked
    variables: dict[str, str] = {}
    # These are set for a poll, whose command prints the loop's items.
    loop: str | None = None
    key_path: str | None = None
    ending: RoleLoopEnding | None = None  # set in place of the tests, for `notify.command`


# The failure code of a check that was made, and said no.
UNMET = "unmet"


class Tick(Wire, frozen=True):
    """A tick that is under way."""

    number: int
    due: float  # its nominal time
    cause: TickCause
    run: str
    phase: TickPhase = "queued"
    iteration: int = 0  # its run's number among the loop's runs
    is_fallback: bool = False  # format 1 only
    is_cancelled: bool = False
    cost: float = 0.0  # reported so far
    has_turns_stopped: bool = False
    hold: Hold | None = None  # set while its run waits at an agent's limit
    reported: float = 0.0  # when the run said so, since reports come in any order
    # These are set for an item's run.
    key: str | None = None
    waits_for_people: bool = False
    left_at_start: float | None = None  # of the loop's budgets


class RetriedRun(Wire, frozen=True):
    """A retry of one of the loop's runs. It is not a tick, but spends from the same budgets."""

    run: str
    cost: float = 0.0  # reported so far
    has_turns_stopped: bool = False
    has_ended: bool = False


class FinishedTick(Wire, frozen=True, rename="camel"):
    """A tick that is over, or a series of `count` skipped ticks, the last due at `through`."""

    tick: int
    due: float
    cause: TickCause
    outcome: RunStatus | Literal["skipped"]
    run_id: str | None = None
    reason: str | None = None  # why it was skipped, or the failure's code
    message: str | None = None
    cost: float = 0.0
    count: int = 1
    through: float | None = None
    iteration: int | None = None
    estimated_cost: float | None = None
    turns_without_cost: int = 0
    failed_branches: int = 0
    key: str | None = None  # the item that the run was for


class QuotaBackoff(Wire, frozen=True):
    """A loop's own wait for quota, in format 1. Today the loop's run waits."""

    until: float = 0.0
    wait: float = 0.0


class CommandFailure(Wire, frozen=True):
    """A hook that failed, or an --until that could not be tested."""

    message: str
    time: float
    run: str | None = None  # the check that ran the command


class LoopCounts(Wire, frozen=True):
    ticks: int = 0
    runs: int = 0
    completed: int = 0
    failed: int = 0
    skipped: int = 0
    failed_commands: int = 0
    cost: float = 0.0
    estimated_cost: float = 0.0
    turns_without_cost: int = 0
    excused: int = 0  # runs of items that the loop itself stopped, and that may go on later
    items: int = 0


class LoopEnding(Wire, frozen=True):
    reason: EndReason
    message: str


class Loop(Wire, frozen=True):
    """A loop's whole state. A loop's whole state. Its size does not grow with its age."""

    plan: LoopSpec
    created: float
    began: float  # limits count from this time, and from the counts in `before`
    before: LoopCounts = LoopCounts()
    counts: LoopCounts = field(default=LoopCounts(), name="tally")
    handed_over: int = 0  # format 1: runs that the fallback did again, which --max leaves out
    due: float | None = None  # the next nominal time
    retry: float | None = None  # format 1: when to make up for a tick that was out of quota
    timer: float | None = field(default=None, name="alarm")  # timers due at other times are stale
    ticks: tuple[Tick, ...] = ()
    hooks: tuple[str, ...] = ()  # runs of --on-failure and --on-done that are under way
    retried: tuple[RetriedRun, ...] = ()  # the latest retries, since a report may come twice
    hook_flags: dict[str, str] = {}  # by run
    command_failures: dict[str, CommandFailure] = {}  # by flag, until that command next works
    recent: tuple[FinishedTick, ...] = ()
    last_run: FinishedTick | None = None
    idle_since: float | None = None
    failures: int = 0  # in a row
    backoff: QuotaBackoff = field(default=QuotaBackoff(), name="rest")
    fallback_backoff: QuotaBackoff = field(default=QuotaBackoff(), name="fallback_rest")
    day: str = ""
    day_cost: float = 0.0
    paused: str | None = None  # the reason
    resumed: float = 0.0
    client_heard_at: float = field(default=0.0, name="attended")
    client_silent_since: float | None = field(default=None, name="doubted")
    ending: LoopEnding | None = None  # the loop ends once nothing is under way
    ended: float | None = None
    # The latest commands, since each may come twice, with the number of the last tick after each.
    commands: dict[str, int] = {}
    defined_by: str = ""  # the command that gave the plan
    queue: tuple[str, ...] = ()  # the ids of the items that wait, in order
    held_back: str | None = None  # the limit that keeps those items from starting
    failed_polls: int = 0  # in a row
    item_writes: int = 0  # gives each change of an item its version
    failed_items: int = 0  # those that are open, and whose latest run has failed
    claims_renewed: float = 0.0  # of a backlog

    @property
    def firings(self) -> tuple[Tick, ...]:
        """The ticks under way, apart from the runs of items."""
        return tuple(tick for tick in self.ticks if tick.key is None)

    @property
    def hold(self) -> Hold | None:
        """What a run under way waits for. No tick starts meanwhile."""
        return next((tick.hold for tick in self.ticks if tick.hold), None)

    @property
    def status(self) -> LoopStatus:
        if self.ending and self.ending.reason == "removed":
            return "removed"
        return "ended" if self.ended else "paused" if self.paused else "active"


class DefineLoop(Wire, frozen=True, tag="Define"):
    """Create the loop, or update it."""

    id: str
    plan: LoopSpec
    # Take only the plan's source and owner. An ended loop is not started again.
    only_labels: bool = False


class LoopControl(Wire, frozen=True, tag="Steer"):
    id: str
    action: LoopAction
    reason: str  # such as "paused by ann@desk"


class ClientHeartbeat(Wire, frozen=True, tag="Attend"):
    """The loop's client is still there."""


class LoopTimer(Wire, frozen=True, tag="Alarm"):
    """A tick, a retry, a timeout or the client's lease may be due."""


class RunProgress(Wire, frozen=True, tag="Progress"):
    """A run tells its loop what it has cost in all, and with `status`, how it ended."""

    run: str
    cost: float = 0.0
    status: RunStatus | None = None
    failure: Failure | None = None
    usage: Usage = NO_USAGE  # tells what is estimated or unknown
    is_retry: bool = False
    failed_branches: int = 0
    hold: Hold | None = None  # set while it waits at an agent's limit
    time: float = 0.0
    reports: tuple[ItemReport, ...] = ()  # what a poll has found
    # These are set by an item's run.
    item_key: str | None = None
    retry_of: str | None = None
    waits_for_people: bool = False


def loop_journal(loop: str) -> str:
    return f"loop.{loop}"
