"""A preset's run as data: its definition, its state, and the actions of agents and people."""

from typing import Literal

from msgspec import Struct, field

from acpq.wire import Wire
from acpq.wire.outcomes import Failure
from acpq.wire.preset_checks import CheckoutStart, Restrictions, Screen
from acpq.wire.stages import FilesAt, ParallelSettings, ParallelWork
from acpq.wire.worktrees import MergeStrategy

HookPhase = Literal["pre_run", "pre_iteration", "post_iteration", "post_run"]
EmitPhase = Literal["pre_emit", "post_emit"]
OnHookError = Literal["warn", "block", "suspend"]
OnUnknown = Literal["hold", "exit", "continue"]
EvidenceType = Literal["generic", "test", "lint", "typecheck", "coverage", "mutation"]
TaskPriority = Literal["high", "normal", "low"]
MemoryKind = Literal["preference", "learning", "meta"]


class RoleBackend(Wire, frozen=True):
    """Who takes a turn. For None, the preset's value applies, and then the run's."""

    agent: str | None = None
    model: str | None = None
    mode: str | None = None
    timeout: float | None = None


class PresetRole(Wire, frozen=True):
    id: str
    prompt: str = ""
    emits: tuple[str, ...] = ()
    backend: RoleBackend = RoleBackend()
    restrictions: Restrictions = Restrictions()


class Evidence(Wire, frozen=True):
    key: str
    type: EvidenceType = "generic"
    min: float | None = None
    max: float | None = None
    status: str | None = None


class Gate(Wire, frozen=True):
    event: str
    evidence: tuple[Evidence, ...]
    blocked: str
    failed: str


class Hook(Wire, frozen=True):
    phase: Literal[HookPhase, EmitPhase]
    command: str
    on_error: OnHookError = "warn"
    timeout: float | None = None  # in place of the preset's
    mutates_event: bool = False
    metric: str = ""  # the name of the number that the command prints
    endings: tuple[str, ...] | None = None  # set for a notification, which is only for these

    def runs_in(self, activity: str) -> bool:
        """A notification is no step of the loop, and waits until the loop has ended."""
        return self.phase == activity and self.endings is None


class Criterion(Wire, frozen=True):
    text: str
    command: str | None = None
    screen: Screen | None = None
    is_usual_check: bool = False  # the command is the `check` setting


class ReviewSettings(Wire, frozen=True):
    every: int
    after_first: bool
    min_confidence: float
    on_error: OnUnknown
    prompt: str
    backend: RoleBackend
    restrictions: Restrictions = Restrictions()


class PresetLimits(Wire, frozen=True):
    """0 turns off the limits on time, cost and stalls."""

    iterations: int
    runtime: float
    cost: float
    stall: int
    # How often a stalled loop is told to try another way.
    stall_retries: int = field(name="nudges")
    pauses: int
    first_pause: float
    longest_pause: float
    question: float
    command: float
    memory_characters: int
    task_characters: int


class Preset(Wire, frozen=True):
    name: str
    directory: str
    instructions: str
    roles: tuple[PresetRole, ...]
    handoff: dict[str, tuple[str, ...]]
    completion: str
    promise: str
    ask_event: str
    limits: PresetLimits
    required: tuple[str, ...] = ()
    must_be_last: bool = False
    gates: tuple[Gate, ...] = ()
    hooks: tuple[Hook, ...] = ()
    acceptance: tuple[Criterion, ...] = ()
    review: ReviewSettings | None = None
    backend: RoleBackend = RoleBackend()
    audits_files: bool = False
    parallel: ParallelSettings = ParallelSettings()


class PresetPlan(Wire, frozen=True):
    """The input of a preset's run. Several presets are a chain."""

    objective: str
    presets: tuple[Preset, ...]
    project: str  # the project whose memory the run shares
    merge: MergeStrategy | None = None  # how to merge the worktree once the run completes
    is_scheduled: bool = False  # a loop started the run, so nobody is there to resume it
    chain_runtime: float = 0.0  # no further preset begins after this many seconds
    # Where the screens of an unfinished loop began, if this run goes on with that loop's files.
    unscreened_since: tuple[CheckoutStart, ...] = ()


class PresetTask(Wire, frozen=True):
    id: str
    text: str
    priority: TaskPriority = "normal"
    soft: bool = False
    done: bool = False


class MemoryEntry(Wire, frozen=True):
    id: str
    kind: MemoryKind
    text: str
    time: float
    key: str = ""  # a preference's category, or a meta entry's key


class EmitEvent(Wire, frozen=True, tag="Emit"):
    topic: str
    payload: str = ""


class AddTask(Wire, frozen=True, tag="AddTask"):
    task: PresetTask


class EditTask(Wire, frozen=True, tag="EditTask"):
    action: Literal["complete", "update", "remove"]
    id: str
    text: str = ""


class AddMemory(Wire, frozen=True, tag="Remember"):
    entry: MemoryEntry = field(name="memo")
    in_project: bool = False


class RemoveMemory(Wire, frozen=True, tag="Forget"):
    id: str


class GiveGuidance(Wire, frozen=True, tag="Guide"):
    text: str = ""
    interrupts: bool = False
    key: str | None = None  # a repeat with the same key is not stored


class MessagesClosed(Wire, frozen=True, tag="Sealed"):
    """A completing run takes the next message's number, so that no message goes unread."""

    run: str


# What an agent does with its tool, and what a person sends to a run.
ToolAction = EmitEvent | AddTask | EditTask | AddMemory | RemoveMemory
OperatorMessage = ToolAction | GiveGuidance | MessagesClosed


class TurnReport(Wire, frozen=True):
    """The output of a role's step, or of a metareview."""

    iteration: int
    reply: str  # only the end of a long reply
    # How many of the operator's messages the prompt included.
    messages_read: int = field(name="letters")
    acts: tuple[ToolAction, ...] = ()
    promised: bool = False
    interrupted: bool = False
    signature: str = ""  # a digest of the turn's reply and tool actions
    changed_files: bool = False  # looked at only if the role repeated itself
    cost: float = 0.0
    unpriced: str | None = None  # the model or agent, if its cost is unknown
    commit_before: str = ""  # HEAD when the turn began, if a command may need it
    refusal: str = ""  # why a hook refused an event of the turn


class BranchReport(Wire, frozen=True):
    """The output of a turn in a branch of a stage or a wave."""

    turn: TurnReport
    answer: str  # the JSON object that ends the reply, if any
    files: FilesAt
    written: tuple[str, ...] = ()  # the working files that the turn changed


class JoinReport(Wire, frozen=True):
    """The output of the step that joins a stage or a wave."""

    reason: str
    topic: str = ""  # the event that follows, if the stage or the wave is over
    passed: bool = False
    summary: str = ""
    branches: tuple[str, ...] = ()  # a line on each
    turns: tuple[TurnReport, ...] = ()
    other_cost: float = 0.0  # of the branches that gave no report
    left: ParallelWork | None = None  # what must run again
    failure: Failure | None = None


class HookFailure(Wire, frozen=True):
    """A hook or an acceptance command that failed."""

    what: str
    output: str
    on_error: OnHookError = "block"


class CommandsReport(Wire, frozen=True):
    """The output of a step of hooks or of acceptance commands."""

    faults: tuple[HookFailure, ...] = ()
    acts: tuple[ToolAction, ...] = ()  # what the commands did with the tool
    turn: TurnReport | None = None  # as the hooks on `emit` have left it


class IterationRecord(Wire, frozen=True):
    """An iteration in the scratchpad."""

    iteration: int
    role: str
    event: str  # the event that led to the iteration
    emitted: str | None
    outcome: str
    text: str


# `plan` and `close` need no step: they choose the next iteration, and end a preset.
PresetActivity = Literal[
    HookPhase,
    "emit_hooks",
    "plan",
    "turn",
    "branches",
    "accept",
    "ask",
    "review",
    "pause",
    "close",
    "stop",
    "finish",
]


class PresetState(Struct, omit_defaults=True):
    """The whole state of a preset's run, which its routing step outputs. Its size is bounded."""

    next: str  # a node
    origin: str  # the first of a chain of retries, which names its messages and its directory
    run: str
    event: EmitEvent  # the routing event
    doing: PresetActivity = "plan"
    agenda: list[PresetActivity] = []
    stage: int = 0
    iteration: int = 0  # finished iterations, in all stages
    stage_start: int = 0
    # Limits count from here. Each stage and each retry gets them afresh.
    counted_from: int = 0
    since: float = 0.0
    cost: float = 0.0
    unpriced: str | None = None
    seen: list[str] = []  # of the required events
    claim: str | None = None  # the summary of a completion that does not hold yet
    reason: str = ""  # what the claim rests on
    feedback: str = ""
    redirect: str = ""
    question: str = ""
    guidance: list[str] = []
    ordered: list[EmitEvent] = []  # events that a person has ordered
    # How many of the operator's messages have been applied.
    messages_read: int = field(default=0, name="letters")
    sealed_by: str = ""  # the run that has completed, and takes no more messages
    invalid: int = 0
    idle: int = 0
    stall_retries: int = field(default=0, name="nudges")
    reviewed: int = 0
    signatures: dict[str, str] = {}  # by role
    scratchpad: list[IterationRecord] = []
    tasks: list[PresetTask] = []
    task_count: int = 0
    memory: list[MemoryEntry] = []
    results: list[str] = []  # of the stages that are complete
    failure: Failure | None = None  # why it pauses or stops
    parallel: ParallelWork | None = None
    turn_event: str = "loop.start"  # what led to the last turn that was not in a branch
    held_turn: TurnReport | None = None  # it counts once the hooks on `emit` have run
    commit_before: str = ""  # HEAD before the last turn
    checkouts: list[CheckoutStart] = []  # what this preset's screens compare with
    chain_since: float = 0.0
