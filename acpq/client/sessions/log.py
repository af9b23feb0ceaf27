"""A session's transcript, and its own events merged with the events of its turns."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

from acpq.bus.records.events import open_events
from acpq.bus.records.transcripts import read_turns
from acpq.bus.store import Store
from acpq.client.connection import ClientConnection
from acpq.client.runs.handle import RunHandle
from acpq.client.sessions.views import SessionEvent, TurnView
from acpq.errors import NotFoundError, UsageError
from acpq.history.views import moment
from acpq.wire.events import Event
from acpq.wire.run_events import SessionClosedEvent, StrayUpdateEvent, TurnGrantedEvent
from acpq.wire.sessions import TranscriptTurn

# The session's id, a cursor in its own events, and a cursor in the turn that starts there.
_CURSOR = re.compile(r"([a-z2-7]+)\.([0-9]{1,18})\.([0-9]{1,18})")


async def transcript(store: Store, last: int | None, most: int | None) -> list[TurnView]:
    return [await turn_view(store, turn) for turn in await read_turns(store, last, most)]


async def turn_view(store: Store, turn: TranscriptTurn) -> TurnView:
    return TurnView(
        run_id=turn.run,
        started_at=moment(turn.started),
        ended_at=moment(turn.ended),
        prompt=await store.objects.get_value(turn.prompt),
        reply=await store.objects.get_value(turn.reply),
        outcome=turn.outcome,
        tools=list(turn.tools),
        usage=turn.usage,
    )


async def session_events(
    link: ClientConnection, session: str, after: str | None, follow: bool
) -> AsyncGenerator[SessionEvent]:
    start, within = _parse(after, session) if after is not None else (0, 0)
    granted: set[str] = set()
    async with aclosing(_own_events(link.store, session, start, follow)) as own:
        async for event in own:
            if not isinstance(body := event.body, TurnGrantedEvent):
                if event.cursor > start:
                    yield SessionEvent(f"{session}.{event.cursor}.0", event, False)
            elif (run := body.run_id) not in granted:
                granted.add(run)
                if event.cursor < start:
                    continue
                skipped = within if event.cursor == start else 0
                async with aclosing(_turn_events(link, run, skipped, follow)) as events:
                    async for each in events:
                        yield SessionEvent(f"{session}.{event.cursor}.{each.cursor}", each, True)


async def asides(store: Store, session: str, after: int, follow: bool) -> AsyncGenerator[Event]:
    async with aclosing(_own_events(store, session, after, follow)) as events:
        async for event in events:
            if isinstance(event.body, StrayUpdateEvent) and event.cursor > after:
                yield event


async def _own_events(
    store: Store, session: str, least: int, follow: bool
) -> AsyncGenerator[Event]:
    seen, is_live = 0, False
    async with open_events(store, session) as log:
        while True:
            if (events := await log.next(follow=is_live)) is None:
                if seen < least:
                    raise UsageError("the cursor is past the session's last event; check it")
                if not follow:
                    return
                is_live = True
            for event in events or ():
                seen = event.cursor
                yield event
                if isinstance(event.body, SessionClosedEvent) and seen >= least:
                    return


async def _turn_events(
    link: ClientConnection, run: str, after: int, follow: bool
) -> AsyncGenerator[Event]:
    handle = RunHandle(link, run)
    try:
        if (await handle.summary()).kind == "control":
            return
        async with aclosing(handle.events(after, follow=follow)) as events:
            async for event in events:
                yield event
    except NotFoundError:
        link.notice("some turns have been cleaned; `acpq sessions read` still has their text")


def _parse(cursor: str, session: str) -> tuple[int, int]:
    if not (parts := _CURSOR.fullmatch(cursor)):
        raise UsageError(f"{cursor!r} is no cursor; give one that `acpq sessions watch` printed")
    if parts[1] != session:
        raise UsageError(f"the cursor is of the session {parts[1]}, not {session}; leave it out")
    return int(parts[2]), int(parts[3])
