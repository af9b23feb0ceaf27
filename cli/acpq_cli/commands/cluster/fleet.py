"""`agents`, `workers` and `version`: what is there."""

import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from acpq.config.agents import ALIASES, AgentSpec, agent_names, canonical, resolve
from acpq.config.home import Home
from acpq.config.settings import load_settings
from acpq.version import __version__
from acpq.wire.workers import BUBBLEWRAP_NOT_FETCHED
from acpq_cli.flags.common import OutputFlags
from acpq_cli.parsing.parameters import Argument, Option
from acpq_cli.render.formats import ago, chosen_format, show_json, table
from acpq_cli.render.secrets import masked_argv
from acpq_cli.render.streams import err, notice, out

if TYPE_CHECKING:
    from acpq.history.views import WorkerView

# Commands that fetch a package and run it, alone or as `pnpm dlx` and `npm exec`.
_DOWNLOADER = re.compile(r"(^|[\s/])(npx|uvx|bunx|pnpx|dlx|pipx run|npm exec)(\s|$)")


def installation(argv: Sequence[str], cwd: Path) -> Literal["installed", "downloads", "missing"]:
    if not shutil.which(cwd / argv[0] if "/" in argv[0] else argv[0]):
        return "missing"
    return "downloads" if _DOWNLOADER.search(" ".join(argv)) else "installed"


def asking_status(row: AgentSpec) -> Literal["enforced", "not enforced"]:
    """Whether acpq makes the agent ask before it acts, whatever the agent's own settings allow."""
    return "enforced" if row.asking else "not enforced"


def agents(output: OutputFlags) -> None:
    """List the agents that have a name, whether each is installed here, and whether it must ask.

    Example: acpq agents --format json
    """
    chosen, settings = chosen_format(output), load_settings(Home.current(), Path.cwd()).settings
    rows: list[dict[str, Any]] = []
    for name in sorted(agent_names(settings.agents) - (ALIASES.keys() - settings.agents.keys())):
        launch = resolve(name, settings.agents, None)
        is_default = name == canonical(settings.default_agent, settings.agents)
        rows.append(
            {
                "name": name,
                "state": installation(launch.argv, Path.cwd()),
                "asking": asking_status(launch.row),
                "default": is_default,
                "argv": masked_argv(launch.argv),
            }
        )
    if chosen in ("json", "events"):
        show_json(rows)
    elif chosen == "quiet":
        for row in rows:
            out.line(str(row["name"]))
    else:
        table(
            ("NAME", "STATE", "ASKING", "COMMAND"),
            (
                (
                    f"{r['name']}{' (default)' if r['default'] else ''}",
                    r["state"],
                    r["asking"],
                    shlex.join(r["argv"]),
                )
                for r in rows
            ),
        )


async def workers(output: OutputFlags) -> None:
    """List the cluster's workers, with their load, places and agents.

    Example: acpq workers --format json
    """
    from acpq.client.client import Client

    chosen = chosen_format(output)
    async with Client(on_notice=notice) as client:
        found = [
            worker for worker in await client.workers() if output.verbose or worker.state != "gone"
        ]
    if chosen in ("json", "events"):
        show_json(found)
    elif chosen == "quiet":
        for worker in found:
            out.line(worker.id)
    elif not found:
        err.line("No workers. Start one with `acpq worker`.", "dim")
    else:
        rows = [
            (
                w.id,
                w.state,
                f"{w.busy}/{w.slots}",
                w.version,
                ago(w.last_seen),
                w.name,
                _sandbox_of(w),
                ",".join(p for p in w.places if not p.startswith("host:")),
                ",".join(w.agents),
            )
            for w in found
        ]
        table(
            ("ID", "STATE", "BUSY", "VERSION", "SEEN", "NAME", "SANDBOX", "SERVES", "AGENTS"), rows
        )


def _sandbox_of(worker: "WorkerView") -> str:
    if worker.sandbox_problem not in (None, BUBBLEWRAP_NOT_FETCHED):
        return "none"
    return "on-request" if worker.sandbox == "off" else worker.sandbox


async def drain(
    names: Annotated[list[str], Argument(metavar="WORKER...", help="Ids or names.")],
    output: OutputFlags,
    wait: Annotated[bool, Option("--wait", help="Return when they have exited.")] = False,
) -> None:
    """Have workers finish their running steps, take no more, and exit.

    Example: acpq workers drain build-3 --wait
    """
    from acpq.client.client import Client

    chosen = chosen_format(output)
    async with Client(on_notice=notice) as client:
        drained = await client.drain(*names, wait=wait)
    if chosen in ("json", "events"):
        return show_json(drained)
    for worker in drained:
        out.line(
            worker if chosen == "quiet" else f"{worker} {'is gone' if wait else 'is draining'}"
        )
    return None


def version(output: OutputFlags) -> None:
    """Print acpq's version.

    Example: acpq version --format json
    """
    from acpq.wire import FORMAT

    if output.format in ("json", "events"):
        show_json({"version": __version__, "format": FORMAT})
    else:
        out.line(__version__ if output.format == "quiet" else f"acpq {__version__}")
