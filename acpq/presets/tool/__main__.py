"""The agent's tool: `emit`, `memory`, `task` and `inspect`. It uses files only, not the broker.

An agent runs the tool several times a turn, so keep its imports light.
"""

import sys
import time
from pathlib import Path
from typing import cast, get_args

from acpq.errors import AcpqError, NotFoundError, UsageError
from acpq.presets.engine import tasks_and_memory, texts
from acpq.presets.engine.turn_actions import TurnActions, check_event
from acpq.presets.tool.files import ToolFiles
from acpq.util.text import well_formed
from acpq.wire.presets import (
    AddMemory,
    AddTask,
    EditTask,
    EmitEvent,
    PresetTask,
    RemoveMemory,
    TaskPriority,
    ToolAction,
)

_HELP = """\
emit EVENT [SUMMARY]
task add [-p high|normal|low] [--soft] TEXT | complete ID | update ID TEXT | remove ID | list
memory add learning [--project] TEXT | add preference CATEGORY TEXT | add meta KEY VALUE
memory list | status | find TEXT | remove ID | promote ID
inspect scratchpad | memory | tasks | topology | prompt ITERATION | output ITERATION"""


class Tool:
    def __init__(self, files: ToolFiles) -> None:
        self._files = files
        turn_input = files.turn_input()
        self._preset, self._state = turn_input.preset, turn_input.state
        self._actions = TurnActions(self._preset, self._state, may_emit=self._state.doing == "turn")
        for action in files.acts():
            self._actions.apply(action)
        self._project = turn_input.project_memory
        for change in self._actions.for_project:
            self._project = tasks_and_memory.changed(self._project, change)

    def run(self, words: list[str]) -> str:
        match words:
            case ["emit", topic, *summary]:
                check_event(event := EmitEvent(topic, " ".join(summary)))
                return self._do(event)
            case ["task", *rest]:
                return self._task(rest)
            case ["memory", *rest]:
                return self._memory(rest)
            case ["inspect", *rest]:
                return self._inspect(rest)
        raise _misuse(words[0])

    def _task(self, words: list[str]) -> str:
        match words:
            case ["add", *rest]:
                return self._do(AddTask(self._new_task(rest)))
            case ["complete", task, *_]:
                return self._do(EditTask("complete", task))
            case ["update", task, *text]:
                return self._do(EditTask("update", task, " ".join(text)))
            case ["remove", task, *_]:
                return self._do(EditTask("remove", task))
            case ["list"] | []:
                return texts.tasks_text(self._state.tasks) or "No tasks."
        raise _misuse("task")

    def _new_task(self, words: list[str]) -> PresetTask:
        priority, text, unread = "normal", [], iter(words)
        for word in unread:
            if word in ("-p", "--priority"):
                priority = next(unread, "")
            elif word != "--soft":
                text.append(word)
        if priority not in get_args(TaskPriority):
            raise _misuse("task")
        task_id = tasks_and_memory.next_task_id(self._state)
        return PresetTask(task_id, " ".join(text), cast(TaskPriority, priority), "--soft" in words)

    def _memory(self, words: list[str]) -> str:
        project, run = self._project, self._state.memory
        match words:
            case ["add", "learning" | "preference" | "meta" as kind, *rest]:
                entry = tasks_and_memory.new_entry(
                    kind, [w for w in rest if w != "--project"], time.time()
                )
                change = AddMemory(entry, kind == "preference" or "--project" in rest)
                tasks_and_memory.changed(project if change.in_project else run, change)
                return self._do(change)
            case ["remove", entry_id, *_]:
                return self._do(
                    RemoveMemory(tasks_and_memory.find_entry([*project, *run], entry_id).id)
                )
            case ["promote", entry_id]:
                tasks_and_memory.changed(
                    project, change := AddMemory(tasks_and_memory.find_entry(run, entry_id), True)
                )
                return self._do(change)
            case ["find", *text]:
                found = [tasks_and_memory.matching(tier, " ".join(text)) for tier in (project, run)]
                return texts.memory_text(*found) or "Nothing matches."
            case ["status"]:
                return texts.memory_status(project, run, self._preset.limits.memory_characters)
            case ["list"] | []:
                return texts.memory_text(project, run) or "Memory is empty."
        raise _misuse("memory")

    def _inspect(self, words: list[str]) -> str:
        match words:
            case ["scratchpad", *_]:
                return texts.scratchpad_text(self._state.scratchpad) or "This is the first turn."
            case ["memory", *_]:
                return self._memory([])
            case ["tasks", *_]:
                return self._task([])
            case ["topology", *_]:
                return texts.topology_text(self._preset)
            case ["prompt" | "output" as what, number, *_] if number.isdecimal():
                if not (path := self._files.kept(what, int(number[:9]))).exists():
                    raise NotFoundError(f"iteration {number} left no {what} here")
                return path.read_text(encoding="utf-8", errors="replace")
        raise _misuse("inspect")

    def _do(self, action: ToolAction) -> str:
        answer = self._actions.apply(action)
        if answer.is_accepted or isinstance(action, EmitEvent):
            self._files.record(action)
        if not answer.is_accepted:
            raise AcpqError(answer.message)
        return answer.message


def _misuse(verb: str) -> UsageError:
    lines = [line for line in _HELP.split("\n") if line.startswith(f"{verb} ")]
    return UsageError("that is not how the tool is used; it takes:\n" + ("\n".join(lines) or _HELP))


def main(directory: str, *arguments: str) -> int:
    files, words = ToolFiles(Path(directory)), [well_formed(word) for word in arguments]
    try:
        if not words or words[0] == "help" or {"-h", "--help"} & {*words[:2]}:
            said = _HELP
        else:
            files.turn_input()
            with files.locked():
                said = Tool(files).run(words)
    except OSError as error:
        complaint = f"cannot write in {directory}: {error.strerror}; run this with leave to write"
        sys.stderr.write(f"{complaint}\n")
        return 1
    except AcpqError as error:
        sys.stderr.write(f"refused: {error}\n")
        return error.exit_code
    sys.stdout.buffer.write(f"{said}\n".encode(errors="replace"))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
