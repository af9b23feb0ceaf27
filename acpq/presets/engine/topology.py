"""Which roles act on an event, what they may emit, and the flaws in a preset's routes."""

import re

from acpq.wire.presets import Preset, PresetRole
from acpq.wire.stages import ParallelStage

START = "loop.start"
GIVE_UP = "task.give_up"
NOT_ACCEPTED = "acceptance.failed"
# An event with this ending starts a wave, and the same event with JOINED follows the wave.
WAVE = ".parallel"
JOINED = ".parallel.joined"
EXPLORE = "explore.parallel"
# Any role may emit these, and they route nothing.
BOOKKEEPING = frozenset(
    {
        "issue.discovered",
        "issue.resolved",
        "slice.started",
        "slice.verified",
        "slice.committed",
        "context.archived",
        "chain.spawn",
    }
)


def pattern_in(key: str) -> str | None:
    return key[1:-1] if len(key) > 2 and key[0] == key[-1] == "/" else None


def matches(key: str, event: str) -> bool:
    return key == event or bool((pattern := pattern_in(key)) and re.fullmatch(pattern, event))


def stage_on(preset: Preset, event: str) -> ParallelStage | None:
    return next((stage for stage in preset.parallel.stages if matches(stage.trigger, event)), None)


def stage_events(preset: Preset) -> set[str]:
    return {event for stage in preset.parallel.stages for event in (stage.on_pass, stage.on_fail)}


def routed_to(preset: Preset, event: str) -> list[PresetRole]:
    by_id = {role.id: role for role in preset.roles}
    named = [role for key, roles in preset.handoff.items() if matches(key, event) for role in roles]
    if not named and event.endswith(JOINED):
        return routed_to(preset, event.removesuffix(JOINED))
    return [by_id[role] for role in dict.fromkeys(named)]


def suggested(preset: Preset, event: str) -> list[PresetRole]:
    return routed_to(preset, event) or list(preset.roles)


def allowed(preset: Preset, event: str) -> list[str]:
    """An empty list allows anything."""
    return list(dict.fromkeys(topic for role in suggested(preset, event) for topic in role.emits))


def may_promise(preset: Preset, event: str) -> bool:
    """The promise replaces the completion event, so only roles that may emit that event get it."""
    is_emitted = any(preset.completion in role.emits for role in preset.roles)
    choices = allowed(preset, event)
    if preset.completion in stage_events(preset) and preset.completion not in choices:
        return False
    return bool(preset.promise) and (not is_emitted or not choices or preset.completion in choices)


def known_events(preset: Preset) -> set[str]:
    emitted = {topic for role in preset.roles for topic in role.emits}
    routed = {key for key in preset.handoff if not pattern_in(key)}
    routed |= stage_events(preset)
    return {START, GIVE_UP, preset.completion, *emitted, *routed, *preset.required}


def flaws(preset: Preset) -> list[str]:
    if not any(role.emits for role in preset.roles):
        return []
    events, roles = _reach(preset)
    emitted = {topic for role in preset.roles for topic in role.emits}
    found = [f"no event leads to the role {r.id}" for r in preset.roles if r.id not in roles]
    stages = preset.parallel.stages
    answering = {role for stage in stages for role in stage.roles}
    silent = [role.id for role in preset.roles if not role.emits and role.id not in answering]
    found += [f"the role {role} emits nothing" for role in silent]
    started = [stage_on(preset, event) for event in events]
    found += [f"no event starts the stage {stage.id}" for stage in stages if stage not in started]
    if preset.parallel.copies and not preset.parallel.has_waves:
        found.append("a role's concurrency needs parallel.enabled = true")
    found += [
        f"{event} has no handoff, so any role may follow it"
        for event in sorted(events - _unrouted(preset))
        if len(preset.roles) > 1 and not routed_to(preset, event) and not stage_on(preset, event)
    ]
    found += [
        f"no role that can be reached emits {event}, which completion needs"
        for event in (preset.completion, *preset.required)
        if event not in events
    ]
    found += [
        f"no role emits {g.event}, which has a gate" for g in preset.gates if g.event not in emitted
    ]
    return found


def _unrouted(preset: Preset) -> set[str]:
    """The events that need no handoff."""
    return {preset.completion, preset.ask_event, GIVE_UP, *BOOKKEEPING}


def _reach(preset: Preset) -> tuple[set[str], set[str]]:
    """The events and the roles that a loop can get to from its start."""
    events, roles, unvisited = {START}, set[str](), [START]
    if routed_to(preset, NOT_ACCEPTED):
        unvisited.append(NOT_ACCEPTED)
    while unvisited:
        event = unvisited.pop()
        if stage := stage_on(preset, event):
            roles.update(stage.roles)
            unvisited += {stage.on_pass, stage.on_fail} - events - _unrouted(preset)
            events |= {stage.on_pass, stage.on_fail}
            continue
        # A wave hands over by its event with JOINED.
        after_wave = routed_to(preset, event.removesuffix(WAVE) + JOINED)
        for role in (*suggested(preset, event), *(after_wave if preset.parallel.has_waves else ())):
            roles.add(role.id)
            gates = [gate for gate in preset.gates if gate.event in role.emits]
            following = {*role.emits, *(e for g in gates for e in (g.blocked, g.failed))} - events
            events |= following
            unvisited += following - _unrouted(preset)
    return events, roles
