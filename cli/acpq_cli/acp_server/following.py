"""Following a run or a loop in the editor: its events, its questions, and cancelling it."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial

import anyio

from acpq.acp.frames import Json
from acpq.acp.peer import INTERNAL_ERROR, RpcError
from acpq.client.loops.handle import LoopHandle
from acpq.client.runs.handle import RunHandle
from acpq.errors import AcpqError, BrokerError, NotFoundError
from acpq.wire.loop_events import TickStartedEvent
from acpq.wire.run_events import RunFinishedEvent
from acpq_cli.acp_server.narration import narrator_for
from acpq_cli.acp_server.questions import Questions
from acpq_cli.acp_server.session_tasks import CANCELLED, END_TURN, SessionTask
from acpq_cli.acp_server.views import BY_EDITOR, TurnNarrator
from acpq_cli.main import first_of
from acpq_cli.render.loops import event_line, firings_text


async def follow_run(
    task: SessionTask,
    handle: RunHandle,
    view: TurnNarrator,
    *,
    is_ours: bool = True,
    at_load: bool = False,
) -> Json:
    """With `at_load`, the waiting request is answered once the run's past events are shown."""
    task.subject = handle.run_id
    try:
        async with (
            (await task.connect()).notifications.following(handle.run_id) as saw_end,
            task.stopped_by(partial(handle.cancel, BY_EDITOR) if is_ours else None),
        ):
            try:
                response = await _show_run(task, handle, view, at_load)
            except RpcError:  # This is how the editor is shown that the run has failed.
                saw_end()
                raise
            saw_end()
    except ExceptionGroup as raised:
        if isinstance(error := first_of(raised), BrokerError):
            advice = f"the run may still be going: `acpq runs watch {handle.run_id}`"
            raise AcpqError(f"{error}; {advice}") from None
        raise error from None
    return response


async def follow_loop(
    task: SessionTask,
    handle: LoopHandle,
    after: int = 0,
    *,
    is_ours: bool = True,
    at_load: bool = False,
) -> Json:
    task.subject, chat = handle.loop_id, task.chat
    loop = await handle.show()
    if not loop.ended_at:
        chat.say(f"Loop {loop.name}, {loop.schedule}. {firings_text(loop)}")
        if at_load:
            task.release()
    stop: Callable[[], Awaitable[object]] = partial(handle.cancel, BY_EDITOR)
    if not after or not loop.ended_at:
        async with task.stopped_by(stop if is_ours else None):
            going = [t.run_id for t in loop.under_way if t.run_id and t.outcome != "checking"]
            await _show_ticks(task, handle, after, going if after else [])
    loop = await handle.show()
    chat.say(f"The loop {loop.name} has ended: {loop.error or loop.message}")
    if loop.error and not task.cancelled.is_set():
        raise RpcError(INTERNAL_ERROR, loop.error, {"exitCode": loop.exit_code})
    return CANCELLED if task.cancelled.is_set() else END_TURN


async def _show_ticks(task: SessionTask, handle: LoopHandle, after: int, going: list[str]) -> None:
    async def show(run_id: str) -> None:
        # The loop's events report how each run ended, and a run may have been cleaned already.
        with suppress(NotFoundError, RpcError):
            run = await handle.run(run_id)
            await _show_run(task, run, narrator_for(task.chat, await run.summary()), False)

    for run_id in going:
        await show(run_id)
    async with aclosing(handle.events(after)) as events:
        async for event in events:
            if line := event_line(event):
                (task.chat.warn if line[1] else task.chat.say)(line[0])
            if isinstance(body := event.body, TickStartedEvent) and body.run_id not in going:
                await show(body.run_id)


async def _show_run(
    task: SessionTask, handle: RunHandle, view: TurnNarrator, at_load: bool
) -> Json:
    client, cursor, has_ended = await task.connect(), 0, False
    async with anyio.create_task_group() as tasks:
        questions = Questions(task, client, handle.run_id, view, tasks)
        for is_live in (False, True) if at_load else (True,):
            async with aclosing(handle.batches(cursor, follow=is_live)) as batches:
                async for batch in batches:
                    for event in batch:
                        view.show(event)
                        questions.see(event)
                    cursor = batch[-1].cursor
                    has_ended = isinstance(batch[-1].body, RunFinishedEvent)
                    await questions.put_new()
                    await task.chat.editor.writer.keep_up()
            if has_ended:
                break
            task.release()
        tasks.cancel_scope.cancel()
    return await view.conclude(handle, await handle.summary())
