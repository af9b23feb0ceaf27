"""The bundled presets, and the keys of a preset. Defaults come from the loader's own tables."""

import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from acpq.presets.loading import keys
from acpq.util.durations import format_duration
from manual.reference.markdown import code, require_same, table

_BUNDLED = Path(keys.__file__).with_name("bundled")

# A row may describe several keys, which are separated by spaces.
_TOP_LEVEL = {
    "name description": "The preset's name, and a line that describes it.",
    "completion": "The completion event. It wins over `event_loop.completion_event`.",
}
_SECTIONS = {
    "event_loop": {
        "max_iterations": "The most turns. Metareviews do not count.",
        "max_iteration_runtime": "The time for one turn; 0 stands for `backend.timeout_ms`. "
        "`--step-timeout` wins.",
        "max_runtime": "The time for the whole loop. It also cuts a turn short.",
        "max_cost_usd": "The most that the loop may spend, counted as "
        "[`--budget`](agents.md#usage-and-budget) is. `--budget` wins.",
        "stall_iterations": "How many turns without progress are "
        "[a stall](./failures.md#role-loops).",
        "premature_max_rearms": "How often a stalled loop with work left is told to try another "
        "way before it fails.",
        "transient_pause": "The first wait after a server's error. "
        "It is also the default of [`--backoff`](limits.md).",
        "transient_backoff_cap": "The longest wait after a server's error.",
        "transient_max_pauses": "How many such waits one turn may have.",
        "completion_event": "The event that claims [completion](role-loops.md#how-it-ends).",
        "completion_promise": "The text in a reply that claims completion.",
        "required_events": "Events that must all have been emitted before the loop completes.",
        "completion_must_be_last": "If true, completion must be claimed after the required "
        "events. If false, an earlier claim takes effect when the last of them is emitted.",
        "prompt prompt_file": "The objective, if the command gives none.",
        "ask_event": "The event that asks a person.",
        "ask_timeout": "How long the loop waits for the answer before it goes on without one.",
        "audit_file_mods": "Compare the files before and after each turn of a "
        "[restricted role](preset-checks.md#restricting-a-role), even in a sandbox. A change "
        "fails a read-only role, and is a notice for a role with disallowed tools.",
    },
    "backend": {
        "command provider kind": "The agent: a name that acpq knows, or an ACP agent's command. "
        "`-a` and `-b` win.",
        "args": "The command's arguments. For an agent that acpq knows, only `--model` counts, "
        "and an argument that would restrict the agent is refused.",
        "model": "The agent's model.",
        "agent": "The agent's ACP mode.",
        "profile": "Hermes's profile.",
        "timeout_ms": "The time for one turn.",
        "trust_all_tools": "Whether the roles need to edit files and run commands, and so need "
        "[permission](role-loops.md#permissions) to start. True grants nothing. With false, "
        "`--approve-all` counts as `--approve-reads`.",
        "disallowed_tools": "[Tools that are refused](preset-checks.md#restricting-a-role) to "
        "every role and to the metareview.",
        "environment_policy": "autoloop's key, which acpq does not act on. "
        "A value that asks for protection is refused.",
    },
    "acceptance": {
        "verify_cmd verify_cmds": "Shell commands that must exit with 0 before the loop completes.",
        "criteria": "A list. Each entry is `TEXT :: COMMAND`, or a text that is only told to the "
        "roles.",
        "timeout": "The time for each acceptance command or hook.",
        "assert_clean_tree": "Require every change to be committed.",
        "assert_no_secrets": "A [screen](preset-checks.md#screens) for a new key, token or "
        "password, also in a commit that a later commit has undone.",
        "assert_no_todo": "A screen for a new `TODO`, `FIXME`, `XXX` or `HACK`.",
        "assert_no_skipped_tests": "A screen for a new mark that skips a test or runs it alone, "
        "in Python, JavaScript, Go, Rust, Java, C# or PHP.",
        "screen_test_tamper": "A screen for any test file that was added, changed or removed. "
        "It goes by names such as `tests/`, `test_*.py`, `conftest.py` and `*.spec.*`.",
    },
    "review": {
        "enabled": "Whether there are [metareviews](presets.md#metareview).",
        "every_iterations": "The number of turns between them; 0 stands for the number of roles.",
        "adversarial_first": "Also hold one after the first turn.",
        "min_confidence": "A verdict with less confidence counts as no verdict.",
        "on_error": "No verdict fails the run, unless this is `continue`.",
        "prompt prompt_file": "More instructions. In a directory, the file is `metareview.md`.",
        "command provider kind args model agent profile timeout_ms trust_all_tools": (
            "The metareview's own agent, as under `backend`."
        ),
    },
    "hooks": {
        "pre_run pre_iteration post_iteration post_run pre_emit post_emit": (
            "A [hook](presets.md#hooks) for that phase, whose failure is a warning."
        ),
        "strict": "A failure of `pre_run` stops the loop.",
    },
    "notify": {
        "command": "Gets a run of its own after the loop or the chain has ended, in a copy of any "
        "worktree. Its stdin is JSON with `run_id`, `preset`, "
        "`stop_reason`, `iterations` and `project_dir`.",
        "on": "The endings that run it. `stopped` means only the limits, a cancel and giving up.",
        "timeout_ms": "The time for the command.",
    },
    "progress": {
        "metric_cmd": "A command to run after each turn. `acpq inspect progress` lists the last "
        "number that it printed each time.",
        "name": "What to call that number.",
        "timeout": "The time for the command.",
    },
    "parallel": {
        "enabled": "Allow [waves](presets.md#waves).",
        "max_branches": "The most branches in a wave.",
        "branch_timeout_ms": "The time for each branch.",
        "aggregate.mode": "With `wait_for_all`, every branch must finish. With `first_success`, "
        "the first to finish stops the others. With `timeout`, those that finish in time count, "
        "and at least one must.",
        "aggregate.timeout_ms": "The time for the whole wave, in the mode `timeout`.",
    },
    "stage": {
        "concurrency": "How many branches of a [stage](presets.md#stages) run at once; 0 is all.",
        "branch_timeout_ms": "The time for each branch.",
    },
    "worktree": {
        "enabled": "As `--worktree`.",
        "automerge": "As `--automerge`.",
        "merge_strategy": "As `--merge-strategy`.",
    },
    "isolation": {"enabled": "The same as `worktree.enabled`."},
    "harness": {
        "instructions instructions_file": "Rules for every role. "
        "In a directory, the file is `harness.md`."
    },
    "profiles": {
        "default": "[Profiles](presets.md#roles-and-routes) to use, unless you give "
        "`--no-default-profiles`.",
        "extra": "Profiles that come after those.",
    },
    "memory": {"prompt_budget_chars": "How many characters of memory go into a prompt."},
    "tasks": {"prompt_budget_chars": "How many characters of tasks go into a prompt."},
}
_SETTINGS = _TOP_LEVEL | {
    " ".join(f"{section}.{name}" for name in names.split()): meaning
    for section, rows in _SECTIONS.items()
    for names, meaning in rows.items()
}
_ROLE = {
    "id": "The role's name.",
    "emits": "The events that the role may emit. With none listed, it may emit any.",
    "prompt prompt_file": "The role's instructions.",
    "backend_command backend_provider backend_kind backend_args backend_model backend_agent "
    "backend_profile backend_timeout_ms backend_trust_all_tools": (
        "The role's own agent, as under `backend`. These win over the command line."
    ),
    "read_only disallowed_tools": "[What it may not do](preset-checks.md#restricting-a-role).",
    "concurrency": "Run this many turns of the role as a [wave](presets.md#waves).",
    "aggregate": '`{ mode = "…", timeout_ms = N }` for that wave. It wins over '
    "`parallel.aggregate`.",
}
_GATE = {
    "event": "The event that needs [evidence](presets.md#gates).",
    "requires": "Keys that the event's summary must have.",
    "evidence": "A list of tables with the keys below.",
    "blocked": "The event to emit instead if a key is missing. "
    "For `review.passed`, the default is `review.blocked`.",
    "failed": "The event to emit instead if a value fails its check. The default is `blocked`.",
}
_EVIDENCE = {
    "key": "A key that the summary must have.",
    "type": "How the value is checked. A `generic` value only has to be there.",
    "status": "For the types `test`, `lint` and `typecheck`. If the value has a word such as "
    "`passed` or `failed`, that word must agree with this. The default is `passed`.",
    "min max": "For the types `coverage` and `mutation`. If the value has a number, that number "
    "must lie within these.",
}
_STAGE = {
    "id": "The [stage's](presets.md#stages) name.",
    "trigger": "The event or `/regex/` that starts the stage. It cannot be the completion event.",
    "role branches": "Run this role in this many branches, up to 64.",
    "roles": "Or run each of these roles in one branch.",
    "requires": "Keys that a usable answer must have, and not empty.",
    "quorum": "With fewer usable answers, the stage fails. 0 stands for the default of its `kind`.",
    "kind": "The quorum of a `discovery` is 1. That of a `verdict` is half, rounded up.",
    "on_pass on_fail": "What the stage emits. The defaults are `ID.passed` and `ID.blocked`.",
    "join": "How the answers are combined. `majority-vote` passes if enough branches said true. "
    "`concat` passes with all the items, and `dedup-by-key` with the first item of each key. "
    "`count-threshold` passes if enough distinct items remain. "
    "`synthesize` passes with all the answers, which may have any shape.",
    "vote_field": "The member of an answer that holds its vote, true or false.",
    "vote_threshold": "The share of all branches that must say true: `majority` (more than half), "
    "`supermajority` (two thirds) or `unanimous`.",
    "items_field": "The member of an answer that holds its items, a list of objects.",
    "key_field": "The member of an item that holds its key.",
    "count_min": "How many distinct items `count-threshold` needs.",
    "synthesizer_role": "The role that gets the answers of `synthesize`, "
    "unless `on_pass` has a handoff.",
}
_HOOK = {
    "phase": "When the [hook](presets.md#hooks) runs: any phase that `hooks` has above.",
    "command": "A shell command.",
    "on_error": "`warn`, `block` (fail the run) or `suspend` (wait for a person). "
    "On a retry or a resume, the hooks of that phase run again.",
    "mutate": 'With `event`, a `pre_emit` hook may print `{"topic": …, "payload": …}` to replace '
    "either part of the event.",
}


def blocks() -> Iterator[str]:
    yield "# Bundled presets and preset keys"
    yield "## Bundled presets"
    yield table(
        ("Preset", "Does", "Roles", "Most turns", "Time for each", "Stall after", "Review every"),
        map(_bundled_row, sorted(_BUNDLED.glob("*.toml"))),
    )
    yield "## Settings"
    yield (
        "A [preset](presets.md), an override or `--set` gives these. A duration is like `90s` or "
        "`1h30m`, and a bare number is milliseconds. 0 turns off a limit on time, cost or stalls."
    )
    yield _key_table(keys.SETTINGS, _SETTINGS)
    for heading, known, meanings in (
        ("Keys of a role", keys.ROLE, _ROLE),
        ("Keys of a gate", keys.GATE, _GATE),
        ("Keys of a gate's evidence", keys.EVIDENCE, _EVIDENCE),
        ("Keys of a stage", keys.STAGE, _STAGE),
        ("Keys of a hook", keys.HOOK, _HOOK),
    ):
        yield f"## {heading}"
        yield _key_table(known, meanings)


def _bundled_row(path: Path) -> tuple[str, ...]:
    preset = tomllib.loads(path.read_text(encoding="utf-8"))
    roles, loop = ", ".join(role["id"] for role in preset["role"]), preset["event_loop"]
    limits = [loop[key] for key in ("max_iterations", "max_iteration_runtime", "stall_iterations")]
    limits.append(preset["review"]["every_iterations"])
    return code(path.stem), preset["description"], roles, *map(str, limits)


def _key_table(known: Mapping[str, tuple[keys.KeyReader, Any]], meanings: dict[str, str]) -> str:
    require_same("preset keys", known, " ".join(meanings).split())
    rows = []
    for row, meaning in meanings.items():
        names = row.split()
        defaults = dict.fromkeys(_default(*known[name]) for name in names)
        rows.append((code(*names), code(*defaults), meaning))
    return table(("Key", "Default", "Meaning"), rows)


def _default(reader: keys.KeyReader, value: Any) -> str:
    if value is None or value == []:
        return ""
    if reader is keys.duration and value:
        return format_duration(reader(value, "a default"))
    return str(value).lower() if isinstance(value, bool) else str(value)
