"""`guide`, `emit`, `control` and `task`: a person's hand in a role loop."""

from typing import Annotated

from acpq.client.presets.handle import PresetRun
from acpq.errors import NotFoundError, UsageError
from acpq.presets.engine.texts import tasks_text
from acpq.wire.presets import EditTask, TaskPriority
from acpq_cli.context import CommandContext
from acpq_cli.flags.common import text
from acpq_cli.parsing.parameters import Argument, Option
from acpq_cli.render.preset_runs import show_preset_run

WhichRun = Annotated[
    str | None, text("A run's id. [the one in progress here, or the latest]", "--run", metavar="ID")
]
RunId = Annotated[str, Argument(metavar="ID", help="A run's id, or the start of it.")]
TaskId = Annotated[str, Argument(metavar="TASK", help="Such as task-1.")]
Words = Annotated[list[str], Argument(metavar="TEXT...")]
Reason = Annotated[list[str] | None, Argument(metavar="[REASON]...")]


async def chosen_run(context: CommandContext, run: str | None) -> PresetRun:
    client = await context.connect()
    if run is None:
        return await client.presets.current(context.cwd)
    return await client.presets.get(await client.run(run))


async def guide(context: CommandContext, words: Words, run: WhichRun = None) -> None:
    """Put a message into a role loop's next prompt.

    Example: acpq guide "leave the database schema alone"
    """
    await (loop := await chosen_run(context, run)).guide(" ".join(words))
    _confirm(context, loop, "queued guidance")


async def emit(
    context: CommandContext,
    topic: Annotated[str, Argument(metavar="EVENT")],
    words: Annotated[list[str] | None, Argument(metavar="[SUMMARY]...")] = None,
    run: WhichRun = None,
) -> None:
    """Emit an event in a role loop, which routes on it after the turn under way.

    Example: acpq emit review.rejected "the form has no labels"
    """
    await (loop := await chosen_run(context, run)).emit(topic, " ".join(words or ()))
    _confirm(context, loop, f"emitted {topic}")


async def show(context: CommandContext, run: RunId) -> None:
    """Show where a role loop stands, and what waits for it or for you.

    Example: acpq control show k3f9
    """
    await show_preset_run(context, await chosen_run(context, run))


async def capabilities(context: CommandContext, run: RunId) -> None:
    """Say which controls a role loop takes now.

    Example: acpq control capabilities k3f9
    """
    loop = await chosen_run(context, run)
    view, asked = await loop.show(), await (await context.connect()).approvals.list(loop.run_id)
    able = {"guide": not view.ok, "interrupt": view.role is not None, "respond": bool(asked)}
    lines = [f"{name}: {'yes' if can else 'no'}" for name, can in able.items()]
    context.show({"runId": loop.run_id, **able}, "\n".join(lines), filter(able.get, able))


async def interrupt(
    context: CommandContext,
    run: RunId,
    why: Annotated[str | None, text("For the next prompt.", "-m", "--message", "--reason")] = None,
) -> None:
    """End the turn under way. The loop goes on; `acpq runs cancel` would end that too.

    Example: acpq control interrupt k3f9 -m "that test suite takes an hour"
    """
    loop = await chosen_run(context, run)
    if (view := await loop.show()).is_final:
        raise UsageError(f"the run {loop.run_id} has ended ({view.status}); see `acpq loops`")
    await (loop.guide(why, interrupt=True) if why else loop.interrupt())
    _confirm(context, loop, "interrupted the turn")


async def guide_now(
    context: CommandContext,
    run: RunId,
    words: Words,
    no_interrupt: Annotated[bool, Option("--no-interrupt", help="Let the turn finish.")] = False,
) -> None:
    """End the turn under way, and put a message into the next prompt.

    Example: acpq control guide k3f9 "use the existing parser"
    """
    await (loop := await chosen_run(context, run)).guide(
        " ".join(words), interrupt=not no_interrupt
    )
    _confirm(
        context, loop, "queued guidance" + ("" if no_interrupt else " and interrupted the turn")
    )


async def respond(
    context: CommandContext,
    run: RunId,
    question: Annotated[str, Argument(metavar="QUESTION", help="Its id, from `control show`.")],
    words: Words,
) -> None:
    """Answer a role's question.

    Example: acpq control respond k3f9 k3f9-4 "use Postgres"
    """
    loop, approvals = await chosen_run(context, run), (await context.connect()).approvals
    asked = [a for a in await approvals.list(loop.run_id) if a.id.startswith(question)]
    if not asked:
        raise NotFoundError(f"nothing waits under {question!r}; see `acpq control show {run}`")
    await approvals.answer(asked[0], " ".join(words))
    _confirm(context, loop, f"answered {asked[0].id}")


async def list_tasks(context: CommandContext, run: WhichRun = None) -> None:
    """List a role loop's tasks, as of its last finished turn.

    Example: acpq task list
    """
    tasks = (await (await chosen_run(context, run)).current_state()).state.tasks
    shown = [{field: getattr(task, field) for field in task.__struct_fields__} for task in tasks]
    context.show(shown, tasks_text(tasks) or "No tasks.", [task.id for task in tasks])


async def add_task(
    context: CommandContext,
    words: Words,
    priority: Annotated[TaskPriority, Option("-p", "--priority")] = "normal",
    soft: Annotated[bool, Option("--soft", help="It does not hold up completion.")] = False,
    run: WhichRun = None,
) -> None:
    """Add a task, which the loop must close before it can complete.

    Example: acpq task add -p high "handle an empty password"
    """
    loop = await chosen_run(context, run)
    task = await loop.add_task(" ".join(words), priority, soft=soft)
    context.show({"runId": loop.run_id, "id": task.id}, task.id)


async def complete_task(context: CommandContext, task: TaskId, run: WhichRun = None) -> None:
    """Mark a task as done.

    Example: acpq task complete task-2
    """
    await _edit(context, run, EditTask("complete", task))


async def update_task(
    context: CommandContext, task: TaskId, words: Words, run: WhichRun = None
) -> None:
    """Reword a task.

    Example: acpq task update task-2 "handle a blank password too"
    """
    await _edit(context, run, EditTask("update", task, " ".join(words)))


async def remove_task(
    context: CommandContext, task: TaskId, reason: Reason = None, run: WhichRun = None
) -> None:
    """Remove a task. The next prompt has the reason, if you give one.

    Example: acpq task remove task-2 out of scope
    """
    loop = await _edit(context, run, EditTask("remove", task))
    if reason:
        await loop.guide(f"I removed {task}: {' '.join(reason)}")


async def _edit(context: CommandContext, run: str | None, edit: EditTask) -> PresetRun:
    await (loop := await chosen_run(context, run)).edit_task(edit)
    _confirm(context, loop, f"{edit.action}d {edit.id}")
    return loop


def _confirm(context: CommandContext, loop: PresetRun, result: str) -> None:
    said = f"{result} in run {loop.run_id}"
    context.show({"runId": loop.run_id, "result": result}, said, [loop.run_id])
