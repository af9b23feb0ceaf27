"""Which roles act on an event, what they may emit, and the flaws in a preset's routes."""

import re

from acpq.wire.presets import Preset, PresetRole

START = "loop.start"
GIVE_UP = "task.give_up"
NOT_ACCEPTED = "acceptance.failed"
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


def routed_to(preset: Preset, event: str) -> list[PresetRole]:
    by_id = {role.id: role for role in preset.roles}
    named = [
        role
        for key, roles in preset.handoff.items()
        if key == event or ((pattern := pattern_in(key)) and re.fullmatch(pattern, event))
        for role in roles
    ]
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
    return bool(preset.promise) and (not is_emitted or not choices or preset.completion in choices)


def known_events(preset: Preset) -> set[str]:
    emitted = {topic for role in preset.roles for topic in role.emits}
    routed = {key for key in preset.handoff if not pattern_in(key)}
    return {START, GIVE_UP, preset.completion, *emitted, *routed, *preset.required}


def flaws(preset: Preset) -> list[str]:
    if not any(role.emits for role in preset.roles):
        return []
    events, roles = _reach(preset)
    emitted = {topic for role in preset.roles for topic in role.emits}
    found = [f"no event leads to the role {r.id}" for r in preset.roles if r.id not in roles]
    found += [f"the role {role.id} emits nothing" for role in preset.roles if not role.emits]
    found += [
        f"{event} has no handoff, so any role may follow it"
        for event in sorted(events - _unrouted(preset))
        if len(preset.roles) > 1 and not routed_to(preset, event)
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
    events, roles, unvisited = {START}, set(), [START]
    if routed_to(preset, NOT_ACCEPTED):
        unvisited.append(NOT_ACCEPTED)
    while unvisited:
        for role in suggested(preset, unvisited.pop()):
            roles.add(role.id)
            gates = [gate for gate in preset.gates if gate.event in role.emits]
            following = {*role.emits, *(e for g in gates for e in (g.blocked, g.failed))} - events
            events |= following
            unvisited += following - _unrouted(preset)
    return events, roles
