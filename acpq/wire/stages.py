"""The parts of a role loop that run side by side, as data: stages and waves."""

from typing import Literal

from acpq.wire import Wire

StageKind = Literal["discovery", "verdict"]
StageJoin = Literal["concat", "majority-vote", "dedup-by-key", "count-threshold", "synthesize"]
VoteThreshold = Literal["majority", "supermajority", "unanimous"]
WaveMode = Literal["wait_for_all", "first_success", "timeout"]


class ParallelStage(Wire, frozen=True):
    """A `[[stage]]`: roles that each give an answer, and the rule that makes an event of those."""

    id: str
    trigger: str  # an event, or a /regex/
    roles: tuple[str, ...]  # one for each branch
    join: StageJoin
    quorum: int  # the fewest usable answers
    on_pass: str
    on_fail: str
    requires: tuple[str, ...] = ()
    vote_field: str = "affirm"
    vote_threshold: VoteThreshold = "majority"
    items_field: str = "items"
    key_field: str = "key"
    count_min: int = 1


class WaveRule(Wire, frozen=True):
    """When a wave is over."""

    mode: WaveMode = "wait_for_all"
    timeout: float = 0.0


class RoleCopies(Wire, frozen=True):
    """A role's `concurrency`: an event that leads to the role starts a wave of it."""

    count: int
    rule: WaveRule


class ParallelSettings(Wire, frozen=True):
    stages: tuple[ParallelStage, ...] = ()
    stage_limit: int = 0  # branches of a stage that work at once; 0 is all
    stage_timeout: float = 0.0  # for each of a stage's branches
    has_waves: bool = False
    max_branches: int = 3  # of a wave
    branch_timeout: float = 0.0
    rule: WaveRule = WaveRule()
    copies: dict[str, RoleCopies] = {}  # by role


class BranchTask(Wire, frozen=True):
    role: str
    objective: str = ""  # in a wave, this branch's part


class ParallelWork(Wire, frozen=True):
    """The stage or the wave that is under way."""

    kind: Literal["stage", "wave", "copies"]
    name: str  # the stage's id, or the wave's role
    event: str  # the event that started it
    tasks: tuple[BranchTask, ...]
    began: float = 0.0
    # What the branches of a wave said that finished before the wave failed or was interrupted.
    earlier: str = ""

    @property
    def title(self) -> str:
        return f"stage {self.name}" if self.kind == "stage" else f"wave of {self.name}"


class FilesAt(Wire, frozen=True):
    """A directory of working files. They are ignored by git, so only their host can read them."""

    host: str
    directory: str


class ForkOutput(Wire, frozen=True):
    """The output of the step that opens the branches."""

    tasks: tuple[BranchTask, ...]
    files: FilesAt
