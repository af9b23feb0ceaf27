"""`compare`: the same prompt on several agents."""

import sys
from functools import partial
from typing import Annotated

import anyio

from acpq.client.client import Client
from acpq.client.runs.handle import RunHandle
from acpq.cluster.address import configured_address
from acpq.config.agents import agent_names
from acpq.config.home import Home
from acpq.config.settings import load_settings
from acpq.errors import UsageError, suggest
from acpq.wire.run_events import NoticeEvent, PermissionAskedEvent, StepFinishedEvent
from acpq_cli.flags.common import OutputFlags, RunFlags, StartFlags, can_ask, text
from acpq_cli.flags.prompts import PromptSource
from acpq_cli.following.interrupts import cancel_runs, on_interrupt
from acpq_cli.following.presence import watched_by_person
from acpq_cli.following.runs import RunFollower
from acpq_cli.parsing.parameters import Argument
from acpq_cli.render.comparison import exit_code, row_of, show_rows
from acpq_cli.render.errors import INTERRUPTED
from acpq_cli.render.formats import chosen_format, elapsed, show_json
from acpq_cli.render.streams import err, notice, out
from acpq_cli.render.view import RunRenderer

Words = Annotated[
    list[str],
    Argument(metavar="AGENT... TEXT", help="Agents by name or command line, then the prompt."),
]
PromptFile = Annotated[
    str | None,
    text(
        "Read the prompt from a file; - is stdin.", "-f", "--file", "--prompt-file", metavar="FILE"
    ),
]


async def compare(
    words: Words,
    starting: StartFlags,
    flags: RunFlags,
    output: OutputFlags,
    file: PromptFile = None,
) -> int:
    """Give several agents the same prompt at once, each in a worktree of its own.

    Each gets an equal share of --budget.

    Example: acpq compare codex claude opencode --approve-all "fix the failing test"
    """
    chosen = chosen_format(output, flags.cwd)
    agents, prompt_words = _split(words, has_file=file is not None)
    _check_names(agents, flags)
    prompt = PromptSource(prompt_words, file).read(flags)
    options = flags.options(output, attended=not starting.no_wait, key=starting.key)
    async with Client(on_notice=notice) as client:
        handles = await client.compare(agents, prompt, name=starting.name, **options)
        pairs = list(zip(agents, handles, strict=True))
        if starting.no_wait:
            if chosen in ("json", "events"):
                show_json([await handle.show() for handle in handles])
            else:
                out.verbatim("".join(f"{handle.run_id}\n" for handle in handles))
            return 0
        follower, lock = RunFollower(client, RunRenderer(), can_ask=can_ask()), anyio.Lock()
        async with (
            on_interrupt(partial(cancel_runs, *handles)) as interrupted,
            anyio.create_task_group() as tasks,
        ):
            for agent, handle in pairs:
                tasks.start_soon(_wait, agent, handle, follower, lock, chosen == "text")
        rows = [row_of(agent, await handle.show()) for agent, handle in pairs]
    show_rows(rows, chosen)
    return INTERRUPTED if interrupted.is_set() else exit_code(rows)


async def _wait(
    agent: str,
    handle: RunHandle,
    follower: RunFollower,
    output_lock: anyio.Lock,
    shows_progress: bool,
) -> None:
    """Follow one agent's run. The lock keeps other runs' lines out of an open question."""
    if shows_progress:
        err.line(f"{agent}: acpq runs watch {handle.run_id}", "dim")
    async with watched_by_person(follower.client, handle.run_id) as saw_end:
        async for event in handle.events():
            if isinstance(body := event.body, PermissionAskedEvent):
                async with output_lock:
                    await follower.show_question(event, agent)
            elif isinstance(body, NoticeEvent) or (
                isinstance(body, StepFinishedEvent) and body.outcome == "lost"
            ):
                async with output_lock:
                    follower.view.show(event)
        saw_end()
    if shows_progress:
        run = await handle.summary()
        async with output_lock:
            err.line(f"{agent}: {run.status} after {elapsed(run.created_at, run.ended_at)}", "dim")


def _split(words: list[str], *, has_file: bool) -> tuple[list[str], list[str]]:
    """The prompt is in a file, or all that follows `--`, or else the last word."""
    # The parser has dropped the `--`.
    after = len(sys.argv) - 1 - sys.argv.index("--") if "--" in sys.argv else 0
    if (count := len(words) - (after or (0 if has_file else 1))) < 1:
        raise UsageError('compare needs agents and a prompt; write compare codex claude "TEXT"')
    return words[:count], words[count:]


def _check_names(agents: list[str], flags: RunFlags) -> None:
    if configured_address():
        return  # On a real cluster, only the workers know which agents exist.
    loaded = load_settings(Home.current(), flags.file(".").resolve())
    known = agent_names(loaded.settings.agents)
    for agent in agents:
        loaded.refuse_untrusted(agent)
        if len(agent.split()) < 2 and "/" not in agent and agent.lower() not in known:
            advice = suggest(agent.lower(), known)
            advice = (
                advice if advice.startswith("did") else "see `acpq agents`, or quote the prompt"
            )
            raise UsageError(f"there is no agent {agent!r}; {advice}")
