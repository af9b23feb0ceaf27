"""Where a job runs, and with what environment."""

import re
from pathlib import Path

import msgspec
from msgspec.structs import replace

from acpq.config.environment import (
    REFERENCE,
    capture,
    load_environment,
    split_off_forge_tokens,
)
from acpq.config.home import Home
from acpq.config.settings import Settings, load_settings
from acpq.errors import UsageError
from acpq.wire.options import McpServer, NamedValue, ResolvedOptions
from acpq_worker.jobs.cluster_access import worker_variables
from acpq_worker.sandbox.jobs import JobSandbox


class JobEnvironment:
    def __init__(self, home: Home, options: ResolvedOptions, cwd: str, sandbox: JobSandbox) -> None:
        self.home = home
        self.sandbox = sandbox
        self.name = options.environment
        self.cwd = self._project = cwd
        if self.name:
            environment = load_environment(home, self.name)
        else:
            environment = capture(worker_variables(), options.mcp_servers)
        self.variables = environment.variables
        self._backlog = options.backlog
        self.withheld: dict[str, str] = {}  # from everything that the job starts, but acpq's git
        if options.backlog:
            self.variables, self.withheld = split_off_forge_tokens(self.variables)
        self._settings: dict[str | None, Settings] = {}  # by the user's directory
        self.python = environment.python
        self.mcp_servers = tuple(_fill_in(s, self.variables) for s in environment.mcp_servers)

    def move(self, cwd: str, variables: dict[str, str], build: str) -> None:
        """Enter a worktree. `build` changes when it is made anew, which rules out warm agents."""
        self.cwd = cwd
        self.variables = {**variables, "ACPQ_WORKTREE_BUILD": build}

    def variables_in(self, cwd: str) -> dict[str, str]:
        return {**self.variables, "PWD": cwd}

    def poll_variables(self) -> dict[str, str]:
        """What a backlog's poll needs besides. It is acpq's own code, and so gets the token."""
        if self._backlog is None:
            return {}
        spec = msgspec.json.encode(self._backlog).decode()
        return self.withheld | {"ACPQ_PYTHON": self.python, "ACPQ_BACKLOG": spec}

    def settings(self) -> Settings:
        """The settings as they were when the step first needed them."""
        if (user := self.variables.get("HOME")) not in self._settings:
            directory = None if user is None else Path(user)
            self._settings[user] = load_settings(self.home, Path(self._project), directory).settings
        return self._settings[user]


def _fill_in(server: McpServer, variables: dict[str, str]) -> McpServer:
    def value_of(reference: re.Match[str]) -> str:
        if reference[1] not in variables:
            raise UsageError(f"the MCP server {server.name!r} needs {reference[0]}; export it")
        return variables[reference[1]]

    def filled(pairs: tuple[NamedValue, ...]) -> tuple[NamedValue, ...]:
        return tuple(NamedValue(pair.name, REFERENCE.sub(value_of, pair.value)) for pair in pairs)

    return replace(server, env=filled(server.env), headers=filled(server.headers))
