"""Making one result of what the branches of a stage or a wave gave. No I/O."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from acpq.util.text import counted
from acpq.wire.stages import ParallelStage, WaveRule

Answer = dict[str, Any]


class StageResult(NamedTuple):
    passed: bool
    reason: str
    findings: list[Any]  # for the role that goes next


def fault_in(stage: ParallelStage, answer: Answer | None) -> str | None:
    """Why an answer cannot be used, if it cannot."""
    if answer is None:
        return "its reply does not end with a JSON object"
    if missing := [key for key in stage.requires if _is_blank(answer.get(key))]:
        return f"its answer lacks {', '.join(missing)}"
    if stage.join == "majority-vote":
        is_vote = isinstance(answer.get(stage.vote_field), bool)
        return None if is_vote else f"its {stage.vote_field} is neither true nor false"
    if stage.join == "synthesize":
        return None
    # Otherwise a branch that used another key would read as one that found nothing.
    items = answer.get(stage.items_field)
    is_list = isinstance(items, list) and all(isinstance(item, dict) for item in items)
    return None if is_list else f"its {stage.items_field} is no list of objects"


def join_stage(stage: ParallelStage, answers: Sequence[Answer]) -> StageResult:
    """`answers` are the usable ones. A vote is of all branches, so a missing answer is a no."""
    total = len(stage.roles)
    if len(answers) < stage.quorum:
        reason = f"{len(answers)} of {total} gave a usable answer, and the quorum is {stage.quorum}"
        return StageResult(False, reason, list(answers))
    if stage.join == "majority-vote":
        yes = sum(answer[stage.vote_field] is True for answer in answers)
        needed = votes_needed(stage)
        reason = f"{yes} of {total} voted yes, and it takes {needed}"
        return StageResult(yes >= needed, reason, list(answers))
    if stage.join == "synthesize":
        return StageResult(True, f"{counted(len(answers), 'answer')} to combine", list(answers))
    items = [item for answer in answers for item in answer[stage.items_field]]
    if stage.join == "concat":
        return StageResult(True, counted(len(items), "item"), items)
    items = _without_repeats(items, stage.key_field)
    reason = counted(len(items), "distinct item")
    if stage.join == "dedup-by-key":
        return StageResult(True, reason, items)
    is_enough = len(items) >= stage.count_min
    return StageResult(is_enough, f"{reason}, and it takes {stage.count_min}", items)


def votes_needed(stage: ParallelStage) -> int:
    total = len(stage.roles)
    needed = {"majority": total // 2 + 1, "supermajority": -(-2 * total // 3), "unanimous": total}
    return needed[stage.vote_threshold]


def has_wave_succeeded(rule: WaveRule, outcomes: Sequence[str], *, had_success: bool) -> bool:
    """`had_success` says that a branch of an earlier try at this wave succeeded."""
    is_over = rule.mode == "first_success" or (rule.mode == "timeout" and "timed_out" in outcomes)
    if is_over:
        return had_success or "ok" in outcomes
    return all(outcome == "ok" for outcome in outcomes)


def _without_repeats(items: list[Answer], key_field: str) -> list[Answer]:
    """The first item with each key. An item with no key repeats none."""
    first: dict[str | int, Answer] = {}
    for index, item in enumerate(items):
        key = item.get(key_field)
        first.setdefault(index if key is None else json.dumps(key, sort_keys=True), item)
    return list(first.values())


def _is_blank(value: object) -> bool:
    return value is None or value == [] or (isinstance(value, str) and not value.strip())
