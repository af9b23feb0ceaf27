"""`guide`, `emit`, `control` and `task`: steering a role loop while it runs."""

from typing import Annotated

from msgspec.structs import asdict

from acpq.client.presets.handle import PresetRun
from acpq.errors import NotFoundError, UsageError
from acpq.presets.engine.texts import tasks_text
from acpq.wire.presets import EditTask, TaskPriority
from acpq_cli.context import CommandContext
from acpq_cli.flags.common import text
from acpq_cli.flags.selection import RunId, StatusListFlags
from acpq_cli.parsing.parameters import Argument, Option
from acpq_cli.render.preset_runs import show_preset_run

RunIdOption = Annotated[
    str | None, text("A run's id. [the run in progress here, or the latest]", "--run", metavar="ID")
]
TaskId = Annotated[str, Argument(metavar="TASK", help="Such as task-1.")]
Words = Annotated[list[str], Argument(metavar="TEXT...")]
Reason = Annotated[list[str] | None, Argument(metavar="[REASON]...")]


async def chosen_run(context: CommandContext, run: str | None) -> PresetRun:
    """The role loop with this id, or else the current role loop of the directory."""
    client = await context.connect()
    if run is None:
        return await client.presets.current(context.cwd)
    return await client.presets.get(await client.run(run))


async def guide(context: CommandContext, words: Words, run: RunIdOption = None) -> None:
    """Put a message into a role loop's next prompt.

    Example: acpq guide "leave the database schema alone"
    """
    await (loop := await chosen_run(context, run)).guide(" ".join(words))
    _confirm(context, loop, "queued guidance")


async def emit(
    context: CommandContext,
    topic: Annotated[str, Argument(metavar="EVENT")],
    words: Annotated[list[str] | None, Argument(metavar="[SUMMARY]...")] = None,
    run: RunIdOption = None,
) -> None:
    """Emit an event in a role loop, which routes on it after the turn under way.

    Example: acpq emit review.rejected "the form has no labels"
    """
    await (loop := await chosen_run(context, run)).emit(topic, " ".join(words or ()))
    _confirm(context, loop, f"emitted {topic}")


async def show(context: CommandContext, run: RunId) -> None:
    """Show a role loop's state, with its pending guidance and open questions.

    Example: acpq control show k3f9
    """
    await show_preset_run(context, await chosen_run(context, run))


async def capabilities(context: CommandContext, run: RunId) -> None:
    """Show which controls a role loop accepts now.

    Example: acpq control capabilities k3f9
    """
    loop = await chosen_run(context, run)
    view, asked = await loop.show(), await (await context.connect()).approvals.list(loop.run_id)
    accepts = {"guide": not view.ok, "interrupt": view.role is not None, "respond": bool(asked)}
    lines = [f"{name}: {'yes' if can else 'no'}" for name, can in accepts.items()]
    context.show({"runId": loop.run_id, **accepts}, "\n".join(lines), filter(accepts.get, accepts))


async def interrupt(
    context: CommandContext,
    run: RunId,
    why: Annotated[
        str | None, text("A message for the next prompt.", "-m", "--message", "--reason")
    ] = None,
) -> None:
    """End the turn under way. The loop goes on; `acpq runs cancel` ends the whole loop.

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
    loop = await chosen_run(context, run)
    await loop.guide(" ".join(words), interrupt=not no_interrupt)
    result = "queued guidance" if no_interrupt else "queued guidance and interrupted the turn"
    _confirm(context, loop, result)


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


async def list_tasks(
    context: CommandContext, filters: StatusListFlags, run: RunIdOption = None
) -> None:
    """List a role loop's tasks, as of its last finished turn.

    Example: acpq task list
    """
    statuses = filters.statuses(("open", "done"))
    tasks = (await (await chosen_run(context, run)).current_state()).state.tasks
    wanted = (task for task in tasks if ("done" if task.done else "open") in statuses)
    tasks = filters.select(wanted, lambda task: task.text)
    message = tasks_text(tasks) or filters.empty_message("No tasks.")
    context.show([asdict(task) for task in tasks], message, [task.id for task in tasks])


async def add_task(
    context: CommandContext,
    words: Words,
    priority: Annotated[
        TaskPriority, Option("-p", "--priority", help="The task's priority.")
    ] = "normal",
    soft: Annotated[
        bool, Option("--soft", help="The loop may complete with this task open.")
    ] = False,
    run: RunIdOption = None,
) -> None:
    """Add a task, which the loop must close before it can complete.

    Example: acpq task add -p high "handle an empty password"
    """
    loop = await chosen_run(context, run)
    task = await loop.add_task(" ".join(words), priority, soft=soft)
    context.show({"runId": loop.run_id, "id": task.id}, task.id)


async def complete_task(context: CommandContext, task: TaskId, run: RunIdOption = None) -> None:
    """Mark a task as done.

    Example: acpq task complete task-2
    """
    await _edit(context, run, EditTask("complete", task))


async def update_task(
    context: CommandContext, task: TaskId, words: Words, run: RunIdOption = None
) -> None:
    """Reword a task.

    Example: acpq task update task-2 "handle a blank password too"
    """
    await _edit(context, run, EditTask("update", task, " ".join(words)))


async def remove_task(
    context: CommandContext, task: TaskId, reason: Reason = None, run: RunIdOption = None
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
    message = f"{result} in run {loop.run_id}"
    context.show({"runId": loop.run_id, "result": result}, message, [loop.run_id])
