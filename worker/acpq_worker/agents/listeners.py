"""An agent's process passes its messages up to a session, and a session to its turn."""

from typing import Protocol

from acpq.acp.frames import Json
from acpq.wire.questions import PermissionAnswer
from acpq_worker.agents.permissions import ToolRequest
from acpq_worker.agents.terminals import Terminals


class TurnListener(Protocol):
    async def on_update(self, params: Json, update: Json) -> None: ...
    async def on_request(self, frame: Json) -> Json: ...
    def on_diagnostics(self, text: str) -> None: ...
    def on_stray_refusal(self, tool_request: ToolRequest, verdict: PermissionAnswer) -> None: ...


class SessionListener(Protocol):
    id: str
    agent_id: str
    terminals: Terminals
    turn: TurnListener | None
    is_in_use: bool
    is_stuck: bool

    async def on_update(self, params: Json) -> None: ...
    def on_stray_refusal(self, tool_request: ToolRequest, verdict: PermissionAnswer) -> None: ...
    async def end(self) -> None: ...
