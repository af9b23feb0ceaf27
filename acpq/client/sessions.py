"""Saved sessions. Each has a lane; a scope (agent, directory, name) points at its latest one."""

import os
import shlex
import time
from pathlib import Path
from typing import Unpack

import msgspec

from acpq.acp.content import Prompt
from acpq.bus.layout import SNAPSHOTS, STATE
from acpq.client.handle import RunHandle
from acpq.client.link import Link
from acpq.client.options import RunOptions, agent_of, directory_of, settings_for
from acpq.client.starting import run_control, start_prompt
from acpq.errors import NotFoundError
from acpq.ids import derived_id, new_id
from acpq.wire.control import ApplySetup, NewSession
from acpq.wire.lanes import Lane
from acpq.wire.messages import CloseSession, Entry, OpenSession, lane_journal
from acpq.wire.options import Place
from acpq.wire.sessions import Conversation, SavedSession, Scope

Directory = str | os.PathLike[str] | None


class Session:
    """A saved session, as it was when it was looked up."""

    def __init__(self, link: Link, lane: Lane) -> None:
        assert lane.session is not None
        self._link = link
        self._lane = lane
        self._saved = lane.session
        self.id = self._saved.id
        self.name = self._saved.scope.name
        self.agent = self._saved.scope.agent
        self.cwd = self._saved.scope.cwd
        self.is_closed = self._saved.closed is not None

    async def prompt(self, prompt: Prompt, **options: Unpack[RunOptions]) -> RunHandle:
        """Queue a turn. Turns run one at a time, in the order in which this returns."""
        return await start_prompt(self._link, prompt, options, self._saved)

    async def set(self, **options: Unpack[RunOptions]) -> None:
        """Set `mode`, `model` or `config_options`, in turn with the prompts, and remember it."""
        await run_control(self._link, ApplySetup(), options, self._saved)

    async def cancel(self) -> RunHandle | None:
        """Cancel the running turn, if there is one. Queued turns go ahead."""
        lane = await read_lane(self._link, self.id)
        handle = RunHandle(self._link, lane.tickets[0].run) if lane and lane.tickets else None
        return handle if handle and await handle.cancel() else None

    async def close(self) -> list[str]:
        """Take no more turns. Gives the running and queued ones, which are cancelled."""
        return list((await self._link.command(lane_journal(self.id), CloseSession())).runs)


class Sessions:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def find(
        self,
        name: str | None = None,
        *,
        agent: str | None = None,
        cwd: Directory = None,
        or_closed: bool = False,
    ) -> Session | None:
        """The nearest open session, from the directory up to its repository's root."""
        scope, closed = self._scope(name, agent, cwd), None
        for directory in _up_to_the_root(Path(scope.cwd)):
            session, _ = await self._at(msgspec.structs.replace(scope, cwd=str(directory)))
            if session and not session.is_closed:
                return session
            closed = closed or session
        return closed if or_closed else None

    async def get(
        self,
        name: str | None = None,
        *,
        agent: str | None = None,
        cwd: Directory = None,
        or_closed: bool = False,
    ) -> Session:
        """Like `find`, but raises NotFoundError."""
        if session := await self.find(name, agent=agent, cwd=cwd, or_closed=or_closed):
            return session
        scope = self._scope(name, agent, cwd)
        is_name = shlex.quote(scope.agent) == scope.agent and "/" not in scope.agent
        words = [scope.agent] if is_name else ["--agent", scope.agent]
        command = ["acpq", *words, "sessions", "new", *(() if name is None else ("--name", name))]
        which = "no session" if name is None else f"no session named {name!r}"
        raise NotFoundError(f"there is {which} in {scope.cwd}; start one: {shlex.join(command)}")

    async def new(
        self, name: str | None = None, *, resume: str | None = None, **options: Unpack[RunOptions]
    ) -> Session:
        """Start a session, and once it works, close the one that it replaces.

        `resume` is the id of a session that the agent has, to go on with.
        """
        scope = self._scope(name, options.get("agent"), options.get("cwd"))
        session = await self._create(scope, resume, options)
        while True:
            earlier, sequence = await self._at(scope)
            if await self._point(scope, session, sequence):
                break
        if earlier and earlier.id != session.id and (cancelled := await earlier.close()):
            self._link.notice(f"closing {earlier.id} cancelled its turns {', '.join(cancelled)}")
        return session

    async def ensure(
        self, name: str | None = None, *, resume: str | None = None, **options: Unpack[RunOptions]
    ) -> tuple[Session, bool]:
        """The nearest open session or else a new one, and whether it is new."""
        if found := await self.find(name, agent=options.get("agent"), cwd=options.get("cwd")):
            return found, False
        scope = self._scope(name, options.get("agent"), options.get("cwd"))
        session = await self._create(scope, resume, options)
        holder = await self._claim(scope, session)
        return holder, holder.id == session.id

    async def _claim(self, scope: Scope, session: Session) -> Session:
        """Give a scope to a session, unless an open one has it; then close ours and give that."""
        while True:
            holder, sequence = await self._at(scope)
            if holder and holder.id != session.id and not holder.is_closed:
                await session.close()
                return holder
            if await self._point(scope, session, sequence):
                return session

    async def _create(self, scope: Scope, resume: str | None, options: RunOptions) -> Session:
        output = await run_control(self._link, NewSession(new_id(), resume), options)
        conversation = msgspec.convert(output["conversation"], Conversation)
        return await self._open(SavedSession(scope, conversation, time.time(), time.time()))

    async def _open(self, saved: SavedSession) -> Session:
        await self._link.command(lane_journal(saved.id), OpenSession(saved))
        return Session(self._link, Lane(session=saved))

    async def _at(self, scope: Scope) -> tuple[Session | None, int]:
        pointer = await self._link.store.read(STATE, _key(scope), str)
        lane = await read_lane(self._link, pointer.value) if pointer else None
        session = Session(self._link, lane) if lane and lane.session else None
        return session, pointer.sequence if pointer else 0

    async def _point(self, scope: Scope, session: Session, expected: int) -> bool:
        store = self._link.store
        return await store.write(STATE, _key(scope), session.id, session.id, expected) is not None

    def _scope(self, name: str | None, agent: str | None, cwd: Directory) -> Scope:
        directory = directory_of(cwd)
        agent = agent_of(agent, settings_for(self._link, directory))
        return Scope(Place("host", self._link.home.host_id), agent, str(directory), name)


async def read_lane(link: Link, lane: str) -> Lane | None:
    found = await link.store.read(SNAPSHOTS, lane_journal(lane), Entry[None, Lane])
    return found.value.head if found else None


def _key(scope: Scope) -> str:
    name = () if scope.name is None else (scope.name,)
    return f"scope.{derived_id(scope.place.kind, scope.place.name, scope.agent, scope.cwd, *name)}"


def _up_to_the_root(directory: Path) -> list[Path]:
    chain = [directory, *directory.parents]
    root = next((n for n, each in enumerate(chain) if (each / ".git").exists()), 0)
    return chain[: root + 1]
