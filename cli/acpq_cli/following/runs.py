"""Following a run at the terminal: its events, its questions, Ctrl-C and the exit code."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

import msgspec

from acpq.client.client import Client, reader_of
from acpq.client.runs.handle import RunHandle
from acpq.config.settings import Format
from acpq.history.journal import existing_head
from acpq.history.views import Approval, RunSummary
from acpq.util.text import one_line
from acpq.wire.events import Event
from acpq.wire.run_events import QuestionEvent, RunWaitingEvent
from acpq_cli.flags.common import OutputFlags, can_ask
from acpq_cli.following.interrupts import cancel_runs, on_interrupt
from acpq_cli.following.presence import watched_by_person
from acpq_cli.render.choice import view_for
from acpq_cli.render.errors import INTERRUPTED, show_failure
from acpq_cli.render.formats import show_json
from acpq_cli.render.streams import err, notice, out
from acpq_cli.render.view import RunRenderer


@dataclass(repr=False, eq=False)
class RunFollower:
    client: Client
    view: RunRenderer
    # If nobody can be asked at a checkpoint: keep following, rather than return as `waiting`.
    keep_waiting: bool = False
    can_ask: bool = False

    async def follow(self, handle: RunHandle, after: int = 0) -> RunSummary:
        async with watched_by_person(self.client, handle.run_id) as saw_end:
            if (run := await self._show_events(handle, after)).is_final:
                saw_end()
        return run

    async def _show_events(self, handle: RunHandle, after: int) -> RunSummary:
        with self.view.showing():
            async with aclosing(handle.batches(after)) as batches:
                async for batch in batches:
                    for event in batch:
                        self.view.show(event)
                    out.flush()
                    err.flush()
                    for event in batch:
                        if not event.is_update and await self._should_stop(handle, event):
                            return await handle.summary()
        return await handle.summary()

    async def _should_stop(self, handle: RunHandle, event: Event) -> bool:
        if isinstance(body := event.body, QuestionEvent):
            await self.show_question(event)
        elif isinstance(body, RunWaitingEvent) and not self.keep_waiting:
            run = await handle.summary()
            return run.status == "waiting" and all(hold.approval for hold in run.holds)
        return False

    async def show_question(self, event: Event, asker: str | None = None) -> None:
        # When a run is replayed, most of its questions have long been answered.
        asked = QuestionEvent.from_data(event.data)
        for approval in await self.client.approvals.list(event.run_id):
            if approval.id == asked.approval:
                await self._ask(approval, asker)

    async def _ask(self, approval: Approval, asker: str | None) -> None:
        from acpq_cli.following.asking import ask, summary_text

        with self.view.paused():
            if asker:
                err.line(f"{asker} asks, in the run {approval.run_id}:", "bold")
            if self.can_ask and await ask(self.client, approval):
                return
            self.can_ask = False
            summary = one_line(summary_text(approval))
            if approval.kind == "permission":
                heading = one_line(summary_text(approval).partition("\n")[0])
                notice(f"{heading} waits for `acpq approvals show|allow|deny {approval.id}`")
                return
            if approval.kind == "login":
                notice(f"waiting: {summary_text(approval)}")
                notice(f"then go on with `acpq approvals allow {approval.id}`")
                return
            # The choices stand outside the command, since a shell would read `a|b` as a pipe.
            choices = f" ({' / '.join(approval.choices)})" if approval.choices else ""
            notice(f"the run asks: {summary}")
            notice(f"answer with `acpq approvals answer {approval.id} VALUE`{choices}")


async def follow_run(
    start: Callable[[Client], Awaitable[RunHandle]],
    chosen: Format,
    output: OutputFlags,
    *,
    no_wait: bool = False,
    keep_waiting: bool = False,
) -> int:
    """Start a run and follow it. Ctrl-C cancels it, and a second Ctrl-C leaves at once."""
    async with Client(on_notice=notice) as client:
        # Until `start` returns, Ctrl-C withdraws the submission.
        handle = await start(client)
        if no_wait:
            return await _show_accepted(handle, chosen)
        async with on_interrupt(partial(cancel_runs, handle)) as interrupted:
            head, _ = await existing_head(reader_of(client).store, handle.run_id)
            view = view_for(head.kind, chosen, output.suppress_reads)
            run = await RunFollower(client, view, keep_waiting, can_ask()).follow(handle)
        code = await conclude(view, handle, run)
        return INTERRUPTED if interrupted.is_set() else code


async def conclude(view: RunRenderer, handle: RunHandle, run: RunSummary) -> int:
    """Show how the run ended, and return its exit code."""
    await view.conclude(handle, run)
    out.flush()
    if run.has_changes:
        from acpq_cli.render.worktrees import show_unapplied

        show_unapplied(run.run_id, (await handle.show(steps=False)).worktrees)
    if run.is_final and not run.ok:
        show_failure(run)
    return run.exit_code


async def _show_accepted(handle: RunHandle, chosen: Format) -> int:
    if chosen in ("json", "events"):
        run = await handle.show()
        # Scripts written for acpx read these fields.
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
