"""Reading and checking a preset's `[[stage]]` tables, and its settings for waves."""

import re
from collections.abc import Sequence
from typing import Any

from acpq.errors import UsageError, suggest
from acpq.presets.engine.topology import matches, pattern_in
from acpq.wire.stages import ParallelSettings, ParallelStage, RoleCopies, WaveRule

MOST_BRANCHES = 64


def parallel_settings(
    values: dict[str, Any], stages: Sequence[ParallelStage], copies: dict[str, RoleCopies]
) -> ParallelSettings:
    if (most := values["parallel.max_branches"]) > MOST_BRANCHES:
        raise UsageError(f"parallel.max_branches cannot be {most}; give up to {MOST_BRANCHES}")
    return ParallelSettings(
        stages=tuple(stages),
        stage_limit=values["stage.concurrency"],
        stage_timeout=values["stage.branch_timeout_ms"],
        has_waves=values["parallel.enabled"],
        max_branches=most,
        branch_timeout=values["parallel.branch_timeout_ms"],
        rule=usual_rule(values),
        copies=copies,
    )


def usual_rule(values: dict[str, Any]) -> WaveRule:
    return WaveRule(values["parallel.aggregate.mode"], values["parallel.aggregate.timeout_ms"])


def checked_stages(
    tables: Sequence[dict[str, Any]], roles: Sequence[str], completion: str, origin: str
) -> list[ParallelStage]:
    stages: dict[str, ParallelStage] = {}
    for table in tables:
        what = f"the stage {table['id']} in {origin}"
        if table["id"] in stages:
            raise UsageError(f"stage.id {table['id']!r} in {origin} is taken; choose another")
        _check_trigger(table["trigger"], completion, what)
        stages[table["id"]] = _stage(table, _branch_roles(table, roles, what), what)
    return list(stages.values())


def with_synthesizers(
    handoff: dict[str, tuple[str, ...]],
    tables: Sequence[dict[str, Any]],
    stages: Sequence[ParallelStage],
) -> dict[str, tuple[str, ...]]:
    """A stage's `synthesizer_role` takes its `on_pass` event, unless the handoff names another."""
    return handoff | {
        stage.on_pass: (table["synthesizer_role"],)
        for table, stage in zip(tables, stages, strict=True)
        if table["synthesizer_role"] and not any(matches(key, stage.on_pass) for key in handoff)
    }


def _check_trigger(trigger: str, completion: str, what: str) -> None:
    try:
        re.compile(pattern_in(trigger) or "")
    except (re.error, OverflowError) as error:
        raise UsageError(f"the trigger of {what} is no regular expression: {error}") from None
    if matches(trigger, completion):
        raise UsageError(
            f"{what} starts on {completion}, when the loop is over; "
            f'give it an earlier trigger, and on_pass = "{completion}"'
        )


def _branch_roles(table: dict[str, Any], known: Sequence[str], what: str) -> tuple[str, ...]:
    if not (table["roles"] or (table["role"] and table["branches"])):
        raise UsageError(f"{what} has no branches; give it roles, or a role and branches")
    if (count := len(table["roles"]) or table["branches"]) > MOST_BRANCHES:
        raise UsageError(f"{what} has {count} branches; give it up to {MOST_BRANCHES}")
    roles: tuple[str, ...] = table["roles"] or (table["role"],) * count
    for role in filter(None, (*roles, table["synthesizer_role"])):
        if role not in known:
            raise UsageError(f"{what} names the unknown role {role!r}; {suggest(role, known)}")
    return roles


def _stage(table: dict[str, Any], roles: tuple[str, ...], what: str) -> ParallelStage:
    half = (len(roles) + 1) // 2
    quorum = table["quorum"] or (half if table["kind"] == "verdict" else 1)
    if quorum > len(roles):
        raise UsageError(f"{what} has a quorum of {quorum}, but {len(roles)} branches; lower it")
    on_pass = table["on_pass"] or f"{table['id']}.passed"
    on_fail = table["on_fail"] or f"{table['id']}.blocked"
    fields = ("requires", "vote_field", "vote_threshold", "items_field", "key_field", "count_min")
    return ParallelStage(
        table["id"],
        table["trigger"],
        roles,
        table["join"],
        quorum,
        on_pass,
        on_fail,
        **{field: table[field] for field in fields},
    )
