"""Which events start a stage or a wave, and with what branches. No I/O."""

import re

from acpq.errors import UsageError
from acpq.presets.engine.topology import (
    EXPLORE,
    JOINED,
    START,
    WAVE,
    allowed,
    routed_to,
    stage_on,
    suggested,
)
from acpq.wire.presets import EmitEvent, Preset, PresetState
from acpq.wire.stages import BranchTask, ParallelStage, ParallelWork, WaveRule

_LIST_ITEM = re.compile(r"(?:[-*]|\d+\.) +(\S.*)")


def work_for(preset: Preset, state: PresetState) -> ParallelWork | None:
    """The stage or the wave that the routing event starts, if any."""
    topic, settings = state.event.topic, preset.parallel
    if state.parallel and state.parallel.event == topic:
        return state.parallel  # Only its unfinished branches are left.
    if stage := stage_on(preset, topic):
        return ParallelWork("stage", stage.id, topic, tuple(map(BranchTask, stage.roles)))
    if not settings.has_waves or topic == START or topic.endswith(JOINED):
        return None
    if is_wave_request(preset, topic) and (objectives := _objectives(state.event.payload)):
        basis = state.turn_event if topic == EXPLORE else topic.removesuffix(WAVE)
        role = suggested(preset, basis)[0].id
        return ParallelWork("wave", role, topic, tuple(BranchTask(role, o) for o in objectives))
    for role in (each.id for each in routed_to(preset, topic)):
        if copies := settings.copies.get(role):
            count = min(copies.count, settings.max_branches)
            return ParallelWork("copies", role, topic, (BranchTask(role),) * count)
    return None


def stage_of(preset: Preset, work: ParallelWork) -> ParallelStage | None:
    stages = preset.parallel.stages if work.kind == "stage" else ()
    return next((stage for stage in stages if stage.id == work.name), None)


def rule_of(preset: Preset, work: ParallelWork) -> WaveRule:
    if work.kind == "stage":
        return WaveRule()
    return preset.parallel.copies[work.name].rule if work.kind == "copies" else preset.parallel.rule


def is_wave_request(preset: Preset, topic: str) -> bool:
    return preset.parallel.has_waves and topic.endswith(WAVE)


def wave_events(preset: Preset, event: str) -> list[str]:
    """The events by which the turn on this event may start a wave.

    A wave hands over as its event would, so it must be no way around a gate or a stage.
    """
    barred = {preset.completion, *(gate.event for gate in preset.gates)}
    bases = [t for t in allowed(preset, event) if t not in barred and not stage_on(preset, t)]
    return [EXPLORE, *(base.removesuffix(WAVE) + WAVE for base in bases)]


def check_wave_request(preset: Preset, event: str, request: EmitEvent) -> None:
    if request.topic not in (choices := wave_events(preset, event)):
        raise UsageError(f"{request.topic} starts no wave in this turn; use {' or '.join(choices)}")
    objectives, most = _objectives(request.payload), preset.parallel.max_branches
    if not 0 < len(objectives) <= most:
        raise UsageError(
            f"the summary of {request.topic} is a list of 1 to {most} objectives and nothing "
            'else, each on a line that starts with "- "'
        )


def _objectives(payload: str) -> list[str]:
    """Empty if any line is no item of a list."""
    items = [_LIST_ITEM.fullmatch(line.strip()) for line in payload.split("\n") if line.strip()]
    return [item[1] for item in items if item] if all(items) else []
