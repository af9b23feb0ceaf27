"""`runs continue`: asking a finished run's agent for one more turn."""

import os
from typing import Annotated

from acpq.client.client import Client
from acpq.client.runs.handle import RunHandle
from acpq_cli.commands.runs.manage import CurrentEnv, NoWait
from acpq_cli.flags.common import OutputFlags, RunFlags, RunName, text
from acpq_cli.flags.prompts import PromptSource
from acpq_cli.flags.selection import RunId
from acpq_cli.following.runs import follow_run
from acpq_cli.render.formats import chosen_format


async def continue_(
    run_id: RunId,
    source: PromptSource,
    flags: RunFlags,
    output: OutputFlags,
    item: Annotated[str | None, text("Continue this branch of a fork.", metavar="KEY")] = None,
    name: RunName = None,
    current_env: CurrentEnv = False,
    no_wait: NoWait = False,
) -> int:
    """Take one more turn in a finished run's conversation and worktree, as a new run.

    Flags override the earlier run's options. Example: acpq runs continue k3f9 "add a test too"
    """
    chosen, prompt = chosen_format(output), source.read(flags)
    options = flags.options(output, attended=not no_wait)
    if current_env:
        options["env"] = os.environ

    async def start(client: Client) -> RunHandle:
        return await client.continue_run(run_id, prompt, item=item, name=name, **options)

    return await follow_run(start, chosen, output, no_wait=no_wait)
