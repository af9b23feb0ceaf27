"""Calling the callbacks of acpx's flows, each run in a module of its own.

The host reports the module's state whenever a step changes it, and the step's result stores that.
A host is used only if its module is as the run's last step left it, or can be made so.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio
import msgspec
from anyio.abc import TaskGroup

from acpq.acp.content import encode_prompt, text_block
from acpq.bus.records.heads import read_head
from acpq.bus.store import Store
from acpq.errors import AcpqError
from acpq.flows.paths import case_name, show
from acpq.flows.scripting import STAND_IN, signature
from acpq.util.jsontext import from_json, may_be_too_deep, to_json
from acpq.util.limits import OUTPUT_BYTES
from acpq.wire.graph import Node
from acpq.wire.outcomes import FINAL, Failure
from acpq_worker.hosts.node.earlier_steps import EarlierSteps
from acpq_worker.hosts.node.host import NodeHost
from acpq_worker.hosts.protocol import (
    FetchBlob,
    FunctionRaised,
    FunctionReturned,
    HostRequest,
    ModuleReport,
    NodeHostRequest,
    NodePrompt,
    WorktreeRequest,
)
from acpq_worker.jobs.attempt import Attempt, StepError
from acpq_worker.jobs.environment import JobEnvironment

_IDLE_SECONDS = 120.0
_MOST_IDLE = 16
# How often to ask whether a run has ended elsewhere. The wait grows while the run is idle.
_LOOK_SECONDS = (1.0, 30.0)
# After a failure with one of these codes, the host has no usable module.
_NO_MODULE = ("host", "module_state")


class _HostedRun:
    def __init__(self, earlier: EarlierSteps) -> None:
        self.earlier = earlier
        self.host: NodeHost | None = None  # None too while a request has it
        self.attempt: Attempt | None = None  # the latest
        self.used = self.looked = anyio.current_time()


class NodeHostPool:
    def __init__(self, store: Store, tasks: TaskGroup) -> None:
        self._store = store
        self._tasks = tasks
        self._runs: dict[str, _HostedRun] = {}

    async def call(
        self,
        request: HostRequest,
        attempt: Attempt,
        job_env: JobEnvironment,
        start_host: Callable[[], Awaitable[NodeHost]],
    ) -> bytes:
        job = attempt.job
        run = self._runs.pop(job.run, None) or _HostedRun(EarlierSteps(self._store, job.run))
        self._runs[job.run] = run
        if run.attempt is not attempt:
            previous, run.attempt = run.attempt, attempt
            await run.earlier.catch_up(job, previous)
            if job.step_input is None and run.host and not _can_go_on(run, run.host, job_env):
                self._stop_host(run)
        if job.step_input is not None:
            return await self._accept(run.earlier, request, attempt)
        host, run.host = run.host, None
        if host is None and request.action == "parse":
            raise StepError(Failure("callback", "the flow's process ended during the step"))
        response = await self._ask(run, host or await start_host(), request, attempt)
        if isinstance(response, FunctionRaised):
            raise StepError(_explained(response.failure))
        value = bytes(response.value)
        if job.node.traits.has_session and request.action == "call":
            return msgspec.json.encode(_prompt(job.node, msgspec.json.decode(value), job_env))
        if may_be_too_deep(value):
            from_json(value.decode(), "the output")
        if job.node.edge is None and not job.node.traits.waits:
            self._forget(job.run)
        return value

    async def _ask(
        self, run: _HostedRun, host: NodeHost, request: HostRequest, attempt: Attempt
    ) -> FunctionReturned | FunctionRaised:
        job, earlier = attempt.job, run.earlier
        saved = earlier.saved if request.action == "call" and host.state != earlier.saved else None
        untold = earlier.steps[host.steps_told :]
        host.steps_told += len(untold)
        host.state = saved or host.state
        asked = NodeHostRequest(
            request.action, request.node, request.argument, job.run, job.input, untold, saved
        )
        is_usable = False
        try:
            try:
                response = await host.call(asked, attempt, self._answer)
            except anyio.get_cancelled_exc_class():
                if attempt.interruption != "lost" and (last := await host.abort(attempt)):
                    with anyio.move_on_after(_LOOK_SECONDS[1], shield=True):
                        await self._keep_state(host, last.module, attempt)
                        # A callback that ignores its signal is ended, unless state would go too.
                        is_usable = host.is_irreplaceable and attempt.interruption is None
                raise
            await self._keep_state(host, response.module, attempt)
            is_usable = isinstance(response, FunctionReturned) or (
                response.failure.code not in _NO_MODULE
            )
            return response
        finally:
            run.used = anyio.current_time()
            if is_usable and run.attempt is attempt and self._runs.get(job.run) is run:
                run.host = host
            else:
                await host.child.stop(gently=False)

    async def _answer(self, asked: FetchBlob | WorktreeRequest) -> bytes:
        assert isinstance(asked, FetchBlob)
        return await self._store.objects.get(asked.blob)

    async def _keep_state(
        self, host: NodeHost, report: ModuleReport | None, attempt: Attempt
    ) -> None:
        if report is None:
            return
        host.is_irreplaceable = report.is_lost
        state = await self._store.objects.put_json(attempt.job.run, report.state.encode())
        host.state = attempt.module_state = state
        if report.opaque:
            names = ", ".join(report.opaque[:10])
            message = f"the flow's module was loaded again; made anew, and not put back: {names}"
            attempt.notice(message, "module_state")

    async def _accept(self, earlier: EarlierSteps, request: HostRequest, attempt: Attempt) -> bytes:
        """A checkpoint's output is what acpx gives, with the answer added."""
        node, answer = attempt.job.node, msgspec.json.decode(request.argument)
        if node.choices and case_name(answer) not in node.choices:
            advice = f"choose from {', '.join(node.choices)}"
            message = f"{show(answer)} is no answer to {node.name}; {advice}"
            raise StepError(Failure("answer", message))
        assert earlier.paused is not None
        # A retry keeps only this half of the step.
        attempt.module_state = earlier.paused.module_state
        given = await self._store.objects.get_value(earlier.paused.output)
        fields = given if isinstance(given, dict) else {"value": given}
        return to_json(fields | {"answer": answer}, "the answer", OUTPUT_BYTES)

    def retire_idle(self) -> None:
        now, idle = anyio.current_time(), 0
        for name, run in reversed(list(self._runs.items())):
            if run.attempt and run.attempt.result is None:
                run.used = now  # An agent's turn is under way, or the job was taken over.
            elif not (run.host and run.host.is_irreplaceable):
                idle += 1
                if idle > _MOST_IDLE or run.used < now - _IDLE_SECONDS:
                    self._forget(name)
                    continue
            soonest, latest = _LOOK_SECONDS
            if now - run.looked > min(max((now - run.used) / 2, soonest), latest):
                run.looked = now
                self._tasks.start_soon(self._forget_if_ended, name)

    @property
    def idle(self) -> list[NodeHost]:
        return [run.host for run in self._runs.values() if run.host]

    def give_up(self, host: NodeHost) -> None:
        """The caller stops the host."""
        for run in self._runs.values():
            if run.host is host:
                run.host = None

    async def _forget_if_ended(self, name: str) -> None:
        with suppress(AcpqError):  # The broker is away.
            found = await read_head(self._store, name)
            if found is None or found[0].status in FINAL:
                self._forget(name)

    def _forget(self, name: str) -> None:
        if run := self._runs.pop(name, None):
            self._stop_host(run)

    def _stop_host(self, run: _HostedRun) -> None:
        if host := run.host:
            run.host = None
            self._tasks.start_soon(host.child.stop)


def _can_go_on(run: _HostedRun, host: NodeHost, job_env: JobEnvironment) -> bool:
    """An attempt that came to nothing may have changed the module, which is then loaded anew."""
    is_alive = host.child.returncode is None and host.key.cwd == job_env.cwd
    return is_alive and run.earlier.was_saved(host.state)


def _explained(failure: Failure) -> Failure:
    if failure.code != "module_state":
        return failure
    message = (
        f"the flow's module had to be loaded again, and its state is lost: {failure.message}; "
        "keep plain data in top-level variables or outputs, and start the run again"
    )
    return Failure(failure.code, message)


def _prompt(node: Node, returned: dict[str, Any], job_env: JobEnvironment) -> NodePrompt:
    if not isinstance(cwd := returned["cwd"], str | None):
        raise StepError(Failure("callback", f"cwd gave {show(cwd)}; it must give a string"))
    try:
        blocks = msgspec.json.decode(encode_prompt(returned["prompt"]))
    except AcpqError as error:
        raise StepError(Failure("callback", str(error))) from None
    agent = node.agent
    if stand_in := job_env.variables.get(STAND_IN):
        agent = agent and f"{stand_in} --option agent={agent.encode().hex()}"
        blocks.append(text_block(signature(node.name)))
    return NodePrompt(blocks, agent, None, cwd, needs_parsing=True, reminder=None)
