"""What each message means to a loop."""

from typing import Any, NamedTuple

from acpq.bus.layout import SNAPSHOTS
from acpq.wire.effects import JournalEntry, SendMessage, SendReceipt, WriteItem
from acpq.wire.items import AddItem, RedoItem
from acpq.wire.loop_events import (
    LoopCreatedEvent,
    LoopPausedEvent,
    LoopRemovedEvent,
    LoopResumedEvent,
    LoopUpdatedEvent,
)
from acpq.wire.loops import (
    ClientHeartbeat,
    DefineLoop,
    Loop,
    LoopControl,
    LoopEnding,
    LoopSpec,
    LoopTimer,
    RunProgress,
)
from acpq.wire.messages import CancelRun, Envelope, Receipt, run_journal
from acpq.wire.outcomes import Failure
from acpq_coordinator.decision import JournalDecision
from acpq_coordinator.loops import clock, items, polls, spending, ticks
from acpq_coordinator.loops.draft import LoopDraft

_REMEMBERED_COMMANDS = 16
_GONE = Receipt(Failure("no_loop", "the loop has been removed; see `acpq loops list`"))
_NO_ITEMS = Receipt(Failure("usage", "the loop of that name has no --each, and so takes no items"))


class LoopState(NamedTuple):
    id: str
    loop: Loop | None


class LoopRules:
    stream = SNAPSHOTS
    entry_type: object = JournalEntry[None, Loop]

    def empty(self, name: str) -> LoopState:
        return LoopState(name, None)

    def decide(self, state: LoopState, envelope: Envelope, now: float) -> JournalDecision:
        return decide(state, envelope, now)

    def apply(self, state: LoopState, entry: JournalEntry[Any, Any]) -> LoopState:
        return LoopState(state.id, entry.head)

    def restore(self, name: str, entry: JournalEntry[Any, Any]) -> LoopState:
        return LoopState(name, entry.head)


def decide(state: LoopState, envelope: Envelope, now: float) -> JournalDecision:
    message, receipt = envelope.body, Receipt()
    if state.loop is None and (not isinstance(message, DefineLoop) or message.only_labels):
        return JournalDecision(
            None, [], [SendReceipt(envelope.reply, _GONE)] if envelope.reply else [], []
        )
    if isinstance(message, DefineLoop) and state.loop is None:
        draft = LoopDraft(state.id, Loop(message.plan, now, now, client_heard_at=now), now)
        draft.change(due=draft.trigger.first_due(now), commands={message.id: 0})
        draft.change(defined_by=message.id)
        draft.emit(LoopCreatedEvent(message.plan.name))
    else:
        assert state.loop is not None
        draft = LoopDraft(state.id, state.loop, now)
    draft.spent_ceilings = envelope.spent_ceilings
    draft.items = dict(envelope.items)
    match message:
        case DefineLoop() | LoopControl() | AddItem() | RedoItem() if (
            message.id not in draft.loop.commands
        ):
            receipt = _on_command(draft, message)
            if not receipt.failure:
                commands = [*draft.loop.commands.items(), (message.id, draft.loop.counts.ticks)]
                draft.change(commands=dict(commands[-_REMEMBERED_COMMANDS:]))
        case LoopControl(action="trigger"):
            receipt = Receipt(ticks=(draft.loop.commands[message.id],))
        case ClientHeartbeat() if not draft.loop.ended:
            draft.change(client_heard_at=now, client_silent_since=None)
        case LoopTimer() if envelope.due == draft.loop.timer:
            draft.change(timer=None)
        case RunProgress(is_retry=True):
            spending.count_retry(draft, message)
            if message.status and message.item_key:
                items.on_retry_ended(draft, message)
        case RunProgress() if not polls.on_progress(draft, message):
            ticks.on_progress(draft, message)
    clock.advance(draft)
    draft.effects += map(WriteItem, draft.changed_items.values())
    if envelope.reply:
        draft.effects.append(SendReceipt(envelope.reply, receipt))
    return JournalDecision(
        None if draft.loop == state.loop else draft.loop, [], draft.effects, draft.events
    )


def _on_command(
    draft: LoopDraft, command: DefineLoop | LoopControl | AddItem | RedoItem
) -> Receipt:
    if isinstance(command, DefineLoop):
        return _on_define(draft, command)
    if isinstance(command, LoopControl):
        return _on_control(draft, command)
    if draft.loop.status == "removed":
        return _GONE
    if not draft.plan.each:
        return _NO_ITEMS
    if isinstance(command, AddItem):
        return polls.add(draft, command.report)
    return polls.redo(draft, command.key)


def _joins(draft: LoopDraft, plan: LoopSpec) -> bool:
    """Whether the plan would end a loop that is meant to outlast it, or that a client follows."""
    present = draft.plan
    if not plan.each or plan.source or draft.reason_to_end():
        return False
    if present.schedule.once and present.lease and not plan.schedule.once:
        return False
    return bool(plan.lease or (plan.schedule.once and not present.schedule.once))


def _on_define(draft: LoopDraft, define: DefineLoop) -> Receipt:
    was, plan = draft.loop, define.plan
    if was.status == "removed":
        return _GONE
    if define.only_labels:
        draft.change(plan=was.plan.with_labels_of(plan))
        return Receipt()
    draft.change(client_heard_at=draft.now, client_silent_since=None)
    if _joins(draft, plan):
        if not was.plan.each:
            return _NO_ITEMS
        ticks.admit(draft, draft.now, "trigger")
        return Receipt()
    draft.change(plan=plan, defined_by=define.id)
    kept = {"--on-done": plan.on_done, "--on-failure": plan.on_failure, "--until": plan.has_until}
    kept["--each"] = plan.each
    draft.change(command_failures={k: v for k, v in was.command_failures.items() if kept[k]})
    if was.ending:
        draft.change(
            began=draft.now,
            before=was.counts,
            handed_over=0,
            failures=0,
            failed_polls=0,
            idle_since=None,
            paused=None,
            ending=None,
            ended=None,
        )
    if was.ending or plan.schedule != was.plan.schedule:
        draft.change(due=draft.trigger.first_due(draft.now), retry=None)
    if (plan.spec.options.agent, plan.fallback) != (was.plan.spec.options.agent, was.plan.fallback):
        for tick in draft.loop.ticks:
            if tick.hold:  # It would keep the new agent from starting.
                ticks.cancel(draft, tick, "its loop was given another agent")
    draft.emit(LoopUpdatedEvent(name=plan.name, restarted=bool(was.ending) or None))
    return Receipt()


def _on_control(draft: LoopDraft, control: LoopControl) -> Receipt:
    loop = draft.loop
    if control.action == "cancel":
        return _on_cancel(draft, control.reason)
    if loop.status == "removed":
        return _GONE
    if control.action == "remove":
        draft.change(ending=LoopEnding("removed", control.reason))
        draft.emit(LoopRemovedEvent(control.reason))
        return Receipt(runs=tuple(tick.run for tick in loop.ticks if tick.phase == "running"))
    if ending := draft.reason_to_end():
        message = f"the loop is over ({ending.message}); give it again to start it afresh"
        return Receipt(Failure("loop_ended", message))
    if control.action == "trigger":
        ticks.admit(draft, draft.now, "trigger")
        return Receipt(ticks=(draft.loop.counts.ticks,))
    if (control.action == "pause") == bool(loop.paused):
        return Receipt(changed=False)
    if control.action == "pause":
        draft.change(paused=control.reason)
        draft.emit(LoopPausedEvent(control.reason))
    else:
        draft.change(paused=None, resumed=draft.now, failures=0, failed_polls=0)
        draft.emit(LoopResumedEvent(control.reason))
    return Receipt()


def _on_cancel(draft: LoopDraft, how: str) -> Receipt:
    loop = draft.loop
    if loop.ended:
        return Receipt(changed=False)
    if not loop.ending:
        draft.change(ending=LoopEnding("cancelled", how))
    for tick in loop.ticks:
        ticks.cancel(draft, tick, f"its loop was {how}")
    draft.effects += [
        SendMessage(run_journal(run), CancelRun(f"its loop was {how}")) for run in loop.hooks
    ]
    return Receipt()
