"""What the router makes of a step of hooks or acceptance commands. No I/O."""

from typing import Any

import msgspec

from acpq.presets.engine.turn_actions import TurnActions
from acpq.wire.outcomes import Failure
from acpq.wire.presets import (
    AddMemory,
    CommandsReport,
    EmitEvent,
    HookFailure,
    Preset,
    PresetActivity,
    PresetState,
    RemoveMemory,
    TurnReport,
)

# The code of a screen that could not be made. No turn can mend that, so the loop stops.
SCREEN_FAILED = "screen"


def needs_emit_hooks(preset: Preset, report: TurnReport) -> bool:
    has_hooks = any(hook.phase in ("pre_emit", "post_emit") for hook in preset.hooks)
    return has_hooks and (report.promised or any(isinstance(a, EmitEvent) for a in report.acts))


def commands_report(output: Any, failure: Failure | None) -> CommandsReport:
    if failure:
        return CommandsReport((HookFailure(f"could not be run: {failure.message}", ""),))
    # Runs of format 1 stored only the list of failures.
    return msgspec.convert(
        {"faults": output} if isinstance(output, list) else output, CommandsReport
    )


def apply_acts(
    preset: Preset, state: PresetState, report: CommandsReport
) -> list[AddMemory | RemoveMemory]:
    """Apply what the commands did with the tool. Returns the changes to the project's memory."""
    actions = TurnActions(preset, state, may_emit=False)
    for act in report.acts:
        actions.apply(act)
    return actions.for_project


def halt_for(state: PresetState, fault: HookFailure) -> Failure | None:
    """Put a pause or a stop on the agenda. Returns the failure if it is only a warning."""
    phase = state.doing.removesuffix("_hooks")
    failure = Failure("hook", f"the {phase} hook {fault.what}", fault.output or None)
    if fault.on_error == "warn" or state.failure:
        return failure
    halt: PresetActivity = "pause" if fault.on_error == "suspend" else "stop"
    # The hooks go back on the agenda, so that a resume or a retry runs them again.
    state.agenda, state.failure = [halt, state.doing, *state.agenda], failure
    return None
