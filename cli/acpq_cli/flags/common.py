"""The flags that most commands share: the output, the agent and its place, and a run's options."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from acpq.cluster.address import configured_address
from acpq.config.agents import agent_names
from acpq.config.home import Home, expanded
from acpq.config.option_spec import OptionSpec, OptionTable
from acpq.config.options import PLACE_OPTIONS, RUN_OPTIONS, PlaceOptions, RunOptions
from acpq.config.settings import MODES, Format, check_servers, convert, load_settings
from acpq.errors import UsageError, suggest
from acpq.util.jsontext import from_json
from acpq.util.limits import MIB
from acpq.util.text import read_text
from acpq.wire.options import McpServer, Policy
from acpq_cli.flags.from_table import values_in, with_flags
from acpq_cli.parsing.parameters import Option


def text(meaning: str, *names: str, metavar: str = "TEXT") -> Any:
    return Option(*names, help=meaning, metavar=metavar, show_default=False)


def duration(meaning: str, *names: str) -> Any:
    return text(meaning, *names, metavar="DURATION")


# Each method that `dataclass` writes adds up to a millisecond to every command.
@dataclass(repr=False, eq=False)
class OutputFlags:
    format: Annotated[Format | None, Option(help="What goes to stdout. [default: text]")] = None
    json_strict: Annotated[
        bool, Option("--json-strict", help="With --format json, keep stderr silent.")
    ] = False
    suppress_reads: Annotated[
        bool, Option("--suppress-reads", help="Leave out what the agent read.")
    ] = False
    verbose: Annotated[bool, Option("--verbose", "-v", help="Show the agent's stderr too.")] = False


_SCOPE = {"agent": RUN_OPTIONS["agent"], **PLACE_OPTIONS}


@dataclass(repr=False, eq=False)
@with_flags(_SCOPE.values())
class ScopeFlags:
    """Which agent, and where."""

    agent_name: Annotated[
        str | None,
        text(
            "An agent by name; see `acpq agents`.",
            "-a",
            "--agent-name",
            "--default-agent",
            metavar="NAME",
        ),
    ] = None

    if TYPE_CHECKING:  # The flags from the table that commands read by name.
        agent: str | None = None
        cwd: Path | None = None
        pool: str | None = None
        workspace: str | None = None
        repo: str | None = None
        ship: bool = False

    def where(self) -> PlaceOptions:
        return cast(PlaceOptions, values_in(self, PLACE_OPTIONS.values()))

    def chosen_agent(self) -> str | None:
        if self.agent_name is not None and self.agent is not None:
            raise UsageError("both -a and --agent name the agent; keep one")
        if self.agent_name is not None and not configured_address():
            # On a real cluster only the worker knows its names.
            cwd = expanded(self.file(".")).resolve()
            (loaded := load_settings(Home.current(), cwd)).refuse_untrusted(self.agent_name)
            known = agent_names(loaded.settings.agents)
            if (name := self.agent_name.strip().lower()) not in known:
                advice = suggest(name, known)
                advice = advice if advice.startswith("did") else "see `acpq agents`, or use --agent"
                raise UsageError(f"there is no agent {self.agent_name!r}; {advice}")
        return self.agent if self.agent_name is None else self.agent_name

    def file(self, path: Path | str) -> Path:
        is_here = self.workspace is None and self.repo is None
        return ((is_here and self.cwd) or Path()) / expanded(path)


@dataclass(repr=False, eq=False)
@with_flags(row for row in RUN_OPTIONS.values() if row.name not in _SCOPE)
class RunFlags(ScopeFlags):
    """What everything that starts a run takes."""

    approve_all: Annotated[bool, Option("--approve-all", help="Allow every request.")] = False
    approve_reads: Annotated[
        bool, Option("--approve-reads", help="Allow reads, and ask about the rest. [default]")
    ] = False
    deny_all: Annotated[bool, Option("--deny-all", help="Refuse every request.")] = False

    if TYPE_CHECKING:  # The flags from the table that commands read by name.
        worktree: bool = False
        model: str | None = None
        config_option: list[str] | None = None
        fallback: str | None = None

    def options(self, output: OutputFlags, *, attended: bool = True, **more: Any) -> RunOptions:
        modes = [mode for mode in MODES if getattr(self, mode.replace("-", "_"))]
        if len(modes) > 1:
            raise UsageError(f"--{modes[0]} and --{modes[1]} exclude each other; keep one")
        if self.fallback and self.fallback.replace("-", "").isalnum():
            # A misspelt name would otherwise come to light only when the quota is gone.
            replace(self, agent=None, agent_name=self.fallback).chosen_agent()
        values = self.read(values_in(self, RUN_OPTIONS.values()), RUN_OPTIONS)
        values |= {
            "agent": self.chosen_agent(),
            "permissions": modes[0] if modes else None,
            "interactive": attended and can_ask(),
            "verbose": output.verbose or None,
        }
        return cast(RunOptions, values | more)

    def read(self, written: dict[str, Any], table: OptionTable) -> dict[str, Any]:
        """From the flags' values as they were written to what the client's keywords take."""
        return {
            name: None if value is None else self._read_value(table[name], value)
            for name, value in written.items()
        }

    def _read_value(self, row: OptionSpec, value: Any) -> Any:
        if row.name == "policy":
            return self._policy(value)
        if row.name == "mcp_servers":
            return _mcp_servers(self.file(value))
        if row.kind == Sequence[str] and isinstance(value, str):
            return [item.strip() for item in value.split(",") if item.strip()]
        if row.kind == Mapping[str, str]:
            return dict(_pair(row, each) for each in value) or None
        return value

    def _policy(self, written: str) -> Any:
        is_inline = written.lstrip().startswith("{")
        what = "--policy" if is_inline else str(self.file(written))
        source = written if is_inline else read_text(self.file(written), "the policy", MIB)
        convert(policy := from_json(source, what), Policy, what)
        return policy


def _pair(row: OptionSpec, written: str) -> tuple[str, str]:
    name, equals, value = written.partition("=")
    if not name or not equals:
        raise row.refusal(name, "write KEY=VALUE")
    return name, value


def _mcp_servers(path: Path) -> Any:
    content = from_json(read_text(path, "the MCP file", MIB), str(path))
    if not isinstance(content, dict) or "mcpServers" not in content:
        raise UsageError(f"{path} has no mcpServers; add that list")
    check_servers(convert(content["mcpServers"], tuple[McpServer, ...], str(path)), str(path))
    return content["mcpServers"]


RunName = Annotated[str | None, text("What to call the run in listings.", metavar="NAME")]


@dataclass(repr=False, eq=False)
class StartFlags:
    no_wait: Annotated[bool, Option("--no-wait", help="Return as soon as the run is accepted.")] = (
        False
    )
    key: Annotated[str | None, text("The same key gives the same run.")] = None
    name: RunName = None


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
