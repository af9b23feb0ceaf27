"""Making the spec of each kind of run, and having it accepted."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

import anyio
import msgspec
from msgspec.structs import replace

from acpq.acp.content import Prompt, encode_prompt, prompt_text
from acpq.bus.access import DeniedError
from acpq.bus.layout import OBJECTS
from acpq.bus.objects import blob_of
from acpq.client.handle import RunHandle
from acpq.client.history import no_such_run, read_history
from acpq.client.link import Link
from acpq.client.options import RunOptions, resolve_options, settings_of_run
from acpq.client.places import where_in
from acpq.errors import AcpqError, UsageError
from acpq.ids import derived_id, new_id, retry_id
from acpq.jsontext import to_json
from acpq.limits import OUTPUT_BYTES
from acpq.settings import MODES
from acpq.text import one_line
from acpq.wire.control import Control
from acpq.wire.graph import Code, Program, single_step
from acpq.wire.options import Options
from acpq.wire.outcomes import FINAL
from acpq.wire.runs import Spec
from acpq.wire.sessions import SavedSession
from acpq.wire.trees import Reshipped

if TYPE_CHECKING:
    from acpq.flows.flow import Flow

_WITHDRAW_SECONDS = 2.0
# Where a keyword lands in a run's options, if not under its own name.
_FIELDS = {
    "permissions": ("permissions", "mode"),
    "policy": ("permissions", "policy"),
    "non_interactive_permissions": ("permissions", "unattended"),
    "approval_timeout": ("permissions", "timeout"),
    "config_options": ("setup", "options"),
}


async def start_prompt(
    link: Link,
    prompt: Prompt,
    keywords: RunOptions,
    session: SavedSession | None = None,
    reshipped: Reshipped | None = None,
) -> RunHandle:
    spec = await prompt_spec(link, run := _run_id(keywords), prompt, keywords, session)
    return await _start(
        link, run, replace(spec, options=replace(spec.options, reshipped=reshipped))
    )


async def prompt_spec(
    link: Link, run: str, prompt: Prompt, keywords: RunOptions, session: SavedSession | None = None
) -> Spec:
    blocks = encode_prompt(prompt)
    options = _options(link, keywords, session)
    if session is None and settings_of_run(link, options).disable_exec:
        raise ExecDisabledError("exec is turned off by disableExec in the settings; use a session")
    return Spec(
        kind="prompt" if session else "exec",
        name=one_line(prompt if isinstance(prompt, str) else prompt_text(prompt), 80),
        program=single_step("prompt"),
        input=await link.store.objects.put_json(run, blocks),
        options=await with_start(link, run, options, keywords),
        session=session.id if session else None,
    )


def refuse_worktree(keywords: RunOptions) -> None:
    if keywords.get("worktree"):
        raise UsageError("a saved session stays in its directory; use --worktree with exec")


async def run_control(
    link: Link, control: Control, keywords: RunOptions, session: SavedSession | None = None
) -> dict[str, Any]:
    """Do a control step, and give its output."""
    handle = await finish_control(link, control, keywords, session)
    return dict((await handle.show(steps=False)).outputs["control"])


async def finish_control(
    link: Link,
    control: Control,
    keywords: RunOptions,
    session: SavedSession | None = None,
    owner: str | None = None,
) -> RunHandle:
    """`owner` is the session that it opens."""
    refuse_worktree(keywords)
    run, options = new_id(), replace(_options(link, keywords, session), budget=None)
    if owner and options.place.kind == "pool":
        options = replace(options, owner=owner)
    options = await with_start(link, owner or run, options, keywords)
    text, name = msgspec.json.encode(control).decode(), type(control).__name__
    lane = session.id if session else None
    spec = Spec("control", name, single_step("control"), text, options, lane)
    handle = await _start(link, run, spec)
    try:
        (await handle.wait()).check()
    except anyio.get_cancelled_exc_class():
        # Its caller never learns the run's id, and would not expect a setting to take hold later.
        with anyio.move_on_after(_WITHDRAW_SECONDS, shield=True):
            await handle.cancel("the command was interrupted")
        raise
    return handle


async def start_flow(
    link: Link, flow: "Flow | str | os.PathLike[str]", flow_input: object, keywords: RunOptions
) -> RunHandle:
    encoded = to_json(flow_input, "the input", OUTPUT_BYTES)
    options, run = resolve_options(link, keywords, is_flow=True), _run_id(keywords)
    program = await _store_flow(link, run, flow, options)
    stored_input = await link.store.objects.put_json(run, encoded)
    name = one_line(program.graphs[program.main].name, 80)
    options = await with_start(link, run, options, keywords)
    return await _start(link, run, Spec("flow", name, program, stored_input, options))


async def start_preset(
    link: Link,
    presets: str | Sequence[str],
    objective: str | None,
    settings: Mapping[str, Any] | None,
    keywords: RunOptions,
) -> RunHandle:
    from acpq.client.preset_plans import plan_preset

    run = _run_id(keywords)
    spec, plan = plan_preset(link, presets, objective, settings, keywords)
    options = await with_start(link, run, spec.options, keywords)
    stored_plan = await link.store.objects.put_json(run, plan)
    return await _start(link, run, replace(spec, input=stored_plan, options=options))


async def start_retry(
    link: Link,
    earlier: str,
    from_node: str | None,
    flow: "Flow | str | os.PathLike[str] | None",
    keywords: RunOptions,
) -> RunHandle:
    from acpq.client.retry import check_fit, retried

    history = await read_history(link.store, earlier)
    run, spec = retry_id(earlier), history.spec
    if (later := await link.head(run)) and later[0].kind:
        raise UsageError(f"{earlier} was already retried as {run}; watch or retry that one")
    if history.head.status not in FINAL:
        raise UsageError(f"the run {earlier} has not ended; wait for it, or cancel it")
    if flow and spec.kind != "flow":
        raise UsageError(f"the run {earlier} is no flow; leave out --flow")
    again = retried(earlier, history, from_node)
    options = _overridden(link, spec.options, keywords)
    program = await _store_flow(link, run, flow, options) if flow else spec.program
    if flow:
        check_fit(history, again.kept, program)
    return await _start(link, run, replace(again, program=program, options=options))


class ExecDisabledError(AcpqError):
    """The settings turn `exec` off."""


async def _store_flow(
    link: Link, run: str, flow: "Flow | str | os.PathLike[str]", options: Options
) -> Program:
    program, bundle = freeze_flow(run, flow, options)
    await link.store.objects.put(run, bundle)
    return program


def freeze_flow(
    owner: str, flow: "Flow | str | os.PathLike[str]", options: Options
) -> tuple[Program, bytes]:
    """The program, and the bundle that must be stored for it."""
    from acpq.flows.bundle import bundle_flow

    program, bundle, path, variable = bundle_flow(flow)
    for graph in program.graphs.values():
        needed = graph.permissions or MODES[0]
        if MODES.index(needed) > MODES.index(options.permissions.mode):
            raise UsageError(f"the flow {graph.name} needs {needed}; grant it with --{needed}")
    code = Code(blob_of(owner, bundle), path.name, variable, str(path.parent))
    return replace(program, code=code), bundle


async def with_start(link: Link, run: str, options: Options, keywords: RunOptions) -> Options:
    """A worktree starts from the files as they are now, however long the run then waits."""
    if options.worktree is None or options.worktree.travels:
        return options
    from acpq.client.worktrees import frozen

    is_shipped = options.place.kind == "pool"
    origin = await frozen(link, run, options.worktree, keywords.get("env"), is_shipped=is_shipped)
    return replace(options, worktree=origin)


async def _start(link: Link, run: str, spec: Spec) -> RunHandle:
    handle = RunHandle(link, run, is_new=await link.start(run, spec))
    if not handle.is_new and (found := await link.head(run)) and found[0].cleaned:
        with suppress(DeniedError):
            await link.store.remove(OBJECTS, f"{run}.>")  # What was stored for it just now.
        raise no_such_run(run, is_cleaned=True)
    if not handle.is_new and _task((await read_history(link.store, run)).spec) != _task(spec):
        link.notice(
            f"the key belongs to the run {run}, which has another prompt, flow, input, agent or "
            "directory; nothing new is started, so use another key for that"
        )
    return handle


def _task(spec: Spec) -> tuple[object, ...]:
    return spec.input, spec.program, spec.options.agent, spec.options.cwd


def _run_id(keywords: RunOptions) -> str:
    return derived_id("key", key) if (key := keywords.get("key")) else new_id()


def _options(link: Link, keywords: RunOptions, session: SavedSession | None) -> Options:
    if session is None:
        return resolve_options(link, keywords)
    refuse_worktree(keywords)
    scope = session.scope
    here = where_in({"cwd": scope.cwd if scope.place.name == link.home.host_id else None})
    return in_session(resolve_options(link, {**keywords, **here, "agent": scope.agent}), session)


def in_session(options: Options, session: SavedSession) -> Options:
    scope, worktree = session.scope, session.conversation.worktree
    return replace(
        options,
        place=scope.place,
        cwd=scope.cwd,
        worktree=worktree.origin if worktree else None,
        owner=session.id if scope.place.kind == "pool" else None,
    )


def _overridden(link: Link, old: Options, keywords: RunOptions) -> Options:
    """The earlier options, with those that were given anew, and today's environment."""
    is_here = old.place.name == link.home.host_id
    given = {name: value for name, value in keywords.items() if value is not None}
    if "cwd" in given or "key" in given:
        raise UsageError("a retry goes on in the same directory and has no key; leave them out")
    if given.pop("worktree", False) and not old.worktree:
        raise UsageError("a retry goes on in the same directory; leave out --worktree")
    for name in ("pool", "workspace", "repo", "ship"):
        if given.pop(name, None):
            raise UsageError(f"a retry goes on in the same place; leave out --{name}")
    new = resolve_options(link, cast(RunOptions, {**given, "cwd": old.cwd if is_here else None}))
    options = replace(old, permissions=replace(old.permissions, attended=new.permissions.attended))
    if old.environment and new.environment:
        options = replace(options, environment=new.environment)
    for name in given.keys() - {"interactive", "env"}:
        default = ("setup", name) if hasattr(old.setup, name) else (name,)
        match _FIELDS.get(name, default):
            case (part, field):
                value = getattr(getattr(new, part), field)
                options = replace(
                    options, **{part: replace(getattr(options, part), **{field: value})}
                )
            case _:
                options = replace(options, **{name: getattr(new, name)})
    return options
