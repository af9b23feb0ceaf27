"""What the parts of a client share: sending commands to the cluster, and notices to the user."""

import asyncio
import getpass
import math
import os
import socket
from collections.abc import Callable

import anyio

from acpq.bus.records import inbox
from acpq.bus.records.heads import read_head
from acpq.bus.store import Store
from acpq.cluster.local import LocalClusterFiles
from acpq.config.home import Home
from acpq.config.timing import Timing
from acpq.errors import (
    AcpqError,
    DeadlineError,
    LocalClusterError,
    NotFoundError,
    QueueFullError,
    UsageError,
)
from acpq.history.reader import ClusterReader
from acpq.util import crashpoints
from acpq.util.durations import format_duration
from acpq.util.ids import new_id
from acpq.wire.messages import CancelRun, ClientCommand, Envelope, Receipt, SubmitRun, run_journal
from acpq.wire.outcomes import FINAL
from acpq.wire.runs import RunHead, RunSpec

Directory = str | os.PathLike[str] | None

# How long an interrupted call keeps trying to cancel what it had submitted.
WITHDRAW_SECONDS = 2.0


class ClientConnection(ClusterReader):
    def __init__(
        self, store: Store, home: Home, local_secret: str | None, on_notice: Callable[[str], None]
    ) -> None:
        super().__init__(store, home, local_secret)
        self.background_tasks: set[asyncio.Task[None]] = set()  # cancelled when the client closes
        self._turns = anyio.Lock()
        self._on_notice = on_notice
        self._notices_given: set[str] = set()
        self._deadlines: dict[str, float] = {}
        self._local_files = LocalClusterFiles(home) if local_secret else None
        if self._local_files:
            store.connection.diagnose = self._local_files.check_room

    def notice(self, message: str, *, again: bool = False) -> None:
        if again or message not in self._notices_given:
            self._notices_given.add(message)
            self._on_notice(message)

    async def wait_for_turn(self) -> None:
        """Let one task through in each round of the event loop, which serves the broker between."""
        async with self._turns:
            pass

    async def command(self, journal: str, command: ClientCommand) -> Receipt:
        self._check_local()
        # On a failure, `start` withdraws a submitted run. Any other command stays in INBOX.
        note = "" if isinstance(command, SubmitRun) else "; the command is kept until they start"
        receipt = await inbox.command(
            self.store,
            journal,
            command,
            self._note_delay,
            lambda: self._check_local(note),
        )
        if failure := receipt.failure:
            raise _REFUSALS.get(failure.code, QueueFullError)(failure.message)
        return receipt

    def _note_delay(self) -> None:
        if self._local_files and self._local_files.has_just_started():
            return
        advice = "see `acpq doctor`" if self.local_secret else "start one with `acpq coordinator`"
        self.notice(f"no coordinator has answered yet; {advice}")

    def local_failure(self) -> str | None:
        return self._local_files.node_trouble() if self._local_files else None

    def _check_local(self, note: str = "") -> None:
        if trouble := self.local_failure():
            raise LocalClusterError(trouble + note)

    async def start(self, run: str, spec: RunSpec) -> None:
        """Return once a run with this id is accepted, even if another client submitted it first."""
        assert spec.submitter is not None
        crashpoints.passed("client.stored")
        self._check_local()
        timeout, began = spec.options.timeout, anyio.current_time()
        try:
            with anyio.fail_after(timeout):
                receipt = await self.command(run_journal(run), SubmitRun(spec))
        except (TimeoutError, LocalClusterError, anyio.get_cancelled_exc_class()) as error:
            # The command may still wait in INBOX, and must not start work that nobody expects.
            withdrawal = CancelRun("its submitter gave up waiting", spec.submitter)
            with anyio.move_on_after(WITHDRAW_SECONDS, shield=True):
                # After a timeout, a run that was accepted is left to end by its own timeout.
                is_interrupted = not isinstance(error, TimeoutError | LocalClusterError)
                if is_interrupted or not ((found := await self.head(run)) and found[0].kind):
                    await inbox.post(self.store, Envelope(new_id(), run_journal(run), withdrawal))
            if isinstance(error, TimeoutError):
                raise DeadlineError(
                    f"no coordinator accepted the run within {format_duration(timeout or 0)}; "
                    "see `acpq doctor`"
                ) from None
            raise
        crashpoints.passed("client.accepted")
        if timeout:
            # A run that existed already does not have this timeout, and needs no time to stop.
            grace = Timing.from_environment().takeover if receipt.changed else 0
            self._deadlines[run] = began + timeout + grace

    async def check_deadline(self, run: str) -> None:
        """Raise if a run has not ended within the timeout that this client gave it."""
        if anyio.current_time() <= self._deadlines.get(run, math.inf):
            return
        self.forget_deadline(run)
        if (last := await self.head(run)) and last[0].status not in FINAL:
            raise DeadlineError(
                f"--timeout has passed and the run has not ended; see `acpq runs show {run}`"
            )

    def forget_deadline(self, run: str) -> None:
        self._deadlines.pop(run, None)

    async def head(self, run: str) -> tuple[RunHead, float] | None:
        return await read_head(self.store, run)


_REFUSALS = {
    "no_session": NotFoundError,
    "no_loop": NotFoundError,
    "loop_ended": AcpqError,
    "usage": UsageError,
}


def user_at_host() -> str:
    """Who is using this client, for the record of who answered or cancelled."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = "someone"
    return f"{user}@{socket.gethostname()}"
