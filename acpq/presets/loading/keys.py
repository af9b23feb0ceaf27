"""The keys of preset files: what each may hold, its default, and those that we do not act on."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from difflib import get_close_matches
from typing import Any, get_args

from acpq.errors import UsageError, suggest
from acpq.util.durations import parse_duration
from acpq.wire.presets import EmitPhase, EvidenceType, HookPhase, OnHookError, OnUnknown
from acpq.wire.stages import StageJoin, StageKind, VoteThreshold, WaveMode
from acpq.wire.worktrees import MergeStrategy

# Checks and converts a value. The second argument says where the value is, for error messages.
KeyReader = Callable[[Any, str], Any]


def _wrong(what: str, value: object, wanted: str) -> UsageError:
    return UsageError(f"{what} cannot be {value!r:.80}; {wanted}")


def text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise _wrong(what, value, "give text in quotes")
    return value


def texts(value: object, what: str) -> tuple[str, ...]:
    if isinstance(value, str):
        return (value,) if value.strip() else ()
    if not isinstance(value, list):
        raise _wrong(what, value, "give a list of texts")
    return tuple(text(each, what) for each in value)


def words(value: object, what: str) -> tuple[str, ...]:
    return tuple(w.strip() for each in texts(value, what) for w in each.split(",") if w.strip())


def switch(value: object, what: str) -> bool:
    if str(value).lower() not in ("true", "false"):
        raise _wrong(what, value, "give true or false")
    return str(value).lower() == "true"


def number(value: object, what: str) -> float:
    try:
        amount = float(str(value))
    except ValueError:
        amount = math.nan
    if not 0 <= amount < 1e12:
        raise _wrong(what, value, "give a number, 0 or more")
    return amount


def count(value: object, what: str) -> int:
    if not (amount := number(value, what)).is_integer():
        raise _wrong(what, value, "give a whole number")
    return int(amount)


def positive(value: object, what: str) -> int:
    if not (amount := count(value, what)):
        raise _wrong(what, value, "give 1 or more")
    return amount


def duration(value: Any, what: str) -> float:
    return parse_duration(value, what, bare_unit="ms")


def tables(value: object, what: str) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise _wrong(what, value, "give a list of tables, each under [[its name]]")
    return value


def subtable(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _wrong(what, value, "give a table, as in { KEY = VALUE }")
    return value


def one_of(*choices: str) -> KeyReader:
    def read(value: object, what: str) -> str:
        if value not in choices:
            raise _wrong(what, value, suggest(str(value), choices))
        return str(value)

    return read


def some_of(*choices: str) -> KeyReader:
    def read(value: object, what: str) -> tuple[str, ...]:
        return tuple(one_of(*choices)(word, what) for word in words(value, what))

    return read


def _backend(prefix: str, timeout: int | None = None) -> dict[str, tuple[KeyReader, Any]]:
    plain = ("kind", "provider", "command", "agent", "model", "profile")
    return {f"{prefix}{key}": (text, "") for key in plain} | {
        f"{prefix}args": (texts, []),
        f"{prefix}timeout_ms": (duration, timeout),
    }


HOOK_PHASES = (*get_args(HookPhase), *get_args(EmitPhase))
SETTINGS: dict[str, tuple[KeyReader, Any]] = {
    "name": (text, ""),
    "description": (text, ""),
    "completion": (text, ""),
    "event_loop.max_iterations": (positive, 3),
    "event_loop.max_iteration_runtime": (duration, 0),
    "event_loop.max_runtime": (duration, 0),
    "event_loop.max_cost_usd": (number, 0),
    "event_loop.stall_iterations": (count, 0),
    "event_loop.premature_max_rearms": (count, 1),
    "event_loop.transient_max_pauses": (count, 3),
    "event_loop.transient_pause": (duration, "5s"),
    "event_loop.transient_backoff_cap": (duration, "30s"),
    "event_loop.completion_event": (text, "task.complete"),
    "event_loop.completion_promise": (text, "LOOP_COMPLETE"),
    "event_loop.required_events": (words, []),
    "event_loop.completion_must_be_last": (switch, False),
    "event_loop.prompt": (text, ""),
    "event_loop.prompt_file": (text, ""),
    "event_loop.ask_event": (text, "human.ask"),
    "event_loop.ask_timeout": (duration, "5m"),
    "event_loop.audit_file_mods": (switch, False),
    **_backend("backend.", 300_000),
    "backend.trust_all_tools": (switch, True),
    "backend.disallowed_tools": (words, []),
    "backend.environment_policy": (text, "inherit"),
    "review.trust_all_tools": (switch, None),
    "review.enabled": (switch, True),
    "review.every_iterations": (count, 0),
    "review.adversarial_first": (switch, True),
    "review.min_confidence": (number, 0.5),
    "review.on_error": (one_of(*get_args(OnUnknown)), "hold"),
    "review.prompt": (text, ""),
    "review.prompt_file": (text, ""),
    **_backend("review."),
    "acceptance.verify_cmd": (text, ""),
    "acceptance.verify_cmds": (texts, []),
    "acceptance.criteria": (texts, []),
    "acceptance.timeout": (duration, "5m"),
    "acceptance.assert_clean_tree": (switch, False),
    "acceptance.assert_no_secrets": (switch, False),
    "acceptance.assert_no_todo": (switch, False),
    "acceptance.assert_no_skipped_tests": (switch, False),
    "acceptance.screen_test_tamper": (switch, False),
    **{f"hooks.{phase}": (text, "") for phase in HOOK_PHASES},
    "hooks.strict": (switch, False),
    "memory.prompt_budget_chars": (count, 8000),
    "tasks.prompt_budget_chars": (count, 4000),
    "harness.instructions": (text, ""),
    "harness.instructions_file": (text, ""),
    "notify.command": (text, ""),
    "notify.on": (some_of("completed", "failed", "stopped"), "completed,failed"),
    "notify.timeout_ms": (duration, 10_000),
    "progress.metric_cmd": (text, ""),
    "progress.name": (text, "progress"),
    "progress.timeout": (duration, "1m"),
    "profiles.default": (words, []),
    "profiles.extra": (words, []),
    "isolation.enabled": (switch, False),
    "parallel.enabled": (switch, False),
    "parallel.max_branches": (positive, 3),
    "parallel.branch_timeout_ms": (duration, "3m"),
    "parallel.aggregate.mode": (one_of(*get_args(WaveMode)), "wait_for_all"),
    "parallel.aggregate.timeout_ms": (duration, 0),
    "stage.concurrency": (count, 0),
    "stage.branch_timeout_ms": (duration, "3m"),
    "worktree.enabled": (switch, False),
    "worktree.automerge": (switch, False),
    "worktree.merge_strategy": (one_of(*get_args(MergeStrategy)), "squash"),
}
LISTS: dict[str, tuple[KeyReader, Any]] = dict.fromkeys(
    ("role", "gate", "hook", "stage"), (tables, [])
)
ROLE: dict[str, tuple[KeyReader, Any]] = {
    "id": (text, ""),
    "emits": (words, []),
    "prompt": (text, ""),
    "prompt_file": (text, ""),
    "concurrency": (count, 0),
    "aggregate": (subtable, None),
    **_backend("backend_"),
    "backend_trust_all_tools": (switch, None),
    "read_only": (switch, False),
    "disallowed_tools": (words, []),
}
STEP_BACKEND = _backend("")
AGGREGATE: dict[str, tuple[KeyReader, Any]] = {
    "mode": (one_of(*get_args(WaveMode)), "wait_for_all"),
    "timeout_ms": (duration, 0),
}
STAGE: dict[str, tuple[KeyReader, Any]] = {
    **dict.fromkeys(
        ("id", "trigger", "role", "synthesizer_role", "on_pass", "on_fail"), (text, "")
    ),
    "kind": (one_of(*get_args(StageKind)), "discovery"),
    "roles": (words, []),
    "branches": (count, 0),
    "join": (one_of(*get_args(StageJoin)), "concat"),
    "quorum": (count, 0),
    "requires": (words, []),
    "vote_field": (text, "affirm"),
    "vote_threshold": (one_of(*get_args(VoteThreshold)), "majority"),
    "items_field": (text, "items"),
    "key_field": (text, "key"),
    "count_min": (count, 1),
}
GATE: dict[str, tuple[KeyReader, Any]] = {
    "event": (text, ""),
    "requires": (words, []),
    "evidence": (tables, []),
    "blocked": (text, ""),
    "failed": (text, ""),
}
EVIDENCE: dict[str, tuple[KeyReader, Any]] = {
    "key": (text, ""),
    "type": (one_of(*get_args(EvidenceType)), "generic"),
    "min": (number, None),
    "max": (number, None),
    "status": (text, None),
}
HOOK: dict[str, tuple[KeyReader, Any]] = {
    "phase": (one_of(*HOOK_PHASES), None),
    "command": (text, ""),
    "on_error": (one_of(*get_args(OnHookError)), "warn"),
    "mutate": (one_of("none", "prompt", "event"), "none"),
}


def flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def refuse_typo(key: str, known: Collection[str], where: str) -> None:
    """Raise if an unknown key is close to a known key. A misspelt limit must not be ignored."""
    table, _, name = key.rpartition(".")
    for candidate in get_close_matches(key, known):
        its_table, _, its_name = candidate.rpartition(".")
        pair = (name, its_name) if table == its_table else (table, its_table)
        if (table == its_table or name == its_name) and get_close_matches(
            pair[0], [pair[1]], 1, 0.8
        ):
            raise UsageError(f"{where} has the unknown key {key}; did you mean {candidate!r}?")
