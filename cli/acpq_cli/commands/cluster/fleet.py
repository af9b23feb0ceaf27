"""`agents`, `workers` and `version`: what is installed and what is running."""

import re
import shlex
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from acpq.config.agents import ALIASES, AgentSpec, agent_names, canonical, resolve
from acpq.config.home import Home
from acpq.config.settings import load_settings
from acpq.version import __version__
from acpq.wire.workers import BUBBLEWRAP_NOT_FETCHED
from acpq_cli.context import CommandContext
from acpq_cli.flags.common import OutputFlags
from acpq_cli.flags.selection import StatusListFlags
from acpq_cli.parsing.parameters import Argument, Option
from acpq_cli.render.formats import ago, chosen_format, show_json, table
from acpq_cli.render.secrets import masked_argv
from acpq_cli.render.streams import out

if TYPE_CHECKING:
    from acpq.history.views import WorkerView

Installation = Literal["installed", "downloads", "missing"]

_DEFAULT = " (default)"
# Commands that fetch a package and run it, alone or as `pnpm dlx` and `npm exec`.
_DOWNLOADER = re.compile(r"(^|[\s/])(npx|uvx|bunx|pnpx|dlx|pipx run|npm exec)(\s|$)")


def installation(argv: Sequence[str], cwd: Path) -> Installation:
    if not shutil.which(cwd / argv[0] if "/" in argv[0] else argv[0]):
        return "missing"
    return "downloads" if _DOWNLOADER.search(" ".join(argv)) else "installed"


def asking_status(row: AgentSpec) -> Literal["enforced", "not enforced"]:
    """Whether acpq makes the agent ask before it acts, whatever the agent's own settings allow."""
    return "enforced" if row.asking else "not enforced"


def agents(output: OutputFlags, filters: StatusListFlags) -> None:
    """List the agents that have a name, whether each is installed here, and whether it must ask.

    Example: acpq agents --format json
    """
    chosen, settings = chosen_format(output), load_settings(Home.current(), Path.cwd()).settings
    statuses = filters.statuses(get_args(Installation))
    default = canonical(settings.default_agent, settings.agents)
    rows: list[dict[str, Any]] = []
    for name in sorted(agent_names(settings.agents) - (ALIASES.keys() - settings.agents.keys())):
        command = resolve(name, settings.agents, None)
        state, asking = installation(command.argv, Path.cwd()), asking_status(command.spec)
        fields = {"name": name, "state": state, "asking": asking, "default": name == default}
        rows.append(fields | {"argv": masked_argv(command.argv)})
    rows = filters.select((r for r in rows if r["state"] in statuses), lambda row: row["name"])
    if chosen in ("json", "events"):
        show_json(rows)
    elif chosen == "quiet":
        out.write("".join(f"{row['name']}\n" for row in rows))
    else:
        cells = [
            (r["name"] + _DEFAULT * r["default"], r["state"], r["asking"], shlex.join(r["argv"]))
            for r in rows
        ]
        table(("NAME", "STATE", "ASKING", "COMMAND"), cells)


async def workers(
    context: CommandContext,
    filters: StatusListFlags,
    verbose: Annotated[
        bool, Option("--all", "--verbose", "-v", help="Include gone workers.")
    ] = False,
) -> None:
    """List the cluster's workers, with their load, places and agents.

    Example: acpq workers --format json
    """
    statuses = filters.statuses(("serving", "draining", "gone"))
    from acpq.history.conditions import is_recent
    from acpq_cli.commands.cluster.status import warn_if_stalled
    from acpq_cli.render.conditions import show_findings

    client, now = await context.connect(), time.time()
    known = await client.workers()
    wanted = [
        worker
        for worker in known
        if worker.state in statuses and (worker.state != "gone" or verbose or filters.status)
    ]
    found = filters.select(wanted, lambda worker: worker.name)
    header = ("ID", "STATE", "BUSY", "VERSION", "SEEN", "NAME", "SANDBOX", "SERVES", "AGENTS")
    if_empty = filters.empty_message("No workers. Start one with `acpq worker`.")
    context.listing(found, header, [_worker_row(worker) for worker in found], if_empty)
    if context.format != "text":
        return
    # A worker that was killed lately is named even if the table leaves it out.
    for worker in found if verbose or filters.status else filters.select(known, lambda w: w.name):
        if worker in found or is_recent(worker.last_seen, now):
            show_findings(worker.condition.findings, context.err)
            for step in worker.last_steps if worker in found else ():
                fate = f"the step is {step.outcome}, and the run {step.run_status}"
                context.err.line(f"{worker.name}: had a step of {step.run_id}; {fate}", "dim")
    await warn_if_stalled(client)


def _worker_row(worker: "WorkerView") -> tuple[object, ...]:
    from acpq_cli.render.conditions import condition_cell

    load, seen = f"{worker.busy}/{worker.slots}", ago(worker.last_seen)
    places = ",".join(place for place in worker.places if not place.startswith("host:"))
    sandbox, agents = _sandbox_of(worker), ",".join(worker.agents)
    state = condition_cell(worker.condition)
    return worker.id, state, load, worker.version, seen, worker.name, sandbox, places, agents


def _sandbox_of(worker: "WorkerView") -> str:
    if worker.sandbox_problem not in (None, BUBBLEWRAP_NOT_FETCHED):
        return "none"
    return "on-request" if worker.sandbox == "off" else worker.sandbox


async def drain(
    context: CommandContext,
    names: Annotated[list[str], Argument(metavar="WORKER...", help="Ids or names.")],
    wait: Annotated[
        bool, Option("--wait", help="Return only when the workers have exited.")
    ] = False,
) -> None:
    """Have workers finish their running steps, take no more, and exit.

    Example: acpq workers drain build-3 --wait
    """
    client = await context.connect()
    drained = await client.drain(*names, wait=wait)
    lines = [f"{worker} {'is gone' if wait else 'is draining'}" for worker in drained]
    context.show(drained, "\n".join(lines), drained)


def version(output: OutputFlags) -> None:
    """Print acpq's version.

    Example: acpq version --format json
    """
    from acpq.wire import FORMAT

    if output.format in ("json", "events"):
        show_json({"version": __version__, "format": FORMAT})
    else:
        out.line(__version__ if output.format == "quiet" else f"acpq {__version__}")
