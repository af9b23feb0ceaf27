"""What the histories of the runs that worked in a worktree say about its changes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from acpq.bus.store import Store
from acpq.history.journal import RunHistory
from acpq.history.reports import step_label
from acpq.history.views import View
from acpq.wire.outcomes import NO_USAGE, Usage
from acpq.wire.runs import AttemptFinished
from acpq.wire.worktrees import Worktree

_OUTPUT_CHARACTERS = 4000


class ChangeCheck(View, frozen=True, kw_only=True):
    """The latest result of a command step, or of a ticket's `--check`."""

    name: str
    passed: bool
    is_current: bool  # False if the files have changed since
    output: str  # its end, if it failed


class ChangeFacts(NamedTuple):
    summary: str
    checks: list[ChangeCheck]
    usage: Usage
    has_conversation: bool


def worktree_in(history: RunHistory, item: str) -> Worktree | None:
    """The item's worktree as the run's last step there left it."""
    found = None
    for finished in _steps_in(history, item):
        saved = finished.result.worktree
        found = found if found and saved and saved.is_behind(found) else saved
    return found


def worktree_at(history: RunHistory, branch: str) -> Worktree | None:
    """The worktree in which the branch's latest step ran."""
    saved = (each.result.worktree for each in history.finished[::-1] if each.step.branch == branch)
    latest = next(filter(None, saved), None)
    return latest and worktree_in(history, latest.item)


async def read_facts(store: Store, runs: Sequence[RunHistory], worktree: Worktree) -> ChangeFacts:
    """`runs` are those that have worked in the worktree, oldest first."""
    usage, item = NO_USAGE, worktree.item
    checks: dict[str, ChangeCheck] = {}
    for history in runs:
        steps = list(_steps_in(history, item))
        own = (finished.result.usage for finished in steps if not finished.kept)
        usage += sum(own, NO_USAGE) if item else history.head.usage
        for finished in {(each.step.branch, each.step.node): each for each in steps}.values():
            if check := await _check_of(store, history, finished, worktree):
                checks[check.name] = check
    turns = [each for history in runs for each in _steps_in(history, item) if each.result.reply]
    has_conversation = any(each.result.prompt for each in _steps_in(runs[-1], item))
    return ChangeFacts(await _summary(store, turns), [*checks.values()], usage, has_conversation)


def _steps_in(history: RunHistory, item: str) -> Iterator[AttemptFinished]:
    for finished in history.finished:
        if (saved := finished.result.worktree) and saved.item == item:
            yield finished


async def _summary(store: Store, turns: Sequence[AttemptFinished]) -> str:
    """The last reply in prose. A reviewer's verdict, which is parsed as data, is passed over."""
    replies = []
    for finished in reversed(turns):
        if reply := str(await store.objects.get_value(finished.result.reply)).strip():
            if not isinstance(await store.objects.get_value(finished.result.output), dict | list):
                return reply
            replies.append(reply)
    return replies[0] if replies else ""


async def _check_of(
    store: Store, history: RunHistory, finished: AttemptFinished, worktree: Worktree
) -> ChangeCheck | None:
    step, result = finished.step, finished.result
    is_command = history.node(step.branch, step.node).kind == "shell"
    is_tickets = history.spec.item_key is not None and step.node == "check" and not is_command
    if not (is_command or is_tickets) or result.outcome not in ("ok", "failed", "timed_out"):
        return None
    output = await store.objects.get_value(result.output)
    fields = output if isinstance(output, dict) else {}
    if is_command:
        if result.outcome == "ok" and "exitCode" not in fields:
            return None  # Its output was parsed, so nothing says how the command exited.
        name = step_label(step.node, step.branch, history.branches[step.branch].label)
        passed, said = fields.get("exitCode", 0) == 0, fields.get("combinedOutput")
    else:
        settings = await store.objects.get_value(history.spec.input)
        if not (history.spec.options.backlog and isinstance(settings, dict)):
            return None
        if not (name := str(settings.get("check") or "")):
            return None
        passed, said = fields.get("step") != "repair", fields.get("problem")
    passed = passed and result.outcome == "ok"
    said = said or (result.failure.message if result.failure else "")
    checked = result.worktree.latest if result.worktree else None
    return ChangeCheck(
        name=name,
        passed=passed,
        is_current=bool(checked and worktree.latest and checked.files == worktree.latest.files),
        output="" if passed else str(said)[-_OUTPUT_CHARACTERS:],
    )
