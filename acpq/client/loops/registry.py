"""Defining loops and finding them. A name points at its latest loop, so an id is never reused."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Literal, Unpack

import anyio
from msgspec.structs import replace

from acpq.acp.content import Prompt
from acpq.bus.layout import STATE
from acpq.bus.records import inbox, loops
from acpq.client.connection import WITHDRAW_SECONDS, ClientConnection
from acpq.client.loops.handle import LoopHandle, describe, no_such_loop
from acpq.client.loops.options import LoopDefinition, LoopOptions, check_is_ahead, prepare
from acpq.client.loops.views import LoopChange, LoopView
from acpq.client.options import refuse_idle_worktree_options
from acpq.client.owners import owner_filter
from acpq.client.runs.starting import import_presets_memory, with_start_snapshot
from acpq.client.sessions.handle import options_in_session, read_lane
from acpq.client.sessions.registry import Sessions
from acpq.errors import AcpqError, FlowError, NotFoundError, UsageError
from acpq.util.ids import LENGTH, could_start_id, new_id
from acpq.util.text import well_formed
from acpq.wire.loops import ClientHeartbeat, DefineLoop, Loop, LoopControl, loop_journal
from acpq.wire.messages import Envelope


class Loops:
    def __init__(self, link: ClientConnection) -> None:
        self._link = link

    async def define(
        self, prompt: Prompt | None = None, **options: Unpack[LoopOptions]
    ) -> LoopHandle:
        return await self._define_prepared(prepare(self._link, prompt, options))

    async def _define_prepared(self, definition: LoopDefinition) -> LoopHandle:
        check_is_ahead(definition.plan.schedule)
        return await self._define(await self._with_session(definition))

    async def get(self, name: str) -> LoopHandle:
        """The loop with this name, with this id, or with this unique prefix of its id."""
        store = self._link.store
        holder, _ = await loops.read_name(store, well_formed(name))
        if holder and (loop := await loops.read_loop(store, holder)) and loop.status != "removed":
            return LoopHandle(self._link, holder)
        found = []
        if could_start_id(name) and len(name) < LENGTH:
            found = [key for key in await self._all() if key.startswith(name)]
        elif could_start_id(name) and (loop := await loops.read_loop(store, name)):
            found = [] if loop.status == "removed" else [name]
        if len(found) > 1:
            raise UsageError(f"several loops start with {name}; give more of the id")
        if not found:
            raise no_such_loop(name)
        return LoopHandle(self._link, found[0])

    async def apply(
        self,
        wanted: Mapping[str, tuple[Prompt | None, LoopOptions]],
        *,
        prune: bool = False,
        dry_run: bool = False,
        source: str = "",
        everyone: bool = False,
    ) -> list[LoopChange]:
        """Make the detached loops match `wanted`. If any definition is invalid, nothing changes.

        `source` names where `wanted` comes from, such as a file. `prune` removes only loops that
        came from the same source, and only your own unless `everyone` is set.
        """
        source, mine = well_formed(source), owner_filter(self._link, mine=True)
        present = {
            loop.plan.name: (key, loop)
            for key, loop in (await self._all()).items()
            if loop.plan.lease is None or loop.plan.name != key
        }
        changes, definitions, relabelled = [], [], {}
        for name, (prompt, options) in wanted.items():
            action: Literal["create", "update", "unchanged"] = "unchanged"
            with naming(name):
                definition = prepare(self._link, prompt, {**options, "name": name, "detach": True})
                definition = definition._replace(plan=replace(definition.plan, source=source))
                if name not in present or await self._is_stale(present[name][1], definition):
                    check_is_ahead(definition.plan.schedule)
                    definitions.append(definition)
                    action = "update" if name in present else "create"
                elif (stored := present[name][1].plan).source != source and (
                    stored.owner is None or mine.matches(stored.owner)
                ):
                    # The file has moved, or the loop was created without it.
                    relabelled[present[name][0]] = stored.with_labels_of(definition.plan)
            changes.append(LoopChange(name=name, action=action))
        extra = sorted(
            name
            for name, (_, loop) in present.items()
            if prune and name not in wanted and loop.plan.source == source
            if everyone or mine.matches(loop.plan.owner)
        )
        if not dry_run:
            for definition in [await self._with_session(each) for each in definitions]:
                await self._define(definition)
            for key, plan in relabelled.items():
                with suppress(NotFoundError):
                    relabel = DefineLoop(new_id(), plan, only_labels=True)
                    await self._link.command(loop_journal(key), relabel)
            for name in extra:
                with suppress(NotFoundError):
                    await LoopHandle(self._link, present[name][0]).remove()
        return [*changes, *(LoopChange(name=name, action="remove") for name in extra)]

    async def list(
        self, *, everything: bool = False, mine: bool = False, owner: str | None = None
    ) -> list[LoopView]:
        """The loops, sorted by name. Only `everything` includes ended loops that have no name."""
        owners = owner_filter(self._link, mine=mine, owner=owner)
        return [
            await describe(self._link, key, loop)
            for key, loop in sorted((await self._all()).items(), key=lambda it: it[1].plan.name)
            if everything or not (loop.ended and loop.plan.lease and loop.plan.name == key)
            if owners.matches(loop.plan.owner)
        ]

    async def _all(self) -> dict[str, Loop]:
        found = await loops.read_loops(self._link.store)
        return {key: loop for key, loop in found.items() if loop.status != "removed"}

    async def _is_stale(self, loop: Loop, definition: LoopDefinition) -> bool:
        """Whether the loop's definition has changed, or the session that it uses is closed."""
        if loop.plan.digest != definition.plan.digest:
            return True
        if loop.ending or loop.plan.spec.session is None:
            return False
        session = (await read_lane(self._link, loop.plan.spec.session)).session
        return session is None or session.closed is not None

    async def _with_session(self, definition: LoopDefinition) -> LoopDefinition:
        if definition.session is None:
            return definition
        sessions, spec = Sessions(self._link), definition.plan.spec
        session, _ = await sessions.ensure(definition.session, **definition.run_options)
        spec = replace(spec, session=session.id, options=options_in_session(session, spec.options))
        return definition._replace(plan=replace(definition.plan, spec=spec))

    async def _define(self, definition: LoopDefinition) -> LoopHandle:
        plan, objects = definition.plan, self._link.store.objects
        refuse_idle_worktree_options(plan.spec, definition.run_options)
        await import_presets_memory(self._link, plan.spec.program, plan.spec.options)
        while True:
            key, is_new = await self._id_for(plan.name)
            spec = replace(plan.spec, input=await objects.put_json(key, definition.input))
            if spec.options.place.kind == "pool":  # A pool's workers cannot read this checkout.
                shipped = await with_start_snapshot(
                    self._link, key, spec.options, definition.run_options
                )
                spec = replace(spec, options=shipped)
            if (code := spec.program.code) and definition.bundle:
                code = replace(code, bundle=await objects.put(key, definition.bundle))
                spec = replace(spec, program=replace(spec.program, code=code))
            cursor = 0 if is_new else await loops.last_cursor(self._link.store, key)
            define = DefineLoop(new_id(), replace(plan, name=plan.name or key, spec=spec))
            try:
                await self._link.command(loop_journal(key), define)
                break
            except NotFoundError:
                continue  # The loop was removed just now.
            except anyio.get_cancelled_exc_class():
                if is_new:
                    await self._withdraw(key)
                raise
        if plan.lease:
            task = asyncio.create_task(self._send_heartbeats(key, plan.lease))
            self._link.background_tasks.add(task)
            task.add_done_callback(self._link.background_tasks.discard)
        handle = LoopHandle(self._link, key, is_new=is_new, definition=define.id)
        handle.first_cursor = cursor
        if plan.each and (loop := await loops.read_loop(self._link.store, key)):
            handle.has_joined = loop.defined_by != define.id
        if handle.has_joined:
            self._link.notice(f"the loop {plan.name} is going; it polls now, with its own options")
        return handle

    async def _id_for(self, name: str) -> tuple[str, bool]:
        """The id that the name stands for, and whether no loop has it yet."""
        store = self._link.store
        if not name:
            return new_id(), True
        while True:
            holder, sequence = await loops.read_name(store, name)
            if holder is None and could_start_id(name):  # A loop with no name goes by its id.
                unnamed = await loops.read_loop(store, name)
                holder = name if unnamed and unnamed.plan.name == name else None
            loop = await loops.read_loop(store, holder) if holder else None
            if holder and (loop is None or loop.status != "removed"):
                return holder, loop is None
            await store.write(STATE, loops.name_key(name), key := new_id(), key, sequence)

    async def _withdraw(self, key: str) -> None:
        """The definition may still wait in INBOX, and must not start work that nobody expects."""
        cancel = LoopControl(new_id(), "cancel", "given up by its submitter")
        with anyio.move_on_after(WITHDRAW_SECONDS, shield=True):
            await inbox.post(self._link.store, Envelope(new_id(), loop_journal(key), cancel))

    async def _send_heartbeats(self, key: str, lease: float) -> None:
        store = self._link.store
        while True:
            await anyio.sleep(lease / 4)
            with suppress(AcpqError):
                await inbox.post(store, Envelope(new_id(), loop_journal(key), ClientHeartbeat()))
                if (loop := await loops.read_loop(store, key)) is None or loop.ended:
                    return


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Say which of several loops a mistake is in."""
    try:
        yield
    except FlowError as error:
        raise FlowError(f"in the loop {name!r}, {error}", error.frames) from None
    except UsageError as error:
        raise UsageError(f"in the loop {name!r}, {error}") from None


async def reserve_loop_id(loops: Loops, name: str) -> str:
    """The id that the loop of this name has, or will have once it is defined."""
    return (await loops._id_for(name))[0]


async def define_prepared(loops: Loops, definition: LoopDefinition) -> LoopHandle:
    return await loops._define_prepared(definition)
