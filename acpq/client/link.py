"""What the parts of a client share: the way to the cluster, and the way to the user."""

import asyncio
import getpass
import math
import socket
from collections.abc import Callable

import anyio

from acpq.bus.records import inbox
from acpq.bus.records.cleaning import read_head
from acpq.bus.store import Store
from acpq.cluster.local import LocalClusterFiles
from acpq.config.home import Home
from acpq.config.timing import Timing
from acpq.errors import AcpqError, DeadlineError, LocalClusterError, NotFoundError, QueueFullError
from acpq.history.reader import ClusterReader
from acpq.util import crashpoints
from acpq.util.durations import format_duration
from acpq.util.ids import new_id
from acpq.wire.messages import CancelRun, ClientCommand, Envelope, Receipt, SubmitRun, run_journal
from acpq.wire.outcomes import FINAL
from acpq.wire.runs import RunHead, RunSpec

_WITHDRAW_SECONDS = 2.0


class ClientConnection(ClusterReader):
    def __init__(
        self, store: Store, home: Home, local_secret: str | None, on_notice: Callable[[str], None]
    ) -> None:
        super().__init__(store, home, local_secret)
        self.chores: set[asyncio.Task[None]] = set()  # they end with the client
        self._on_notice = on_notice
        self._told: set[str] = set()
        self._deadlines: dict[str, float] = {}
        self._local_files = LocalClusterFiles(home) if local_secret else None
        if self._local_files:
            store.connection.diagnose = self._local_files.check_room

    def notice(self, message: str, *, again: bool = False) -> None:
        if again or message not in self._told:
            self._told.add(message)
            self._on_notice(message)

    async def command(self, journal: str, command: ClientCommand) -> Receipt:
        advice = "see `acpq doctor`" if self.local_secret else "start one with `acpq coordinator`"
        delay = f"no coordinator has answered yet; {advice}"
        self._check_node()
        # A run is withdrawn. Any other command stays in INBOX.
        fate = "" if isinstance(command, SubmitRun) else "; the command is kept until they start"
        receipt = await inbox.command(
            self.store, journal, command, lambda: self.notice(delay), lambda: self._check_node(fate)
        )
        if failure := receipt.failure:
            raise _REFUSALS.get(failure.code, QueueFullError)(failure.message)
        return receipt

    def node_trouble(self) -> str | None:
        return self._local_files.node_trouble() if self._local_files else None

    def _check_node(self, fate: str = "") -> None:
        if trouble := self.node_trouble():
            raise LocalClusterError(trouble + fate)

    async def start(self, run: str, spec: RunSpec) -> None:
        """Return once a run with this id is accepted, which may be another submitter's."""
        assert spec.submitter is not None
        crashpoints.passed("client.stored")
        self._check_node()
        timeout, began = spec.options.timeout, anyio.current_time()
        try:
            with anyio.fail_after(timeout):
                receipt = await self.command(run_journal(run), SubmitRun(spec))
        except (TimeoutError, LocalClusterError, anyio.get_cancelled_exc_class()) as error:
            # The command may still wait in INBOX, and must not start work that nobody expects.
            withdrawal = CancelRun("its submitter gave up waiting", spec.submitter)
            with anyio.move_on_after(_WITHDRAW_SECONDS, shield=True):
                # A run that is there has its own timeout to end by.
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
            # A run that was there before does not have this timeout, so nothing is waited for.
            grace = Timing.from_environment().takeover if receipt.changed else 0
            self._deadlines[run] = began + timeout + grace

    async def check_deadline(self, run: str) -> None:
        """Stop waiting for a run that we gave a timeout, if no coordinator has ended it since."""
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


_REFUSALS = {"no_session": NotFoundError, "no_loop": NotFoundError, "loop_ended": AcpqError}


def who() -> str:
    """The person at this end, for the record of a decision."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = "someone"
    return f"{user}@{socket.gethostname()}"
