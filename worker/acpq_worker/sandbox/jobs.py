"""The sandbox of one job: its mode, and the confinement of each process that it starts."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from acpq.config.agents import DEMO, AgentCommand, AgentSpec
from acpq.config.home import Home
from acpq.config.settings import SANDBOX_MODES, Settings, load_settings
from acpq.errors import UsageError
from acpq.wire.graph import PRESET, SandboxMode
from acpq.wire.options import PermissionOptions
from acpq.wire.outcomes import Failure
from acpq.wire.worktrees import RemoteSource
from acpq_worker.jobs.attempt import Attempt, StepError
from acpq_worker.jobs.cluster_access import CREDENTIAL_FILES
from acpq_worker.sandbox.bubblewrap import Bubblewrap
from acpq_worker.sandbox.confinement import ROOT, Access, Confinement
from acpq_worker.sandbox.rules import (
    PathRules,
    SandboxRequest,
    WorktreePaths,
    expand,
    git_settings,
    hidden_cloud_logins,
    is_secret,
    resolved,
)

_READING_KINDS = ("read", "search", "fetch", "think")
# In ACPQ_HOME: the files that make agents ask, and the user's presets with their scripts.
_FOLDERS_TO_READ = ("agent-files", "presets")
# Where the programs that download an agent keep it.
_DOWNLOAD_CACHES = {
    "npx": ("${npm_config_cache:-~/.npm}/",),
    "uvx": ("${XDG_CACHE_HOME:-~/.cache}/uv/", "${XDG_DATA_HOME:-~/.local/share}/uv/"),
}


def mode_in_force(run: SandboxMode, node: SandboxMode | None, worker: SandboxMode) -> SandboxMode:
    """A node may differ from its run, but cannot leave a strict run or go below its worker."""
    asked = run if run == "strict" else node or run
    return max(asked, worker, key=SANDBOX_MODES.index)


def refuses_all_changes(permissions: PermissionOptions) -> bool:
    """A policy's rules come before --deny-all, and what they allow must still be possible."""
    if permissions.mode != "deny-all" or (policy := permissions.policy) is None:
        return permissions.mode == "deny-all"
    kinds = {
        rule.partition(":")[0].strip().lower() for rule in policy.auto_approve + policy.escalate
    }
    return policy.default_action in (None, "deny") and kinds.issubset(_READING_KINDS)


class SandboxedJob(Protocol):
    """What a sandbox reads of its job's environment."""

    home: Home
    cwd: str
    python: str
    variables: dict[str, str]

    def settings(self) -> Settings: ...


class JobSandbox:
    def __init__(self, bubblewrap: Bubblewrap, worker_mode: SandboxMode, attempt: Attempt) -> None:
        self._bubblewrap = bubblewrap
        self._attempt = attempt
        self._mode = mode_in_force(
            attempt.job.options.sandbox, attempt.job.node.sandbox, worker_mode
        )
        # Strangers write a forge's tickets, and the checks run what the agent then writes.
        backlog = attempt.job.options.backlog
        self._is_auto_on_forge = self._mode == "auto" and bool(backlog and backlog.forge)

    async def can_confine(self) -> bool:
        return self._mode != "off" and bool(await self._bubblewrap.confinement(is_strict=False))

    async def check_deny_all(self, agent: str, spec: AgentSpec) -> None:
        """Only a sandbox keeps an agent that need not ask from changing files."""
        if spec.asking or agent == DEMO or self._mode == "off":
            return
        is_denied = refuses_all_changes(self._attempt.job.options.permissions)
        if is_denied and not await self.can_confine():
            message = (
                f"--deny-all cannot be enforced, for the agent {agent} cannot be made to ask and "
                f"no sandbox works ({self._bubblewrap.problem}); add --sandbox off to trust it"
            )
            raise StepError(Failure("usage", message))

    async def for_agent(
        self, job_env: SandboxedJob, launch: AgentCommand, cwd: str
    ) -> Confinement | None:
        attempt, job = self._attempt, self._attempt.job
        if self._mode == "off":
            attempt.sandbox = "off"
            return None
        project = attempt.restrictions.read_only_root if attempt.restrictions else None
        is_read_only = bool(project) or refuses_all_changes(job.options.permissions)
        worktree = _worktree_at(job_env, job_env.cwd)
        has_checkout = worktree and worktree.checkouts
        if self._mode == "auto" and not (is_read_only or has_checkout or job.options.backlog):
            attempt.sandbox = "auto: nothing is read-only"
            if launch.substitutes and (bare := await self._bubblewrap.confinement(is_strict=False)):
                return bare._replace(rules=((ROOT, "write"),), substitutes=launch.substitutes)
            return None
        writable = [*launch.spec.state_paths, *_DOWNLOAD_CACHES.get(Path(launch.argv[0]).name, ())]
        if launch.name == DEMO:
            writable.append(f"{job_env.home.path}/demo/")
        if job.code is None and job.graph == PRESET:
            from acpq.presets.tool.files import state_directory

            writable.append(f"{state_directory(resolved(cwd), '')}/")
        request = self._request(job_env, job_env.cwd, worktree, launch.argv)._replace(
            cwd=resolved(cwd),
            is_read_only=is_read_only,
            writable=writable,
        )
        if project and not request.is_strict:  # The run may work in a folder of the project.
            request = request._replace(directory=resolved(project))
        if (confinement := await self._confine(request)) is None:
            return None
        if hidden := hidden_cloud_logins(launch.spec, job_env.variables, dict(confinement.rules)):
            advice = f"if {launch.name} logs in with that, add it to sandbox.write"
            attempt.notice(f"the sandbox hides {', '.join(map(str, hidden))}; {advice}", "agent")
        if self._is_auto_on_forge:
            confinement = _with_git_settings_kept(confinement, request)
        return confinement._replace(substitutes=launch.substitutes)

    async def for_command(
        self, job_env: SandboxedJob, cwd: str, *readable: Path, is_setup: bool = False
    ) -> Confinement | None:
        """A run's commands and flow code are the user's own, so `auto` lets them write."""
        if self._mode != "strict" and not self._is_auto_on_forge:
            return None
        worktree = _worktree_at(job_env, cwd)
        request = self._request(job_env, cwd, worktree, [job_env.python])
        request = request._replace(readable=[*request.readable, *map(resolved, readable)])
        if request.is_strict:
            return await self._confine(request)
        # In any sandbox the environments of outside processes cannot be read from /proc either.
        if (bare := await self._bubblewrap.confinement(is_strict=False)) is None:
            return None
        # The set-up may fetch private packages, unless it could be running an agent's code.
        if is_setup and worktree and worktree.is_untouched:
            request = request._replace(hidden_logins="forge")
        rules = PathRules(request._replace(guards_checkout=False)).build()
        confinement = bare._replace(rules=rules)
        # The set-up may also change git's settings, as it does when it installs hooks.
        return confinement if is_setup else _with_git_settings_kept(confinement, request)

    async def for_poll(self, job_env: SandboxedJob, cwd: str) -> Confinement | None:
        """A backlog's poll has the token. Root's sandboxes can read each other's environments."""
        return await self.for_command(job_env, cwd) if self._mode == "strict" else None

    def hidden_paths(self, job_env: SandboxedJob, checkout: Path) -> list[Path]:
        """What must not be copied from the checkout into a worktree, where it could be read."""
        hidden: list[str] = []
        if self._mode == "strict" or self._is_auto_on_forge:
            # A shipped run has the worker's settings, which lack those of the checkout.
            for settings in (job_env.settings(), load_settings(job_env.home, checkout).settings):
                hidden += settings.sandbox.hide
        paths = (expand(path, job_env.variables) for path in hidden)
        return [resolved(job_env.home.path), *(resolved(checkout / p) for p in paths if p)]

    def _request(
        self,
        job_env: SandboxedJob,
        directory: str,
        worktree: WorktreePaths | None,
        programs: Sequence[str],
    ) -> SandboxRequest:
        is_strict, cwd, home = self._mode == "strict", resolved(directory), job_env.home.path
        access = map(os.environ.get, CREDENTIAL_FILES)
        secrets = [resolved(os.path.expanduser(each)) for each in (home, *access) if each]
        is_ours = worktree or resolved(home / "scratch") in cwd.parents
        if is_strict and not is_ours and is_secret(cwd, job_env.variables, secrets):
            raise UsageError(f"a strict sandbox hides {cwd}; work in a project's directory")
        return SandboxRequest(
            is_strict,
            directory=worktree.directory if worktree else cwd,
            cwd=cwd,
            is_read_only=False,
            worktree=worktree,
            variables=job_env.variables,
            settings=job_env.settings().sandbox,
            readable=[resolved(home / name) for name in _FOLDERS_TO_READ],
            programs=programs,
            secrets=secrets,
            hidden_logins="all" if self._is_auto_on_forge else "none",
        )

    async def _confine(self, request: SandboxRequest) -> Confinement | None:
        confinement = await self._bubblewrap.confinement(is_strict=request.is_strict)
        if confinement is None:
            problem = self._bubblewrap.problem
            if request.is_strict:
                raise StepError(Failure("sandbox", f"a strict sandbox cannot start: {problem}"))
            self._attempt.sandbox = f"none, asking alone: {problem}"
            return None
        confinement = confinement._replace(rules=PathRules(request).build())
        if request.is_strict and request.worktree and not request.is_read_only:
            packed_refs = request.worktree.git_dir.parent.parent / "packed-refs"
            confinement = confinement._replace(packed_refs=packed_refs.stat().st_mtime_ns)
        self._attempt.sandbox = _describe(request)
        return confinement


def _with_git_settings_kept(confinement: Confinement, request: SandboxRequest) -> Confinement:
    rules: dict[Path, Access] = dict(confinement.rules)
    found = git_settings(request.variables, request.worktree)
    kept = [path for path in found if confinement.access_to(path) in ("write", "read")]
    rules |= dict.fromkeys(kept, "read")
    times = tuple(sorted(path.stat().st_mtime_ns for path in kept))
    return confinement._replace(rules=tuple(sorted(rules.items())), git_settings=times)


def _describe(request: SandboxRequest) -> str:
    kept = "the working directory" if request.is_read_only else "your checkout"
    if request.is_strict:
        return f"strict: {kept} is read-only" if request.is_read_only else "strict"
    hidden = ", and your logins are hidden" if request.hidden_logins == "all" else ""
    return f"auto: {kept} is read-only{hidden}"


def _worktree_at(job_env: SandboxedJob, directory: str) -> WorktreePaths | None:
    """Read from acpq's own record, since an agent can rewrite what git keeps in the worktree."""
    path, worktrees = resolved(directory), resolved(job_env.home.path / "worktrees")
    if worktrees not in path.parents:
        return None
    from acpq.git.local_worktree import LocalWorktree

    local = LocalWorktree(job_env.home, path.relative_to(worktrees).parts[0], job_env.variables)
    if (record := local.read()) is None:
        return None
    git_dir, source, checkouts = resolved(record.git_dir), record.worktree.origin.source, []
    if not isinstance(source, RemoteSource) and source.host == job_env.home.host_id:
        checkouts.append(resolved(source.root))
    # The source may itself be a linked worktree of the user's main checkout.
    if (shared := git_dir.parent.parent).name == ".git":
        checkouts.append(shared.parent)
    latest = record.worktree.latest
    is_untouched = latest is None or not latest.has_uncommitted
    return WorktreePaths(local.directory, git_dir, tuple(checkouts), is_untouched)
