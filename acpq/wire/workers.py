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
    agents: tuple[str, ...] = ()  # those with a name that it can start
    sandbox: SandboxMode = "off"  # the least that it gives a job
    sandbox_problem: str | None = None  # why bubblewrap does not work there


class WorkerSignal(Wire, frozen=True):
    """A hint to a worker, which may be lost: whatever it says is also found by polling."""

    job: str | None = None  # its claim has changed, or its question has an answer
    release: tuple[str, ...] = ()  # conversations that have ended
    drain: bool = False  # not found by polling, so its sender repeats it
