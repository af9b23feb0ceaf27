"""`doctor`. Every check gives findings, and none raises."""

import os
import shutil
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import anyio
from msgspec import Struct

from acpq.acp.frames import dig
from acpq.client.client import Client
from acpq.client.options import directory_of
from acpq.cluster import local
from acpq.cluster.address import configured_address
from acpq.config.agents import ALIASES, DEMO, AgentSpec, agent_names, canonical, resolve
from acpq.config.home import Home
from acpq.config.settings import Settings, load_settings
from acpq.errors import AcpqError, RunFailedError
from acpq.history.views import WorkerView
from acpq.util.durations import parse_duration
from acpq.util.limits import MIB
from acpq.util.text import one_line
from acpq.version import __version__
from acpq.wire.workers import BUBBLEWRAP_NOT_FETCHED
from acpq_cli.commands.cluster.fleet import asking_status, installation
from acpq_cli.flags.common import OutputFlags, ScopeFlags, duration
from acpq_cli.local.binary import installed_broker, least_version
from acpq_cli.local.broker import should_sync
from acpq_cli.parsing.parameters import Option
from acpq_cli.render.formats import chosen_format, show_json
from acpq_cli.render.streams import Style, err, out

Grade = Literal["ok", "warning", "problem", "skipped"]

_LEAST_FREE_BYTES = 500 * MIB
_AGENTS_AT_ONCE = 3
_POLL_SECONDS = 0.1
_STYLES: dict[Grade, Style] = {
    "ok": "green",
    "warning": "yellow",
    "problem": "red",
    "skipped": "dim",
}


async def doctor(
    scope: ScopeFlags,
    output: OutputFlags,
    no_agents: Annotated[bool, Option("--no-agents", help="Start no agent.")] = False,
    timeout: Annotated[
        str, duration("For the cluster's answer; an agent gets four times as long. [15s]")
    ] = "15s",
) -> int:
    """Check the home, the settings, the cluster and each installed agent, and say what to mend.

    Agents are started, but get no prompt. It exits with 1 on a problem. Example: acpq codex doctor
    """
    try:
        chosen = chosen_format(output, scope.cwd)
    except AcpqError:  # Broken settings are a finding.
        chosen = output.format or "text"

    def tell(finding: Finding) -> None:
        if chosen == "text" or (chosen == "quiet" and finding.status == "problem"):
            out.write(f"{finding.status:<8}", _STYLES[finding.status])
            out.write(f" {finding.check:<16} {one_line(finding.message, 1000)}\n")
            out.flush()

    checkup = Checkup(directory_of(scope.cwd), parse_duration(timeout, "--timeout"), tell)
    await checkup.run(scope.chosen_agent(), with_agents=not no_agents)
    problems = [finding.check for finding in checkup.findings if finding.status == "problem"]
    if chosen in ("json", "events"):
        show_json({"ok": not problems, "findings": checkup.findings})
    if problems:
        err.line(f"acpq: not working: {', '.join(problems)}; the findings say what to do", "red")
    return 1 if problems else 0


class Finding(Struct, frozen=True):
    check: str
    status: Grade
    message: str  # for a warning or a problem: the cause, then what to do


class Checkup:
    def __init__(self, cwd: Path, patience: float, tell: Callable[[Finding], None]) -> None:
        self.findings: list[Finding] = []
        self._cwd = cwd
        self._patience = patience
        self._tell = tell

    async def run(self, only_agent: str | None, *, with_agents: bool) -> None:
        if (home := self._home()) is None:
            return None
        settings = self._settings(home)
        try:
            is_local = configured_address() is None
            if is_local and not self._binary(home):
                return self._found("cluster", "skipped", "it cannot start without nats-server")
            # The findings say all that a notice would.
            async with Client(on_notice=lambda _: None) as client:
                is_served = await self._cluster(client, home, settings)
                if settings and with_agents and is_served:
                    await self._agents(client, settings, only_agent)
                elif with_agents:
                    self._found(
                        "agents", "skipped", "they need settings, and a worker on this host"
                    )
        except AcpqError as error:
            self._found("cluster", "problem", str(error))
        return None

    def _found(self, check: str, status: Grade, message: str) -> None:
        self.findings.append(Finding(check, status, message))
        self._tell(self.findings[-1])

    def _home(self) -> Home | None:
        try:
            home = Home.current()
            described = f"{home.path}, host {home.host_id}"
        except AcpqError as error:
            self._found("home", "problem", str(error))
            return None
        path, free = home.path, shutil.disk_usage(home.path).free
        if not os.access(path, os.W_OK):
            self._found("home", "problem", f"{path} is read-only; set ACPQ_HOME to one that is not")
            return None
        if stat.S_IMODE(path.stat().st_mode) & 0o077:
            self._found("home", "warning", f"others can look into {path}; run `chmod 700` on it")
        elif free < _LEAST_FREE_BYTES:
            advice = "free some, or run `acpq runs clean`"
            self._found("home", "warning", f"{path} has only {free // MIB} MiB of space; {advice}")
        else:
            self._found("home", "ok", described)
        return home

    def _settings(self, home: Home) -> Settings | None:
        try:
            loaded = load_settings(home, self._cwd)
        except AcpqError as error:
            self._found("settings", "problem", str(error))
            return None
        for message in loaded.notices:
            self._found("settings", "warning", message)
        if not loaded.notices:
            files = [str(path) for path in (loaded.user_file, loaded.project_file) if path.exists()]
            self._found("settings", "ok", ", ".join(files) or "the defaults")
        return loaded.settings

    def _binary(self, home: Home) -> bool:
        try:
            least = least_version(local.LocalClusterFiles(home))
            if found := installed_broker(least):
                self._found("nats-server", "ok", f"{found[1]} at {found[0]}")
            else:
                absent = f"{least} or newer is not installed; the cluster's start gets it"
                self._found("nats-server", "skipped", absent)
        except AcpqError as error:
            self._found("nats-server", "problem", str(error))
            return False
        return True

    async def _cluster(self, client: Client, home: Home, settings: Settings | None) -> bool:
        """Whether it can run something on this host."""
        health = await client.health(self._patience)
        kind = "local" if health.is_local else "shared"
        self._found(
            "cluster", "ok", f"{kind}, {health.address}, nats-server {health.broker_version}"
        )
        advice = {role: f"start one with `acpq {role}`" for role in ("coordinator", "worker")}
        if health.is_local:
            status = local.status(home)
            self._syncing(bool(status.syncs))
            advice = dict.fromkeys(advice, "see `acpq logs`, then run `acpq down` and `acpq up`")
        if health.has_coordinator:
            self._found("coordinator", "ok", "it answers")
        else:
            self._found("coordinator", "problem", f"none answers; {advice['coordinator']}")
        workers = await self._workers(client, waits=health.is_local)
        is_served = any(f"host:{home.host_id}" in worker.places for worker in workers)
        if not workers:
            self._found("workers", "problem", f"there are none; {advice['worker']}")
        elif other := next((w for w in workers if w.version != __version__), None):
            mend = "run `acpq down` once it is idle" if health.is_local else "upgrade the older"
            versions = f"{other.name} has acpq {other.version}, and this is {__version__}"
            self._found("workers", "warning", f"{versions}; {mend}")
        elif not is_served:
            self._found("workers", "warning", "none is on this host; start `acpq worker` here")
        else:
            busy, slots = sum(w.busy for w in workers), sum(w.slots for w in workers)
            self._found("workers", "ok", f"{len(workers)}, with {busy} of {slots} slots busy")
        if workers and settings:
            self._sandbox(workers, settings)
        return health.has_coordinator and is_served

    def _sandbox(self, workers: list[WorkerView], settings: Settings) -> None:
        mode, problems = settings.sandbox.mode, {w.sandbox_problem: w.name for w in workers}
        if problem := next((p for p in problems if p not in (None, BUBBLEWRAP_NOT_FETCHED)), None):
            where = f"on {problems[problem]}"
            if mode == "strict":
                self._found("sandbox", "problem", f"strict cannot start {where}: {problem}")
            else:
                self._found("sandbox", "warning", f"none {where}, asking alone: {problem}")
        elif BUBBLEWRAP_NOT_FETCHED in problems:
            self._found("sandbox", "skipped", BUBBLEWRAP_NOT_FETCHED)
        else:
            strict = sum(worker.sandbox == "strict" for worker in workers)
            demand = f", and {strict} of {len(workers)} demand strict" if strict else ""
            self._found("sandbox", "ok", f"{mode}; bubblewrap works on every worker{demand}")

    def _syncing(self, syncs: bool) -> None:
        if syncs:
            return self._found("syncing", "ok", "each write reaches the disk before it is accepted")
        if should_sync():
            mend = "it was started with ACPQ_SYNC=0, so run `acpq down`"
        else:
            mend = "unset ACPQ_SYNC, then run `acpq down`"
        return self._found("syncing", "warning", f"a power cut can lose the latest work; {mend}")

    async def _workers(self, client: Client, *, waits: bool) -> list[WorkerView]:
        """A local worker may be starting just now."""
        deadline = anyio.current_time() + (self._patience if waits else 0)
        while True:
            serving = [worker for worker in await client.workers() if worker.state == "serving"]
            if serving or anyio.current_time() >= deadline:
                return serving
            await anyio.sleep(_POLL_SECONDS)

    async def _agents(self, client: Client, settings: Settings, only: str | None) -> None:
        known = agent_names(settings.agents) - (ALIASES.keys() - settings.agents.keys())
        chosen = canonical(only or settings.default_agent, settings.agents)
        turns = anyio.Semaphore(_AGENTS_AT_ONCE)
        async with anyio.create_task_group() as tasks:
            for name in [chosen] if only else sorted({chosen, *known}):
                launch = resolve(name, settings.agents, None)
                check, state = f"agent {launch.name}", installation(launch.argv, self._cwd)
                if state == "installed":
                    tasks.start_soon(self._probe, client, name, launch.row, check, turns)
                elif name != chosen and name not in settings.agents:
                    continue
                elif state == "downloads":
                    cause = "not checked, since it would be downloaded"
                    self._found(check, "skipped", f"{cause}; install it, or just use it")
                else:
                    is_asked_for = only or name in settings.agents
                    mend = "correct its command" if is_asked_for else "set another defaultAgent"
                    message = f"{launch.argv[0]} is not installed; install it, or {mend}"
                    self._found(check, "problem" if is_asked_for else "warning", message)

    async def _probe(
        self, client: Client, name: str, row: AgentSpec, check: str, turns: anyio.Semaphore
    ) -> None:
        try:
            async with turns:
                hello = await client.sessions.probe(
                    agent=name,
                    permissions="approve-reads",  # This also tries whether it can be made to ask.
                    cwd=self._cwd,
                    startup_timeout=4 * self._patience,
                    timeout=12 * self._patience,
                )
        except RunFailedError as error:
            detail = (error.run.failure and error.run.failure.detail) or ""
            said = detail.strip().rpartition("\n")[2]
            message = f"{error} ({said})" if said not in str(error) else str(error)
            if error.run.status == "timed_out":
                message += "; if no slot was free, see `acpq workers`"
            self._found(check, "problem", message)
        except AcpqError as error:
            self._found(check, "problem", str(error))
        else:
            version = dig(hello, "agentInfo", "version") if name != DEMO else None
            started = f"{version or 'it'} starts, and opens a session"
            self._found(check, "ok", f"{started}; asking is {asking_status(row)}")
