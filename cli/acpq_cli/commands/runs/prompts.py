"""`exec` and `prompt`."""

from typing import Annotated

from acpq.client.client import Client
from acpq.client.runs.handle import RunHandle
from acpq.util.text import one_line
from acpq_cli.flags.common import OutputFlags, RunFlags, StartFlags, text
from acpq_cli.flags.prompts import PromptSource
from acpq_cli.following.runs import follow_run
from acpq_cli.parsing.parameters import Option
from acpq_cli.render.formats import chosen_format
from acpq_cli.render.streams import err

Fresh = Annotated[bool, Option("--fresh", help="Start a new agent process, and end it afterwards.")]
SessionName = Annotated[
    str | None, text("The name of the session.", "-s", "--session", metavar="NAME")
]


async def exec_(
    source: PromptSource,
    starting: StartFlags,
    flags: RunFlags,
    output: OutputFlags,
    fresh: Fresh = False,
) -> int:
    """Send one prompt, in a throwaway session.

    Example: acpq codex --approve-all exec "fix the failing test"
    """
    chosen, prompt = chosen_format(output, flags.cwd), source.read(flags)
    options = flags.options(output, attended=not starting.no_wait, key=starting.key, fresh=fresh)

    async def start(client: Client) -> RunHandle:
        return await client.exec(prompt, name=starting.name, **options)

    return await follow_run(start, chosen, output, no_wait=starting.no_wait)


async def prompt(
    source: PromptSource,
    starting: StartFlags,
    flags: RunFlags,
    output: OutputFlags,
    session: SessionName = None,
) -> int:
    """Send a prompt to a saved session. The word `prompt` may be left out.

    Example: acpq codex -s docs "and now the changelog"
    """
    chosen, prompt = chosen_format(output, flags.cwd), source.read(flags)
    options = flags.options(output, attended=not starting.no_wait, key=starting.key)

    async def start(client: Client) -> RunHandle:
        saved = await client.sessions.get(session, agent=options.get("agent"), **flags.where())
        if chosen == "text":
            title = saved.id if saved.name is None else f"{one_line(saved.name)} ({saved.id})"
            err.line(f"[session] {title} · {saved.cwd}", "dim")
        return await saved.prompt(prompt, name=starting.name, **options)

    return await follow_run(start, chosen, output, no_wait=starting.no_wait)
