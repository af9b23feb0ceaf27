"""`cancel`, `status`, `set` and `set-mode`: acting on the session of this directory."""

from typing import Annotated

from acpq.client.client import Client
from acpq.client.places import directory_of
from acpq.client.sessions.handle import Session
from acpq.config.home import Home
from acpq.config.settings import load_settings
from acpq.errors import NotFoundError, UsageError
from acpq_cli.commands.cluster.status import warn_if_stalled
from acpq_cli.flags.common import OutputFlags, RunFlags, ScopeFlags
from acpq_cli.flags.sessions import Name, SessionLookupFlags, opened
from acpq_cli.parsing.parameters import Argument
from acpq_cli.render.conditions import show_findings
from acpq_cli.render.formats import chosen_format
from acpq_cli.render.sessions import action, show_outcome, show_status
from acpq_cli.render.streams import err, notice


async def cancel(flags: SessionLookupFlags, output: OutputFlags, name: Name = None) -> None:
    """Cancel the session's running turn. Queued turns go ahead; `runs cancel ID` cancels one.

    Example: acpq codex cancel -s docs
    """
    chosen = chosen_format(output, flags.cwd)
    async with Client(on_notice=notice) as client:
        session = await _find_session(client, name, flags)
        run = await session.cancel() if session else None
    fields = {
        "action": "cancel_result",
        "acpxRecordId": session.id if session else "unknown",
        "cancelled": run is not None,
        "runId": run.run_id if run else None,
    }
    show_outcome(chosen, fields, "cancel requested" if run else "nothing to cancel")


async def status(flags: SessionLookupFlags, output: OutputFlags, name: Name = None) -> None:
    """Show whether the session's agent runs, what is queued, and what it has cost.

    Example: acpq codex status --format json
    """
    chosen = chosen_format(output, flags.cwd)
    async with Client(on_notice=notice) as client:
        session = await _find_session(client, name, flags)
        summary = await session.summary() if session else None
        if chosen == "text":
            await warn_if_stalled(client)
            if summary and summary.running:
                turn = await client.run(summary.running)
                show_findings((await turn.summary()).condition.findings, err)
    settings = load_settings(Home.current(), directory_of(flags.file("."))).settings
    show_status(summary, flags.chosen_agent() or settings.default_agent, chosen)


async def set_mode(
    mode: Annotated[str, Argument(metavar="MODE", help="One of the agent's modes.")],
    flags: RunFlags,
    output: OutputFlags,
    name: Name = None,
) -> None:
    """Set the session's mode, after the turns that are queued. The session keeps it.

    Example: acpq claude set-mode plan
    """
    chosen, options = chosen_format(output, flags.cwd), flags.options(output, mode=_not_blank(mode))
    async with opened(name, flags) as session:
        was_cold = (await session.summary()).pid is None
        await session.set(**options)
        fields = action("mode_set", await session.summary(), modeId=mode, resumed=was_cold)
    show_outcome(chosen, fields, f"mode set: {mode}", mode)


async def set_(
    key: Annotated[str, Argument(metavar="KEY", help="`model`, or an option of the agent's.")],
    value: Annotated[str, Argument(metavar="VALUE")],
    flags: RunFlags,
    output: OutputFlags,
    name: Name = None,
) -> None:
    """Set the session's model or another option, after the turns that are queued.

    The session keeps the value. Example: acpq codex set reasoning_effort high
    """
    chosen, options = chosen_format(output, flags.cwd), flags.options(output)
    if _not_blank(key) == "model":
        options["model"] = _not_blank(value)
    else:
        options["config_options"] = {**(options.get("config_options") or {}), key: value}
    async with opened(name, flags) as session:
        was_cold = (await session.summary()).pid is None
        offered = await session.set(**options)
        summary = await session.summary()
    if key == "model":
        fields = action("model_set", summary, modelId=value)
        text = f"model set: {value}"
    else:
        fields = action("config_set", summary, configId=key, value=value, configOptions=offered)
        text = f"config set: {key}={value} ({len(offered)} options)"
    show_outcome(chosen, fields | {"resumed": was_cold}, text, value)


async def _find_session(client: Client, name: str | None, scope: ScopeFlags) -> Session | None:
    try:
        return await client.sessions.get(name, agent=scope.chosen_agent(), **scope.where())
    except NotFoundError:
        return None


def _not_blank(word: str) -> str:
    if not word.strip():
        raise UsageError("an argument is empty; say what to set")
    return word
