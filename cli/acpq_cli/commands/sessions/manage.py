"""`sessions`: starting, listing and ending saved sessions."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

from acpq.client.client import Client
from acpq.errors import UsageError
from acpq.util.durations import parse_duration
from acpq.util.text import counted
from acpq_cli.flags.common import OutputFlags, RunFlags, text
from acpq_cli.flags.selection import OLDER_THAN, DryRun, Everyone, OwnerFlags, StatusListFlags
from acpq_cli.flags.sessions import Name, SessionLookupFlags, SessionNameFlags, opened
from acpq_cli.parsing.parameters import Option
from acpq_cli.render.formats import chosen_format
from acpq_cli.render.sessions import (
    action,
    session_state,
    show_agents_sessions,
    show_outcome,
    show_session,
    show_sessions,
)
from acpq_cli.render.streams import err, notice

Resume = Annotated[
    str | None, text("Continue one of the agent's own sessions.", "--resume-session", metavar="ID")
]
AllAgents = Annotated[bool, Option("--all", help="Include the sessions of every agent and host.")]


async def list_(
    flags: SessionLookupFlags,
    output: OutputFlags,
    filters: StatusListFlags,
    owners: OwnerFlags,
    all_agents: AllAgents = False,
    from_agent: Annotated[
        bool, Option("--from-agent", help="Start the agent, and list the sessions that it has.")
    ] = False,
    cursor: Annotated[
        str | None, text("Where the agent's next page starts; implies --from-agent.")
    ] = None,
    filter_cwd: Annotated[
        Path | None, text("Only this directory's; implies --from-agent.", metavar="DIR")
    ] = None,
    local: Annotated[bool, Option("--local", help="List the saved sessions. [default]")] = False,
) -> None:
    """List an agent's saved sessions in every directory, the most recently used first.

    Example: acpq codex sessions list
    """
    chosen, agent = chosen_format(output, flags.cwd), flags.chosen_agent()
    asks_agent = from_agent or cursor is not None or filter_cwd is not None
    if asks_agent and (local or all_agents):
        raise UsageError("--local and --all list saved sessions, not an agent's; leave them out")
    if asks_agent and filters != StatusListFlags():
        raise UsageError("--name, --status and --limit are for saved sessions; leave them out")
    if asks_agent and owners != OwnerFlags():
        raise UsageError("--mine and --owner are for saved sessions; leave them out")
    statuses = filters.statuses(("busy", "warm", "idle", "closed"))
    async with Client(on_notice=notice) as client:
        if asks_agent:
            within, options = filter_cwd and flags.file(filter_cwd), flags.options(output)
            answer = await client.sessions.list_from_agent(cursor=cursor, within=within, **options)
            show_agents_sessions(answer, chosen)
            return
        sessions = await client.sessions.list(
            agent=agent, **flags.where(), everyone=all_agents, mine=owners.mine, owner=owners.owner
        )
        wanted = (session for session in sessions if session_state(session) in statuses)
        show_sessions(filters.select(wanted, lambda session: session.name or ""), chosen)
        has_none = not sessions and owners == OwnerFlags()
        if chosen == "text" and has_none and await client.sessions.list(everyone=True):
            err.line("Other agents have some; see `acpq sessions list --all`.", "dim")


async def new(
    flags: RunFlags, output: OutputFlags, name: Name = None, resume: Resume = None
) -> None:
    """Start a session here. The session that it replaces is closed once it has started.

    Example: acpq codex sessions new --name docs
    """
    chosen, options = chosen_format(output, flags.cwd), flags.options(output)
    async with Client(on_notice=notice) as client:
        earlier = await client.sessions.find(name, agent=options.get("agent"), **flags.where())
        session = await (await client.sessions.new(name, resume=resume, **options)).summary()
    replaced = earlier.id if earlier and earlier.cwd == session.cwd else None
    fields = action("session_ensured", session, created=True, replacedSessionId=replaced)
    line = f"{session.session_id}\t(replaced {replaced})" if replaced else session.session_id
    show_outcome(chosen, fields, line, session.session_id)


async def ensure(
    flags: RunFlags, output: OutputFlags, name: Name = None, resume: Resume = None
) -> None:
    """Print the id of the nearest open session, which is started if there is none.

    Example: acpq codex sessions ensure --name docs
    """
    chosen, options = chosen_format(output, flags.cwd), flags.options(output)
    async with Client(on_notice=notice) as client:
        session, is_new = await client.sessions.ensure(name, resume=resume, **options)
        if not is_new and (flags.model or flags.config_option):
            await session.set(**options)
        fields = action("session_ensured", await session.summary(), created=is_new)
    line = f"{session.id}\t({'created' if is_new else 'existing'})"
    show_outcome(chosen, fields, line, session.id)


async def close(named: SessionNameFlags, flags: SessionLookupFlags, output: OutputFlags) -> None:
    """Close a session. Its running and queued turns are cancelled; its history stays.

    Example: acpq codex sessions close docs
    """
    chosen = chosen_format(output, flags.cwd)
    async with opened(named.name, flags) as session:
        if cancelled := await session.close():
            notice(f"closing it cancelled its turns {', '.join(cancelled)}")
        fields = action("session_closed", await session.summary(), cancelledRuns=cancelled)
    show_outcome(chosen, fields, session.id, "")


async def show(named: SessionNameFlags, flags: SessionLookupFlags, output: OutputFlags) -> None:
    """Show a session: its settings, its queue and what it has cost.

    Example: acpq codex sessions show docs --format json
    """
    chosen = chosen_format(output, flags.cwd)
    async with opened(named.name, flags, or_closed=True) as session:
        show_session(await session.summary(), chosen)


async def prune(
    flags: SessionLookupFlags,
    output: OutputFlags,
    all_agents: AllAgents = False,
    everyone: Everyone = False,
    dry_run: DryRun = False,
    before: Annotated[str | None, text("Only those closed before this.", metavar="DATE")] = None,
    older_than: Annotated[str | None, OLDER_THAN] = None,
    # acpx has this flag. acpq always deletes the history.
    _include_history: Annotated[bool, Option("--include-history", hidden=True)] = False,
) -> None:
    """Delete your closed sessions of an agent in every directory, with their history.

    --older-than counts from when a session was closed.

    Example: acpq codex sessions prune --older-than 30 --dry-run
    """
    chosen, agent = chosen_format(output, flags.cwd), flags.chosen_agent()
    limit = _closed_before(before, older_than)
    async with Client(on_notice=notice) as client:
        sessions = await client.sessions.prune(
            agent=agent,
            **flags.where(),
            everyone=everyone,
            all_agents=all_agents,
            before=limit,
            dry_run=dry_run,
        )
    pruned = [session.session_id for session in sessions]
    name = "sessions_prune_dry_run" if dry_run else "sessions_pruned"
    fields = {"action": name, "dryRun": dry_run, "count": len(pruned), "pruned": pruned}
    count = counted(len(pruned), "session")
    lines = [f"{'Would prune' if dry_run else 'Pruned'} {count}", *(f"  {id_}" for id_ in pruned)]
    show_outcome(chosen, fields, "\n".join(lines), "\n".join(pruned))


def _closed_before(before: str | None, older_than: str | None) -> datetime | None:
    if before is not None:
        try:
            moment = datetime.fromisoformat(before)
        except ValueError:
            raise UsageError(f"--before cannot be {before!r}; write it like 2026-01-31") from None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    if older_than is None:
        return None
    return datetime.now(UTC) - timedelta(seconds=parse_duration(older_than, "--older-than", "d"))
