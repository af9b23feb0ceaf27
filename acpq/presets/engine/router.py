"""A role loop's transitions: the state and the step that just ended give the next step. No I/O."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from acpq.presets.engine import graph, hook_steps, parallel
from acpq.presets.engine.fork_nodes import fork_name
from acpq.presets.engine.limits import limit_reached, unmet_conditions
from acpq.presets.engine.state import add_to_scratchpad, apply_messages
from acpq.presets.engine.tasks_and_memory import blocking
from acpq.presets.engine.topology import (
    EXPLORE,
    GIVE_UP,
    NOT_ACCEPTED,
    START,
    may_promise,
    routed_to,
    suggested,
)
from acpq.presets.engine.turn_actions import TurnActions
from acpq.presets.engine.verdicts import UNKNOWN, ReviewVerdict, verdict_in
from acpq.util.text import one_line
from acpq.wire import preset_events
from acpq.wire.events import EventBody
from acpq.wire.outcomes import Failure
from acpq.wire.presets import (
    AddMemory,
    EmitEvent,
    IterationRecord,
    JoinReport,
    OperatorMessage,
    Preset,
    PresetActivity,
    PresetPlan,
    PresetState,
    RemoveMemory,
    TurnReport,
)
from acpq.wire.run_events import NoticeEvent

_NODES = {
    "emit_hooks": graph.HOOKS,
    "accept": graph.ACCEPT,
    "pause": graph.PAUSE,
    "stop": graph.STOP,
    "finish": graph.FINISH,
}


class EndedStep(NamedTuple):
    """The result of the step that the router last chose."""

    output: Any = None
    failure: Failure | None = None


class PresetRouter:
    """Updates `state` in place, and collects events to emit and changes to project memory."""

    def __init__(self, plan: PresetPlan, state: PresetState, run: str, now: float) -> None:
        self.state = state
        self.events: list[EventBody] = []
        self._emit = self.events.append
        self.for_project: list[AddMemory | RemoveMemory] = []
        self._plan = plan
        self._now = now
        if state.run != run:
            state.run, state.chain_since = run, now
            self._renew_limits()

    @property
    def _preset(self) -> Preset:
        return self._plan.presets[self.state.stage]

    def advance(self, ended: EndedStep, messages: Sequence[OperatorMessage] = ()) -> PresetState:
        state, tasks = self.state, list(self.state.tasks)
        if not state.next:
            state.chain_since = self._now
            self._emit_start()
        report = None
        if state.doing in ("turn", "review") and not ended.failure:
            report = msgspec.convert(ended.output, TurnReport)
        shown = report.messages_read - state.messages_read if report else 0
        apply_messages(self._preset, state, messages[:shown])
        if report and state.doing == "turn" and not report.interrupted:
            state.guidance, state.feedback, state.redirect = [], "", ""
        if report and state.doing == "turn":
            state.commit_before = report.commit_before
        apply_messages(self._preset, state, messages[shown:])
        match state.doing:
            case "turn" if report and hook_steps.needs_emit_hooks(self._preset, report):
                state.held_turn, state.agenda = report, ["emit_hooks"]
            case "turn" if report:
                self._after_turn(report)
            case "turn":
                self._after_failed_turn(ended)
            case "branches":
                self._after_branches(msgspec.convert(ended.output, JoinReport))
            case "review":
                self._after_review(report, ended)
            case "accept":
                self._after_acceptance(ended)
            case "ask":
                self._after_question(ended)
            case "pause":
                self._after_pause(ended)
            case "stop":
                state.agenda, state.failure = state.agenda or ["plan"], None
            case "pre_run" | "pre_iteration" | "post_iteration" | "post_run" | "emit_hooks":
                self._after_hooks(ended)
        if state.tasks != tasks:
            self._emit(preset_events.TasksChangedEvent(state.tasks))
        self._choose_step()
        return state

    def _choose_step(self) -> None:
        state = self.state
        while True:
            preset, activity = self._preset, state.agenda.pop(0)
            if {"accept", "close"} & {activity, *state.agenda} and self._holds_up_completion():
                owed = [each for each in (activity, *state.agenda) if each == "post_iteration"]
                state.claim, state.agenda = None, [*owed, "plan"]
            elif activity == "plan":
                self._plan_iteration()
            elif activity == "close":
                self._close_stage()
            elif node := self._node_for(preset, activity):
                state.doing, state.next = activity, node
                return

    def _holds_up_completion(self) -> bool:
        """Whether a person has sent something since the completion was claimed."""
        state = self.state
        has_task = blocking(state.tasks) and not state.reason.startswith("verdict_")
        return not state.failure and bool(state.guidance or state.ordered or has_task)

    def _node_for(self, preset: Preset, activity: PresetActivity) -> str | None:
        if activity == "branches" and (work := self.state.parallel):
            self.state.parallel = replace(work, began=self._now)
            return graph.node_name(self._plan, preset, fork_name(work.kind, work.name))
        if activity in ("turn", "review", "ask"):
            role = suggested(preset, self.state.event.topic)[0].id
            name = {"review": graph.REVIEW, "ask": graph.ASK}.get(activity, role)
            return graph.node_name(self._plan, preset, name)
        has_hooks = any(hook.runs_in(activity) for hook in preset.hooks)
        return graph.HOOKS if has_hooks else _NODES.get(activity)

    def _plan_iteration(self) -> None:
        state, review = self.state, self._preset.review
        if state.ordered:
            self._apply_operator_event(state.ordered.pop(0))
        elif failure := limit_reached(self._plan, state, self._now):
            self._stop(failure)
        elif (
            review
            and state.reviewed < state.iteration
            and (done := state.iteration - state.stage_start)
            and (done % review.every == 0 or (review.after_first and done == 1))
        ):
            state.agenda = ["review", "plan"]
        else:
            state.parallel = parallel.work_for(self._preset, state)
            state.agenda = ["pre_iteration", "branches" if state.parallel else "turn"]

    def _apply_operator_event(self, event: EmitEvent) -> None:
        """An operator's event skips the roles' `emits` lists, but not the checks on completion."""
        self._emit(preset_events.TopicEmittedEvent(event.topic, event.payload, "operator"))
        self.state.agenda = ["plan"]
        claim = event if event.topic == self._preset.completion else None
        self._follow(event, [event.topic], claim, "completion_event")

    def _after_turn(self, report: TurnReport) -> None:
        state, before = self.state, self.state.event.topic
        role = suggested(self._preset, before)[0].id
        actions = self._apply_report(report, may_emit=True)
        state.iteration += 1
        state.turn_event = before
        state.invalid += actions.invalid
        if state.signatures.get(role) != report.signature or report.interrupted:
            state.idle = 1
        else:
            state.idle = 0 if report.changed_files else state.idle + 1
        state.signatures[role] = report.signature
        if report.refusal and not actions.emitted:
            state.feedback = report.refusal
        elif actions.refusal:
            state.feedback = f"The last turn's event was refused: {actions.refusal}."
        elif not (actions.emitted or actions.question or report.interrupted):
            state.feedback = "The last turn emitted no event, so its role goes again."
        claim, reason = actions.claim, "completion_event"
        is_quiet = not (actions.emitted or actions.invalid or report.interrupted)
        if report.promised and is_quiet and may_promise(self._preset, before):
            claim, reason = EmitEvent(self._preset.completion, report.reply), "completion_promise"
        state.agenda = ["plan"]
        # Do not complete while a question or an operator's message is pending.
        if actions.question or state.ordered or state.guidance:
            claim = state.claim = None
        outcome = self._follow(actions.emitted, actions.topics, claim, reason)
        if actions.question and not state.failure:
            state.question, state.agenda = actions.question, ["ask", "plan"]
            outcome = "ask:waiting"
        elif outcome == "continue" and (actions.invalid or report.refusal or report.interrupted):
            outcome = "interrupted" if report.interrupted else "rejected:event.invalid"
        state.agenda.insert(0, "post_iteration")
        emitted = actions.emitted.topic if actions.emitted else None
        self._record_iteration(
            IterationRecord(state.iteration, role, before, emitted, outcome, report.reply)
        )

    def _after_branches(self, report: JoinReport) -> None:
        state, work, outcome = self.state, self.state.parallel, "interrupted"
        assert work is not None
        for turn in report.turns:
            self._apply_report(turn, may_emit=False)
        state.iteration, state.cost = state.iteration + 1, state.cost + report.other_cost
        state.parallel, state.agenda = report.left, ["plan"]
        if report.failure:
            self._stop(report.failure)
            outcome = f"stop:{report.failure.code}"
        elif report.topic:
            event = EmitEvent(report.topic, report.summary)
            self._emit(preset_events.TopicEmittedEvent(event.topic, report.reason, work.title))
            claim = event if event.topic == self._preset.completion else None
            # After exploring, or a claim that does not hold, the last turn's role goes again.
            state.event = EmitEvent(state.turn_event, report.summary)
            routing = None if work.event == EXPLORE else event
            outcome = self._follow(routing, [event.topic], claim, "completion_event")
            outcome = "continue:routed_event" if outcome == "continue" else outcome
        state.agenda.insert(0, "post_iteration")
        facts = work.title, work.event, report.topic or None, outcome, "\n".join(report.branches)
        self._record_iteration(IterationRecord(state.iteration, *facts))

    def _apply_report(self, report: TurnReport, *, may_emit: bool) -> TurnActions:
        actions = TurnActions(self._preset, self.state, may_emit=may_emit)
        for act in report.acts:
            actions.apply(act)
        self.for_project += actions.for_project
        self.state.cost = round(self.state.cost + report.cost, 9)
        self.state.unpriced = self.state.unpriced or report.unpriced
        return actions

    def _follow(
        self, event: EmitEvent | None, topics: list[str], claim: EmitEvent | None, reason: str
    ) -> str:
        """Route on an event, and give the outcome."""
        state, preset = self.state, self._preset
        state.seen = [each for each in preset.required if each in (*state.seen, *topics)]
        if event and event.topic == GIVE_UP:
            why = one_line(event.payload, 600) or "it gave no reason"
            self._stop(Failure("gave_up", f"{preset.name} gave up: {why}"))
            return "stop:gave_up"
        if claim:
            state.claim, state.reason = claim.payload, reason
        elif preset.must_be_last or state.reason != "completion_event":
            state.claim = None
        unmet = unmet_conditions(preset, state)
        if state.claim is not None and not unmet:
            if event and event.topic != preset.completion:
                state.event = event
            return self._claim_completion()
        if claim:
            state.feedback = f"The loop cannot complete yet: {unmet}."
        if event and (claim or event.topic != preset.completion):
            state.event = event
        return "continue:routed_event" if event else "continue"

    def _claim_completion(self) -> str:
        if any(each.command or each.screen for each in self._preset.acceptance):
            self.state.agenda = ["accept"]
            return "provisional:awaiting_acceptance"
        self.state.agenda = ["post_run", "close"]
        return f"complete:{self.state.reason}"

    def _record_iteration(self, record: IterationRecord) -> None:
        add_to_scratchpad(self.state, record)
        self._emit(
            preset_events.IterationFinishedEvent(
                record.iteration, record.role, record.event, record.emitted, record.outcome
            )
        )

    def _after_failed_turn(self, ended: EndedStep) -> None:
        assert ended.failure is not None
        state, runtime = self.state, self._preset.limits.runtime
        if ended.failure.code in graph.PASSING_FAILURES and not self._plan.is_scheduled:
            state.agenda, state.failure = ["pause", "plan"], ended.failure
        elif runtime and self._now - state.since >= runtime:
            state.agenda = ["plan"]
        else:
            self._stop(ended.failure)

    def _after_acceptance(self, ended: EndedStep) -> None:
        state = self.state
        if ended.failure and ended.failure.code == hook_steps.SCREEN_FAILED:
            state.agenda, state.failure = ["stop", "accept"], ended.failure
            return
        commands = hook_steps.commands_report(*ended)
        self.for_project += hook_steps.apply_acts(self._preset, state, commands)
        faults = commands.faults
        self._emit(preset_events.AcceptanceFinishedEvent(not faults, [f.what for f in faults]))
        if not faults and not blocking(state.tasks):
            state.agenda = ["post_run", "close"]
            return
        said = "\n\n".join(f"{fault.what}\n{fault.output}".strip() for fault in faults)
        state.claim, state.agenda = None, ["plan"]
        why = said or unmet_conditions(self._preset, state)
        state.feedback = f"Completion was claimed, but not accepted.\n{why}"
        if routed_to(self._preset, NOT_ACCEPTED):
            state.event = EmitEvent(NOT_ACCEPTED, "; ".join(fault.what for fault in faults))

    def _after_question(self, ended: EndedStep) -> None:
        state = self.state
        answer = (
            "Nobody answered in time; use your own judgement." if ended.failure else ended.output
        )
        state.guidance.append(f"An earlier turn asked: {state.question}\nThe answer: {answer}")
        self._emit(preset_events.QuestionClosedEvent(not ended.failure))
        state.question = ""

    def _after_pause(self, ended: EndedStep) -> None:
        state = self.state
        assert state.failure is not None
        if ended.output == graph.RESUME:
            state.failure = None
        else:
            state.agenda.insert(0, "stop")

    def _after_review(self, report: TurnReport | None, ended: EndedStep) -> None:
        state, review = self.state, self._preset.review
        assert review is not None
        verdict = ReviewVerdict(UNKNOWN, ended.failure.message if ended.failure else "")
        if report:
            self._apply_report(report, may_emit=False)
            verdict = verdict_in(report.reply, review.min_confidence)
        state.reviewed = state.iteration
        if report and report.interrupted:
            return
        self._emit(preset_events.ReviewFinishedEvent(verdict.word, verdict.reasoning))
        why = one_line(verdict.reasoning, 600)
        if verdict.word == "REDIRECT":
            state.redirect = verdict.text
        elif verdict.word in ("EXIT", "TAKEOVER"):
            state.claim, state.reason = verdict.text, f"verdict_{verdict.word.lower()}"
            self._claim_completion()
        elif verdict.word == "GIVE_UP":
            self._stop(Failure("gave_up", f"the review of {self._preset.name} gave up: {why}"))
        elif verdict.word == UNKNOWN and review.on_error != "continue":
            self._stop(Failure("review_unknown", f"the review came to no verdict: {why}"))

    def _after_hooks(self, ended: EndedStep) -> None:
        state, commands = self.state, hook_steps.commands_report(*ended)
        for fault in commands.faults:
            if warning := hook_steps.halt_for(state, fault):
                self._emit(NoticeEvent(code="hook", message=warning.message))
        if commands.turn and not state.failure:
            state.held_turn = None
            self._after_turn(commands.turn)
        self.for_project += hook_steps.apply_acts(self._preset, state, commands)

    def _stop(self, failure: Failure) -> None:
        self.state.failure, self.state.agenda = failure, ["post_run", "stop"]

    def _close_stage(self) -> None:
        state, preset = self.state, self._preset
        state.results.append(state.claim or "")
        self._emit(preset_events.PresetFinishedEvent(preset.name, state.reason, state.claim))
        if state.stage + 1 == len(self._plan.presets):
            state.agenda = ["finish"]
            return
        state.stage, state.stage_start = state.stage + 1, state.iteration
        state.event, state.agenda = EmitEvent(START), ["pre_run", "plan"]
        state.seen, state.signatures, state.claim, state.feedback = [], {}, None, ""
        state.checkouts, state.parallel, state.turn_event = [], None, START
        self._renew_limits()
        self._emit_start()

    def _renew_limits(self) -> None:
        state = self.state
        state.counted_from, state.since = state.iteration, self._now
        state.cost, state.unpriced, state.idle, state.stall_retries = 0.0, None, 0, 0

    def _emit_start(self) -> None:
        preset = self._preset
        self._emit(
            preset_events.PresetStartedEvent(
                preset=preset.name,
                stage=self.state.stage + 1,
                stages=len(self._plan.presets),
                limit=preset.limits.iterations,
                completion=preset.completion,
                promise=preset.promise,
                objective=one_line(self._plan.objective, 2000),
            )
        )
