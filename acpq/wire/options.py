"""What the submitter chose for a run."""

from typing import Literal

from msgspec import field
from msgspec.structs import replace

from acpq.util import limits
from acpq.wire import Wire
from acpq.wire.backlog import BacklogSpec
from acpq.wire.graph import PermissionMode, SandboxMode
from acpq.wire.worktrees import RebasedWorktree, WorktreeOrigin

PolicyAction = Literal["approve", "deny", "escalate"]
Unattended = Literal["deny", "fail", "wait"]
AuthPolicy = Literal["skip", "fail"]
ContextLoss = Literal["rebuild", "fail"]
Priority = Literal["high", "normal", "low"]
OnLimit = Literal["wait", "fail"]


class Policy(Wire, frozen=True, rename="camel", forbid_unknown_fields=True):
    auto_deny: tuple[str, ...] = ()
    auto_approve: tuple[str, ...] = ()
    escalate: tuple[str, ...] = ()
    default_action: PolicyAction | None = None


class PermissionOptions(Wire, frozen=True):
    mode: PermissionMode = "approve-reads"
    policy: Policy | None = None
    unattended: Unattended = "deny"
    attended: bool = False  # the submitter is there to be asked
    timeout: float = 3600.0


class NamedValue(Wire, frozen=True):
    name: str
    value: str


class McpServer(Wire, frozen=True):
    name: str
    type: Literal["stdio", "http", "sse"] = "stdio"
    command: str | None = None
    args: tuple[str, ...] = ()
    env: tuple[NamedValue, ...] = ()
    url: str | None = None
    headers: tuple[NamedValue, ...] = ()


class SessionSetup(Wire, frozen=True):
    """How an agent's session is set up. It is set up so again whenever it is restored."""

    mode: str | None = None
    model: str | None = None
    options: tuple[NamedValue, ...] = ()
    system_prompt: str | None = None
    append_system_prompt: str | None = None
    allowed_tools: tuple[str, ...] | None = None
    max_turns: int | None = None

    def without_choices(self) -> "SessionSetup":
        """Less the mode, model and options, which mean something to one agent only."""
        return replace(self, mode=None, model=None, options=())


class Place(Wire, frozen=True):
    """The workers that may take a job."""

    kind: Literal["host", "pool", "workspace"]
    name: str


class ResolvedOptions(Wire, frozen=True):
    place: Place
    cwd: str  # in a workspace it is relative, and in a pool only for people to read
    agent: str  # a name or a command line, which the worker resolves
    environment: str | None = None  # names a private file on this host
    permissions: PermissionOptions = PermissionOptions()
    setup: SessionSetup = SessionSetup()
    mcp_servers: tuple[McpServer, ...] = ()
    auth_policy: AuthPolicy = "skip"
    on_context_lost: ContextLoss = "rebuild"
    fs: bool | None = None  # None leaves it to the agent's row
    terminal: bool | None = None
    fresh: bool = False
    verbose: bool = False
    attempts: int = 3
    prompt_retries: int = 0
    max_steps: int = limits.STEPS
    queue_depth: int = 16
    timeout: float | None = None
    step_timeout: float = 900.0  # here and below, 0 is no limit
    startup_timeout: float = 120.0
    idle_timeout: float = 1800.0
    ttl: float = 300.0
    budget: float | None = None
    worktree: WorktreeOrigin | None = None
    reshipped: RebasedWorktree | None = None
    # The session whose scratch directory or worktree the run works in.
    workdir_session: str | None = field(default=None, name="owner")
    sandbox: SandboxMode = "auto"
    owner: str | None = field(default=None, name="owned_by")  # a label, such as `ann@desk`
    priority: Priority = "normal"
    on_limit: OnLimit | None = None  # None leaves it to the kind of run
    fallback: str | None = None  # an agent to use while another is at its limit
    backoff: float | None = None  # the first wait at a limit that names no reset
    setup_command: str = ""  # runs once in each new worktree
    setup_timeout: float = 1800.0
    base: str = ""  # what worktrees of a checkout start from, in place of its files
    include: tuple[str, ...] = ()  # patterns, as in .worktreeinclude
    backlog: BacklogSpec | None = None  # set in the runs of `acpq backlog`
    # For a flow's preset nodes. They are read when the flow is frozen.
    node_preset: tuple[NamedValue, ...] = ()
    node_setting: tuple[NamedValue, ...] = ()
