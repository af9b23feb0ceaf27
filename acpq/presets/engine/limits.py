"""The limits that end a role loop between two turns."""

from acpq.presets.engine.tasks_and_memory import blocking
from acpq.rules.budgets import unpriced_message
from acpq.util.durations import format_duration
from acpq.util.text import counted
from acpq.wire.outcomes import Failure
from acpq.wire.presets import Preset, PresetPlan, PresetState


def limit_reached(plan: PresetPlan, state: PresetState, now: float) -> Failure | None:
    """A stalled loop that may try again gets that as feedback in `state`, and no failure."""
    preset = plan.presets[state.stage]
    limits, name = preset.limits, preset.name
    is_between_presets = state.stage > 0 and state.iteration == state.stage_start
    if is_between_presets and 0 < plan.chain_runtime <= now - state.chain_since:
        runtime = format_duration(plan.chain_runtime)
        return Failure("timeout", f"the chain used its budget of {runtime} with {name} unfinished")
    if limits.runtime and now - state.since >= limits.runtime:
        runtime = format_duration(limits.runtime)
        return Failure("timeout", f"{name} reached its max_runtime of {runtime} unfinished")
    if limits.cost and state.cost >= limits.cost:
        return Failure("budget", f"{name} reached its max_cost_usd of ${limits.cost:g} unfinished")
    if limits.cost and state.unpriced:
        return Failure("budget", unpriced_message(state.unpriced))
    if limits.stall and state.idle >= max(limits.stall, 2):
        message = f"{name} stalled: {state.idle} turns repeated themselves and changed no file"
        if not (unmet := unmet_conditions(preset, state)):
            return Failure("stalled", message)
        if state.stall_retries >= limits.stall_retries:
            return Failure("premature_quit", f"{message}, though {unmet}")
        state.stall_retries, state.idle = state.stall_retries + 1, 0
        state.feedback += f"\nThe loop is repeating itself, and {unmet}. Try another way."
    if state.iteration - state.counted_from >= limits.iterations:
        count = counted(limits.iterations, "iteration")
        return Failure("max_iterations", f"{name} reached its limit of {count} unfinished")
    return None


def unmet_conditions(preset: Preset, state: PresetState) -> str:
    missing = [event for event in preset.required if event not in state.seen]
    reasons = [f"{', '.join(missing)} has not been emitted"] if missing else []
    if tasks := blocking(state.tasks):
        reasons.append(f"{', '.join(tasks)} is still open")
    return " and ".join(reasons)
