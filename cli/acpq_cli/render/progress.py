"""A flow's progress, computed from its events. No output."""

from dataclasses import dataclass, field

from acpq.acp.content import chunk_text
from acpq.wire import run_events
from acpq.wire.events import Event
from acpq.wire.outcomes import NO_USAGE, Usage

_ACTIVITY_CHARACTERS = 400


@dataclass
class ForkProgress:
    count: int
    is_subflow: bool
    done: int = 0
    failed: int = 0


@dataclass
class BranchProgress:
    """An open branch, and the step that it is at."""

    opened: float
    item: str | None = None
    key: str | None = None  # set if the branch's fork has keys
    node: str = ""
    state: str = "queued"  # or held, running, asking, backing off
    since: float = 0.0
    attempt: int = 1
    activity: str = ""
    ended_usage: Usage = NO_USAGE  # of its finished steps, and of its closed branches
    running_cost: float = 0.0
    fork: ForkProgress | None = None
    children: dict[str, "BranchProgress"] = field(default_factory=dict)
    is_speaking: bool = False

    @property
    def usage(self) -> Usage:
        return self.ended_usage + Usage(cost=self.running_cost or None)


class FlowProgress:
    def __init__(self) -> None:
        self.root = BranchProgress(0.0)
        self.steps = 0
        self._branches = {"": self.root}

    @property
    def usage(self) -> Usage:
        return sum((branch.usage for branch in self._branches.values()), NO_USAGE)

    def branch(self, branch_id: str, now: float = 0.0) -> BranchProgress:
        if (branch := self._branches.get(branch_id)) is None:
            branch = self._branches[branch_id] = BranchProgress(now)
            self.parent(branch_id, now).children[branch_id] = branch
        return branch

    def parent(self, branch_id: str, now: float = 0.0) -> BranchProgress:
        return self.branch(branch_id.rpartition("/")[0], now)

    def see(self, event: Event) -> None:
        self.root.opened = self.root.opened or event.time
        if event.branch is None:
            return
        branch, body = self.branch(event.branch, event.time), event.body
        key = (event.label or "").rpartition("/")[2]
        if key and key != event.branch.rpartition(".")[2]:
            branch.key = key
        match body:
            case run_events.UpdateEvent():
                _follow_agent(branch, body.update)
            case run_events.StepQueuedEvent() | run_events.StepHeldEvent():
                branch.node, branch.attempt = event.node or "", event.attempt or 1
                branch.fork = None
                is_held = isinstance(body, run_events.StepHeldEvent)
                _enter(branch, event, "held" if is_held else "queued")
                if isinstance(body, run_events.StepHeldEvent) and body.limit:
                    branch.activity = f"limit {body.limit}"
            case run_events.StepOnHoldEvent():
                _enter(branch, event, "held")
                branch.activity = body.message[:_ACTIVITY_CHARACTERS]
            case run_events.StepStartedEvent():
                if body.item and branch.item is None:  # Time in the queue does not count.
                    branch.item, branch.opened = body.item.strip('"'), event.time
                _enter(branch, event, "running")
            case run_events.PermissionEvent():
                branch.state = "running"
            case run_events.PermissionAskedEvent():
                branch.state = "asking"
            case run_events.CheckpointEvent():
                _enter(branch, event, "asking")
            case run_events.SetupStartedEvent():
                branch.activity = f"setup: {body.command}"[:_ACTIVITY_CHARACTERS]
            case run_events.SetupFinishedEvent():
                _enter(branch, event, "running")
            case run_events.LogEvent():
                branch.activity = body.text.rstrip().rpartition("\n")[2][:_ACTIVITY_CHARACTERS]
            case run_events.SpentEvent():
                branch.running_cost = body.cost
            case run_events.StepFinishedEvent():
                self.steps += body.final
                if not body.kept:
                    branch.ended_usage += body.usage
                branch.running_cost, branch.node = 0.0, event.node or ""
                if body.retry_in is not None:
                    _enter(branch, event, "backing off")
            case run_events.ForkedEvent():
                branch.node = event.node or ""
                branch.fork = ForkProgress(body.count, body.subflow is not None)
                _enter(branch, event, "running")
            case run_events.BranchFinishedEvent():
                self._close(event.branch, body.outcome)

    def _close(self, branch_id: str, outcome: str) -> None:
        parent = self.parent(branch_id)
        parent.ended_usage += self._branches.pop(branch_id).ended_usage
        del parent.children[branch_id]
        if parent.fork:
            parent.fork.done += 1
            parent.fork.failed += outcome not in ("ok", "cancelled")


def _enter(branch: BranchProgress, event: Event, state: str) -> None:
    branch.since, branch.activity, branch.is_speaking = event.time, "", False
    branch.state = state


def _follow_agent(branch: BranchProgress, update: dict[str, object]) -> None:
    if update.get("sessionUpdate") == "agent_message_chunk":
        said = (branch.activity if branch.is_speaking else "") + chunk_text(update)
        branch.activity, branch.is_speaking = said[-_ACTIVITY_CHARACTERS:], True
    elif "toolCallId" in update and update.get("title"):
        branch.activity, branch.is_speaking = str(update["title"])[:_ACTIVITY_CHARACTERS], False
