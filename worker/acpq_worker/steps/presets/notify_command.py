"""Running `notify.command` for a role loop that has ended."""

import msgspec

from acpq.bus.store import Store
from acpq.presets.engine.state import first_state
from acpq.presets.tool.files import state_directory
from acpq.wire.loops import RoleLoopEnding
from acpq.wire.outcomes import Failure
from acpq.wire.presets import PresetPlan, PresetState
from acpq_worker.jobs.attempt import Attempt, StepError
from acpq_worker.jobs.environment import JobEnvironment
from acpq_worker.processes import Spawner
from acpq_worker.steps.presets import variables
from acpq_worker.steps.presets.hook_shell import HookShell

# The endings that autoloop calls "stopped". In acpq they are failures too.
_STOPPED = (
    "max_iterations",
    "budget",
    "timeout",
    "stalled",
    "premature_quit",
    "gave_up",
    "cancelled",
)
_ON_STDIN = ("RUN_ID", "STOP_REASON", "PRESET", "PROJECT_DIR")


async def notify(
    store: Store,
    spawner: Spawner,
    attempt: Attempt,
    job_env: JobEnvironment,
    ending: RoleLoopEnding,
) -> None:
    plan = msgspec.json.decode(await store.objects.get_json(ending.plan), type=PresetPlan)
    state = first_state(ending.run, 0.0)
    if ending.state:
        state = msgspec.json.decode(await store.objects.get_json(ending.state), type=PresetState)
    code, last = ending.failure_code, plan.presets[state.stage]
    kinds = {"failed", "stopped"} if code in _STOPPED else {"failed" if code else "completed"}
    directory = state_directory(ending.directory or job_env.cwd, state.origin)
    facts = variables.of_run(last, ending.run, directory)
    facts |= {"STOP_REASON": code or state.reason, "ITERATIONS": str(state.iteration)}
    told = {name.lower(): facts[name] for name in _ON_STDIN} | {"iterations": state.iteration}
    # The presets of a chain often have the same command, from the user's own settings.
    wanted = {
        hook.command: (preset, hook)
        for preset in plan.presets
        for hook in preset.hooks
        if kinds.intersection(hook.endings or ())
    }
    faults = []
    for preset, hook in wanted.values():
        shell = HookShell(spawner, attempt, job_env, preset, directory)
        fault, _ = await shell.run(hook, facts, stdin=msgspec.json.encode(told))
        faults += [fault] if fault else []
    if faults:
        message = f"notify.command {faults[0].what}"
        raise StepError(Failure("hook", message, faults[0].output or None))
