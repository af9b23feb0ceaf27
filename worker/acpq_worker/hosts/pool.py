"""Keeps flow hosts warm, and starts more when steps would otherwise wait."""

import os
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import anyio
import anyio.to_thread
import msgspec
from anyio.abc import TaskGroup

from acpq.bus.store import Store
from acpq.config.home import Home, cannot_write
from acpq.flows.javascript import is_javascript
from acpq.flows.packages.environments import PackageEnvironment
from acpq.wire.graph import FlowCode
from acpq.wire.outcomes import Failure
from acpq_worker.hosts.host import FlowHost, FlowHostKey
from acpq_worker.hosts.node.host import NodeHost, host_command
from acpq_worker.hosts.node.runs import NodeHostPool
from acpq_worker.hosts.packages import install_packages
from acpq_worker.hosts.protocol import FetchBlob, FunctionReturned, HostRequest, WorktreeRequest
from acpq_worker.jobs.attempt import Attempt, StepError
from acpq_worker.jobs.cluster_access import flow_variables
from acpq_worker.jobs.environment import JobEnvironment
from acpq_worker.processes import Spawner
from acpq_worker.sandbox.confinement import ConfinedSpawner, Confinement

if TYPE_CHECKING:
    from acpq_worker.worktrees.capture import WorktreeCapture

# Starting a host takes longer than this, and most functions take less.
_WAIT_FOR_HOST_SECONDS = 0.02
_IDLE_SECONDS = 120.0
_MOST_IDLE = 16

HostT = TypeVar("HostT", bound=FlowHost)


class FlowHostPool:
    def __init__(self, home: Home, spawner: Spawner, store: Store, tasks: TaskGroup) -> None:
        self._home = home
        self._bundles = home.path / "bundles"
        self._spawner = spawner
        self._store = store
        self._objects = store.objects
        self._tasks = tasks
        self._node_hosts = NodeHostPool(store, tasks)
        self._idle: list[FlowHost] = []
        self._busy: list[FlowHostKey] = []
        self._waiting: dict[FlowHostKey, deque[Callable[[], None]]] = {}
        # More hosts starting at once than there are processors only makes each one later.
        self._booting = 0
        self._most_booting = os.cpu_count() or 1

    async def call(
        self,
        code: FlowCode,
        job_env: JobEnvironment,
        request: HostRequest,
        attempt: Attempt,
        capture: "WorktreeCapture | None",
    ) -> bytes:
        if is_javascript(code.entry):
            start_host = partial(self._start_node, code, job_env, attempt)
            return await self._node_hosts.call(request, attempt, job_env, start_host)
        readable, python = [self._directory(code)], job_env.python
        packages = None
        if code.packages:
            packages = PackageEnvironment.claim(
                self._home, code.packages, python, job_env.variables
            )
            readable.append(packages.directory)
            python = str(packages.python)
        sandbox = await job_env.sandbox.for_command(job_env, job_env.cwd, *readable)
        if packages and not packages.is_built:
            await install_packages(self._spawner, packages, code.packages, job_env, sandbox)
        key = _key_of(code, job_env, sandbox, attempt)
        host = await self._take_warm(key)
        self._busy.append(key)
        try:
            if host is None:
                flow = [str(self._directory(code)), code.entry, code.variable]
                argv = [python, "-P", "-m", "acpq_worker.hosts.main", *flow]
                host = await self._start(FlowHost, key, code, job_env, argv)
            answer = partial(self._answer, job_env, attempt, capture)
            response = await host.call(request, attempt, answer)
        except BaseException:
            if host and attempt.scope.cancel_called and attempt.interruption is None:
                attempt.stuck_at = self._with_user_paths(await host.current_stack(), code)
            if host:
                await host.child.stop(gently=False)
            raise
        else:
            host.idle_since = anyio.current_time()
            self._idle.append(host)
        finally:
            self._busy.remove(key)
            if waiting := self._waiting.get(key):
                waiting[0]()
        if isinstance(response, FunctionReturned):
            return bytes(response.value)
        failure = response.failure
        detail = self._with_user_paths(failure.detail, code)
        raise StepError(Failure(failure.code, failure.message, detail))

    async def _answer(
        self,
        job_env: JobEnvironment,
        attempt: Attempt,
        capture: "WorktreeCapture | None",
        asked: FetchBlob | WorktreeRequest,
    ) -> bytes:
        if isinstance(asked, FetchBlob):
            return await self._objects.get(asked.blob)
        from acpq_worker.worktrees.requests import answer_request

        return msgspec.json.encode(
            await answer_request(self._store, attempt.job.run, job_env, capture, asked)
        )

    def _with_user_paths(self, frames: str | None, code: FlowCode) -> str | None:
        return frames and frames.replace(str(self._directory(code)), code.origin)

    def retire_idle(self) -> None:
        self._node_hosts.retire_idle()
        horizon = anyio.current_time() - _IDLE_SECONDS
        for position, host in enumerate(self._idle[::-1]):
            if position >= _MOST_IDLE or host.idle_since < horizon:
                self._retire(host)

    def idle_hosts_in(self, directory: Path) -> list[FlowHost]:
        hosts = (*self._idle, *self._node_hosts.idle)
        return [host for host in hosts if Path(host.key.cwd).is_relative_to(directory)]

    async def end_hosts_in(self, directory: Path) -> None:
        async with anyio.create_task_group() as stopping:
            for host in self.idle_hosts_in(directory):
                if isinstance(host, NodeHost):
                    self._node_hosts.give_up(host)
                else:
                    self._idle.remove(host)
                stopping.start_soon(host.child.stop)

    def _retire(self, host: FlowHost) -> None:
        self._idle.remove(host)
        self._tasks.start_soon(host.child.stop)

    async def _take_warm(self, key: FlowHostKey) -> FlowHost | None:
        """An idle host, or None when it is time to start one."""
        has_waited = False
        while True:
            for host in reversed(self._idle):
                if host.is_spent:
                    self._retire(host)
                elif host.key == key:
                    self._idle.remove(host)
                    return host
            if key not in self._busy or (has_waited and self._booting < self._most_booting):
                return None
            freed, waiting = anyio.Event(), self._waiting.setdefault(key, deque())
            waiting.append(freed.set)
            try:
                with anyio.move_on_after(_WAIT_FOR_HOST_SECONDS) as wait:
                    await freed.wait()
            finally:
                waiting.remove(freed.set)
                if not waiting:
                    del self._waiting[key]
            has_waited = wait.cancelled_caught

    async def _start_node(
        self, code: FlowCode, job_env: JobEnvironment, attempt: Attempt
    ) -> NodeHost:
        argv = host_command(job_env, self._directory(code), code)
        sandbox = await job_env.sandbox.for_command(job_env, job_env.cwd, self._directory(code))
        key = _key_of(code, job_env, sandbox, attempt)
        return await self._start(NodeHost, key, code, job_env, argv)

    async def _start(
        self,
        kind: type[HostT],
        key: FlowHostKey,
        code: FlowCode,
        job_env: JobEnvironment,
        argv: list[str],
    ) -> HostT:
        self._booting += 1
        try:
            if not (directory := self._directory(code)).exists():
                await self._unpack(code, directory)
            os.utime(directory)  # Its age tells when it was last used.
            access = flow_variables(self._home, is_confined=key.confinement is not None)
            if key.owner:
                access["ACPQ_OWNER"] = key.owner
            child = await ConfinedSpawner(self._spawner, key.confinement).spawn(
                argv,
                cwd=job_env.cwd,
                env=job_env.variables_in(job_env.cwd) | access,
            )
            host = kind(key, child)
            self._tasks.start_soon(host.read_log)
            try:
                await host.wait_until_ready()
            except BaseException:
                await child.stop(gently=False)
                raise
            return host
        finally:
            self._booting -= 1

    async def _unpack(self, code: FlowCode, directory: Path) -> None:
        from acpq.flows.bundle import unpack

        self._home.directory(self._bundles.name)
        try:
            await anyio.to_thread.run_sync(unpack, await self._objects.get(code.bundle), directory)
        except OSError as error:
            raise cannot_write(directory, error) from error

    def _directory(self, code: FlowCode) -> Path:
        return self._bundles / os.path.basename(code.bundle.digest)


def _key_of(
    code: FlowCode, job_env: JobEnvironment, sandbox: Confinement | None, attempt: Attempt
) -> FlowHostKey:
    return FlowHostKey(
        code.bundle.digest,
        code.entry,
        code.variable,
        job_env.cwd,
        job_env.name,
        sandbox,
        attempt.job.options.owner,
    )
