"""`loop`: recurring work, in the foreground or left to the cluster."""

import signal
from typing import Annotated

import anyio
from anyio.abc import TaskStatus

from acpq.client.client import Client
from acpq.client.loops.handle import LoopHandle
from acpq.client.loops.options import schedule_of
from acpq.config.settings import Format
from acpq.errors import AcpqError, DeadlineError
from acpq_cli.flags.common import OutputFlags, RunFlags, can_ask, text
from acpq_cli.flags.inputs import JsonInput
from acpq_cli.flags.loops import LoopFlags
from acpq_cli.flags.prompts import PromptSource
from acpq_cli.following.loops import LoopFollower
from acpq_cli.local.login import warn_of_reboot
from acpq_cli.parsing.parameters import Option
from acpq_cli.render.errors import INTERRUPTED
from acpq_cli.render.formats import chosen_format, show_json
from acpq_cli.render.loops import firings_text
from acpq_cli.render.streams import err, notice, out

Detach = Annotated[bool, Option("--detach", "--no-wait", help="Leave the loop to the cluster.")]
Name = Annotated[str | None, text("With --detach. The same name updates it.", metavar="NAME")]
Quiet = Annotated[bool, Option("--quiet", help="Show the agent's replies only.")]


async def loop(
    source: PromptSource,
    own: LoopFlags,
    given: JsonInput,
    flags: RunFlags,
    output: OutputFlags,
    detach: Detach = False,
    name: Name = None,
    quiet: Quiet = False,
) -> int:
    """Run a prompt, flow or preset again and again. With a schedule, the verb may be left out.

    Here --timeout and --budget are for the whole loop.

    Example: acpq --interval 5m -a claude --until DEPLOYED "check if the deploy succeeded"
    """
    chosen = chosen_format(output, flags.cwd)
    chosen = "quiet" if quiet and chosen == "text" else chosen
    schedule_of(vars(own))  # Before a prompt is waited for, or a cluster started.
    has_prompt = not (own.flow or own.preset) or source.words or source.file
    prompt = source.read(flags) if has_prompt else None
    more = {"input": given.read(None), "detach": detach, "name": name}
    options = own.options(flags, output, attended=not detach, **more)
    async with Client(on_notice=notice) as client:
        handle = await client.loop(prompt, **options)
        if detach:
            await _announce(handle, chosen)
            return 0
        follower = LoopFollower(client, handle, chosen, output.suppress_reads, can_ask())
        return await _see_through(follower, handle)


async def _announce(handle: LoopHandle, chosen: Format) -> None:
    view = await handle.show()
    if chosen in ("json", "events"):
        show_json(view)
    elif chosen == "quiet":
        out.line(view.name)
    else:
        out.line(f"{'Created' if handle.is_new else 'Updated'} loop {view.name}: {view.schedule}")
        if handle.is_new and view.ticks:
            out.line("Its first tick is now.")
        out.line(firings_text(view))
        err.line("Follow it with `acpq loops watch`, and end it with `acpq loops rm`.", "dim")
    if chosen != "quiet":
        warn_of_reboot()


async def _see_through(follower: LoopFollower, handle: LoopHandle) -> int:
    is_interrupted = False

    async def watch_signals(*, task_status: TaskStatus[None]) -> None:
        nonlocal is_interrupted
        with anyio.open_signal_receiver(signal.SIGINT) as signals:
            task_status.started()
            async for _ in signals:
                if is_interrupted:
                    raise InterruptedError
                is_interrupted = True
                follower.tell_of_stop("interrupted")
                tasks.start_soon(handle.cancel, "interrupted")

    async with anyio.create_task_group() as tasks:
        await tasks.start(watch_signals)
        await follower.follow()
        tasks.cancel_scope.cancel()
    if is_interrupted:
        return INTERRUPTED
    ended = await handle.show()
    if ended.error:
        raise (DeadlineError if ended.exit_code == DeadlineError.exit_code else AcpqError)(
            ended.error
        )
    return 0
