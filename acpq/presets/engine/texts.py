"""A role loop's state in words. Prompts, the agent's tool and the command line share these."""

from collections.abc import Sequence
from typing import get_args

from acpq.presets.engine import gates
from acpq.presets.engine.tasks_and_memory import not_promoted
from acpq.wire.presets import IterationRecord, MemoryEntry, Preset, PresetTask, TaskPriority


def memory_text(project: Sequence[MemoryEntry], run: Sequence[MemoryEntry]) -> str:
    lines = []
    for tier, entries in (("Project", project), ("This run", not_promoted(run, project))):
        lines += [f"{tier}:"] if entries else []
        for entry in sorted(entries, key=lambda entry: entry.kind != "preference"):
            label = f"{entry.kind} {entry.key}".strip()
            lines.append(f"- [{entry.id}] {label}: {entry.text}")
    return "\n".join(lines)


def memory_status(project: Sequence[MemoryEntry], run: Sequence[MemoryEntry], budget: int) -> str:
    size = len(memory_text(project, run))
    return (
        f"{len(project)} in the project and {len(run)} in the run; "
        f"{size:,} characters, of which a prompt takes {budget:,}"
    )


def tasks_text(tasks: Sequence[PresetTask]) -> str:
    def line(task: PresetTask) -> str:
        marks = [task.priority] * (task.priority != "normal") + ["soft"] * task.soft
        remark = f" ({', '.join(marks)})" if marks else ""
        return f"- [{'x' if task.done else ' '}] {task.id}{remark}: {task.text}"

    order = get_args(TaskPriority)
    return "\n".join(map(line, sorted(tasks, key=lambda t: (t.done, order.index(t.priority)))))


def scratchpad_text(records: Sequence[IterationRecord]) -> str:
    def entry(record: IterationRecord) -> str:
        head = (
            f"Iteration {record.iteration}, {record.role}, emitted {record.emitted or 'nothing'}:"
        )
        text = record.text.strip()
        return f"{head}\n{text}\n" if "\n" in text else f"{head} {text}"

    return "\n".join(map(entry, records)).strip()


def topology_text(preset: Preset) -> str:
    lines = [f"{role.id} emits {', '.join(role.emits) or 'anything'}" for role in preset.roles]
    lines += [f"{event} -> {', '.join(roles)}" for event, roles in preset.handoff.items()]
    lines += [
        f"{stage.trigger} -> the stage {stage.id} ({', '.join(stage.roles)}; {stage.join}, "
        f"quorum {stage.quorum}), which emits {stage.on_pass} or {stage.on_fail}"
        for stage in preset.parallel.stages
    ]
    lines += [
        f"{role} runs as a wave of {min(copies.count, preset.parallel.max_branches)}"
        for role, copies in preset.parallel.copies.items()
        if preset.parallel.has_waves
    ]
    lines += [f"{gate.event} needs {gates.describe(gate)}" for gate in preset.gates]
    after = f", after {', '.join(preset.required)}" if preset.required else ""
    return "\n".join([*lines, f"{preset.completion} completes{after}"])


def within(text: str, characters: int) -> str:
    """Truncate to whole lines. A limit of 0 means no limit."""
    if not characters or len(text) <= characters:
        return text
    kept = text[: characters + 1].rpartition("\n")[0]
    return f"{kept}\n(more is left out; the tool lists it all)".strip()
