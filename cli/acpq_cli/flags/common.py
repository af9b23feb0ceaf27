"""The flags that most commands share: the output, the agent and its place, and a run's options."""

import sys
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from acpq.cluster.address import configured_address
from acpq.config.agents import agent_names
from acpq.config.home import Home, expanded
from acpq.config.settings import MODES, Format, check_servers, convert, load_settings
from acpq.errors import UsageError, suggest
from acpq.util.jsontext import from_json
from acpq.util.limits import MIB
from acpq.util.text import read_text
from acpq.wire.graph import SandboxMode
from acpq.wire.options import AuthPolicy, ContextLoss, McpServer, Policy, Unattended
from acpq_cli.parsing.parameters import Option

if TYPE_CHECKING:
    from acpq.client.options import RunOptions
    from acpq.client.places import PlaceOptions


def text(meaning: str, *names: str, metavar: str = "TEXT") -> Any:
    return Option(*names, help=meaning, metavar=metavar, show_default=False)


def duration(meaning: str, *names: str) -> Any:
    return text(meaning, *names, metavar="DURATION")


@dataclass
class OutputFlags:
    format: Annotated[Format | None, Option(help="What goes to stdout. [default: text]")] = None
    json_strict: Annotated[
        bool, Option("--json-strict", help="With --format json, keep stderr silent.")
    ] = False
    suppress_reads: Annotated[
        bool, Option("--suppress-reads", help="Leave out what the agent read.")
    ] = False
    verbose: Annotated[bool, Option("--verbose", "-v", help="Show the agent's stderr too.")] = False


@dataclass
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
    agent: Annotated[str | None, text("An agent by its command line.", metavar="COMMAND")] = None
    cwd: Annotated[Path | None, text("The directory to work in.", metavar="DIR")] = None
    pool: Annotated[str | None, text("Work on a worker of this pool.", metavar="NAME")] = None
    workspace: Annotated[
        str | None, text("Work in the directory that workers offer so.", metavar="NAME")
    ] = None
    repo: Annotated[str | None, text("Work in a clone, in a pool.", metavar="URL[#REF]")] = None
    ship: Annotated[
        bool, Option("--ship", help="Work in a copy of this repository as it is, in a pool.")
    ] = False

    def where(self) -> "PlaceOptions":
        from acpq.client.places import where_in

        return where_in(vars(self))

    def chosen_agent(self) -> str | None:
        if self.agent_name is not None and self.agent is not None:
            raise UsageError("both -a and --agent name the agent; keep one")
        if self.agent_name is not None and not configured_address():
            # On a real cluster only the worker knows its names.
            cwd = expanded(self.file(".")).resolve()
            known = agent_names(load_settings(Home.current(), cwd).settings.agents)
            if (name := self.agent_name.strip().lower()) not in known:
                advice = suggest(name, known)
                advice = advice if advice.startswith("did") else "see `acpq agents`, or use --agent"
                raise UsageError(f"there is no agent {self.agent_name!r}; {advice}")
        return self.agent if self.agent_name is None else self.agent_name

    def file(self, path: Path | str) -> Path:
        is_here = self.workspace is None and self.repo is None
        return ((is_here and self.cwd) or Path()) / expanded(path)


@dataclass
class RunFlags(ScopeFlags):
    """What everything that starts a run takes."""

    worktree: Annotated[
        bool, Option("--worktree", help="Work in a git worktree; see `acpq runs diff`.")
    ] = False
    approve_all: Annotated[bool, Option("--approve-all", help="Allow every request.")] = False
    approve_reads: Annotated[
        bool, Option("--approve-reads", help="Allow reads, and ask about the rest. [default]")
    ] = False
    deny_all: Annotated[bool, Option("--deny-all", help="Refuse every request.")] = False
    policy: Annotated[
        str | None,
        text(
            "Rules that come before the mode.",
            "--policy",
            "--permission-policy",
            metavar="JSON|FILE",
        ),
    ] = None
    non_interactive_permissions: Annotated[
        Unattended | None, Option(help="What to do with a question when there is no terminal.")
    ] = None
    approval_timeout: Annotated[str | None, duration("Deny an unanswered question. [1h]")] = None
    sandbox: Annotated[
        SandboxMode | None, Option(help="Confine what agents and commands can write. [auto]")
    ] = None
    auth_policy: Annotated[
        AuthPolicy | None, Option(help="What to do if no login of the agent's has a credential.")
    ] = None
    model: Annotated[str | None, text("One of the agent's models.", metavar="ID")] = None
    config_option: Annotated[
        list[str] | None, text("Set an option of the agent's; repeatable.", metavar="KEY=VALUE")
    ] = None
    system_prompt: Annotated[str | None, text("Replace the agent's system prompt.")] = None
    append_system_prompt: Annotated[str | None, text("Add to the agent's system prompt.")] = None
    allowed_tools: Annotated[str | None, text("A hint: its only tools.", metavar="A,B")] = None
    max_turns: Annotated[int | None, text("A hint: its most model turns.", metavar="N")] = None
    mcp_config: Annotated[Path | None, text("A file with mcpServers.", metavar="FILE")] = None
    fs: Annotated[bool | None, Option(help="Offer the agent acpq's file access.")] = None
    terminal: Annotated[bool | None, Option(help="Offer the agent acpq's terminals.")] = None
    on_context_lost: Annotated[
        ContextLoss | None, Option(help="If the agent cannot restore a conversation. [rebuild]")
    ] = None
    timeout: Annotated[str | None, duration("For the whole run, time queued included.")] = None
    step_timeout: Annotated[str | None, duration("For each step of a flow. [15m]")] = None
    startup_timeout: Annotated[str | None, duration("For each phase of an agent's start. [2m]")] = (
        None
    )
    idle_timeout: Annotated[str | None, duration("For an agent's silence in a turn. [30m]")] = None
    ttl: Annotated[str | None, duration("Keep an idle agent warm; 0 is for ever. [5m]")] = None
    budget: Annotated[float | None, text("Stop once this is spent.", metavar="USD")] = None
    attempts: Annotated[int | None, text("Tries if workers are lost. [3]", metavar="N")] = None
    prompt_retries: Annotated[
        int | None, text("Repeats of a prompt that failed before it did anything.", metavar="N")
    ] = None

    def options(self, output: OutputFlags, *, attended: bool = True, **more: Any) -> "RunOptions":
        modes = [mode for mode in MODES if getattr(self, mode.replace("-", "_"))]
        if len(modes) > 1:
            raise UsageError(f"--{modes[0]} and --{modes[1]} exclude each other; keep one")
        translated = {
            "agent": self.chosen_agent(),
            "permissions": modes[0] if modes else None,
            "policy": self._policy(),
            "interactive": attended and can_ask(),
            "config_options": self._config_options(),
            "allowed_tools": self._allowed_tools(),
            "mcp_servers": self._mcp_servers(),
            "verbose": output.verbose or None,
        }
        from acpq.client.options import RunOptions

        same = [field.name for field in fields(self) if field.name in RunOptions.__optional_keys__]
        return cast(RunOptions, {name: getattr(self, name) for name in same} | translated | more)

    def _policy(self) -> Any:
        if self.policy is None:
            return None
        is_inline = self.policy.lstrip().startswith("{")
        what = "--policy" if is_inline else str(self.file(self.policy))
        source = self.policy if is_inline else read_text(self.file(self.policy), "the policy", MIB)
        convert(policy := from_json(source, what), Policy, what)
        return policy

    def _config_options(self) -> dict[str, str] | None:
        pairs = [option.partition("=") for option in self.config_option or ()]
        for name, equals, _ in pairs:
            if not name or not equals:
                raise UsageError(f"--config-option cannot be {name!r}; write KEY=VALUE")
        return {name: value for name, _, value in pairs} or None

    def _allowed_tools(self) -> list[str] | None:
        if self.allowed_tools is None:
            return None
        return [tool.strip() for tool in self.allowed_tools.split(",") if tool.strip()]

    def _mcp_servers(self) -> Any:
        if self.mcp_config is None:
            return None
        path = self.file(self.mcp_config)
        content = from_json(read_text(path, "the MCP file", MIB), str(path))
        if not isinstance(content, dict) or "mcpServers" not in content:
            raise UsageError(f"{path} has no mcpServers; add that list")
        check_servers(convert(content["mcpServers"], tuple[McpServer, ...], str(path)), str(path))
        return content["mcpServers"]


@dataclass
class StartFlags:
    no_wait: Annotated[bool, Option("--no-wait", help="Return as soon as the run is accepted.")] = (
        False
    )
    key: Annotated[str | None, text("The same key gives the same run.")] = None


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
