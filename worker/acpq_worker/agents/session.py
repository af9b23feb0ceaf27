"""A session that is open in an agent's process."""

import asyncio
import time
from collections.abc import Mapping

import anyio
from anyio.abc import TaskGroup

from acpq.acp.frames import Json, as_object, as_objects, dig
from acpq.bus.store import Store
from acpq.config.agents import USUAL_DRAIN_SECONDS
from acpq.config.settings import Price
from acpq.util.ids import new_id
from acpq.wire.options import McpServer, SessionSetup
from acpq.wire.questions import PermissionAnswer
from acpq.wire.run_events import StrayUpdateEvent
from acpq.wire.sessions import Conversation
from acpq_worker.agents.approver import emit_decision
from acpq_worker.agents.cost.running_total import RunningTotal
from acpq_worker.agents.listeners import TurnListener
from acpq_worker.agents.permissions import ToolRequest
from acpq_worker.agents.process import AgentProcess
from acpq_worker.agents.redaction import TurnRedactor
from acpq_worker.agents.terminals import Terminals
from acpq_worker.jobs.event_writer import EventWriter

_LONGEST_DRAIN_SECONDS = 5.0
_EARLY_UPDATES = 100
_LAST_WRITE_SECONDS = 1.0


class AgentSession:
    def __init__(
        self,
        process: AgentProcess,
        agent_id: str,
        conversation: Conversation,
        terminals: Terminals,
        servers: tuple[McpServer, ...],
    ) -> None:
        self.process = process
        self.agent_id = agent_id
        self.id = conversation.id
        self.terminals = terminals
        self.servers = servers
        self.since = time.time()
        self.turn: TurnListener | None = None
        self.early: list[Json] = []  # updates that wait for the first turn
        self.setup = SessionSetup()  # as far as it has been applied
        self.hints = SessionSetup()  # the part of the setup that is fixed when it opens
        self.first_mode: str | None = None  # the mode and model that the agent began with
        self.first_model: str | None = None
        self.offer: Json = {}  # the modes, models and options, as the agent last gave them
        self.total = RunningTotal(conversation)
        self.prices: Mapping[str, Price] = {}  # the settings of the job that uses it
        # The transcript positions that this session has reached. If the stored conversation is
        # at another position, it went on in another process, and this session is stale.
        self.history = {conversation.last_turn}
        self.lacks_history = False
        self.is_replaying = False
        self.is_in_use = True
        self.is_stuck = False  # it ignored a cancel
        self.is_saved = False
        self.expires = 0.0
        self.last_update = 0.0
        # anyio's clock, without the look-up that would be a tenth of what a chunk costs.
        self._now = asyncio.get_running_loop().time
        self._events: EventWriter | None = None
        self._redactor = TurnRedactor(())
        self._writing = anyio.CancelScope()

    def keep_strays(self, store: Store, log: str, tasks: TaskGroup) -> None:
        """Write what the agent says between turns to this event log."""
        if self._events is None:
            self._events = EventWriter(store, log, new_id())
            self._redactor = TurnRedactor(self.process.keys)
            tasks.start_soon(self._write_strays, self._events)

    def flush_strays(self) -> None:
        """Write the text that was held back as the possible start of a key."""
        self._emit_strays(self._redactor.flush())

    def _emit_strays(self, updates: list[Json]) -> None:
        for params in updates:
            assert self._events is not None
            self._events.emit(StrayUpdateEvent(params))

    async def on_update(self, params: Json) -> None:
        self.last_update = self._now()
        update = as_object(params.get("update"))
        if update.get("sessionUpdate") == "config_option_update":
            self.offer["configOptions"] = as_objects(update.get("configOptions"))
        if self.is_replaying:
            if (total := total_in(update)) is not None:
                self.total.restate(total)
        elif self.turn:
            await self.turn.on_update(params, update)
        elif self._events and not self.is_in_use:
            stray = {"sessionId": self.agent_id, "update": update}
            self._emit_strays(self._redactor.updates(stray, update))
            await self._events.keep_up()
        elif len(self.early) < _EARLY_UPDATES:
            self.early.append(params)

    def on_stray_refusal(self, tool_request: ToolRequest, verdict: PermissionAnswer) -> None:
        tool_request = tool_request._replace(title=self.process.redact(tool_request.title))
        if self.turn:
            self.turn.on_stray_refusal(tool_request, verdict)
        elif self._events:
            emit_decision(self._events, tool_request, verdict)

    async def wait_for_quiet(self) -> None:
        """Wait until the updates stop, since some agents send more after their response."""
        # A replay is rare, and its end would otherwise become part of the next reply.
        drain = max(self.process.drain, USUAL_DRAIN_SECONDS if self.is_replaying else 0)
        self.last_update = self._now()
        limit = self.last_update + max(_LONGEST_DRAIN_SECONDS, drain)
        heard = None
        while heard != self.last_update and self._now() < limit:
            heard = self.last_update
            await anyio.sleep_until(heard + drain)

    async def end(self) -> None:
        if self._events:
            self.flush_strays()
            with anyio.move_on_after(_LAST_WRITE_SECONDS, shield=True):
                await self._events.flush()
            self._writing.cancel()
        await self.terminals.release_all()

    async def _write_strays(self, events: EventWriter) -> None:
        with self._writing:
            await events.write_forever()


def total_in(update: Json) -> float | None:
    """The session's cost in all, if this update gives it in US dollars."""
    amount, currency = dig(update, "cost", "amount"), dig(update, "cost", "currency")
    is_cost = update.get("sessionUpdate") == "usage_update" and currency == "USD"
    if not is_cost or not isinstance(amount, int | float) or not 0 <= amount < 1e12:
        return None
    return float(amount)
