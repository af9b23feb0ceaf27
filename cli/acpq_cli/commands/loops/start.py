"""`loop`: recurring work, in the foreground or left to the cluster."""

from typing import Annotated

import anyio

from acpq.client.client import Client
from acpq.client.loops.handle import LoopHandle
from acpq.client.loops.options import schedule_of
from acpq.config.settings import Format
from acpq.errors import AcpqError, DeadlineError
from acpq.util.text import counted
from acpq_cli.flags.common import OutputFlags, RunFlags, can_ask, text
from acpq_cli.flags.inputs import JsonInput
from acpq_cli.flags.loops import LoopFlags
from acpq_cli.flags.prompts import PromptSource
from acpq_cli.following.interrupts import on_interrupt
from acpq_cli.following.loops import LoopFollower
from acpq_cli.local.login import warn_of_reboot
from acpq_cli.parsing.parameters import Option
from acpq_cli.render.errors import INTERRUPTED
from acpq_cli.render.formats import chosen_format, show_json
from acpq_cli.render.loops import firings_text
from acpq_cli.render.streams import err, notice, out

Detach = Annotated[
    bool, Option("--detach", "--no-wait", help="Return at once; the cluster runs the loop.")
]
Name = Annotated[
    str | None,
    text("With --detach or --each, the loop's name. An existing loop is updated.", metavar="NAME"),
]
Quiet = Annotated[bool, Option("--quiet", help="Show the agent's replies only.")]


async def loop(
    source: PromptSource,
    loop_flags: LoopFlags,
    json_input: JsonInput,
    flags: RunFlags,
    output: OutputFlags,
    detach: Detach = False,
    name: Name = None,
    quiet: Quiet = False,
) -> int:
    """Run a prompt, flow or preset again and again. With a schedule, `loop` may be left out.

    Here --timeout and --budget are for the whole loop.

    Example: acpq --interval 5m -a claude --until DEPLOYED "check if the deploy succeeded"
    """
    chosen = chosen_format(output, flags.cwd)
    chosen = "quiet" if quiet and chosen == "text" else chosen
    schedule_of(vars(loop_flags))  # Check the schedule before reading stdin or starting a cluster.
    has_prompt = not (loop_flags.flow or loop_flags.preset) or source.words or source.file
    prompt = source.read(flags) if has_prompt else None
    more = {"input": json_input.read(None), "detach": detach, "name": name}
    options = loop_flags.options(flags, output, attended=not detach, **more)
    async with Client(on_notice=notice) as client:
        handle = await client.loop(prompt, **options)
        if detach:
            await _show_detached(handle, chosen)
            return 0
        follower = LoopFollower(client, handle, chosen, output.suppress_reads, can_ask())
        return await follow_loop(follower, handle)


async def _show_detached(handle: LoopHandle, chosen: Format) -> None:
    view = await handle.show()
    if chosen in ("json", "events"):
        show_json(view)
    elif chosen == "quiet":
        out.line(view.name)
    else:
        what = "Created" if handle.is_new else "Triggered" if handle.has_joined else "Updated"
        out.line(f"{what} loop {view.name}: {view.schedule}")
        if handle.is_new and view.ticks:
            out.line("Its first tick is now.")
        out.line(firings_text(view))
        err.line("Follow it with `acpq loops watch`, and end it with `acpq loops rm`.", "dim")
    if chosen != "quiet":
        warn_of_reboot()


async def follow_loop(follower: LoopFollower, handle: LoopHandle) -> int:
    """Follow a loop that was just submitted. Raises the error with which the loop ends."""
    following = anyio.CancelScope()

    async def cancel() -> None:
        follower.show_stopping("interrupted")
        if not await handle.leave("interrupted"):
            following.cancel()

    async with on_interrupt(cancel) as interrupted:
        with following:
            await follower.follow(handle.first_cursor, until_settled=True)
    if interrupted.is_set():
        return INTERRUPTED
    ended = await handle.show()
    if not ended.ended_at and follower.trouble:  # The loop goes on, and has no exit code.
        raise AcpqError(follower.trouble)
    if not ended.ended_at and (held := ended.items_held_back):
        raise AcpqError(f"{counted(ended.items_waiting, 'item')} cannot start yet: {held}")
    if ended.error:
        raise (DeadlineError if ended.exit_code == DeadlineError.exit_code else AcpqError)(
            ended.error
        )
    return 0
