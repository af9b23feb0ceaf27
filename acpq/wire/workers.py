"""What a worker reports about itself, and the signals that it is sent."""

from typing import Literal

from acpq.wire import Wire
from acpq.wire.graph import SandboxMode
from acpq.wire.options import Place

BUBBLEWRAP_NOT_FETCHED = "bubblewrap is not installed; the first job that needs it fetches it"


class LiveSession(Wire, frozen=True):
    pid: int
    since: float


class WorkerHeartbeat(Wire, frozen=True):
    """A worker's report on itself. After a lease of silence the worker counts as gone."""

    id: str
    name: str
    version: str
    pid: int
    places: tuple[Place, ...]
    slots: int
    busy: int
    lease: float
    started: float
    state: Literal["serving", "draining", "gone"] = "serving"
    sessions: dict[str, LiveSession] = {}
    agents: tuple[str, ...] = ()  # the named agents that the worker can start
    sandbox: SandboxMode = "off"  # the least protection that any job gets there
    sandbox_problem: str | None = None  # why bubblewrap does not work there
    jobs: tuple[str, ...] = ()  # those that it runs, and those that it ran when its drain began
    was_stopped: bool = False  # told to stop its steps, and not to finish them


class DepartedWorker(Wire, frozen=True):
    """A last heartbeat, kept when a restarted worker takes over the address."""

    heartbeat: WorkerHeartbeat
    last_seen: float


class WorkerSignal(Wire, frozen=True):
    """Prompts a worker to act at once. A signal may be lost, so workers also poll."""

    job: str | None = None  # this job's claim has changed, or its question has an answer
    release: tuple[str, ...] = ()  # conversations that have ended
    drain: bool = False  # polling cannot find this, so the sender repeats the signal
