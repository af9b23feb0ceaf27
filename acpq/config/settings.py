"""Settings: the user's `config.json` and a project's `.acpqrc.json`, or acpx's in their place."""

from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct

from acpq.config.agent_entry import AgentEntry
from acpq.config.home import Home, write_private
from acpq.config.notify_targets import NotifyTarget
from acpq.config.option_spec import OptionSpec
from acpq.config.options import RUN_OPTIONS
from acpq.config.worktree_settings import WorktreeSettings
from acpq.errors import NewerFormatError, UsageError, suggest
from acpq.util.durations import parse_duration
from acpq.util.jsontext import from_json, to_json
from acpq.util.limits import MIB
from acpq.util.text import read_text
from acpq.wire import FORMAT
from acpq.wire.graph import PermissionMode, SandboxMode
from acpq.wire.options import McpServer

T = TypeVar("T")
Format = Literal["text", "quiet", "json", "events"]
SandboxPath = Annotated[str, Meta(pattern=r"^[^\x00]+$")]

PROJECT_FILES = (".acpqrc.json", ".acpxrc.json")
MODES: tuple[PermissionMode, ...] = get_args(PermissionMode)  # narrowest first
SANDBOX_MODES: tuple[SandboxMode, ...] = get_args(SandboxMode)  # loosest first

_OPTION_ROWS = {row.setting_name: row for row in RUN_OPTIONS.values() if row.setting}


class SandboxSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A misspelt key is an error here, since ignoring it could leave a secret in view."""

    mode: SandboxMode = "auto"
    write: tuple[SandboxPath, ...] = ()
    hide: tuple[SandboxPath, ...] = ()


class Price(Struct, frozen=True, rename="camel", omit_defaults=True, forbid_unknown_fields=True):
    """US dollars for a million tokens. Cached tokens cost as input unless they have a price."""

    input: Annotated[float, Meta(ge=0)]
    output: Annotated[float, Meta(ge=0)]
    cache_read: Annotated[float, Meta(ge=0)] | None = None
    cache_write: Annotated[float, Meta(ge=0)] | None = None


def _setting_field(row: OptionSpec) -> tuple[str, Any, Any]:
    kind = float if row.is_duration else row.kind
    return row.setting_name, kind | None if row.default is None else kind, row.default


if TYPE_CHECKING:

    class _OptionDefaults(Struct, frozen=True): ...
else:
    _OptionDefaults = msgspec.defstruct(
        "_OptionDefaults",
        list(map(_setting_field, _OPTION_ROWS.values())),
        frozen=True,
        kw_only=True,
        rename="camel",
    )


class Settings(_OptionDefaults, Struct, frozen=True, rename="camel"):
    """These fields, and one for each row of the table of options that names a setting."""

    default_agent: str = "codex"
    format: Format = "text"
    queue_max_depth: Annotated[int, Meta(ge=1)] = 16
    disable_exec: bool = False
    check: Annotated[str, Meta(pattern=r"\S")] | None = None  # for backlogs and presets
    agents: dict[str, AgentEntry] = {}
    auth: dict[str, str] = {}
    prices: dict[str, Price] = {}  # by model
    mcp_servers: tuple[McpServer, ...] = ()
    sandbox: SandboxSettings = SandboxSettings()
    worktree: WorktreeSettings = WorktreeSettings()
    notify: tuple[NotifyTarget, ...] = ()


class LoadedSettings(NamedTuple):
    settings: Settings
    origins: dict[str, Path]  # the file that set each key, and each `agents.NAME`
    user_file: Path
    project_file: Path
    notices: list[str]
    untrusted: list[str]  # the keys of the project's file that were ignored
    untrusted_agents: frozenset[str]  # the agents that only those keys define

    def refuse_untrusted(self, agent: str) -> None:
        if agent.strip().lower() in self.untrusted_agents:
            raise UsageError(
                f"the agent {agent!r} is defined in {self.project_file}, which is not trusted; "
                "read it, then run `acpq config trust`"
            )


class _Trust(Struct):
    format: int = FORMAT
    files: dict[str, str] = {}


def load_settings(home: Home, cwd: Path, user_directory: Path | None = None) -> LoadedSettings:
    user_file, project = _user_file(home, user_directory), project_file(cwd)
    notices: list[str] = []
    own, _ = _read(user_file, notices)
    local, digest = _read(project, notices)
    if local.pop("notify", None):  # Workers send for the whole cluster, and not for a project.
        notices.append(f"ignoring notify in {project}; move it to {home.path / 'config.json'}")
    untrusted = _needing_trust(local, own)
    if untrusted and _trust(home).files.get(str(project)) == digest:
        untrusted = []
    agents = frozenset[str]()
    if "agents" in untrusted:
        from acpq.config.agents import agent_names

        agents = frozenset(local["agents"].keys() - agent_names(own.get("agents", {})))
    if untrusted:
        notices.append(
            f"ignoring {', '.join(untrusted)} in {project}; read it, then run `acpq config trust`"
        )
        local = {key: value for key, value in local.items() if key not in untrusted}
    if "sandbox" in local:
        trusted = {k: v for k, v in local["sandbox"].items() if f"sandbox.{k}" not in untrusted}
        local["sandbox"] = _merge_sandbox(own.get("sandbox", {}), trusted)
        if not trusted:
            del local["sandbox"]
    if "worktree.setup" in untrusted:
        local["worktree"] = {k: v for k, v in local["worktree"].items() if k != "setup"}
    merged: dict[str, Any] = {}
    origins: dict[str, Path] = {}
    for path, values in ((user_file, own), (project, local)):
        for key, value in values.items():
            is_table = key in ("agents", "auth", "prices", "worktree")
            merged[key] = merged.get(key, {}) | value if is_table else value
        origins |= dict.fromkeys(
            [*values, *(f"agents.{a}" for a in values.get("agents", ()))], path
        )
    settings = msgspec.convert(merged, Settings)
    return LoadedSettings(settings, origins, user_file, project, notices, untrusted, agents)


def _merge_sandbox(user: dict[str, Any], project: dict[str, Any]) -> dict[str, Any]:
    """A project adds to the user's paths, and cannot take one away."""
    paths = {key: [*user.get(key, ()), *project.get(key, ())] for key in ("write", "hide")}
    return user | project | paths


def create_user_file(home: Home) -> tuple[Path, bool]:
    """The user's file, and whether it is new.

    A new file hides acpx's, so it copies those settings.
    """
    if (path := home.path / "config.json").exists() or path.is_symlink():
        return path, False
    values = msgspec.to_builtins(Settings()) | _read(_user_file(home, None), [])[0]
    write_private(path, msgspec.json.format(msgspec.json.encode(values), indent=2) + b"\n")
    return path, True


def project_file(cwd: Path) -> Path:
    return _first_present(*(cwd / name for name in PROJECT_FILES))


def trust(home: Home, path: Path, *, revoke: bool = False) -> None:
    """Trust a project's file as it is now. Any change to it ends the trust."""
    files = {name: digest for name, digest in _trust(home).files.items() if name != str(path)}
    if not revoke:
        files[str(path)] = _digest(path)
    write_private(home.path / "trusted.json", msgspec.json.encode(_Trust(files=files)))


def is_trusted(home: Home, path: Path) -> bool:
    digest = _trust(home).files.get(str(path))
    return digest is not None and digest == _digest(path)


def _digest(path: Path) -> str:
    return sha256(read_text(path, "the settings file", MIB).encode()).hexdigest()


def convert(value: object, kind: type[T], what: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise UsageError(f"{what} is not valid: {error}; correct it") from error


def check_servers(servers: tuple[McpServer, ...], what: str) -> None:
    for server in servers:
        needed = "command" if server.type == "stdio" else "url"
        if not getattr(server, needed):
            raise UsageError(f"the MCP server {server.name!r} in {what} needs a {needed}")


def _user_file(home: Home, user_directory: Path | None) -> Path:
    acpx_file = (user_directory or Path.home()) / ".acpx/config.json"
    return _first_present(home.path / "config.json", acpx_file)


def _first_present(ours: Path, theirs: Path) -> Path:
    return theirs if not ours.exists() and theirs.exists() else ours


def _read(path: Path, notices: list[str]) -> tuple[dict[str, Any], str]:
    """A file's checked keys, and the digest of its text."""
    if not path.exists():
        return {}, ""
    values, unknown, digest = _check(read_text(path, "the settings file", MIB), path)
    notices += unknown
    return values.copy(), digest


@lru_cache(16)  # A worker reads the same files for every step.
def _check(text: str, path: Path) -> tuple[dict[str, Any], list[str], str]:
    """The keys, the notices about unknown ones, and the digest. Callers must not change them."""
    values = convert(from_json(text, str(path)), dict[str, Any], str(path))
    to_json(values, str(path), MIB)  # Refuses lone surrogates, which cannot be shown or sent.
    # Null leaves a key unset, but a project's null timeout lifts the user's.
    values = {key: value for key, value in values.items() if value is not None or key == "timeout"}
    for name, key in zip(
        Settings.__struct_fields__, Settings.__struct_encode_fields__, strict=True
    ):
        if name in _OPTION_ROWS and _OPTION_ROWS[name].is_duration and values.get(key) is not None:
            values[key] = parse_duration(values[key], f"{key} in {path}")
    if isinstance(default := values.get("defaultAgent"), str) and not default.strip():
        raise UsageError(f"defaultAgent in {path} is empty; name an agent, or leave the key out")
    if isinstance(values.get("sandbox"), str):
        values["sandbox"] = {"mode": values["sandbox"]}
    if isinstance(worktree := values.get("worktree"), dict) and "setupTimeout" in worktree:
        what = f"worktree.setupTimeout in {path}"
        worktree["setupTimeout"] = parse_duration(worktree["setupTimeout"], what)
    if isinstance(agents := values.get("agents"), dict):
        for name, entry in agents.items():
            if isinstance(entry, dict) and "drain" in entry:
                entry["drain"] = parse_duration(entry["drain"], f"{name}'s drain in {path}")
            what = f"the agent {name!r} in {path}"
            _check_agent(name.strip().lower(), convert(entry, AgentEntry, what), what)
        values["agents"] = {name.strip().lower(): entry for name, entry in agents.items()}
    check_servers(convert(values, Settings, str(path)).mcp_servers, str(path))
    known, notices = Settings.__struct_encode_fields__, []
    if "acpx" not in f"{path.parent.name}/{path.name}":
        notices += _unknown_keys(values, known, f"in {path}")
        for name, entry in values.get("agents", {}).items():
            where = f"of the agent {name!r} in {path}"
            notices += _unknown_keys(entry, AgentEntry.__struct_encode_fields__, where)
    digest = sha256(text.encode()).hexdigest()
    return {key: values[key] for key in known if key in values}, notices, digest


def _unknown_keys(values: dict[str, Any], known: tuple[str, ...], where: str) -> list[str]:
    unknown = [key for key in values if key not in known and not key.startswith("$")]
    return [f"ignoring {key!r} {where}; {suggest(key, known)}" for key in unknown]


def _check_agent(name: str, entry: AgentEntry, what: str) -> None:
    from acpq.config.agents import AGENTS, AgentSpec, agent_names, split_command

    if entry.version and (
        entry.argv or entry.command or not AGENTS.get(name, AgentSpec()).download
    ):
        raise UsageError(f"{what} has a version, but acpq does not download it; leave that out")
    if not entry.argv and entry.command is not None:
        try:
            split_command(entry.command)
        except UsageError as error:
            raise UsageError(f"{what}: {error}") from error
    elif not entry.argv and name not in agent_names({}):
        raise UsageError(f'{what} has no command; give it "argv": ["program", "argument"]')


def _needing_trust(project: dict[str, Any], user: dict[str, Any]) -> list[str]:
    """The keys by which a cloned repository could run a command or widen permissions."""
    if not project:
        return []
    from acpq.config.agents import agent_names

    granted = MODES.index(user.get("defaultPermissions", "approve-reads"))
    agent = project.get("defaultAgent", "codex").strip().lower()
    sandbox = project.get("sandbox", {})
    confined = SANDBOX_MODES.index(user.get("sandbox", {}).get("mode", "auto"))
    is_risky = {
        "agents": project.get("agents"),
        "mcpServers": project.get("mcpServers"),
        "auth": project.get("auth"),
        "check": project.get("check"),
        "prices": project.get("prices"),  # A price of 0 would lift every budget.
        "defaultAgent": agent not in agent_names(user.get("agents", {})),
        "defaultPermissions": MODES.index(project.get("defaultPermissions", "deny-all")) > granted,
        "disableExec": user.get("disableExec") and project.get("disableExec") is False,
        "sandbox.mode": SANDBOX_MODES.index(sandbox.get("mode", "strict")) < confined,
        "sandbox.write": sandbox.get("write"),
        # Hiding an agent's own settings would lift what the user has denied in them.
        "sandbox.hide": sandbox.get("hide"),
        "worktree.setup": project.get("worktree", {}).get("setup"),
    }
    return [key for key, risk in is_risky.items() if risk]


def _trust(home: Home) -> _Trust:
    path = home.path / "trusted.json"
    if not path.exists():
        return _Trust()
    stored = convert(from_json(read_text(path, "the file"), str(path)), _Trust, str(path))
    if stored.format > FORMAT:
        raise NewerFormatError(f"{path} was written by a newer acpq; upgrade acpq")
    return stored
