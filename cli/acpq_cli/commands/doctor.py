"""`doctor`: checking the installation. A failed check is reported as a finding, never raised."""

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
from acpq.client.places import directory_of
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

FindingStatus = Literal["ok", "warning", "problem", "skipped"]

_LEAST_FREE_BYTES = 500 * MIB
_AGENTS_AT_ONCE = 3
_POLL_SECONDS = 0.1
_TARGETS_SECONDS = 3.0
_STYLES: dict[FindingStatus, Style] = {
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
        str, duration("How long to wait for the cluster; four times that for an agent. [15s]")
    ] = "15s",
) -> int:
    """Check the home, the settings, the cluster and each installed agent, and say what to fix.

    Agents are started, but get no prompt. It exits with 1 on a problem. Example: acpq codex doctor
    """
    try:
        chosen = chosen_format(output, scope.cwd)
    except AcpqError:  # Broken settings are reported below, as a finding.
        chosen = output.format or "text"

    def show(finding: DoctorFinding) -> None:
        if chosen == "text" or (chosen == "quiet" and finding.status == "problem"):
            out.write(f"{finding.status:<8}", _STYLES[finding.status])
            out.write(f" {finding.check:<16} {one_line(finding.message, 1000)}\n")
            out.flush()

    checks = Doctor(directory_of(scope.cwd), parse_duration(timeout, "--timeout"), show)
    await checks.run(scope.chosen_agent(), with_agents=not no_agents)
    problems = [finding.check for finding in checks.findings if finding.status == "problem"]
    if chosen in ("json", "events"):
        show_json({"ok": not problems, "findings": checks.findings})
    if problems:
        err.line(f"acpq: not working: {', '.join(problems)}; the findings say what to do", "red")
    return 1 if problems else 0


class DoctorFinding(Struct, frozen=True):
    check: str
    status: FindingStatus
    message: str  # for a warning or a problem: the cause, then what to do


class Doctor:
    def __init__(
        self, cwd: Path, timeout: float, on_finding: Callable[[DoctorFinding], None]
    ) -> None:
        self.findings: list[DoctorFinding] = []
        self._cwd = cwd
        self._timeout = timeout
        self._on_finding = on_finding

    async def run(self, only_agent: str | None, *, with_agents: bool) -> None:
        if (home := self._home()) is None:
            return None
        settings = self._settings(home)
        try:
            is_local = configured_address() is None
            if is_local and not self._binary(home):
                return self._report("cluster", "skipped", "it cannot start without nats-server")
            # Notices would only repeat the findings.
            async with Client(on_notice=lambda _: None) as client:
                is_served = await self._cluster(client, home, settings)
                await self._notifications(client, settings)
                if settings and with_agents and is_served:
                    await self._agents(client, settings, only_agent)
                elif with_agents:
                    self._report(
                        "agents", "skipped", "they need settings, and a worker on this host"
                    )
        except AcpqError as error:
            self._report("cluster", "problem", str(error))
        return None

    def _report(self, check: str, status: FindingStatus, message: str) -> None:
        self.findings.append(DoctorFinding(check, status, message))
        self._on_finding(self.findings[-1])

    def _home(self) -> Home | None:
        try:
            home = Home.current()
            described = f"{home.path}, host {home.host_id}"
        except AcpqError as error:
            self._report("home", "problem", str(error))
            return None
        path, free = home.path, shutil.disk_usage(home.path).free
        if not os.access(path, os.W_OK):
            self._report(
                "home", "problem", f"{path} is read-only; set ACPQ_HOME to one that is not"
            )
            return None
        if stat.S_IMODE(path.stat().st_mode) & 0o077:
            self._report("home", "warning", f"others can look into {path}; run `chmod 700` on it")
        elif free < _LEAST_FREE_BYTES:
            advice = "free some, or run `acpq runs clean`"
            self._report("home", "warning", f"{path} has only {free // MIB} MiB of space; {advice}")
        else:
            self._report("home", "ok", described)
        return home

    def _settings(self, home: Home) -> Settings | None:
        try:
            loaded = load_settings(home, self._cwd)
        except AcpqError as error:
            self._report("settings", "problem", str(error))
            return None
        for message in loaded.notices:
            self._report("settings", "warning", message)
        if not loaded.notices:
            files = [str(path) for path in (loaded.user_file, loaded.project_file) if path.exists()]
            self._report("settings", "ok", ", ".join(files) or "the defaults")
        return loaded.settings

    def _binary(self, home: Home) -> bool:
        try:
            least = least_version(local.LocalClusterFiles(home))
            if found := installed_broker(least):
                self._report("nats-server", "ok", f"{found[1]} at {found[0]}")
            else:
                absent = f"{least} or newer is not installed; the cluster's start gets it"
                self._report("nats-server", "skipped", absent)
        except AcpqError as error:
            self._report("nats-server", "problem", str(error))
            return False
        return True

    async def _cluster(self, client: Client, home: Home, settings: Settings | None) -> bool:
        """Check the cluster, and return whether it can run a job on this host."""
        health = await client.health(self._timeout)
        kind = "local" if health.is_local else "shared"
        self._report(
            "cluster", "ok", f"{kind}, {health.address}, nats-server {health.broker_version}"
        )
        advice = {role: f"start one with `acpq {role}`" for role in ("coordinator", "worker")}
        if health.is_local:
            status = local.status(home)
            self._syncing(bool(status.syncs))
            advice = dict.fromkeys(advice, "see `acpq logs`, then run `acpq down` and `acpq up`")
        if health.has_coordinator:
            self._report("coordinator", "ok", "it answers")
        else:
            self._report("coordinator", "problem", f"none answers; {advice['coordinator']}")
        workers = await self._workers(client, waits=health.is_local)
        is_served = any(f"host:{home.host_id}" in worker.places for worker in workers)
        if not workers:
            self._report("workers", "problem", f"there are none; {advice['worker']}")
        elif other := next((w for w in workers if w.version != __version__), None):
            remedy = "run `acpq down` once it is idle" if health.is_local else "upgrade the older"
            versions = f"{other.name} has acpq {other.version}, and this is {__version__}"
            self._report("workers", "warning", f"{versions}; {remedy}")
        elif not is_served:
            self._report("workers", "warning", "none is on this host; start `acpq worker` here")
        else:
            busy, slots = sum(w.busy for w in workers), sum(w.slots for w in workers)
            self._report("workers", "ok", f"{len(workers)}, with {busy} of {slots} slots busy")
        if workers and settings:
            self._sandbox(workers, settings)
        return health.has_coordinator and is_served

    async def _notifications(self, client: Client, settings: Settings | None) -> None:
        # A worker that has just started may not have announced its targets yet.
        with anyio.move_on_after(min(self._timeout, _TARGETS_SECONDS)):
            while settings and settings.notify and not await client.notifications.targets():  # noqa: ASYNC110
                await anyio.sleep(_POLL_SECONDS)
        targets = await client.notifications.targets()
        for target in targets:
            if target.error:
                cause = f"{target.name} on {target.worker} fails: {target.error}"
                self._report("notify", "problem", f"{cause}; run `acpq notify test` there")
        if targets and not any(target.error for target in targets):
            self._report("notify", "ok", ", ".join(target.name for target in targets))
        elif not targets and settings and settings.notify:
            advice = "put `notify` in the settings of a machine that runs a worker"
            self._report("notify", "warning", f"no worker has a target; {advice}")

    def _sandbox(self, workers: list[WorkerView], settings: Settings) -> None:
        mode, problems = settings.sandbox.mode, {w.sandbox_problem: w.name for w in workers}
        if problem := next((p for p in problems if p not in (None, BUBBLEWRAP_NOT_FETCHED)), None):
            where = f"on {problems[problem]}"
            if mode == "strict":
                self._report("sandbox", "problem", f"strict cannot start {where}: {problem}")
            else:
                self._report("sandbox", "warning", f"none {where}, asking alone: {problem}")
        elif BUBBLEWRAP_NOT_FETCHED in problems:
            self._report("sandbox", "skipped", BUBBLEWRAP_NOT_FETCHED)
        else:
            strict = sum(worker.sandbox == "strict" for worker in workers)
            demand = f", and {strict} of {len(workers)} demand strict" if strict else ""
            self._report("sandbox", "ok", f"{mode}; bubblewrap works on every worker{demand}")

    def _syncing(self, syncs: bool) -> None:
        if syncs:
            return self._report(
                "syncing", "ok", "each write reaches the disk before it is accepted"
            )
        if should_sync():
            advice = "it was started with ACPQ_SYNC=0, so run `acpq down`"
        else:
            advice = "unset ACPQ_SYNC, then run `acpq down`"
        return self._report("syncing", "warning", f"a power cut can lose the latest work; {advice}")

    async def _workers(self, client: Client, *, waits: bool) -> list[WorkerView]:
        """The serving workers. `waits` gives a local worker time to start."""
        deadline = anyio.current_time() + (self._timeout if waits else 0)
        while True:
            serving = [worker for worker in await client.workers() if worker.state == "serving"]
            if serving or anyio.current_time() >= deadline:
                return serving
            await anyio.sleep(_POLL_SECONDS)

    async def _agents(self, client: Client, settings: Settings, only: str | None) -> None:
        known = agent_names(settings.agents) - (ALIASES.keys() - settings.agents.keys())
        chosen = canonical(only or settings.default_agent, settings.agents)
        limiter = anyio.Semaphore(_AGENTS_AT_ONCE)
        async with anyio.create_task_group() as tasks:
            for name in [chosen] if only else sorted({chosen, *known}):
                command = resolve(name, settings.agents, None)
                check, state = f"agent {command.name}", installation(command.argv, self._cwd)
                if state == "installed":
                    tasks.start_soon(self._probe, client, name, command.spec, check, limiter)
                elif name != chosen and name not in settings.agents:
                    continue
                elif state == "downloads":
                    cause = "not checked, since it would be downloaded"
                    self._report(check, "skipped", f"{cause}; install it, or just use it")
                else:
                    is_asked_for = only or name in settings.agents
                    advice = "correct its command" if is_asked_for else "set another defaultAgent"
                    message = f"{command.argv[0]} is not installed; install it, or {advice}"
                    self._report(check, "problem" if is_asked_for else "warning", message)

    async def _probe(
        self, client: Client, name: str, spec: AgentSpec, check: str, limiter: anyio.Semaphore
    ) -> None:
        async with limiter:
            self._report(check, *await probe_agent(client, name, spec, self._cwd, self._timeout))


async def probe_agent(
    client: Client, name: str, spec: AgentSpec, cwd: Path, timeout: float
) -> tuple[FindingStatus, str]:
    """Start the agent and open a session, with no prompt."""
    try:
        initialized = await client.sessions.probe(
            agent=name,
            permissions="approve-reads",  # Also checks that the agent can be made to ask.
            cwd=cwd,
            startup_timeout=4 * timeout,
            timeout=12 * timeout,
        )
    except RunFailedError as error:
        detail = (error.run.failure and error.run.failure.detail) or ""
        last_line = detail.strip().rpartition("\n")[2]
        message = f"{error} ({last_line})" if last_line not in str(error) else str(error)
        if error.run.status == "timed_out":
            message += "; if no slot was free, see `acpq workers`"
        return "problem", message
    except AcpqError as error:
        return "problem", str(error)
    version = dig(initialized, "agentInfo", "version") if name != DEMO else None
    return "ok", f"{version or 'it'} starts, and opens a session; asking is {asking_status(spec)}"
