"""Building the spec of each kind of run, and submitting it."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import anyio
import msgspec
from msgspec.structs import replace

from acpq.acp.content import Prompt, encode_prompt
from acpq.bus.layout import OBJECTS
from acpq.bus.objects import blob_of
from acpq.client.connection import WITHDRAW_SECONDS, ClientConnection
from acpq.client.options import refuse_idle_worktree_options, resolve_options, settings_of_run
from acpq.client.places import project_directory, where_in
from acpq.client.runs.handle import RunHandle
from acpq.client.runs.names import name_for
from acpq.config.options import RunOptions
from acpq.config.settings import MODES
from acpq.errors import DeniedError, ExecDisabledError, NotFoundError, UsageError
from acpq.history.journal import read_history, read_spec
from acpq.util.ids import derived_id, new_id, retry_id
from acpq.util.jsontext import to_json
from acpq.util.limits import OUTPUT_BYTES
from acpq.wire.control import AgentControl
from acpq.wire.graph import PRESET, FlowCode, Program, single_step
from acpq.wire.options import Place, ResolvedOptions
from acpq.wire.outcomes import FINAL
from acpq.wire.runs import RunSpec
from acpq.wire.sessions import SavedSession
from acpq.wire.worktrees import RebasedWorktree

if TYPE_CHECKING:
    from acpq.client.presets.handle import PresetRun
    from acpq.flows.flow import Flow


async def start_prompt(
    link: ClientConnection,
    prompt: Prompt,
    keywords: RunOptions,
    session: SavedSession | None = None,
    reshipped: RebasedWorktree | None = None,
    name: str | None = None,
) -> RunHandle:
    spec = await prompt_spec(link, run := _run_id(keywords), prompt, keywords, session, name)
    spec = replace(spec, options=replace(spec.options, reshipped=reshipped))
    return await submit(link, run, spec, keywords)


async def prompt_spec(
    link: ClientConnection,
    run: str,
    prompt: Prompt,
    keywords: RunOptions,
    session: SavedSession | None = None,
    name: str | None = None,
) -> RunSpec:
    blocks = encode_prompt(prompt)
    options = _options(link, keywords, session)
    if session is None and settings_of_run(link, options).disable_exec:
        raise ExecDisabledError("exec is turned off by disableExec in the settings; use a session")
    return RunSpec(
        kind="prompt" if session else "exec",
        name=name_for(name, prompt),
        program=single_step("prompt"),
        input=await link.store.objects.put_json(run, blocks),
        options=await with_start_snapshot(link, run, options, keywords),
        session=session.id if session else None,
    )


def refuse_worktree(keywords: RunOptions) -> None:
    if keywords.get("worktree"):
        raise UsageError("a saved session stays in its directory; use --worktree with exec")


async def run_control(
    link: ClientConnection,
    control: AgentControl,
    keywords: RunOptions,
    session: SavedSession | None = None,
) -> dict[str, Any]:
    """Send the agent a request other than a prompt, as a run of one step. Gives the output."""
    handle = await finish_control(link, control, keywords, session)
    return dict((await handle.show(steps=False)).outputs["control"])


async def finish_control(
    link: ClientConnection,
    control: AgentControl,
    keywords: RunOptions,
    session: SavedSession | None = None,
    opens: str | None = None,
) -> RunHandle:
    """Run a control step to its end. `opens` is the id of the session that the step opens."""
    refuse_worktree(keywords)
    run, options = new_id(), replace(_options(link, keywords, session), budget=None)
    if opens and options.place.kind == "pool":
        options = replace(options, workdir_session=opens)
    # A shipped session follows the checkout, whatever base the settings give to runs.
    options = replace(options, base=keywords.get("base") or "")
    options = await with_start_snapshot(link, opens or run, options, keywords)
    text, name = msgspec.json.encode(control).decode(), type(control).__name__
    lane = session.id if session else None
    spec = RunSpec("control", name, single_step("control"), text, options, lane)
    handle = await submit(link, run, spec, {})
    try:
        (await handle.wait()).check()
    except anyio.get_cancelled_exc_class():
        # The caller never learns the run's id, and would not expect a setting to apply later.
        with anyio.move_on_after(WITHDRAW_SECONDS, shield=True):
            await handle.cancel("the command was interrupted")
        raise
    return handle


async def start_flow(
    link: ClientConnection,
    flow: "Flow | str | os.PathLike[str]",
    flow_input: object,
    keywords: RunOptions,
    name: str | None = None,
) -> RunHandle:
    encoded = to_json(flow_input, "the input", OUTPUT_BYTES)
    await link.wait_for_turn()  # Loading a flow blocks, and many may be submitted together.
    options, run = resolve_options(link, keywords, is_flow=True), _run_id(keywords)
    program, title = await _store_flow(link, run, flow, options, keywords, encoded)
    stored_input = await link.store.objects.put_json(run, encoded)
    name = name_for(name, title or program.graphs[program.main].name)
    options = await with_start_snapshot(link, run, options, keywords)
    return await submit(link, run, RunSpec("flow", name, program, stored_input, options), keywords)


async def start_preset(
    link: ClientConnection,
    presets: str | Sequence[str],
    objective: str | None,
    settings: Mapping[str, Any] | None,
    keywords: RunOptions,
    name: str | None = None,
    earlier: "PresetRun | None" = None,
) -> RunHandle:
    from acpq.client.presets.follow_ups import following_up
    from acpq.client.presets.specs import plan_preset

    run = _run_id(keywords)
    spec, plan = plan_preset(link, presets, objective, settings, keywords)
    if name is not None:
        spec = replace(spec, name=name_for(name, ""))
    if earlier:
        spec, plan = await following_up(link, run, spec, plan, earlier)
    if not (spec.continuation and spec.continuation.worktree):
        spec = replace(spec, options=await with_start_snapshot(link, run, spec.options, keywords))
    stored_plan = await link.store.objects.put_json(run, plan)
    return await submit(link, run, replace(spec, input=stored_plan), keywords)


async def start_retry(
    link: ClientConnection,
    earlier: str,
    from_node: str | None,
    flow: "Flow | str | os.PathLike[str] | None",
    keywords: RunOptions,
    name: str | None = None,
) -> RunHandle:
    from acpq.bus.records.loops import read_loop
    from acpq.client.runs.continuing import refuse_to_redo_continued
    from acpq.client.runs.retry import budget_in_loop, check_fit, retried
    from acpq.client.runs.retry_options import options_for_retry

    history = await read_history(link.store, earlier)
    run, spec = retry_id(earlier), history.spec
    if (later := await link.head(run)) and later[0].kind:
        raise _already_retried(earlier, run)
    if history.head.status not in FINAL:
        raise UsageError(f"the run {earlier} has not ended; wait for it, or cancel it")
    if flow and spec.kind != "flow":
        raise UsageError(f"the run {earlier} is no flow; leave out --flow")
    again = retried(earlier, history, from_node)
    await refuse_to_redo_continued(link, history, again)
    if name is not None:
        again = replace(again, name=name_for(name, ""))
    options, differences = options_for_retry(link, spec, keywords)
    if spec.loop and (loop := await read_loop(link.store, spec.loop)):
        budget = budget_in_loop(loop, spec, keywords.get("budget"), time.time())
        options = replace(options, budget=budget)
    program = spec.program
    if not flow and (keywords.get("node_preset") or keywords.get("node_setting")):
        raise UsageError("a retry has the presets that were frozen; add --flow to load others")
    if flow:
        # The run's agent stays in charge of the roles, whichever agent a preset names.
        # Its permissions count as granted, since it was given them.
        same: RunOptions = {**keywords, "agent": options.agent}
        same["permissions"] = options.permissions.mode
        program, _ = await _store_flow(link, run, flow, options, same)
        check_fit(history, again.kept, program)
    again = replace(again, program=program, options=options, submitter=new_id())
    await link.start(run, again)
    if (await read_spec(link.store, run)).submitter != again.submitter:
        raise _already_retried(earlier, run)
    for difference in differences:
        link.notice(difference, again=True)
    return RunHandle(link, run, is_new=True, differences=differences)


def _already_retried(earlier: str, retry: str) -> UsageError:
    return UsageError(f"{earlier} was already retried as {retry}; watch or retry that one")


async def _store_flow(
    link: ClientConnection,
    run: str,
    flow: "Flow | str | os.PathLike[str]",
    options: ResolvedOptions,
    keywords: RunOptions,
    flow_input: bytes | None = None,
) -> tuple[Program, str | None]:
    """Gives the program, and the title that the flow gives to a run with this input."""
    from acpq.flows.bundle import install_ahead

    await install_ahead(flow, link.home, link.notice)
    program, bundle, title = freeze_flow(link, run, flow, options, keywords, flow_input)
    program = with_presets(link, program, options, keywords)
    await import_presets_memory(link, program, options)
    await link.store.objects.put(run, bundle)
    return program, title


async def import_presets_memory(
    link: ClientConnection, program: Program, options: ResolvedOptions
) -> None:
    """Import the project's memory file, if the program has a role loop to read it."""
    if program.plans or (program.code is None and program.main == PRESET):
        from acpq.client.presets.memory_import import import_memory

        await import_memory(link, project_directory(link.home, options))


def with_presets(
    link: ClientConnection,
    program: Program,
    options: ResolvedOptions,
    keywords: RunOptions,
    *,
    is_scheduled: bool = False,
) -> Program:
    """The program with its nodes' presets frozen. Most flows have none, and skip that import."""
    kinds = {node.kind for graph in program.graphs.values() for node in graph.nodes.values()}
    if not ("preset" in kinds or options.node_preset or options.node_setting):
        return program
    from acpq.client.presets.in_flows import freeze_presets

    return freeze_presets(link, program, options, keywords, is_scheduled=is_scheduled)


def freeze_flow(
    link: ClientConnection,
    owner: str,
    flow: "Flow | str | os.PathLike[str]",
    options: ResolvedOptions,
    keywords: RunOptions,
    flow_input: bytes | None = None,
) -> tuple[Program, bytes, str | None]:
    """The program, the bundle that must be stored for it, and the run's title if it has one."""
    from acpq.flows.bundle import bundle_flow

    cwd = options.cwd if options.place == Place("host", link.home.host_id) else None
    bundled = bundle_flow(flow, link.home, link.notice, flow_input, cwd)
    is_implicit = bundled.needs_explicit_grant and not keywords.get("permissions")
    for graph in bundled.program.graphs.values():
        needed = graph.permissions or MODES[0]
        if is_implicit or MODES.index(needed) > MODES.index(options.permissions.mode):
            why = f" ({bundled.permissions_reason})" if bundled.permissions_reason else ""
            raise UsageError(f"the flow {graph.name} needs {needed}{why}; grant it with --{needed}")
    blob, path = blob_of(owner, bundled.bundle), bundled.path
    code = FlowCode(blob, path.name, bundled.variable, str(path.parent), bundled.packages)
    return replace(bundled.program, code=code), bundled.bundle, bundled.title


async def with_start_snapshot(
    link: ClientConnection, run: str, options: ResolvedOptions, keywords: RunOptions
) -> ResolvedOptions:
    """Snapshot the checkout now, so that the worktree does not depend on when the run starts."""
    if not options.worktree or options.worktree.travels or options.place.kind == "workspace":
        return options
    from acpq.client.runs.worktrees import snapshot_origin

    is_shipped = options.place.kind == "pool"
    origin = await snapshot_origin(
        link, run, options.worktree, keywords.get("env"), base=options.base, is_shipped=is_shipped
    )
    return replace(options, worktree=origin)


async def submit(
    link: ClientConnection, run: str, spec: RunSpec, keywords: RunOptions
) -> RunHandle:
    """Submit the run, or find the run that already has its key."""
    refuse_idle_worktree_options(spec, keywords)
    spec = replace(spec, submitter=new_id())
    if not keywords.get("key"):
        await link.start(run, spec)
        return RunHandle(link, run, is_new=True)
    from acpq.client.runs.keys import check_key

    await link.start(run, spec)
    try:
        stored = await check_key(link, run, spec)
    except NotFoundError:  # The key's run was cleaned, so nothing else would delete the upload.
        with suppress(DeniedError):
            await link.store.remove(OBJECTS, f"{run}.>")
        raise
    is_new = stored is not None and stored.submitter == spec.submitter
    return RunHandle(link, run, is_new=is_new, was_found_by_key=not is_new)


def _run_id(keywords: RunOptions) -> str:
    return derived_id("key", key) if (key := keywords.get("key")) else new_id()


def _options(
    link: ClientConnection, keywords: RunOptions, session: SavedSession | None
) -> ResolvedOptions:
    if session is None:
        return resolve_options(link, keywords)
    refuse_worktree(keywords)
    scope = session.scope
    here = where_in({"cwd": scope.cwd if scope.place.name == link.home.host_id else None})
    return in_session(resolve_options(link, {**keywords, **here, "agent": scope.agent}), session)


def in_session(options: ResolvedOptions, session: SavedSession) -> ResolvedOptions:
    scope, worktree = session.scope, session.conversation.worktree
    return replace(
        options,
        place=scope.place,
        cwd=scope.cwd,
        worktree=worktree.origin if worktree else None,
        workdir_session=session.id if scope.place.kind == "pool" else None,
    )
