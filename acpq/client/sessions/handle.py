"""One saved session. Its state is stored in the lane in which its turns queue."""

from collections.abc import AsyncGenerator
from typing import IO, TYPE_CHECKING, Any, Unpack

import anyio
from msgspec.structs import replace

from acpq.acp.content import Prompt
from acpq.acp.frames import as_object, as_objects
from acpq.bus.layout import SNAPSHOTS
from acpq.bus.records import heartbeats
from acpq.bus.records.heads import EntryHead
from acpq.client.connection import ClientConnection
from acpq.client.runs.handle import RunHandle
from acpq.client.runs.starting import in_session, run_control, start_prompt
from acpq.config.options import RunOptions
from acpq.errors import NotFoundError
from acpq.wire.control import ApplySetup
from acpq.wire.events import Event
from acpq.wire.lanes import Lane
from acpq.wire.messages import CloseSession, lane_journal
from acpq.wire.options import ResolvedOptions
from acpq.wire.outcomes import FINAL
from acpq.wire.sessions import SavedSession
from acpq.wire.workers import LiveSession

if TYPE_CHECKING:
    from acpq.client.sessions.shipped_checkout import ShippedCheckout
    from acpq.client.sessions.views import SessionChoices, SessionEvent, SessionSummary, TurnView

_SETTLE_SECONDS = 10.0
_POLL_SECONDS = 0.01


class Session:
    """A saved session. Its attributes are as they were when it was looked up."""

    def __init__(self, link: ClientConnection, saved: SavedSession) -> None:
        self._link = link
        self._saved = saved
        self.id = saved.id
        self.name = saved.scope.name
        self.agent = saved.scope.agent
        self.cwd = saved.scope.cwd
        self.is_closed = saved.closed is not None

    def __repr__(self) -> str:
        return f"<session {self.id}>"

    async def settled(self) -> "Session":
        """A fresh `Session` that reflects every turn that has ended."""
        return Session(self._link, (await self._read_lane_and_session())[1])

    async def prompt(
        self,
        prompt: Prompt,
        *,
        reship: bool = False,
        name: str | None = None,
        **options: Unpack[RunOptions],
    ) -> RunHandle:
        """Queue a turn. Turns run one at a time, in the order in which they were queued.

        With `reship`, a shipped session first gets what has changed in its checkout.
        """
        newer = None
        if reship:
            lane, self._saved = await self._read_lane_and_session()
            if lane.tickets:
                self._link.notice("this turn does not see your latest edits, for another is ahead")
            else:
                newer = await self.mirror().reshipped(options.get("env"))
        return await start_prompt(self._link, prompt, options, self._saved, newer, name)

    def mirror(self) -> "ShippedCheckout":
        """A shipped session's two directories, and the changes between them."""
        from acpq.client.sessions.shipped_checkout import ShippedCheckout

        return ShippedCheckout(self._link, self._saved)

    async def set(self, **options: Unpack[RunOptions]) -> list[dict[str, Any]]:
        """Set `mode`, `model` or `config_options` after the queued turns, for all later turns.

        Gives the agent's config options after the change.
        """
        output = await run_control(self._link, ApplySetup(), options, self._saved)
        return list(output["offer"].get("configOptions") or ())

    async def describe(self, **options: Unpack[RunOptions]) -> "SessionChoices":
        """Ask the agent for its modes and options after the queued turns, starting it if needed."""
        from acpq.client.sessions.views import SessionChoices

        output = await run_control(self._link, ApplySetup(), options, self._saved)
        modes = as_object(output["offer"].get("modes"))
        mode = output["conversation"].get("setup", {}).get("mode")
        return SessionChoices(
            agent=output["agent"],
            modes=modes | {"currentModeId": mode} if modes and mode else modes or None,
            config_options=as_objects(output["offer"].get("configOptions")),
            updates=as_objects(output.get("updates")),
        )

    async def cancel(self) -> RunHandle | None:
        """Cancel the running turn, if there is one. Queued turns go ahead."""
        lane, _ = await self._read_lane_and_session()
        handle = RunHandle(self._link, lane.tickets[0].run) if lane.tickets else None
        return handle if handle and await handle.cancel() else None

    async def close(self) -> list[str]:
        """Cancel the running and queued turns, and accept no more. Gives their runs' ids."""
        runs = (await self._link.command(lane_journal(self.id), CloseSession())).runs
        heads = [(run, await self._link.head(run)) for run in runs]
        # A turn that has just ended by itself may still be listed in the lane.
        ended = FINAL - {"cancelled"}
        return [run for run, head in heads if head and head[0].status not in ended]

    async def summary(self) -> "SessionSummary":
        """The session as it is now, with its queue and what it has cost."""
        from acpq.client.sessions.views import summarize_session

        lane, saved = await self._read_lane_and_session()
        last = saved.conversation.worker
        worker = await heartbeats.read_worker(self._link.store, last) if last else None
        live = worker.sessions.get(self.id) if worker else None
        if live is None and lane.tickets:  # The turn under way may be on another worker.
            live = (await live_sessions(self._link)).get(self.id)
        return summarize_session(lane, live)

    async def history(self, limit: int | None = None) -> "list[TurnView]":
        """The latest turns that have ended, oldest first."""
        from acpq.client.sessions.log import transcript

        _, saved = await self._read_lane_and_session()
        return await transcript(self._link.store, saved.conversation.last_turn, limit)

    def events(
        self, after: str | None = None, *, follow: bool = True
    ) -> "AsyncGenerator[SessionEvent]":
        """Each turn's events and what the agent says between turns, until the session closes."""
        from acpq.client.sessions.log import session_events

        return session_events(self._link, self.id, after, follow)

    def asides(self, after: int = 0, *, follow: bool = True) -> AsyncGenerator[Event]:
        """Only the updates that the agent sends between turns."""
        from acpq.client.sessions.log import asides

        return asides(self._link.store, self.id, after, follow)

    async def export(self) -> dict[str, Any]:
        """The turns that have ended and the settings, as JSON for `Sessions.import_`."""
        from acpq.client.sessions.archives import make_archive
        from acpq.client.sessions.log import transcript

        saved = await self._read_for_export()
        turns = await transcript(self._link.store, saved.conversation.last_turn, None)
        return make_archive(saved, turns)

    async def export_to(self, file: IO[bytes], *, pretty: bool = True) -> None:
        """Write that JSON to an open file, with only one turn in memory at a time."""
        from acpq.client.sessions.archives import write_archive

        await write_archive(self._link.store, await self._read_for_export(), file, pretty=pretty)

    async def _read_for_export(self) -> SavedSession:
        lane, saved = await self._read_lane_and_session()
        if lane.tickets:
            runs = ", ".join(ticket.run for ticket in lane.tickets)
            self._link.notice(f"the archive lacks the turns that have not ended: {runs}")
        return saved

    async def _read_lane_and_session(self) -> tuple[Lane, SavedSession]:
        lane = await settled(self._link, self.id, await read_lane(self._link, self.id))
        if lane.session is None:
            raise NotFoundError(f"the session {self.id} has been pruned; start another")
        return lane, lane.session


async def read_lane(link: ClientConnection, name: str) -> Lane:
    found = await link.store.read(SNAPSHOTS, lane_journal(name), EntryHead[Lane])
    return found.value.head if found else Lane()


def options_in_session(session: Session, options: ResolvedOptions) -> ResolvedOptions:
    """These options, with the session's place and directory."""
    return in_session(options, session._saved)


async def settled(link: ClientConnection, name: str, lane: Lane) -> Lane:
    """Wait until the lane has recorded the ended turns. A run's end is visible before that."""
    deadline = anyio.current_time() + _SETTLE_SECONDS
    while True:
        heads = [(ticket, await link.head(ticket.run)) for ticket in lane.tickets]
        unfinished = tuple(ticket for ticket, head in heads if head and head[0].status not in FINAL)
        if unfinished == lane.tickets:
            return lane
        if anyio.current_time() > deadline:
            link.notice("no coordinator has recorded the session's last turn; see `acpq doctor`")
            return replace(lane, tickets=unfinished)
        await anyio.sleep(_POLL_SECONDS)
        lane = await read_lane(link, name)


async def live_sessions(link: ClientConnection) -> dict[str, LiveSession]:
    alive = await heartbeats.live_workers(link.store)
    return {session: live for worker in alive for session, live in worker.sessions.items()}
