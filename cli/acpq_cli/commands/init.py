"""`init`: proposing a repository's settings, and writing them."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Struct

from acpq.config import settings
from acpq.config.home import cannot_write
from acpq.git.repository import Repository
from acpq_cli.context import CommandContext
from acpq_cli.flags.common import can_ask
from acpq_cli.parsing.parameters import Option
from acpq_cli.project_init.agents import FoundAgent, find_agents
from acpq_cli.project_init.proposals import ProjectFiles, propose_commands, propose_includes
from acpq_cli.render.formats import table

_FIRST_TASK = 'acpq exec --worktree --approve-all "Make one small improvement to the README"'


class ProposedFile(Struct):
    path: str
    content: str
    state: Literal["proposed", "written", "exists"]


async def init(
    context: CommandContext,
    yes: Annotated[bool, Option("--yes", "-y", help="Write the files without asking.")] = False,
) -> None:
    """Find the installed agents, and propose this repository's set-up, check and ignored files.

    It shows what it will write, and overwrites nothing. Example: acpq init
    """
    repository = Repository.around(context.cwd, os.environ)
    loaded = settings.load_settings(context.home, repository.root)
    commands, includes = propose_commands(ProjectFiles(repository)), propose_includes(repository)
    agents = await find_agents(await context.connect(), loaded.settings, repository.root)
    agent = _best(agents, loaded.settings.default_agent)
    values: dict[str, Any] = {
        "defaultAgent": agent,
        "worktree": commands.setup and {"setup": commands.setup},
        "check": commands.check,
    }
    values = {key: value for key, value in values.items() if value}
    text = msgspec.json.format(msgspec.json.encode(values), indent=2).decode()
    # An existing .acpxrc.json counts as the project's file, since a new file would hide it.
    files = _proposed(loaded.project_file, [text] if values else [])
    files += _proposed(repository.root / ".worktreeinclude", includes)
    is_text = context.format == "text"
    if is_text:
        _show(context, agents, files)
    new = [file for file in files if file.state == "proposed"]
    if new and (yes or (is_text and can_ask() and _confirm(context))):
        for file in new:
            _write(file)
            if file.path == str(loaded.project_file):
                settings.trust(context.home, loaded.project_file)
    is_written = all(file.state != "proposed" for file in files)
    if is_text:
        written = " and ".join(Path(file.path).name for file in new if is_written)
        context.out.line(f"\nWrote {written}." if written else "\nNothing was written.")
        if not commands.check:
            context.out.line("No tests were found. Give a backlog its check with --check.")
    following = _next_command(agent, is_written=is_written)
    if context.cwd.resolve() != repository.root:  # Settings are read from the working directory.
        following = f"cd {shlex.quote(str(repository.root))} && {following}"
    context.show({"agents": agents, "files": files, "next": following}, f"Next: {following}", [])


def _best(agents: list[FoundAgent], default: str) -> str | None:
    usable = [agent for agent in agents if agent.status != "problem"]
    usable.sort(key=lambda agent: (agent.status != "ready", agent.name != default))
    return usable[0].name if usable else None


def _proposed(path: Path, lines: list[str]) -> list[ProposedFile]:
    content = "".join(f"{line}\n" for line in lines)
    file = ProposedFile(str(path), content, "exists" if os.path.lexists(path) else "proposed")
    return [file] if lines else []


def _show(context: CommandContext, agents: list[FoundAgent], files: list[ProposedFile]) -> None:
    if agents:
        rows = [(agent.name, agent.status, agent.message) for agent in agents]
        table(("AGENT", "STATUS", "DETAIL"), rows, context.out)
    else:
        context.out.line("No agent is installed. `acpq agents` lists those that acpq knows.")
    for file in files:
        heading = "is left as it is. Add what it lacks of" if file.state == "exists" else "gets"
        context.out.line(f"\n{file.path} {heading}:", "bold")
        for line in file.content.splitlines():
            context.out.line(f"  {line}")
        if file.path.endswith(".worktreeinclude"):
            context.out.line("Each worktree gets copies of these files, which agents can read.")


def _confirm(context: CommandContext) -> bool:
    context.out.flush()
    context.err.write("\nWrite the new files? [y/N] ")
    context.err.flush()
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _write(file: ProposedFile) -> None:
    try:
        with open(file.path, "x", encoding="utf-8") as opened:
            opened.write(file.content)
    except OSError as error:
        raise cannot_write(Path(file.path), error) from error
    file.state = "written"


def _next_command(agent: str | None, *, is_written: bool) -> str:
    if not is_written:
        return "acpq init --yes"
    # With no usable agent, the demo agent needs no login.
    return _FIRST_TASK.replace("acpq", f"acpq {agent}", 1) if agent else 'acpq demo exec "hello"'
