"""From a caller's keywords to a loop's plan. All is checked before anything is stored."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, cast

import msgspec
from msgspec.structs import replace

from acpq.acp.content import Prompt, encode_prompt, prompt_text
from acpq.bus.objects import blob_of
from acpq.client.connection import ClientConnection
from acpq.client.options import resolve_options, settings_of_run
from acpq.client.runs.starting import freeze_flow, with_presets
from acpq.config.option_spec import OptionSpec, checked, long_flag, store_values, table_of
from acpq.config.options import RUN_OPTIONS, RunOptions
from acpq.config.timing import Timing
from acpq.errors import ExecDisabledError, UsageError
from acpq.flows.paths import is_path
from acpq.rules import schedules
from acpq.rules.triggers import TRIGGERS, trigger_of
from acpq.util.durations import Duration, parse_duration
from acpq.util.ids import derived_id
from acpq.util.jsontext import to_json
from acpq.util.limits import OUTPUT_BYTES
from acpq.util.text import inert, one_line, well_formed
from acpq.wire.graph import single_step
from acpq.wire.loops import LoopSpec, Overlap, Schedule
from acpq.wire.runs import RunSpec

if TYPE_CHECKING:
    from acpq.flows.flow import Flow


class LoopOptions(RunOptions, total=False):
    """The table of a loop's options, which are stored in `LoopSpec`.

    A loop takes a run's options too, but `timeout` and `budget` are then the whole loop's.
    """

    interval: Annotated[
        Duration | None, OptionSpec("Run at once, then this long after each run.", stored=None)
    ]
    cron: Annotated[
        str | None, OptionSpec("Five fields, or six with seconds.", "EXPR", stored=None)
    ]
    at: Annotated[
        str | datetime | None, OptionSpec("Once: 09:30 or 2031-03-01T09:30.", "TIME", stored=None)
    ]
    once: Annotated[bool | None, OptionSpec("Once, now.", stored=None)]
    tz: Annotated[str | None, OptionSpec("The time zone. [this host's]", "ZONE", stored=None)]
    jitter: Annotated[Duration | None, OptionSpec("Delay each tick by up to this.", stored=None)]
    flow: Annotated[
        "Flow | str | os.PathLike[str] | None",
        OptionSpec("Run this in place of a prompt.", "FLOW.py", flag_type=Path, stored=None),
    ]
    input: Annotated[object, OptionSpec(stored=None)]
    preset: Annotated[
        str | Sequence[str] | None,
        OptionSpec(
            "Run this, with the prompt as its objective.", "PRESET", excludes=("flow",), stored=None
        ),
    ]
    settings: Annotated[Mapping[str, Any] | None, OptionSpec(stored=None)]
    session: Annotated[
        str | None,
        OptionSpec(
            "Keep the conversation.",
            "NAME",
            flags=("-s", "--session"),
            excludes=("flow", "preset", "worktree"),
            stored=None,
        ),
    ]
    each: Annotated[
        str | None,
        OptionSpec("Start a run for each new item that this prints.", "CMD", excludes=("overlap",)),
    ]
    each_key: Annotated[str | None, OptionSpec("Where an item has its key. [$.id]", "PATH")]
    max_active: Annotated[
        int | None, OptionSpec("Items that are worked on at once. [1]", least=1, most=100)
    ]
    detach: Annotated[bool | None, OptionSpec(stored=None)]
    name: Annotated[str | None, OptionSpec()]
    max: Annotated[int | None, OptionSpec("End after this many runs.", stored="max_runs")]
    until: Annotated[str | None, OptionSpec("End once a reply holds this.", may_be_empty=True)]
    until_regex: Annotated[str | None, OptionSpec("End once a reply matches.", "REGEX")]
    until_cmd: Annotated[str | None, OptionSpec("End once this exits 0.", "CMD")]
    if_cmd: Annotated[str | None, OptionSpec("Skip a tick unless this exits 0.", "CMD", ("--if",))]
    overlap: Annotated[Overlap | None, OptionSpec("What a tick does while a run is going. [skip]")]
    catch_up: Annotated[
        int | None, OptionSpec("Missed ticks to make up for. [1]", least=0, most=50)
    ]
    run_timeout: Annotated[
        Duration | None, OptionSpec("For each run; --timeout is the loop's.", stored=None)
    ]
    run_budget: Annotated[
        float | None, OptionSpec("For each run; --budget is the loop's.", stored=None)
    ]
    daily_budget: Annotated[float | None, OptionSpec("For each day.")]
    max_failures: Annotated[
        int | None, OptionSpec("Pause after this many in a row; 0 is never. [5]", least=0)
    ]
    on_failure: Annotated[str | None, OptionSpec("Run after each failed run.", "CMD")]
    on_done: Annotated[str | None, OptionSpec("Run after each completed run.", "CMD")]
    cmd_timeout: Annotated[Duration | None, OptionSpec("For each of these commands. [10m]")]


LOOP_OPTIONS = table_of(LoopOptions)
OWN_LOOP_OPTIONS = {name: row for name, row in LOOP_OPTIONS.items() if name not in RUN_OPTIONS}

_LIMITS = {name: RUN_OPTIONS[name] for name in ("timeout", "budget")}
_ENDINGS = ("at", "once", "max", "timeout", "budget", "until_regex", "until_cmd")
_LONGEST_TEXT = 16_000
_LONGEST_NAME = 100
_ITEM_OBJECTIVE = "Do what the item asks."


class LoopDefinition(NamedTuple):
    """A plan, and what it needs to have stored once its loop has an id."""

    plan: LoopSpec
    input: bytes
    bundle: bytes | None
    session: str | None
    run_options: RunOptions


def prepare(link: ClientConnection, prompt: Prompt | None, keywords: LoopOptions) -> LoopDefinition:
    given = checked(LOOP_OPTIONS, keywords)
    _check(prompt, given)
    schedule = schedule_of(given)
    own = {name: value for name, value in given.items() if name in RUN_OPTIONS}
    own |= {"timeout": given.get("run_timeout"), "budget": given.get("run_budget")}
    options = resolve_options(link, cast(RunOptions, own), is_flow=prompt is None)
    settings, bundle = settings_of_run(link, options), None
    if "preset" in given:
        from acpq.client.presets.specs import plan_preset

        objective = prompt if prompt is None or isinstance(prompt, str) else prompt_text(prompt)
        own["worktree"] = own.get("worktree") or None  # The preset may ask for one.
        objective = objective or (_ITEM_OBJECTIVE if "each" in given else None)
        wanted = given["preset"], objective, given.get("settings"), cast(RunOptions, own)
        spec, encoded = plan_preset(link, *wanted, is_scheduled=True)
        options = spec.options
    elif prompt is None:
        encoded = to_json(
            given.get("input", None if "each" in given else {}), "the input", OUTPUT_BYTES
        )
        program, bundle, _ = freeze_flow(link, "", given["flow"], options, cast(RunOptions, own))
        program = with_presets(link, program, options, cast(RunOptions, own), is_scheduled=True)
        spec = RunSpec(
            "flow", one_line(program.graphs[program.main].name, 80), program, "", options
        )
    elif "session" not in given and settings.disable_exec:
        raise ExecDisabledError("exec is turned off by disableExec in the settings; use -s NAME")
    else:
        encoded, kind = encode_prompt(prompt), "prompt" if "session" in given else "exec"
        name = one_line(prompt if isinstance(prompt, str) else prompt_text(prompt), 80)
        spec = RunSpec(kind, name, single_step("prompt"), "", options)
    # An empty --until means that there is none.
    values = given | {name: well_formed(text) or None for name, text in _texts_in(given).items()}
    lease = None if given.get("detach") else Timing.from_environment().lease
    plan = LoopSpec("", schedule, spec, lease=lease)
    plan = store_values(OWN_LOOP_OPTIONS | _LIMITS, plan, values)
    plan = replace(plan, fallback=options.fallback, backoff=options.backoff or plan.backoff)
    anywhere = replace(
        plan, spec=replace(spec, options=replace(options, environment=None, owner=None))
    )
    # Nor does the submitter's zone count, or a file applied from abroad would restart its loops.
    anywhere = replace(anywhere, schedule=replace(schedule, zone=given.get("tz", ""), at=None))
    meaning = [anywhere, blob_of("", encoded), *map(given.get, ("at", "session", "mcp_servers"))]
    digest = derived_id(link.local_secret or "", msgspec.json.encode(meaning).decode())
    session = given.get("session")
    return LoopDefinition(
        replace(plan, digest=digest), encoded, bundle, session, cast(RunOptions, own)
    )


def schedule_of(given: dict[str, Any]) -> Schedule:
    chosen = [tag for tag in TRIGGERS if given.get(tag) is not None]
    chosen = [tag for tag in chosen if given[tag] is not False]
    if not chosen:
        raise UsageError("the loop has no schedule; give --interval, --cron, --at or --once")
    if len(chosen) > 1:
        raise UsageError(f"--{chosen[0]} and --{chosen[1]} exclude each other; keep one")
    zone = schedules.check_zone(given.get("tz"))
    jitter, (tag,) = parse_duration(given.get("jitter") or 0, "--jitter"), chosen
    value: Any = TRIGGERS[tag].parse(given[tag], zone, time.time())
    return Schedule(zone, jitter=jitter, **{tag: value})


def check_is_ahead(schedule: Schedule) -> None:
    if schedule.at is not None and schedule.at < time.time():
        when = trigger_of(schedule).describe().removeprefix("at ")
        raise UsageError(f"--at {when} has passed; give a time that is still to come")


def flag_of(name: str) -> str:
    return long_flag(name, LOOP_OPTIONS[name].flags if name in LOOP_OPTIONS else ())


def _texts_in(given: dict[str, Any]) -> dict[str, Any]:
    rows = [row for row in OWN_LOOP_OPTIONS.values() if row.kind is str and row.name in given]
    return {row.name: given[row.name] for row in rows}


def _check(prompt: Prompt | None, given: dict[str, Any]) -> None:
    for name, text in _texts_in(given).items():
        _check_text(LOOP_OPTIONS[name], text)
    if not isinstance(given.get("at", ""), str | datetime):
        raise LOOP_OPTIONS["at"].refusal(given["at"], "give a date and a time")
    if given.get("settings") and "preset" not in given:
        raise UsageError("only a preset has settings and iterations; add --preset, or use --max")
    if prompt is None and not given.keys() & {"flow", "preset"}:
        raise UsageError("the loop has nothing to run; give a prompt, or --flow")
    if prompt is not None and "flow" in given:
        raise UsageError("a prompt and --flow exclude each other; keep one")
    if "input" in given and "flow" not in given:
        raise UsageError("only a flow takes an input; add --flow, or leave the input out")
    if "each" not in given and (stray := sorted(given.keys() & {"each_key", "max_active"})):
        raise UsageError(f"{flag_of(stray[0])} is for a loop over items; add --each")
    if not is_path(path := given.get("each_key", "$")):
        raise LOOP_OPTIONS["each_key"].refusal(path, "write it like $.a.b, or $ for the whole item")
    # A loop remembers its items by its name.
    if "name" in given and not given.get("detach") and "each" not in given:
        raise UsageError("only a loop that belongs to the cluster has a name; add --detach")
    # acp-loop takes it for off, but an unset shell variable must not make a loop endless.
    if given.get("until") == "" and not given.keys() & _ENDINGS:
        raise UsageError("--until is empty, so the loop would never end; give a text, or add --max")
    if "key" in given:
        raise UsageError("a loop has no key; the same --name gives the same loop")
    try:
        re.compile(given.get("until_regex", ""))
    except (re.error, RecursionError, OverflowError) as error:
        raise UsageError(f"--until-regex is not valid: {error}; correct it") from None


def _check_text(row: OptionSpec, value: object) -> None:
    if not isinstance(value, str) or len(value) > _LONGEST_TEXT or "\0" in value:
        raise row.refusal(value, f"give a text of at most {_LONGEST_TEXT:,} characters")
    # The schedule's own checks have better advice for these two.
    if not value.strip() and not row.may_be_empty and row.name not in ("cron", "tz"):
        raise row.refusal(value, "give a value, or leave the flag out")
    if row.name == "name" and value != inert(one_line(well_formed(value), _LONGEST_NAME)):
        raise row.refusal(value, f"give one line of at most {_LONGEST_NAME} characters")
