"""A session's work. It is done in tasks of its own, since a run may outlast the turn."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

import anyio

from acpq.acp.frames import Json
from acpq.acp.peer import INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, NOT_FOUND, RpcError
from acpq.errors import NotFoundError, UsageError
from acpq_cli.acp_server.chat import Chat
from acpq_cli.main import explained, first_of

if TYPE_CHECKING:
    from acpq.client.client import Client
    from acpq.history.views import Approval

END_TURN: Json = {"stopReason": "end_turn"}
CANCELLED: Json = {"stopReason": "cancelled"}

# A start that is under way is seen through, or its run could be accepted and never cancelled.
_STARTING_SECONDS = 5.0
_STOPPING_SECONDS = 30.0

log = logging.getLogger("acpq.acp")


class SessionTask:
    """Each has a client of its own, so none inherits a lost broker or another's notices."""

    def __init__(self, chat: Chat) -> None:
        self.chat = chat
        self.scope = anyio.CancelScope()
        self.cancelled = anyio.Event()
        self.subject: str | None = None  # the id of the run or the loop that it follows
        self.is_over = False
        self.question: Approval | None = None  # one that the next message answers
        self._stack = AsyncExitStack()
        self._client: Client | None = None
        self._can_stop = False
        self._outcome: Json | RpcError = END_TURN
        self._answered: anyio.Event | None = None

    async def connect(self) -> "Client":
        from acpq.client.client import Client

        if self._client is None:
            self._client = await self._stack.enter_async_context(Client(on_notice=self.chat.warn))
        return self._client

    async def run(self, work: "Work") -> None:
        outcome: Json | RpcError = CANCELLED
        try:
            with self.scope:
                async with self._stack:
                    outcome = await work(self)
        except Exception as error:
            outcome = as_rpc_error(error)
        self.is_over = True
        if self.scope.cancelled_caught and self._can_stop and self.cancelled.is_set():
            self.chat.warn(f"{self.subject} has not stopped yet; look at it with `/watch`")
        if isinstance(outcome, RpcError) and self._answered is None and self.subject:
            self.chat.say(f"[error] {outcome.message}")
        self.release(outcome)

    async def outcome(self) -> Json:
        """Wait until the work ends, or releases whoever waits."""
        if not self.is_over:
            self._answered = answered = anyio.Event()
            await answered.wait()
        if self.cancelled.is_set():
            return CANCELLED
        if isinstance(self._outcome, RpcError):
            raise self._outcome
        return self._outcome

    def release(self, outcome: Json | RpcError = END_TURN) -> None:
        self._outcome = outcome
        if answered := self._answered:
            self._answered = None
            answered.set()

    def cancel(self) -> None:
        if not self.cancelled.is_set():
            self.cancelled.set()
            self.question = None
            patience = _STOPPING_SECONDS if self._can_stop else _STARTING_SECONDS
            self.scope.deadline = anyio.current_time() + patience

    @asynccontextmanager
    async def stopped_by(self, stop: Callable[[], Awaitable[object]] | None) -> AsyncIterator[None]:
        """A cancel calls `stop`, and the work goes on to its end. With None, it only leaves."""

        async def watch() -> None:
            await self.cancelled.wait()
            if stop is None:
                self.chat.say(f"No longer watching {self.subject}, which goes on.")
                return self.scope.cancel()
            self.scope.deadline = anyio.current_time() + _STOPPING_SECONDS
            await stop()
            return None

        self._can_stop = stop is not None
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            yield
            tasks.cancel_scope.cancel()


Work = Callable[[SessionTask], Awaitable[Json]]


class EditorSession(ABC):
    """One turn at a time, and the errands that go on between turns."""

    def __init__(self, chat: Chat) -> None:
        self.chat = chat
        self.session_tasks: list[SessionTask] = []
        self._turn: SessionTask | None = None

    async def prompt(self, blocks: list[Json]) -> Json:
        if self._turn:
            message = "a turn is under way in this session; wait for it, cancel it, or open another"
            raise RpcError(INVALID_REQUEST, message)
        self.chat.begin_turn()
        self._turn = self.begin(blocks)
        try:
            return await self._turn.outcome()
        finally:
            self._turn = None

    @abstractmethod
    def begin(self, blocks: list[Json]) -> SessionTask:
        """The errand that this prompt's turn waits for."""

    async def configure(self, method: str, params: Json) -> Json:
        raise RpcError(
            INVALID_PARAMS, "this session has no modes or options; see `acpq acp --help`"
        )

    def welcome(self) -> None:
        """Called once the editor knows of the session."""
        self.chat.is_open.set()

    async def join(self, joining: SessionTask, other: SessionTask) -> Json:
        """Make an errand that is under way this turn's."""
        self._turn = other
        if joining.cancelled.is_set():
            other.cancel()
        return await other.outcome()

    def start(self, work: Work) -> SessionTask:
        session_task = SessionTask(self.chat)
        self.session_tasks = [
            *(e for e in self.session_tasks if e.question or not e.is_over),
            session_task,
        ]
        self.chat.editor.tasks.start_soon(session_task.run, work)
        return session_task

    def cancel(self) -> None:
        for session_task in (
            [self._turn] if self._turn else filter(lambda e: e.subject, self.session_tasks)
        ):
            session_task.cancel()

    def leave(self) -> None:
        """Show no more. What runs on the cluster goes on."""
        for session_task in self.session_tasks:
            session_task.scope.cancel()


def as_rpc_error(raised: BaseException) -> RpcError:
    if isinstance(raised := first_of(raised), RpcError):
        return raised
    if os.environ.get("ACPQ_DEBUG"):
        log.error("a request failed", exc_info=raised)
    error = explained(raised)
    code = NOT_FOUND if isinstance(error, NotFoundError) else INTERNAL_ERROR
    return RpcError(INVALID_PARAMS if isinstance(error, UsageError) else code, str(error))
