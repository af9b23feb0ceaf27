"""An editor session and its background tasks. A task can outlast the turn that started it."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

import anyio

from acpq.acp.frames import Json
from acpq.acp.peer import (
    AUTH_REQUIRED,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    NOT_FOUND,
    RpcError,
)
from acpq.errors import NotFoundError, RunFailedError, UsageError
from acpq.wire.outcomes import Failure
from acpq_cli.acp_server.chat import Chat
from acpq_cli.main import explained, first_of

if TYPE_CHECKING:
    from acpq.client.client import Client
    from acpq.history.views import Approval

END_TURN: Json = {"stopReason": "end_turn"}
CANCELLED: Json = {"stopReason": "cancelled"}

# After a cancel, let a submit in progress finish, or its run could be accepted and never cancelled.
_STARTING_SECONDS = 5.0
_STOPPING_SECONDS = 30.0
_CODES = {
    "auth_required": AUTH_REQUIRED,
    "setting": INVALID_PARAMS,
    "unsupported_content": INVALID_PARAMS,
    "usage": INVALID_PARAMS,
}

log = logging.getLogger("acpq.acp")


class SessionTask:
    """One background task, with its own client so that it inherits no lost connection or notice."""

    def __init__(self, chat: Chat) -> None:
        self.chat = chat
        self.scope = anyio.CancelScope()
        self.cancelled = anyio.Event()
        self.subject: str | None = None  # the id of the run or the loop that it follows
        self.is_over = False
        self.question: Approval | None = None  # the question that the next message answers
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
        """Wait until the work ends or calls `release`."""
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
            grace = _STOPPING_SECONDS if self._can_stop else _STARTING_SECONDS
            self.scope.deadline = anyio.current_time() + grace

    @asynccontextmanager
    async def stopped_by(self, stop: Callable[[], Awaitable[object]] | None) -> AsyncIterator[None]:
        """On a cancel, call `stop` and keep following. If `stop` is None, just stop following."""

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
    """A session: one turn at a time, and the tasks that continue between turns."""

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
        """Start the task that this prompt's turn waits for."""

    async def configure(self, method: str, params: Json) -> Json:
        raise RpcError(
            INVALID_PARAMS, "this session has no modes or options; see `acpq acp --help`"
        )

    def welcome(self) -> None:
        """Called once the editor knows of the session."""
        self.chat.is_open.set()

    async def join(self, joining: SessionTask, other: SessionTask) -> Json:
        """Make this turn wait for a task that is already running."""
        self._turn = other
        if joining.cancelled.is_set():
            other.cancel()
        return await other.outcome()

    def start(self, work: Work) -> SessionTask:
        task = SessionTask(self.chat)
        self.session_tasks = [
            *(task for task in self.session_tasks if task.question or not task.is_over),
            task,
        ]
        self.chat.editor.tasks.start_soon(task.run, work)
        return task

    def cancel(self) -> None:
        for task in [self._turn] if self._turn else [t for t in self.session_tasks if t.subject]:
            task.cancel()

    def leave(self) -> None:
        """Stop following. Runs on the cluster continue."""
        for task in self.session_tasks:
            task.scope.cancel()


def rpc_code_of(failure: Failure | None) -> int:
    """The agent's own code, or else the protocol's code for what went wrong."""
    if failure is None:
        return INTERNAL_ERROR
    return failure.rpc_code or _CODES.get(failure.code, INTERNAL_ERROR)


def as_rpc_error(raised: BaseException) -> RpcError:
    if isinstance(raised := first_of(raised), RpcError):
        return raised
    if os.environ.get("ACPQ_DEBUG"):
        log.error("a request failed", exc_info=raised)
    error = explained(raised)
    if isinstance(error, RunFailedError):
        return RpcError(rpc_code_of(error.run.failure), str(error))
    code = NOT_FOUND if isinstance(error, NotFoundError) else INTERNAL_ERROR
    return RpcError(INVALID_PARAMS if isinstance(error, UsageError) else code, str(error))
