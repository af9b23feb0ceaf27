"""From a caller's keywords to a loop's plan. All is checked before anything is stored."""

import math
import os
import re
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, cast, get_args

import msgspec
from msgspec.structs import replace

from acpq.acp.content import Prompt, encode_prompt, prompt_text
from acpq.bus.objects import blob_of
from acpq.client.link import ClientConnection
from acpq.client.options import RunOptions, agent_of, resolve_options, settings_of_run
from acpq.client.runs.starting import freeze_flow
from acpq.config.timing import Timing
from acpq.errors import ExecDisabledError, UsageError, suggest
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
    """A run's options too, but `timeout` and `budget` are the whole loop's."""

    interval: Duration | None
    cron: str | None
    at: str | datetime | None
    tz: str | None
    jitter: Duration | None
    flow: "Flow | str | os.PathLike[str] | None"
    input: object
    preset: str | Sequence[str] | None  # the prompt is then its objective
    settings: Mapping[str, Any] | None
    session: str | None
    detach: bool | None
    name: str | None
    overlap: Overlap | None
    catch_up: int | None
    max: int | None
    run_timeout: Duration | None
    run_budget: float | None
    daily_budget: float | None
    max_failures: int | None
    fallback: str | None
    backoff: Duration | None
    if_cmd: str | None
    until: str | None
    until_regex: str | None
    until_cmd: str | None
    on_failure: str | None
    on_done: str | None
    cmd_timeout: Duration | None


_RANGES = {"max": (1, 1 << 53), "max_failures": (0, 1 << 53), "catch_up": (0, 50)}
_TEXTS = ("if_cmd", "until", "until_regex", "until_cmd", "on_failure", "on_done")
_ENDINGS = ("at", "max", "timeout", "budget", "until_regex", "until_cmd")
_LONGEST_TEXT = 16_000
_LONGEST_NAME = 100


class LoopDefinition(NamedTuple):
    """A plan, and what it needs to have stored once its loop has an id."""

    plan: LoopSpec
    input: bytes
    bundle: bytes | None
    session: str | None
    run_options: RunOptions


def prepare(link: ClientConnection, prompt: Prompt | None, keywords: LoopOptions) -> LoopDefinition:
    given: dict[str, Any] = {name: value for name, value in keywords.items() if value is not None}
    _check(prompt, given)
    schedule = schedule_of(given)
    own = {name: value for name, value in given.items() if name in RunOptions.__optional_keys__}
    parse_duration(given.get("run_timeout", 0), "--run-timeout")  # Below it goes by another name.
    own |= {"timeout": given.get("run_timeout"), "budget": given.get("run_budget")}
    options = resolve_options(link, cast(RunOptions, own), is_flow=prompt is None)
    settings, bundle = settings_of_run(link, options), None
    if "preset" in given:
        from acpq.client.presets.specs import plan_preset

        objective = prompt if prompt is None or isinstance(prompt, str) else prompt_text(prompt)
        own["worktree"] = own.get("worktree") or None  # The preset may ask for one.
        wanted = given["preset"], objective, given.get("settings"), cast(RunOptions, own)
        spec, encoded = plan_preset(link, *wanted, is_scheduled=True)
        options = spec.options
    elif prompt is None:
        encoded = to_json(given.get("input", {}), "the input", OUTPUT_BYTES)
        program, bundle = freeze_flow("", given["flow"], options)
        spec = RunSpec(
            "flow", one_line(program.graphs[program.main].name, 80), program, "", options
        )
    elif "session" not in given and settings.disable_exec:
        raise ExecDisabledError("exec is turned off by disableExec in the settings; use -s NAME")
    else:
        encoded, kind = encode_prompt(prompt), "prompt" if "session" in given else "exec"
        name = one_line(prompt if isinstance(prompt, str) else prompt_text(prompt), 80)
        spec = RunSpec(kind, name, single_step("prompt"), "", options)
    usual = LoopSpec("", schedule, spec)

    def seconds(name: str, default: float) -> float:
        return parse_duration(given.get(name, default), flag_of(name))

    plan = replace(
        usual,
        name=given.get("name", ""),
        lease=None if given.get("detach") else Timing.from_environment().lease,
        overlap=given.get("overlap", usual.overlap),
        catch_up=given.get("catch_up", usual.catch_up),
        max_runs=given.get("max"),
        timeout=seconds("timeout", 0) or None,
        budget=given.get("budget"),
        daily_budget=given.get("daily_budget"),
        max_failures=given.get("max_failures", usual.max_failures),
        fallback=agent_of(given["fallback"], settings) if "fallback" in given else None,
        backoff=seconds("backoff", usual.backoff),
        cmd_timeout=seconds("cmd_timeout", usual.cmd_timeout),
        **{name: well_formed(given.get(name, "")) or None for name in _TEXTS},
    )
    if not plan.backoff:
        raise UsageError("--backoff cannot be 0; give a wait, such as 1m")
    anywhere = replace(plan, spec=replace(spec, options=replace(options, environment=None)))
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
    if not chosen:
        raise UsageError("the loop has no schedule; give --interval, --cron or --at")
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
    return "--if" if name == "if_cmd" else "--" + name.replace("_", "-")


def _check(prompt: Prompt | None, given: dict[str, Any]) -> None:
    for name, value in given.items():
        _check_value(name, value)
    if "preset" in given and "flow" in given:
        raise UsageError("--preset and --flow exclude each other; keep one")
    if given.get("settings") and "preset" not in given:
        raise UsageError("only a preset has settings and iterations; add --preset, or use --max")
    if prompt is None and not given.keys() & {"flow", "preset"}:
        raise UsageError("the loop has nothing to run; give a prompt, or --flow")
    if prompt is not None and "flow" in given:
        raise UsageError("a prompt and --flow exclude each other; keep one")
    if "input" in given and "flow" not in given:
        raise UsageError("only a flow takes an input; add --flow, or leave the input out")
    if "name" in given and not given.get("detach"):
        raise UsageError("only a loop that belongs to the cluster has a name; add --detach")
    # acp-loop takes it for off, but an unset shell variable must not make a loop endless.
    if given.get("until") == "" and not given.keys() & _ENDINGS:
        raise UsageError("--until is empty, so the loop would never end; give a text, or add --max")
    if "key" in given:
        raise UsageError("a loop has no key; the same --name gives the same loop")
    for name in ("flow", "preset", "fallback", "worktree"):
        if "session" in given and given.get(name):
            raise UsageError(f"-s and {flag_of(name)} exclude each other; keep one")
    try:
        re.compile(given.get("until_regex", ""))
    except (re.error, RecursionError, OverflowError) as error:
        raise UsageError(f"--until-regex is not valid: {error}; correct it") from None


def _check_value(name: str, value: object) -> None:
    advice = None
    if name not in (known := LoopOptions.__optional_keys__):
        raise UsageError(f"there is no option {name!r}; {suggest(name, known)}")
    if name in _RANGES:
        least, most = _RANGES[name]
        if type(value) is not int or not least <= value <= most:
            advice = f"give a whole number from {least}{f' to {most}' if most < 1000 else ' up'}"
    elif name.endswith("budget"):
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if not (is_number and 0 < cast(float, value) < math.inf):
            advice = "give US dollars, more than 0"
    elif name == "overlap" and value not in get_args(Overlap):
        advice = suggest(str(value), get_args(Overlap))
    elif name in (*_TEXTS, "cron", "tz", "fallback", "session", "name"):
        if not isinstance(value, str) or len(value) > _LONGEST_TEXT or "\0" in value:
            advice = f"give a text of at most {_LONGEST_TEXT:,} characters"
        elif not value.strip() and name not in ("until", "cron", "tz"):
            advice = "give a value, or leave the flag out"
        elif name == "name" and value != inert(one_line(well_formed(value), _LONGEST_NAME)):
            advice = f"give one line of at most {_LONGEST_NAME} characters"
    elif name == "at" and not isinstance(value, str | datetime):
        advice = "give a date and a time"
    if advice:
        raise UsageError(f"{flag_of(name)} cannot be {one_line(repr(value), 80)}; {advice}")
