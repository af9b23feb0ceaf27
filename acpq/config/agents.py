"""The table of agents: how to launch each one, and what is special about it."""

import re
import shlex
import sys
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from acpq.config.agent_entry import AgentEntry
from acpq.errors import UsageError


class EnforcementCheck(NamedTuple):
    """Text that a session's modes show when asking is on, and advice for when it is absent."""

    text: str
    advice: str


class AskingSpec(Struct, frozen=True):
    """How acpq makes an agent ask before an edit, a command or a fetch."""

    # Its own modes in which it asks. A session that starts in another mode is put into the first.
    # The agent's modes in which it asks. A session in any other mode is switched to the first.
    modes: tuple[str, ...] = ()
    # The module in the worker's `agents/asking` that changes its command or its environment.
    launch: Literal["codex", "gemini", "opencode", "pi"] | None = None
    # The tools that get an `ask` rule in the session's `claudeCode` options.
    claude_tools: tuple[str, ...] = ()
    claude_reading_tools: tuple[str, ...] = ()  # added if a policy restricts reads
    proof: EnforcementCheck | None = None


class AgentSpec(Struct, frozen=True):
    command: str = ""
    # The command that downloads and runs the agent if `command` is not installed.
    download: str | None = None
    # The release that acpq was checked against, which is also the `{version}` in `download`.
    version: str = ""
    # The npm packages that an installation needs besides the one in `download`.
    other_packages: tuple[str, ...] = ()
    # The agent's `agentInfo.name`, which identifies it when a wrapper script starts it.
    calls_itself: str | None = None
    # Offer ACP's fs and terminal methods. Agents that have their own tools do worse with these.
    needs_services: bool = False
    one_session: bool = False
    # Seconds of quiet after a response, in which late chunks still count for the turn.
    drain: float | None = None
    # From `version` on, its source sends all of a turn's text and cost before the response.
    sends_nothing_late: bool = False
    # The agent's shell commands keep running after a cancel, so its process is ended instead.
    outlives_cancel: bool = False
    # None if the agent's own settings decide what it asks about.
    asking: AskingSpec | None = None
    # Matches message chunks that are the adapter's status lines and not part of the reply.
    remarks: str | None = None
    # The words with which the agent passes off a model's error as a normal reply.
    error_reply: str | None = None
    # A model's error shows only in pi's own record of the session.
    keeps_pi_record: bool = False
    # Its running total of a session's cost survives any restart.
    keeps_cost_total: bool = False
    takes_unlisted_models: bool = False
    client_info: dict[str, str] | None = None
    client_meta: dict[str, Any] = {}
    claude_options: dict[str, Any] = {}
    answers: dict[str, dict[str, Any]] = {}
    # Ids of rejecting permission options that let the turn continue. These are preferred.
    gentle_rejections: tuple[str, ...] = ()
    # A permission request whose id starts with this is a question, and no option is a safe answer.
    question_prefix: str | None = None
    # An authentication method, and the variable that satisfies it. None needs no variable.
    credentials: dict[str, str | None] = {}
    # A command of the agent's own program that succeeds if it is logged in, and the variables
    # that serve in place of a login.
    login_status: str = ""
    key_variables: tuple[str, ...] = ()
    # A flag, and its name in older releases of the agent.
    older_flag: tuple[str, str] | None = None
    takes_limits_as_flags: bool = False
    startup_advice: str | None = None
    # Where the agent keeps logins and sessions. The sandbox leaves these paths writable. A folder
    # ends in a slash, and `${NAME:-default}` expands as in a shell.
    state_paths: tuple[str, ...] = ()
    # Each variable that makes the agent log in to a cloud, with the paths of that login.
    cloud_logins: dict[str, tuple[str, ...]] = {}
    # Variables by which the agent tells its commands that they run inside its session.
    nesting_variables: tuple[str, ...] = ()


USUAL_DRAIN_SECONDS = 0.1

_NPX = "npx -y "
_XDG_FOLDERS = (
    "${XDG_DATA_HOME:-~/.local/share}",
    "${XDG_STATE_HOME:-~/.local/state}",
    "${XDG_CACHE_HOME:-~/.cache}",
    "${XDG_CONFIG_HOME:-~/.config}",
)
_GOOGLE_LOGIN = ("${CLOUDSDK_CONFIG:-~/.config/gcloud}", "${GOOGLE_APPLICATION_CREDENTIALS:-}")
_AWS_LOGIN = ("~/.aws", "${AWS_SHARED_CREDENTIALS_FILE:-}", "${AWS_WEB_IDENTITY_TOKEN_FILE:-}")
_SESSION_FAILURES = {"jetbrains": {"air": {"version": 1, "capabilities": ["sessionFailure"]}}}

AGENTS: dict[str, AgentSpec] = {
    "antigravity": AgentSpec(
        "agy_acp_server.par" + (" --uid=" if sys.platform == "linux" else ""),
        calls_itself="antigravity-acp",
        question_prefix="interaction_",
    ),
    "claude": AgentSpec(
        "claude-agent-acp",
        _NPX + "@agentclientprotocol/claude-agent-acp@{version}",
        version="0.101.0",
        sends_nothing_late=True,
        calls_itself="@agentclientprotocol/claude-agent-acp",
        asking=AskingSpec(
            modes=("default", "plan", "dontAsk"),
            claude_tools=(
                *("Edit", "Write", "NotebookEdit"),
                *("Bash", "PowerShell", "Monitor"),
                *("WebFetch", "WebSearch"),
            ),
            claude_reading_tools=("Read", "Grep"),
        ),
        takes_unlisted_models=True,
        login_status="claude auth status",
        key_variables=("ANTHROPIC_API_KEY",),
        nesting_variables=(
            "CLAUDECODE",
            "CLAUDE_CODE_ENTRYPOINT",
            "CLAUDE_CODE_SESSION_ID",
            "CLAUDE_CODE_SSE_PORT",
            "CLAUDE_PROJECT_DIR",
        ),
        state_paths=("${CLAUDE_CONFIG_DIR:-~/.claude}/", "~/.claude.json"),
        cloud_logins={
            "CLAUDE_CODE_USE_BEDROCK": _AWS_LOGIN,
            "CLAUDE_CODE_USE_VERTEX": _GOOGLE_LOGIN,
            "CLAUDE_CODE_USE_FOUNDRY": ("${AZURE_CONFIG_DIR:-~/.azure}",),
        },
        # Loading the user's settings too would start the user's plugins twice.
        claude_options={"settingSources": ["project", "local"]},
    ),
    "codex": AgentSpec(
        "codex-acp",
        _NPX + "@agentclientprotocol/codex-acp@{version}",
        version="2.13.0",
        other_packages=("@openai/codex@0.172.0",),
        sends_nothing_late=True,
        calls_itself="@agentclientprotocol/codex-acp",
        asking=AskingSpec(modes=("read-only",), launch="codex"),
        outlives_cancel=True,
        login_status="codex login status",
        key_variables=("OPENAI_API_KEY", "CODEX_API_KEY"),
        nesting_variables=(
            "CODEX_SANDBOX",
            "CODEX_SANDBOX_NETWORK_DISABLED",
            "CODEX_THREAD_ID",
            "CODEX_TOOL_CALL_ID",
        ),
        state_paths=("${CODEX_HOME:-~/.codex}/",),
        # Otherwise a model's error arrives as reply text, followed by `end_turn`. A client that
        # asks for failures gets commands' output only if it asks for that too.
        client_meta={**_SESSION_FAILURES, "terminal_output": True},
        gentle_rejections=("decline", "reject_permissions"),
    ),
    "copilot": AgentSpec(
        "copilot --acp --stdio",
        state_paths=("~/.copilot/",),
        nesting_variables=("COPILOT_CLI",),
        startup_advice="update it if it lacks --acp",
    ),
    "cursor": AgentSpec(
        "cursor-agent acp", state_paths=("~/.cursor/",), nesting_variables=("CURSOR_AGENT",)
    ),
    "devin": AgentSpec(
        "devin acp",
        client_meta={"cognition.ai/requestDiagnostics": True},
        client_info={"name": "windsurf", "version": "1.110.1"},
        answers={"_cognition.ai/request_diagnostics": {}},
    ),
    "droid": AgentSpec("droid exec --output-format acp", state_paths=("~/.factory/",)),
    # Without ACP's fs and terminals it acts without asking, and a second session erases the first
    # session's turns.
    "fast-agent": AgentSpec(
        "fast-agent-acp",
        "uvx fast-agent-acp@{version}",
        version="0.10.48",
        calls_itself="fast-agent-acp",
        needs_services=True,
        one_session=True,
        state_paths=(".fast-agent/sessions/",),  # in the directory where it works
        error_reply="I hit an internal error while calling the model: ",
    ),
    "fx": AgentSpec("fx acp"),
    "gemini": AgentSpec(
        "gemini --acp",
        version="0.72.0",
        other_packages=("@google/gemini-cli@{version}",),
        sends_nothing_late=True,
        calls_itself="gemini-cli",
        asking=AskingSpec(modes=("default", "plan"), launch="gemini"),
        older_flag=("--acp", "--experimental-acp"),
        nesting_variables=("GEMINI_CLI",),
        state_paths=("${GEMINI_CLI_HOME:-~}/.gemini/",),
        cloud_logins={"GOOGLE_GENAI_USE_VERTEXAI": _GOOGLE_LOGIN},
        startup_advice="it may be waiting for a login: set GEMINI_API_KEY or GOOGLE_API_KEY",
    ),
    "grok-build": AgentSpec(
        "grok agent stdio", credentials={"xai.api_key": "XAI_API_KEY", "cached_token": None}
    ),
    "iflow": AgentSpec("iflow --experimental-acp"),
    "junie": AgentSpec("junie --acp=true"),
    "kilocode": AgentSpec("kilo acp", _NPX + "@kilocode/cli@{version} acp", version="7.8.1"),
    "kimi": AgentSpec("kimi acp"),
    "kiro": AgentSpec("kiro-cli-chat acp"),
    "mcode": AgentSpec("mcode acp"),
    "mux": AgentSpec("mux acp", _NPX + "mux@{version} acp", version="0.28.0"),
    "openclaw": AgentSpec("openclaw acp"),
    "opencode": AgentSpec(
        "opencode acp",
        _NPX + "opencode-ai@{version} acp",
        version="1.19.5",
        sends_nothing_late=True,
        keeps_cost_total=True,
        nesting_variables=("OPENCODE", "OPENCODE_CLIENT", "OPENCODE_PID"),
        state_paths=tuple(f"{folder}/opencode/" for folder in _XDG_FOLDERS),
        calls_itself="OpenCode",
        asking=AskingSpec(
            launch="opencode",
            proof=EnforcementCheck(
                "(asks acpq first)",
                "it did not load acpq's plugin; run it without OPENCODE_PURE and --pure, "
                "and pass OPENCODE_CONFIG_CONTENT on to it",
            ),
        ),
    ),
    "pi": AgentSpec(
        "pi-acp",
        _NPX + "pi-acp@{version}",
        version="0.0.34",
        other_packages=("@earendil-works/pi-coding-agent@1.10.0",),
        sends_nothing_late=True,
        calls_itself="pi-acp",
        # Opening a session kills the children of the others.
        one_session=True,
        asking=AskingSpec(launch="pi"),
        remarks=r"Retrying( \(attempt .*\))?\.\.\.|Retry finished, resuming\."
        r"|Context nearing limit, running .*|Automatic compaction finished; .*",
        keeps_pi_record=True,
        nesting_variables=("PI_CODING_AGENT",),
        state_paths=("~/.pi/", "${PI_CODING_AGENT_DIR:-~/.pi/agent}/"),
        startup_advice="it also needs `pi`",
    ),
    "pool": AgentSpec("pool acp"),
    "qoder": AgentSpec("qodercli --acp", takes_limits_as_flags=True),
    "qwen": AgentSpec("qwen --acp", state_paths=("~/.qwen/",), nesting_variables=("QWEN_CODE",)),
    "trae": AgentSpec("traecli acp serve"),
    "zeroclaw": AgentSpec("zeroclaw acp"),
}
ALIASES = {"factory-droid": "droid", "factorydroid": "droid"}
DEMO = "demo"

_UNKNOWN = AgentSpec(needs_services=True)


# Pairs of a file of the agent's own, and the copy that the sandbox shows the agent in its place.
Substitutes = tuple[tuple[Path, Path], ...]


class AgentCommand(NamedTuple):
    name: str
    argv: tuple[str, ...]
    spec: AgentSpec
    substitutes: Substitutes = ()
    download: str | None = None  # the package and version, if `argv` downloads the agent


def agent_names(configured: Mapping[str, AgentEntry]) -> set[str]:
    return {*AGENTS, *ALIASES, DEMO, *configured}


def canonical(agent: str, configured: Mapping[str, AgentEntry]) -> str:
    """An agent's main name, with aliases resolved. A command line is returned as given."""
    name = agent.strip().lower()
    if name in configured or name in AGENTS or name == DEMO:
        return name
    return ALIASES.get(name, agent.strip())


def resolve(agent: str, configured: Mapping[str, AgentEntry], path: str | None) -> AgentCommand:
    """How to start an agent that is given by name or as a command line."""
    name = canonical(agent, configured)
    entry, download = configured.get(name, AgentEntry()), None
    if entry.argv or entry.command:
        argv = entry.argv or (*split_command(entry.command or ""), *entry.args)
        spec = _recognise(argv) or AGENTS.get(name, _UNKNOWN)
    elif name == DEMO:
        argv, spec = (sys.executable, "-P", "-m", "acpq.testing.agent", "--demo"), _UNKNOWN
    elif name in AGENTS:
        import shutil  # Slow to import, and a command seldom gets here.

        spec = AGENTS[name]
        argv = split_command(spec.command)
        if spec.download and (entry.version or not shutil.which(argv[0], path=path)):
            argv = split_command(spec.download.format(version=entry.version or spec.version))
            download = next(word for word in argv if "@" in word)
    else:
        argv = split_command(name)
        name, spec = PurePath(argv[0]).name, _recognise(argv) or _UNKNOWN
    changes = {
        "drain": entry.drain,
        "one_session": entry.one_session,
        "needs_services": entry.services,
    }
    spec = replace(spec, **{k: v for k, v in changes.items() if v is not None})
    return AgentCommand(name, argv, spec, download=download)


def npm_packages(spec: AgentSpec) -> list[str]:
    """What to install for the release that acpq was checked against. Empty if npm has none."""
    download = spec.download or ""
    own = download.removeprefix(_NPX).split()[:1] if download.startswith(_NPX) else []
    return [package.format(version=spec.version) for package in (*own, *spec.other_packages)]


def drain_seconds(spec: AgentSpec, own_version: object) -> float:
    """How long to wait for late chunks from an agent that reports this version."""
    if spec.drain is not None:
        return spec.drain
    is_checked = spec.sends_nothing_late and _numbers(own_version) >= _numbers(spec.version)
    return 0.0 if is_checked else USUAL_DRAIN_SECONDS


def _numbers(version: object) -> list[int]:
    return [int(number) for number in re.findall("[0-9]{1,9}", str(version))[:3]]


def identify(spec: AgentSpec, own_name: object) -> AgentSpec:
    """The spec of an agent whose command was not recognised, from the name that it reports."""
    known = (each for each in AGENTS.values() if own_name and each.calls_itself == own_name)
    if spec.command or (found := next(known, None)) is None:
        return spec
    return replace(found, drain=spec.drain, one_session=spec.one_session or found.one_session)


@lru_cache(64)
def split_command(command: str) -> tuple[str, ...]:
    try:
        argv = tuple(shlex.split(command))
    except ValueError as error:
        raise UsageError(f"cannot split the agent's command: {error}; check its quotes") from error
    if not argv:
        raise UsageError("the agent's command is empty; name an agent or give a command")
    return argv


@lru_cache(64)
def _recognise(argv: tuple[str, ...]) -> AgentSpec | None:
    """The spec of a known agent that is launched by a path, a package name or a wrapper."""
    words = {PurePath(word).name.partition("@")[0] for word in argv if "=" not in word}
    for spec in AGENTS.values():
        program, *arguments = spec.command.split()
        packages = [word for word in (spec.download or "").split() if "@" in word]
        names = {program, *(PurePath(package).name.partition("@")[0] for package in packages)} - {
            "cli"
        }
        if words & names and (not arguments or any("acp" in w or w == arguments[0] for w in argv)):
            return spec
    return None
