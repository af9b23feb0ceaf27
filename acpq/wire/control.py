"""The input of a control step: what can be asked of an agent besides a prompt."""

from acpq.wire import Wire


class NewSession(Wire, frozen=True, tag="NewSession"):
    id: str
    adopt: str | None = None  # a session of the agent's to go on with


class ApplySetup(Wire, frozen=True, tag="ApplySetup"):
    """Give the run's mode, model and options to its session."""


class ListSessions(Wire, frozen=True, tag="ListSessions"):
    cursor: str | None = None
    cwd: str | None = None


AgentControl = NewSession | ApplySetup | ListSessions
