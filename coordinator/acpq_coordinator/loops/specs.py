"""The runs that a loop starts: each tick's own, and the checks around it."""

from msgspec.structs import replace

from acpq.rules.loop_budgets import budget_for_run
from acpq.util.ids import check_id, derived_id
from acpq.util.text import one_line
from acpq.wire.effects import SendMessage
from acpq.wire.items import LoopItem
from acpq.wire.kinds import run_traits
from acpq.wire.loop_events import TickStartedEvent
from acpq.wire.loops import LoopCheck, Tick
from acpq.wire.messages import SubmitRun, run_journal
from acpq.wire.runs import RunSpec
from acpq_coordinator.checks import options_for_check, submit_check
from acpq_coordinator.loops.draft import LoopDraft


def tick_run(loop: str, due: float, number: int) -> str:
    # The number tells apart a trigger and a firing at the same instant.
    return derived_id("tick", loop, repr(due), str(number))


def check_run(tick: Tick, purpose: str) -> str:
    return check_id(tick.run, purpose)


def awaited_run(tick: Tick) -> str | None:
    if tick.phase in ("checking", "polling", "judging"):
        return check_run(tick, tick.phase)
    return tick.run if tick.phase == "running" else None


def start_run(draft: LoopDraft, tick: Tick, item: LoopItem | None = None) -> None:
    plan = draft.plan
    options = plan.spec.options
    options = replace(options, budget=budget_for_run(draft.loop, options.budget, draft.now))
    options = replace(options, fallback=plan.fallback, backoff=plan.backoff)
    spec = replace(plan.spec, options=options, loop=draft.id, loop_name=plan.name)
    submit = _for_item(spec, item) if item else SubmitRun(spec)
    draft.effects.append(SendMessage(run_journal(tick.run), submit))
    draft.count(runs=1)
    draft.change(retry=None)
    tick = draft.put(replace(tick, phase="running", iteration=draft.loop.counts.runs))
    draft.emit(
        TickStartedEvent(
            tick=tick.number,
            due=tick.due,
            cause=tick.cause,
            iteration=tick.iteration,
            run_id=tick.run,
            kind=spec.kind,
            key=tick.key,
        )
    )


def _for_item(spec: RunSpec, item: LoopItem) -> SubmitRun:
    if run_traits(spec.kind).is_turn:
        name = one_line(f"{item.key}: {item.title or spec.name}", 80)
    else:  # Costs are counted under the part before the colon.
        label = one_line(f"{item.key} {item.title or ''}", 60)
        name = f"{spec.name.partition(': ')[0]}: {label}"
    spec = replace(spec, name=name, loop_item=item.input, item_key=item.key)
    if spec.input == "null":  # A flow that was given no input of its own.
        spec = replace(spec, input=item.input)
    # A saved session has its conversation and its worktree already.
    follows = item.runs[-1] if item.owed == "follow_up" and not spec.session else None
    return SubmitRun(spec, follows=follows)


def start_check(draft: LoopDraft, tick: Tick, purpose: str, check: LoopCheck) -> str:
    """Submit a condition or a hook as a run of its own, and return that run's id."""
    plan, own = draft.plan, draft.plan.spec.options
    ending = draft.reason_to_end() if not draft.loop.ticks else None
    variables = {
        "ACPQ_LOOP": plan.name,
        "ACPQ_LOOP_TICK": str(tick.number),
        "ACPQ_LOOP_STATUS": "ended" if ending else draft.loop.status,
        "ACPQ_LOOP_REASON": ending.reason if ending else "",
        "ACPQ_LOOP_RUN": check.run or "",
    }
    needs_files = check.command and not (own.backlog and check.key_path)  # Its poll reads none.
    options = replace(
        options_for_check(own),
        step_timeout=plan.cmd_timeout,
        setup_command=own.setup_command,
        setup_timeout=own.setup_timeout,
        worktree=own.worktree if own.place.kind == "pool" and needs_files else None,
    )
    run, name = check_run(tick, purpose), one_line(f"{check.flag} of {plan.name}", 80)
    check = replace(check, variables=variables)
    draft.effects.append(submit_check(run, name, check, options, draft.id))
    return run
