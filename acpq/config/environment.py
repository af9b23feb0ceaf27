"""The submitter's environment. A local worker reads it from a private file, not from the broker."""

import json
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec
from msgspec import Struct

from acpq.config.agents import AGENTS
from acpq.config.home import Home, write_private
from acpq.errors import AcpqError, NewerFormatError
from acpq.util.ids import derived_id
from acpq.wire import FORMAT
from acpq.wire.options import McpServer

# How an MCP server's `env` and `headers` name a variable of the worker's.
REFERENCE = re.compile(r"\$\{(\w+)\}")
SECRET_NAME = re.compile(
    "KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL|AUTHORIZATION|COOKIE|ACP[QX]_AUTH_", re.IGNORECASE
)

FORGE_TOKEN_VARIABLES = ("ACPQ_FORGE_TOKEN", "GH_TOKEN", "GITHUB_TOKEN")
# A shorter value is no real token, and may be part of anything.
_SHORTEST_TOKEN = 16

# These differ between commands, and would prevent the reuse of a running agent.
_VOLATILE = frozenset({"_", "OLDPWD", "PWD", "SHLVL", "COLUMNS", "LINES", "TMUX_PANE", "WINDOWID"})

# Git sets these for a hook or an alias, and they tie every git command to the caller's repository.
# They are `git rev-parse --local-env-vars` and what else describes the calling command, except
# GIT_CONFIG_COUNT: git never sets that, and containers pass credentials and safe.directory in it.
_GIT_VARIABLES = (
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_CONFIG_PARAMETERS",
    "GIT_DIR",
    "GIT_GLOB_PATHSPECS",
    "GIT_GRAFT_FILE",
    "GIT_ICASE_PATHSPECS",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_INTERNAL_SUPER_PREFIX",
    "GIT_LITERAL_PATHSPECS",
    "GIT_NAMESPACE",
    "GIT_NOGLOB_PATHSPECS",
    "GIT_NO_REPLACE_OBJECTS",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_REFLOG_ACTION",
    "GIT_REPLACE_REF_BASE",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
)
_CALLER_VARIABLES = frozenset(_GIT_VARIABLES).union(
    *(spec.nesting_variables for spec in AGENTS.values())
)


class SavedEnvironment(Struct, frozen=True):
    variables: dict[str, str]
    python: str
    mcp_servers: tuple[McpServer, ...] = ()
    format: int = FORMAT


def without_caller(variables: Mapping[str, str]) -> dict[str, str]:
    """Drop the variables that were set by a git command or an agent that called acpq."""
    kept = {name: value for name, value in variables.items() if name not in _CALLER_VARIABLES}
    if "GIT_INDEX_FILE" in variables:  # A commit's hooks are given the date of that commit.
        kept.pop("GIT_AUTHOR_DATE", None)
    return kept


def split_off_forge_tokens(variables: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """The other variables, and those that have a forge's token, under whatever name."""
    given = (variables.get(name, "").strip() for name in FORGE_TOKEN_VARIABLES)
    tokens = [token for token in given if len(token) >= _SHORTEST_TOKEN]
    secret = {
        name: value
        for name, value in variables.items()
        if name in FORGE_TOKEN_VARIABLES or any(token in value for token in tokens)
    }
    # Git refuses to run if one of its numbered settings is missing.
    emptied = {name: "" for name in secret if name.startswith("GIT_CONFIG_VALUE_")}
    kept = {name: value for name, value in variables.items() if name not in secret}
    return kept | emptied, secret


def capture(
    variables: Mapping[str, str] | None = None, mcp_servers: tuple[McpServer, ...] = ()
) -> SavedEnvironment:
    pairs = sorted(without_caller(os.environ if variables is None else variables).items())
    return SavedEnvironment(
        {k: v for k, v in pairs if k not in _VOLATILE}, sys.executable, mcp_servers
    )


def save_environment(home: Home, environment: SavedEnvironment, secret: str) -> str:
    """Return the file's name: a digest salted with `secret`, so that it reveals no value."""
    # The standard encoder, since a variable may hold bytes that are not UTF-8.
    text = json.dumps(msgspec.to_builtins(environment))
    name = derived_id(secret, text)
    with suppress(FileNotFoundError):
        os.utime(environment_path(home, name))  # Its age tells when it was last used.
        return name
    write_private(environment_path(home, name), text.encode())
    return name


def load_environment(home: Home, name: str) -> SavedEnvironment:
    # Every step comes here, and `environment_path` would try to make the directory each time.
    path = f"{home.path}/environments/{os.path.basename(name)}.json"
    try:
        with open(path, "rb", buffering=0) as file:
            saved = _parse_environment(file.read(), path)
        return SavedEnvironment(saved.variables.copy(), saved.python, saved.mcp_servers)
    except (OSError, ValueError, LookupError, msgspec.ValidationError) as error:
        raise AcpqError(
            f"the submitter's environment is missing from {path}; submit the work again"
        ) from error


@lru_cache(16)
def _parse_environment(text: bytes, path: str) -> SavedEnvironment:
    stored = json.loads(text)
    if stored["format"] > FORMAT:
        raise NewerFormatError(f"{path} was written by a newer acpq; upgrade acpq")
    servers = msgspec.convert(stored["mcp_servers"], tuple[McpServer, ...])
    return SavedEnvironment(without_caller(stored["variables"]), stored["python"], servers)


def environment_path(home: Home, name: str) -> Path:
    return home.directory("environments") / f"{Path(name).name}.json"
