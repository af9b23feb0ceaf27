"""Doing whichever step of a role loop the state asks for."""

import time
from copy import deepcopy
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from acpq.bus.records import presets
from acpq.bus.store import Store
from acpq.errors import UsageError
from acpq.git.committing import commit_to
from acpq.git.origins import root_of
from acpq.presets.engine import graph, tasks_and_memory
from acpq.presets.engine.fork_nodes import IN_PLACE, JOIN
from acpq.presets.engine.router import EndedStep, PresetRouter
from acpq.presets.engine.state import first_state
from acpq.presets.engine.unscreened import screens_of
from acpq.rules.items import item_text
from acpq.util.limits import OUTPUT_BYTES, check_size
from acpq.util.text import one_line
from acpq.wire.jobs import CheckpointAnswer
from acpq.wire.outcomes import Failure
from acpq.wire.presets import (
    AddMemory,
    BranchReport,
    JoinReport,
    MessagesClosed,
    PresetPlan,
    PresetState,
    RemoveMemory,
)
from acpq.wire.stages import ForkOutput
from acpq.wire.worktrees import Worktree
from acpq_worker.agents.pool import AgentPool
from acpq_worker.jobs.attempt import Attempt, StepError
from acpq_worker.jobs.environment import JobEnvironment
from acpq_worker.steps.presets.branches import BranchTurn, needs_worktrees, open_branches
from acpq_worker.steps.presets.commands import PresetCommands
from acpq_worker.steps.presets.in_flows import origin_of, without_usual_check
from acpq_worker.steps.presets.joining import JoinStep
from acpq_worker.steps.presets.turns import RoleTurn
from acpq_worker.steps.presets.unscreened import UnscreenedRecord
from acpq_worker.worktrees.capture import WorktreeCapture

# The loop's own endings, after which a retry goes on with its limits renewed.
_RETRY_ADVICE = (
    "max_iterations",
    "stalled",
    "premature_quit",
    "gave_up",
    "review_unknown",
    "hook",
    "wave",
)


async def perform(
    agents: AgentPool, attempt: Attempt, job_env: JobEnvironment, capture: WorktreeCapture | None
) -> bytes:
    job, store = attempt.job, agents.store
    plan = msgspec.json.decode(await store.objects.get_json(job.input), type=PresetPlan)
    if job.loop_item and job.code is None:  # A flow chooses what to tell a role loop of its item.
        item = item_text(await store.objects.get_json(job.loop_item))
        plan = replace(plan, objective=plan.objective + item)
    if job.options.backlog:
        plan = without_usual_check(plan)
    state = first_state(job.run, time.time())
    state.origin = origin_of(job)
    if stored := job.outputs.get(graph.ROUTE):
        state = msgspec.json.decode(await store.objects.get_json(stored), type=PresetState)
    unscreened = UnscreenedRecord(store, attempt, job_env)
    if state.checkouts and state.doing in ("turn", "branches") and job.node.name == state.next:
        await unscreened.update(plan.presets[state.stage], state, has_passed=False)
    output: object
    if job.node.name == graph.ROUTE:
        output = routed = await _route(store, attempt, plan, state)
        if state.checkouts and routed.results != state.results:  # The preset has completed.
            await unscreened.update(plan.presets[state.stage], state, has_passed=True)
        await _note_start(routed, plan, job_env, capture, unscreened)
        if routed.doing == "branches" and (work := routed.parallel):
            is_apart = await needs_worktrees(attempt, job_env, plan.presets[routed.stage], work)
            routed.next += "" if is_apart else IN_PLACE
    elif state.doing == "branches":
        output = await _in_parallel(agents, attempt, job_env, plan, state)
    elif job.node.kind == "checkpoint":
        output = await _checkpoint(store, attempt, state)
    elif job.node.kind == "acp":
        output = await RoleTurn(agents, attempt, job_env, plan, state).take()
    elif job.node.kind == "action":
        if state.doing == "accept" and state.checkouts and job.worktree:
            from acpq_worker.steps.presets.screens import on_this_worker

            state.checkouts = await on_this_worker(state.checkouts, job.worktree, job_env)
        output = await PresetCommands(store, agents.spawner, attempt, job_env, plan, state).run()
    elif job.node.name == graph.STOP:
        output = _stop(job.run, state, is_in_flow=job.is_in_flow)
    else:
        if plan.merge and capture:
            # Saved anew: before a retry, a person may have finished what the agent left undone.
            await _merge(store, attempt, job_env, plan, await capture.save())
        output = {"reason": state.reason, "iterations": state.iteration, "summary": state.claim}
    encoded = msgspec.json.encode(output)
    check_size("the role loop's state", len(encoded), OUTPUT_BYTES)
    return encoded


async def _route(
    store: Store, attempt: Attempt, plan: PresetPlan, state: PresetState
) -> PresetState:
    job, ended = attempt.job, EndedStep()
    node = JOIN if state.doing == "branches" else state.next
    if (last := job.results.get(node)) and last.outcome == "ok":
        ended = EndedStep(await store.objects.get_value(job.outputs[node]))
    elif last:
        ended = EndedStep(
            failure=last.failure or Failure(last.outcome, f"the step was {last.outcome}")
        )
    while True:
        messages = await presets.read_messages(store, state.origin, state.messages_read)
        router = PresetRouter(plan, deepcopy(state), job.run, time.time())
        routed = router.advance(ended, messages)
        # A loop in a flow takes no messages, so there are none to close.
        if routed.next != graph.FINISH or routed.sealed_by == job.run or job.is_in_flow:
            break
        # If a person's message has just taken this number, choose the route again with it.
        if await presets.write_message(
            store, state.origin, routed.messages_read + 1, MessagesClosed(job.run)
        ):
            break
    if router.for_project:
        await _remember(store, attempt, plan.project, router.for_project)
    for event in router.events:
        attempt.events.emit(event)
    return routed


async def _note_start(
    state: PresetState,
    plan: PresetPlan,
    job_env: JobEnvironment,
    capture: WorktreeCapture | None,
    unscreened: UnscreenedRecord,
) -> None:
    """Note the files before a preset's first turn, so that its screens blame only later changes."""
    preset = plan.presets[state.stage]
    if state.checkouts or not screens_of(preset):
        return
    given = plan.unscreened_since if state.stage == 0 else ()
    state.checkouts = list(given) or await unscreened.inherited_start(preset)
    if not state.checkouts and state.doing != "pre_run":
        from acpq_worker.steps.presets.screens import read_start, with_stored_files

        state.checkouts = await read_start(job_env.cwd, job_env.variables)
        if capture:
            state.checkouts = with_stored_files(state.checkouts, await capture.save())


async def _in_parallel(
    agents: AgentPool,
    attempt: Attempt,
    job_env: JobEnvironment,
    plan: PresetPlan,
    state: PresetState,
) -> ForkOutput | BranchReport | JoinReport:
    """Do a step of a stage or a wave."""
    job, preset = attempt.job, plan.presets[state.stage]
    if job.node.name == state.next:
        return open_branches(attempt, job_env, preset, state)
    if job.node.name == JOIN:
        return await JoinStep(agents.store, attempt, job_env, state).run(preset)
    encoded = await agents.store.objects.get_json(job.outputs[state.next])
    opened = msgspec.json.decode(encoded, type=ForkOutput)
    return await BranchTurn(agents, attempt, job_env, plan, state).take_in_branch(opened.files)


async def _remember(
    store: Store, attempt: Attempt, project: str, changes: list[AddMemory | RemoveMemory]
) -> None:
    for change in changes:
        try:
            await presets.change_memory(
                store, project, partial(tasks_and_memory.changed, change=change)
            )
        except UsageError as error:  # The memory filled up during the turn.
            attempt.notice(f"an entry of this turn was not kept, as {error}", "memory_full")


async def _checkpoint(store: Store, attempt: Attempt, state: PresetState) -> str:
    given, choices = attempt.job.step_input, attempt.job.node.choices
    if not isinstance(given, CheckpointAnswer):
        return f"The loop is paused: {state.failure.message}" if state.failure else state.question
    answer = await store.objects.get_value(given.answer)
    if choices and answer not in choices:
        raise StepError(Failure("answer", f"the answer is one of {', '.join(choices)}"))
    if answer is None or not str(answer).strip():
        raise StepError(Failure("answer", "the answer is empty; give its text"))
    return answer if isinstance(answer, str) else msgspec.json.encode(answer).decode()


async def _merge(
    store: Store,
    attempt: Attempt,
    job_env: JobEnvironment,
    plan: PresetPlan,
    worktree: Worktree | None,
) -> None:
    if plan.merge and worktree and worktree.has_changes:
        checkout, message = Path(root_of(worktree.origin)), one_line(plan.objective, 72)
        _, files = await commit_to(
            store, worktree, checkout, job_env.variables, plan.merge, message, on_first_branch=True
        )
        assert worktree.origin.start is not None
        branch = (worktree.origin.start.branch or "HEAD").removeprefix("refs/heads/")
        attempt.notice(
            f"merged into {branch} of {checkout}: {one_line(', '.join(files))}", "merged"
        )


def _stop(run: str, state: PresetState, *, is_in_flow: bool) -> str:
    if state.run != run:
        return f"{state.run} stopped here, and this retry goes on"
    failure = state.failure
    assert failure is not None
    is_own_ending = failure.code in _RETRY_ADVICE or failure.message.endswith("unfinished")
    if is_own_ending and not is_in_flow:
        advice = f"see `acpq inspect scratchpad --run {run}`; `acpq runs retry {run}` goes on"
        failure = replace(failure, message=f"{failure.message}; {advice}")
    raise StepError(failure)
