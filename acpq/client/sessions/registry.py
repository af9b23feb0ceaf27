"""Finding and making sessions. A scope (agent, directory, name) points at its latest session."""

import builtins
import os
import shlex
import time
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Unpack

import msgspec

from acpq.bus.layout import SNAPSHOTS, STATE
from acpq.bus.records.heads import EntryHead
from acpq.bus.records.worktrees import read_worktrees
from acpq.client.connection import ClientConnection, Directory
from acpq.client.options import agent_of, settings_for
from acpq.client.owners import current_owner, owner_filter
from acpq.client.places import directory_of, locate, where_in
from acpq.client.runs.starting import finish_control, refuse_worktree, run_control
from acpq.client.sessions.handle import Session, live_sessions, read_lane, settled
from acpq.config.agents import agent_names
from acpq.config.options import PlaceOptions, RunOptions
from acpq.errors import AcpqError, NotFoundError, UsageError
from acpq.util.ids import LENGTH, could_start_id, derived_id, new_id
from acpq.util.text import well_formed
from acpq.wire.control import ListSessions, NewSession
from acpq.wire.lanes import Lane
from acpq.wire.messages import ForgetSession, OpenSession, lane_journal
from acpq.wire.sessions import Conversation, SavedSession, SessionScope

if TYPE_CHECKING:
    from acpq.client.sessions.archives import Archive
    from acpq.client.sessions.views import SessionSummary, TurnView


class Sessions:
    def __init__(self, link: ClientConnection) -> None:
        self._link = link

    async def find(
        self,
        name: str | None = None,
        *,
        agent: str | None = None,
        or_closed: bool = False,
        **where: Unpack[PlaceOptions],
    ) -> Session | None:
        """The nearest open session, from the directory up to its repository's root."""
        scope, closed = self._scope(name, agent, where), None
        is_here = scope.place.kind == "host"
        for directory in _up_to_the_root(Path(scope.cwd)) if is_here else [scope.cwd]:
            session, _ = await self._session_at(msgspec.structs.replace(scope, cwd=str(directory)))
            if session and not session.is_closed:
                return session
            closed = closed or session
        return closed if or_closed else None

    async def get(
        self,
        name: str | None = None,
        *,
        agent: str | None = None,
        or_closed: bool = False,
        **where: Unpack[PlaceOptions],
    ) -> Session:
        """Like `find`, but raises NotFoundError. `name` may also be any session's id."""
        if session := await self.find(name, agent=agent, or_closed=or_closed, **where):
            return session
        scope = self._scope(name, agent, where)
        if name and len(name) == LENGTH and could_start_id(name):
            saved = (await read_lane(self._link, name)).session
            is_wanted = saved and (agent is None or saved.scope.agent == scope.agent)
            if saved and is_wanted and (or_closed or not saved.closed):
                return Session(self._link, saved)
        is_name = shlex.quote(scope.agent) == scope.agent and "/" not in scope.agent
        words = [scope.agent] if is_name else ["--agent", scope.agent]
        words += [f"--{k}={v}" for k, v in where.items() if v and k not in ("cwd", "ship")]
        words += ["--ship"] if where.get("ship") else []
        there = scope.cwd or f"the {scope.place.kind} {scope.place.name}"
        command = ["acpq", *words, "sessions", "new", *(() if name is None else ("--name", name))]
        which = "no session" if name is None else f"no session named {name!r}"
        raise NotFoundError(f"there is {which} in {there}; start one: {shlex.join(command)}")

    async def new(
        self, name: str | None = None, *, resume: str | None = None, **options: Unpack[RunOptions]
    ) -> Session:
        """Start a session and, once the agent has opened it, close the session that it replaces.

        `resume` is the id of a session to continue: the agent's own, or a closed session's.
        """
        scope = self._scope(name, options.get("agent"), where_in(options))
        session = await self._create(scope, resume, options)
        while True:
            earlier, sequence = await self._session_at(scope)
            # Close before repointing, so that a crash in between leaves no open session unfindable.
            is_in_the_way = earlier and earlier.id != session.id and not earlier.is_closed
            if earlier and is_in_the_way and (cancelled := await earlier.close()):
                self._link.notice(
                    f"closing {earlier.id} cancelled its turns {', '.join(cancelled)}"
                )
            if await self._point_scope_at(scope, session, sequence):
                return session

    async def ensure(
        self, name: str | None = None, *, resume: str | None = None, **options: Unpack[RunOptions]
    ) -> tuple[Session, bool]:
        """The nearest open session or else a new one, and whether it is new."""
        if found := await self.find(name, agent=options.get("agent"), **where_in(options)):
            return found, False
        scope = self._scope(name, options.get("agent"), where_in(options))
        session = await self._create(scope, resume, options)
        holder = await self._claim(scope, session)
        return holder, holder.id == session.id

    async def list(
        self,
        *,
        agent: str | None = None,
        everyone: bool = False,
        mine: bool = False,
        owner: str | None = None,
        **where: Unpack[PlaceOptions],
    ) -> "builtins.list[SessionSummary]":
        """This agent's sessions in this place, or with `everyone` all, the last used first.

        `cwd` only says whose settings name the agent.
        """
        from acpq.client.sessions.views import summarize_session

        scope, live = self._scope(None, agent, where), await live_sessions(self._link)
        owners, summaries = owner_filter(self._link, mine=mine, owner=owner), []
        for saved, lane in await self._all(None if everyone else scope):
            if not owners.matches(saved.owner):
                continue
            if (current := await settled(self._link, saved.id, lane)).session:
                summaries.append(summarize_session(current, live.get(saved.id)))
        return sorted(summaries, key=lambda summary: summary.last_used_at, reverse=True)

    async def list_from_agent(
        self, *, cursor: str | None = None, within: Directory = None, **options: Unpack[RunOptions]
    ) -> dict[str, Any]:
        """Start the agent, and give its answer to `session/list`."""
        directory = None if within is None else os.path.realpath(within)  # noqa: ASYNC240
        output = await run_control(self._link, ListSessions(cursor, directory), options)
        if "list" not in output:
            raise AcpqError("the agent cannot list its sessions; `acpq sessions` lists the saved")
        return dict(output["list"])

    async def probe(self, **options: Unpack[RunOptions]) -> dict[str, Any]:
        """Start the agent, open a session and end both. Gives its answer to `initialize`."""
        once: RunOptions = {**options, "fresh": True}
        return dict((await run_control(self._link, NewSession(new_id()), once))["agent"])

    async def prune(
        self,
        *,
        agent: str | None = None,
        everyone: bool = False,
        all_agents: bool | None = None,
        before: datetime | None = None,
        dry_run: bool = False,
        **where: Unpack[PlaceOptions],
    ) -> "builtins.list[SessionSummary]":
        """Delete your closed sessions of this agent in this place, with their transcripts.

        `all_agents` includes every agent and place. `everyone` includes other owners' sessions,
        and is also the default of `all_agents`.
        """
        pruned, is_anywhere = [], everyone if all_agents is None else all_agents
        for session in await self.list(
            agent=agent, everyone=is_anywhere, mine=not everyone, **where
        ):
            if session.closed_at is None or session.running or session.queued:
                continue
            if before and session.closed_at.timestamp() >= before.timestamp():
                continue
            journal = lane_journal(session.session_id)
            if dry_run or (await self._link.command(journal, ForgetSession())).changed:
                pruned.append(session)
        return pruned

    async def import_(
        self,
        archive: Mapping[str, Any] | IO[bytes],
        name: str | None = None,
        *,
        agent: str | None = None,
        cwd: Directory = None,
        source: str = "the archive",
    ) -> Session:
        """Open a session from an export by acpq or acpx. `source` names the archive in errors.

        An open file is read a turn at a time.
        """
        from acpq.client.sessions.archives import open_archive

        async with open_archive(archive, source) as (content, turns):
            return await self._import(content, turns, name, agent, cwd, source)

    async def _import(
        self,
        content: "Archive",
        turns: Iterable["TurnView"],
        name: str | None,
        agent: str | None,
        cwd: Directory,
        source: str,
    ) -> Session:
        from acpq.client.sessions.archives import store_archive

        was, directory = content.session, content.directory if cwd is None else cwd
        if cwd is None and not os.path.isdir(directory):  # noqa: ASYNC240
            raise UsageError(f"the session's directory {directory} is not here; give --cwd")
        names = agent_names(settings_for(self._link, directory_of(directory)).agents)
        # A file from elsewhere must never choose a command to run.
        if agent is None and was.agent not in names:
            raise UsageError(f"{source} is of the agent {was.agent!r}; name one with -a or --agent")
        scope = self._scope(
            was.name if name is None else name, agent or was.agent, {"cwd": directory}
        )
        if scope.agent != was.agent and {scope.agent, was.agent} <= names:
            raise UsageError(f"{source} is of {was.agent}, not {scope.agent}; use -a {was.agent}")
        if duplicate := await self._with_any_id(scope, was.record_id, was.acp_session_id):
            raise UsageError(
                f"{source} is here already, as {duplicate.id}; close and prune that first"
            )
        holder, _ = await self._session_at(scope)
        if holder is None or holder.is_closed:
            session = await self._open(await store_archive(self._link.store, was, turns, scope))
            if (holder := await self._claim(scope, session)).id == session.id:
                if was.setup.mode:
                    self._link.notice(f"the session is in the agent's mode {was.setup.mode!r}")
                return session
        raise UsageError(f"the session {holder.id} is open there; close it, or give another --name")

    async def _all(self, like: SessionScope | None) -> builtins.list[tuple[SavedSession, Lane]]:
        found = await self._link.store.read_all(SNAPSHOTS, lane_journal("*"), EntryHead[Lane])
        return [
            (saved, lane)
            for lane in (entry.value.head for entry in found)
            if (saved := lane.session)
            if like is None or (saved.scope.place, saved.scope.agent) == (like.place, like.agent)
        ]

    async def _with_any_id(self, like: SessionScope, *ids: str | None) -> SavedSession | None:
        """The session with one of these ids, whether acpq's or the agent's. Open sessions win."""
        matches = [
            saved
            for saved, _ in await self._all(like)
            if {saved.id, saved.conversation.agent_session} & (set(ids) - {None})
        ]
        return min(matches, key=lambda saved: saved.closed is not None, default=None)

    async def _claim(self, scope: SessionScope, session: Session) -> Session:
        """Point the scope at `session`. If another open session has the scope, close `session`.

        Gives the session that holds the scope afterwards.
        """
        while True:
            holder, sequence = await self._session_at(scope)
            if holder and holder.id != session.id and not holder.is_closed:
                await session.close()
                return holder
            if await self._point_scope_at(scope, session, sequence):
                return session

    async def _create(
        self, scope: SessionScope, resume: str | None, options: RunOptions
    ) -> Session:
        from acpq.client.sessions.views import models_in

        refuse_worktree(options)
        if resume is not None and (known := await self._with_any_id(scope, resume)):
            resume = known.conversation.agent_session or resume
            # Two saved sessions must not run turns in the same conversation at once.
            if not (holder := await self._with_any_id(scope, resume) or known).closed:
                raise UsageError(f"that is the open session {holder.id}; use it, or close it first")
        control = NewSession(session_id := new_id(), resume)
        handle = await finish_control(self._link, control, options, opens=session_id)
        output = (await handle.show(steps=False)).outputs["control"]
        conversation = msgspec.convert(output["conversation"], Conversation)
        if options.get("repo") or options.get("ship"):
            (worktree,) = await read_worktrees(self._link.store, handle.run_id)
            conversation = msgspec.structs.replace(conversation, worktree=worktree)
        now, (model, models) = time.time(), models_in(output["offer"])
        saved = SavedSession(scope, conversation, now, now, first_model=model, models=models)
        return await self._open(saved)

    async def _open(self, saved: SavedSession) -> Session:
        saved = msgspec.structs.replace(saved, owner=current_owner())
        await self._link.command(lane_journal(saved.id), OpenSession(saved))
        return Session(self._link, saved)

    async def _session_at(self, scope: SessionScope) -> tuple[Session | None, int]:
        if (pointer := await self._link.store.read(STATE, _key(scope), str)) is None:
            return None, 0
        saved = (await read_lane(self._link, pointer.value)).session
        return Session(self._link, saved) if saved else None, pointer.sequence

    async def _point_scope_at(self, scope: SessionScope, session: Session, expected: int) -> bool:
        store = self._link.store
        return await store.write(STATE, _key(scope), session.id, session.id, expected) is not None

    def _scope(self, name: str | None, agent: str | None, where: PlaceOptions) -> SessionScope:
        if name == "":
            raise UsageError("the session's name is empty; give one, or leave it out")
        home, name = self._link.home, name and well_formed(name)
        place, cwd, here, _ = locate(home, where)
        agent = agent_of(agent, settings_for(self._link, here))
        return SessionScope(
            place, agent, f"{home.host_id}:{cwd}" if where.get("ship") else cwd, name
        )


def _key(scope: SessionScope) -> str:
    name = () if scope.name is None else (scope.name,)
    return f"scope.{derived_id(scope.place.kind, scope.place.name, scope.agent, scope.cwd, *name)}"


def _up_to_the_root(directory: Path) -> list[Path]:
    chain = [directory, *directory.parents]
    root = next((n for n, each in enumerate(chain) if (each / ".git").exists()), 0)
    return chain[: root + 1]
