"""Renewing a backlog's claims on its forge, for as long as their runs are under way.

A poll cannot do it, since a backlog that is paused or has no schedule makes none. A renewal runs
the poll's command as a hook, so it takes in no ticket.
"""

from acpq.wire.backlog import RENEW
from acpq.wire.loops import LoopCheck
from acpq_coordinator.loops.draft import LoopDraft
from acpq_coordinator.loops.specs import start_check

_FLAG = "--each"


def next_due(draft: LoopDraft) -> float | None:
    loop, backlog = draft.loop, draft.plan.spec.options.backlog
    starts = [tick.due for tick in loop.ticks if tick.key is not None]
    if not (backlog and backlog.renewal and starts) or _FLAG in loop.hook_flags.values():
        return None
    return max(min(starts), loop.claims_renewed) + backlog.renewal


def start_if_due(draft: LoopDraft) -> None:
    if (due := next_due(draft)) is None or draft.now < due:
        return
    loop, plan = draft.loop, draft.plan
    check = LoopCheck(_FLAG, f"{plan.each} {RENEW}", loop=draft.id, key_path=plan.each_key)
    run = start_check(draft, loop.ticks[0], f"renewal at {due!r}", check)
    hooks, flags = (*loop.hooks, run), loop.hook_flags | {run: _FLAG}
    draft.change(hooks=hooks, hook_flags=flags, claims_renewed=draft.now)
