"""What a role, or the reviewer, is told. Each turn is a fresh session, and knows nothing else."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from acpq.presets.engine import gates, parallel, texts
from acpq.presets.engine.topology import GIVE_UP, allowed, may_promise, suggested
from acpq.presets.tool.files import TOOL
from acpq.wire.presets import MemoryEntry, Preset, PresetPlan, PresetState
from acpq.wire.stages import ParallelStage

_PLACEHOLDER = re.compile(r"\{\{(STATE_DIR|TOOL_PATH|PRESET_DIR)\}\}")

_PROMISE = "If all is done and the tool will not run, reply with {}. Never write it otherwise."
_WAVE_ENDING = (
    "End your reply with what you did and found, for the role that goes next. If your part cannot "
    f"be done, emit {GIVE_UP} with the reason."
)
_REVIEW = """\
You review a loop of agents; you do not do its work. Judge from the record below and from the files
whether it is getting closer to the objective. Leave the product's code alone. You may tidy the
working files and add to memory. End your reply with one JSON object in a json fence, holding:
- "verdict": CONTINUE if it is on course; REDIRECT if it needs a new direction; EXIT only if the
  objective is already met; TAKEOVER only if your own answer meets it; GIVE_UP if it cannot be met.
- "confidence": from 0 to 1.
- "reasoning": a sentence or two.
- "redirect_prompt" with REDIRECT, or "takeover_output" with TAKEOVER."""


def expand(text: str, preset: Preset, directory: Path, *, for_shell: bool = False) -> str:
    paths = {"STATE_DIR": directory, "TOOL_PATH": directory / TOOL, "PRESET_DIR": preset.directory}

    def path(found: re.Match[str]) -> str:
        value, before = str(paths[found[1]]), text[: found.start()]
        if for_shell and before.count('"') % 2:
            return re.sub(r'([\\"$`])', r"\\\1", value)
        if for_shell and before.count("'") % 2:
            return value.replace("'", "'\\''")
        return shlex.quote(value) if for_shell or found[1] == "TOOL_PATH" else value

    return _PLACEHOLDER.sub(path, text)


def has_promise(preset: Preset, reply: str) -> bool:
    """Whether the reply holds the completion promise, other than by quoting the instruction."""
    return bool(preset.promise) and preset.promise in reply.replace(
        _PROMISE.format(preset.promise), ""
    )


def last_iteration(preset: Preset, state: PresetState) -> int:
    return state.counted_from + preset.limits.iterations


def role_prompt(
    plan: PresetPlan, state: PresetState, project: Sequence[MemoryEntry], directory: Path
) -> str:
    preset = plan.presets[state.stage]
    roles = suggested(preset, state.event.topic)
    opening = (
        f"You take one turn in the loop {preset.name}: iteration {state.iteration + 1} of at most "
        f"{last_iteration(preset, state)}. Earlier turns were other sessions, and only what is "
        "written here or in files has come down to you."
    )
    if len(roles) > 1:
        opening += " Several roles could act now: take the one that fits, and only that one."
    handoff = f"Event: {state.event.topic}\n{state.event.payload}"
    return _joined(
        ("", opening),
        ("Rules for every role", expand(preset.instructions, preset, directory)),
        *((f"Your role: {r.id}", expand(r.prompt, preset, directory) or r.id) for r in roles),
        ("New direction from the review", state.redirect),
        *_situation(plan, state, project),
        ("Handoff", handoff),
        ("Attend to this first", state.feedback),
        ("Guidance from the operator", "\n\n".join(state.guidance)),
        ("Ending your turn", _ending(preset, state, directory)),
        ("Files and tool", _tool_help(directory)),
    )


def branch_prompt(
    plan: PresetPlan,
    state: PresetState,
    project: Sequence[MemoryEntry],
    directory: Path,
    index: int,
) -> str:
    preset, work = plan.presets[state.stage], state.parallel
    assert work is not None
    task, stage = work.tasks[index], parallel.stage_of(preset, work)
    role = next(role for role in preset.roles if role.id == task.role)
    opening = (
        f"You are branch {index + 1} of {len(work.tasks)} in the {work.title} of the loop "
        f"{preset.name}. The other branches work independently, and you cannot reach them."
    )
    ending = _answer_wanted(stage) if stage else _WAVE_ENDING
    return _joined(
        ("", opening),
        ("Rules for every role", expand(preset.instructions, preset, directory)),
        (f"Your role: {role.id}", expand(role.prompt, preset, directory) or role.id),
        ("Your part of the work", task.objective),
        ("New direction from the review", state.redirect),
        *_situation(plan, state, project),
        ("Handoff", f"Event: {state.event.topic}\n{state.event.payload}"),
        ("Guidance from the operator", "\n\n".join(state.guidance)),
        ("Ending your turn", f"You need emit no event, whatever the rules above say. {ending}"),
        ("Files and tool", _tool_help(directory)),
    )


def _answer_wanted(stage: ParallelStage) -> str:
    fields = [f'"{key}": not empty.' for key in stage.requires if key != stage.vote_field]
    if stage.join == "majority-vote":
        fields.append(f'"{stage.vote_field}": true for yes, or false for no or for any doubt.')
        fields.append("your reasons, which the next role gets. Changes to files are dropped.")
    elif stage.join != "synthesize":
        named = "" if stage.join == "concat" else f', each named by its "{stage.key_field}"'
        fields.append(f'"{stage.items_field}": a list of objects{named}.')
    opening = "End your reply with one JSON object, and write nothing after it. It holds:"
    return "\n- ".join([opening, *(fields or ["your findings."])])


def review_prompt(
    plan: PresetPlan, state: PresetState, project: Sequence[MemoryEntry], directory: Path
) -> str:
    preset = plan.presets[state.stage]
    assert preset.review is not None
    counts = f"{state.iteration} iterations are done, and {state.invalid} events were refused."
    return _joined(
        ("Your role: metareview", _REVIEW),
        ("For this preset", expand(preset.review.prompt, preset, directory)),
        *_situation(plan, state, project),
        ("The loop", f"{counts}\n{texts.topology_text(preset)}"),
        ("Files and tool", _tool_help(directory)),
    )


def _situation(
    plan: PresetPlan, state: PresetState, project: Sequence[MemoryEntry]
) -> list[tuple[str, str]]:
    preset = plan.presets[state.stage]
    limits = preset.limits
    results = zip(plan.presets, state.results, strict=False)
    criteria = [
        f"- {each.text}" + (f" (`{each.command}`)" if each.command not in (None, each.text) else "")
        for each in preset.acceptance
    ]
    return [
        ("Objective", plan.objective),
        ("Acceptance, checked before the loop completes", "\n".join(criteria)),
        ("Earlier in this chain", "\n".join(f"{p.name} completed: {said}" for p, said in results)),
        (
            "Memory",
            texts.within(texts.memory_text(project, state.memory), limits.memory_characters),
        ),
        ("Tasks", texts.within(texts.tasks_text(state.tasks), limits.task_characters)),
        ("Earlier turns", texts.scratchpad_text(state.scratchpad)),
    ]


def _ending(preset: Preset, state: PresetState, directory: Path) -> str:
    choices = allowed(preset, state.event.topic)
    lines = [
        "Hand over by running this in your shell. Naming an event in your reply does nothing.",
        f'    {shlex.quote(str(directory / TOOL))} emit EVENT "what the next role needs to know"',
        f"Allowed events: {', '.join(choices) or 'any'}. The last one that you emit counts.",
    ]
    lines += [
        f"The summary of {gate.event} must carry this evidence, truthfully: {gates.describe(gate)}"
        for gate in preset.gates
        if gate.event in choices or not choices
    ]
    if preset.parallel.has_waves:
        lines.append(
            f"To have up to {preset.parallel.max_branches} agents work side by side, emit "
            f"{' or '.join(parallel.wave_events(preset, state.event.topic))}. Its summary has an "
            'objective on each line, after "- ". After explore.parallel your role goes again; '
            "after another, the role that takes that event does the work."
        )
    after = f" after {', '.join(preset.required)}," if preset.required else ""
    lines.append(f"The loop completes on {preset.completion},{after} with no task left open.")
    if may_promise(preset, state.event.topic):
        lines.append(_PROMISE.format(preset.promise))
    return "\n".join(
        [
            *lines,
            f"If the objective cannot be met, emit {GIVE_UP} with the reason. Never call it done.",
            f"If only a person can decide something, emit {preset.ask_event} with the question.",
        ]
    )


def _tool_help(directory: Path) -> str:
    return (
        f"Working files that roles share belong in {directory}, which git ignores.\n"
        f"{shlex.quote(str(directory / TOOL))} also takes:\n"
        "    task add [--soft] TEXT | task complete ID | task list\n"
        "    memory add learning [--project] TEXT | memory find TEXT\n"
        "    inspect scratchpad | inspect output ITERATION | help"
    )


def _joined(*sections: tuple[str, str]) -> str:
    parts = [(title, body.strip()) for title, body in sections if body.strip()]
    return "\n\n".join(f"## {title}\n{body}" if title else body for title, body in parts) + "\n"
