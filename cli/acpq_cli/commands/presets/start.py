"""`run`, `chain` and `list`: starting role loops."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from acpq.client.runs.handle import RunHandle
from acpq.config.agents import agent_names
from acpq.config.settings import load_settings
from acpq.errors import UsageError
from acpq.presets.loading import sources
from acpq.presets.loading.backends import agent_for, without_model
from acpq.presets.loading.builder import load
from acpq.presets.loading.chains import named_chains, presets_in
from acpq.util.text import read_text
from acpq.wire.worktrees import MergeStrategy
from acpq_cli.commands.runs.flows import Wait
from acpq_cli.context import CommandContext
from acpq_cli.flags.common import OutputFlags, RunFlags, StartFlags, text
from acpq_cli.flags.presets import PresetFlags
from acpq_cli.flags.selection import ListFlags
from acpq_cli.parsing.parameters import Argument, Option


@dataclass
class PresetStartFlags(PresetFlags):
    backend: Annotated[
        str | None, text("The agent; autoloop's names work too.", "-b", "--backend", metavar="NAME")
    ] = None
    file: Annotated[
        Path | None, text("Read the objective from a file.", "-f", "--file", metavar="FILE")
    ] = None
    no_worktree: Annotated[
        bool, Option("--no-worktree", help="Work in this directory, whatever the preset says.")
    ] = False
    automerge: Annotated[
        bool, Option("--automerge", help="Work in a worktree, and merge it on completion.")
    ] = False
    merge_strategy: Annotated[
        MergeStrategy | None, Option(help="How --automerge merges. [squash]")
    ] = None
    follow_up: Annotated[
        str | None, text("Go on from this role loop, in its worktree.", metavar="RUN")
    ] = None
    backend_arguments: Annotated[
        list[str] | None,
        text(
            "For the agent, as are flags after `--`; repeatable.", "--backend-arg", metavar="WORD"
        ),
    ] = None
    wait: Wait = False

    def settings(self) -> dict[str, Any]:
        merging = {"automerge": self.automerge, "merge_strategy": self.merge_strategy}
        return super().settings() | {f"worktree.{k}": v for k, v in merging.items() if v}


async def run(
    context: CommandContext,
    preset_flags: PresetStartFlags,
    starting: StartFlags,
    flags: RunFlags,
    output: OutputFlags,
    words: Annotated[list[str] | None, Argument(metavar="PRESET [OBJECTIVE]...")] = None,
    preset: Annotated[
        str | None,
        text("The preset, so that all words are the objective.", "-p", "--preset", "--preset-file"),
    ] = None,
    chain: Annotated[str | None, text("Run several presets in sequence.", metavar="A,B")] = None,
) -> RunHandle:
    """Have a preset's roles take turns at an objective until it is met.

    PRESET is a name from `acpq list`, a directory or a .toml file.

    Example: acpq run autocode "add a login page" -a claude --approve-all
    """
    words = list(words or ())
    if preset and chain:
        raise UsageError("--preset and --chain exclude each other; keep one")
    if not (preset or chain or words):
        raise UsageError('run needs a preset; write `acpq run autocode "…"`, and see `acpq list`')
    names = presets_in(chain, context.cwd, context.note) if chain else [preset or words.pop(0)]
    return await _start(context, names, words, preset_flags, starting, flags, output)


async def run_chain(
    context: CommandContext,
    chain: Annotated[str, Argument(metavar="A,B,C|NAME", help="Presets, or a chain's name.")],
    preset_flags: PresetStartFlags,
    starting: StartFlags,
    flags: RunFlags,
    output: OutputFlags,
    words: Annotated[list[str] | None, Argument(metavar="[OBJECTIVE]...")] = None,
) -> RunHandle:
    """Run presets in turn, as one run. Each begins only if the one before it completed.

    Example: acpq chain run autocode,autotest "add a login page" --approve-all
    """
    names = presets_in(chain, context.cwd, context.note)
    return await _start(context, names, words or [], preset_flags, starting, flags, output)


async def list_chains(context: CommandContext, filters: ListFlags) -> None:
    """List the chains that chains.toml names.

    Example: acpq chain list
    """
    chains = filters.select(named_chains(context.cwd, context.note).items(), lambda pair: pair[0])
    presets = ", ".join(sources.available(context.home, context.cwd))
    hint = f"No chain is named here. `acpq chain run A,B OBJECTIVE` takes any of {presets}."
    context.listing(
        [{"name": name, "steps": steps} for name, steps in chains],
        ("CHAIN", "PRESETS"),
        [(name, ",".join(steps)) for name, steps in chains],
        filters.empty_message(hint),
    )


async def list_(context: CommandContext, filters: ListFlags) -> None:
    """List the presets: this project's, yours, and the bundled ones.

    Example: acpq list --format json
    """
    found: list[dict[str, Any]] = []
    available = sources.available(context.home, context.cwd)
    for name, source in filters.select(available.items(), lambda pair: pair[0]):
        entry: dict[str, Any] = {"name": name, "source": source.shelf, "path": str(source.path)}
        try:
            loaded = load(name, context.home, context.cwd)
            roles = [role.id for role in loaded.preset.roles]
            entry |= {"description": loaded.description, "roles": roles, "error": None}
        except UsageError as error:
            entry |= {"description": "", "roles": [], "error": str(error)}
        found.append(entry)
    rows = [
        (e["name"], e["source"], f"broken: {e['error']}" if e["error"] else e["description"])
        for e in found
    ]
    context.listing(
        found, ("PRESET", "FROM", "PURPOSE"), rows, filters.empty_message("No presets.")
    )


async def _start(
    context: CommandContext,
    names: list[str],
    words: list[str],
    preset_flags: PresetStartFlags,
    starting: StartFlags,
    flags: RunFlags,
    output: OutputFlags,
) -> RunHandle:
    # For a run on another machine, --cwd is relative to the worker's directory.
    is_elsewhere = flags.workspace or flags.repo or (flags.pool and not flags.ship)
    flags = replace(flags, cwd=flags.cwd if is_elsewhere else context.cwd)
    if preset_flags.backend:
        if flags.agent or flags.agent_name:
            raise UsageError("both -b and another flag name the agent; keep one")
        flags.agent = agent_for(preset_flags.backend)
    if preset_flags.backend_arguments:
        _pass_to_agent(context, names, preset_flags, flags)
    if preset_flags.no_worktree and (flags.worktree or preset_flags.automerge):
        raise UsageError("--no-worktree excludes --worktree and --automerge; keep one")
    options = flags.options(
        output,
        key=starting.key,
        interactive=context.can_ask and not starting.no_wait,
        worktree=False if preset_flags.no_worktree else flags.worktree or None,
    )
    from_file = (
        [read_text(flags.file(preset_flags.file), "the objective")] if preset_flags.file else []
    )
    objective = "\n\n".join(filter(None, [" ".join(words), *from_file]))
    if (words or from_file) and not objective.strip():
        # An empty objective would fall back to the preset's or to PROMPT.md, and do other work.
        raise UsageError("the objective is empty; write one, or leave it out")
    client = await context.connect()
    earlier = await client.run(preset_flags.follow_up) if preset_flags.follow_up else None
    return await client.presets.run(
        names,
        objective,
        settings=preset_flags.settings(),
        follow_up=earlier,
        name=starting.name,
        **options,
    )


def _pass_to_agent(
    context: CommandContext, names: list[str], preset_flags: PresetStartFlags, flags: RunFlags
) -> None:
    """An agent's command gets the arguments. An agent with a name takes only `--model`."""
    arguments = preset_flags.backend_arguments or []
    agents = {flags.agent or flags.agent_name} - {None} or {
        load(name, context.home, context.cwd, preset_flags.settings()).preset.backend.agent
        for name in names
    }
    named = agent_names(load_settings(context.home, context.cwd).settings.agents)
    if len(agents) == 1 and (command := agents.pop()) and command.lower() not in named:
        whole = f"{command} {shlex.join(arguments)}"
        if flags.agent:
            flags.agent = whole
        elif flags.approve_all:  # As a setting, the command keeps the preset's model and mode.
            own = [f"backend.command={whole}", "backend.args=[]"]
            preset_flags.assignments = [*(preset_flags.assignments or ()), *own]
        else:  # From the command line, a project's command would escape the check of its files.
            raise UsageError("arguments for a preset's own command need -b or --approve-all")
        return
    model, others = without_model(arguments)
    if others:
        raise UsageError(
            f"an agent that acpq starts by name takes only --model after `--`, not {others[0]}; "
            "give its whole command with -b"
        )
    flags.model = model
