"""Seeing a run through at the terminal: its events, its questions, Ctrl-C and the exit code."""

import signal
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass

import anyio
import msgspec
from anyio.abc import TaskStatus

from acpq.client.client import Client
from acpq.client.runs.handle import RunHandle
from acpq.config.settings import Format
from acpq.history.views import Approval, RunSummary
from acpq.util.text import one_line
from acpq.wire.events import Event
from acpq_cli.flags.common import OutputFlags, can_ask
from acpq_cli.render.choice import view_for
from acpq_cli.render.errors import INTERRUPTED, show_failure
from acpq_cli.render.formats import show_json
from acpq_cli.render.streams import err, notice, out
from acpq_cli.render.view import RunRenderer


@dataclass
class Follower:
    client: Client
    view: RunRenderer
    # With nobody to ask at a checkpoint, whether to stay or to return with `waiting`.
    stays: bool = False
    asks: bool = False

    async def follow(self, handle: RunHandle, after: int = 0) -> RunSummary:
        with self.view.showing():
            async with aclosing(handle.batches(after)) as batches:
                async for batch in batches:
                    for event in batch:
                        self.view.show(event)
                    out.flush()
                    err.flush()
                    for event in batch:
                        if await self._must_leave(handle, event):
                            return await handle.summary()
        return await handle.summary()

    async def _must_leave(self, handle: RunHandle, event: Event) -> bool:
        if event.type in ("permission_asked", "checkpoint"):
            await self.raise_question(event)
        elif event.type == "run_waiting" and not self.stays:
            return (await handle.summary()).status == "waiting"
        return False

    async def raise_question(self, event: Event, asker: str | None = None) -> None:
        # When a run is replayed, most of its questions have long been answered.
        for approval in await self.client.approvals.list(event.run_id):
            if approval.id == event.data["approval"]:
                await self._put(approval, asker)

    async def _put(self, approval: Approval, asker: str | None) -> None:
        from acpq_cli.following.asking import ask, summary_text

        with self.view.paused():
            if asker:
                err.line(f"{asker} asks, in the run {approval.run_id}:", "bold")
            if self.asks and await ask(self.client, approval):
                return
            self.asks = False
            summary = one_line(summary_text(approval))
            if approval.kind == "permission":
                heading = one_line(summary_text(approval).partition("\n")[0])
                notice(f"{heading} waits for `acpq approvals show|allow|deny {approval.id}`")
                return
            # The choices stay out of the command: pasted, `a|b` would answer with a.
            choices = f" ({' / '.join(approval.choices)})" if approval.choices else ""
            notice(f"the run asks: {summary}")
            notice(f"answer with `acpq approvals answer {approval.id} VALUE`{choices}")


async def see_through(
    start: Callable[[Client], Awaitable[RunHandle]],
    chosen: Format,
    output: OutputFlags,
    *,
    no_wait: bool = False,
    stays: bool = False,
) -> int:
    """Start a run and follow it. Ctrl-C cancels it, and a second one leaves at once."""
    async with Client(on_notice=notice) as client:
        # Until there is a handle, Ctrl-C withdraws the submission.
        handle = await start(client)
        if no_wait:
            return await announce(handle, chosen)
        interrupts = Interrupts(handle)
        async with anyio.create_task_group() as tasks:
            await tasks.start(interrupts.watch)
            # This also builds, while the agent works, the decoders that the run's end needs.
            view = view_for((await handle.summary()).kind, chosen, output.suppress_reads)
            run = await Follower(client, view, stays, can_ask()).follow(handle)
            tasks.cancel_scope.cancel()
        code = await conclude(view, handle, run)
        return INTERRUPTED if interrupts.has_come else code


async def conclude(view: RunRenderer, handle: RunHandle, run: RunSummary) -> int:
    await view.conclude(handle, run)
    out.flush()
    if run.has_changes:
        from acpq_cli.render.worktrees import show_unapplied

        show_unapplied(run.run_id, (await handle.show(steps=False)).worktrees)
    if run.is_final and not run.ok:
        show_failure(run)
    return run.exit_code


async def announce(handle: RunHandle, chosen: Format) -> int:
    if chosen in ("json", "events"):
        run = await handle.show()
        # acpx's scripts look for these.
        queued = {
            "action": "prompt_queued",
            "requestId": run.run_id,
            "acpxRecordId": run.session_id,
        }
        show_json(msgspec.to_builtins(run) | (queued if run.session_id else {}))
    else:
        out.line(handle.run_id)
        if chosen == "text":
            err.line(f"Accepted. Follow it with: acpq runs watch {handle.run_id}", "dim")
    return 0


class Interrupts:
    def __init__(self, *handles: RunHandle) -> None:
        self.has_come = False
        self._handles = handles

    async def watch(self, *, task_status: TaskStatus[None]) -> None:
        with anyio.open_signal_receiver(signal.SIGINT) as signals:
            task_status.started()
            async with anyio.create_task_group() as tasks:
                async for _ in signals:
                    if self.has_come:
                        raise InterruptedError
                    self.has_come = True
                    ours = [handle for handle in self._handles if not handle.was_found_by_key]
                    if not ours:
                        ids = ", ".join(handle.run_id for handle in self._handles)
                        notice(f"{ids} goes on, as another command started it; see `acpq runs`")
                        raise InterruptedError
                    runs = "runs" if len(ours) > 1 else "run"
                    notice(f"cancelling the {runs}; Ctrl-C again leaves at once")
                    for handle in ours:
                        tasks.start_soon(handle.cancel, "the run was interrupted")
