"""From the endings of a stage's or a wave's branches to the loop's next event. No I/O."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from acpq.presets.engine import joins
from acpq.presets.engine.parallel import rule_of, stage_of
from acpq.presets.engine.topology import JOINED, WAVE
from acpq.presets.engine.turn_actions import LONGEST_PAYLOAD
from acpq.util.text import one_line
from acpq.wire.outcomes import Failure
from acpq.wire.presets import BranchReport, EmitEvent, JoinReport, Preset
from acpq.wire.stages import ParallelStage, ParallelWork

INTERRUPTED = "interrupted"


class BranchEnding(NamedTuple):
    outcome: str
    report: BranchReport | None = None  # if the outcome is "ok"
    failure: Failure | None = None
    cost: float = 0.0  # of a branch with no report


class BranchJoin:
    """Says whose work is kept, takes notes on how that went, and then gives the result."""

    def __init__(self, preset: Preset, work: ParallelWork, endings: Sequence[BranchEnding]) -> None:
        self._work = work
        self._stage = stage_of(preset, work)
        self._rule = rule_of(preset, work)
        # A fork that has its winner opens no more branches.
        self._endings = [*endings, *[BranchEnding("cancelled")] * (len(work.tasks) - len(endings))]
        self._faults = [self._fault_of(ending) for ending in self._endings]
        failures = {ending.failure.code: ending.failure for ending in endings if ending.failure}
        self._is_interrupted = INTERRUPTED in failures
        # A role that broke a restriction stops the loop, as it does outside a branch.
        self._violation = failures.get("read_only") or failures.get("disallowed_tool")
        self.notes: list[list[str]] = [[] for _ in work.tasks]
        usable = [index for index, fault in enumerate(self._faults) if fault is None]
        self.counted = usable[:1] if self._rule.mode == "first_success" else usable
        if self._violation or (self._stage and self._is_interrupted):
            self.counted = []  # All the branches run again.

    @property
    def keeps_changes(self) -> bool:
        """A voter must not change what is voted on."""
        return not (self._stage and self._stage.join == "majority-vote")

    def report(self, details_path: str) -> tuple[JoinReport, str]:
        """The result, and its whole text, which belongs at `details_path`."""
        if failure := self._violation:
            report = JoinReport(failure.message, left=self._work, failure=failure)
            text = self._work.earlier
        elif self._stage:
            report, text = self._of_stage(self._stage)
        else:
            report, text = self._of_wave()
        summary = text
        if len(text) > LONGEST_PAYLOAD:
            summary = f"{text[:LONGEST_PAYLOAD]}…\nThe whole result is in {details_path}"
        turns = [
            replace(e.report.turn, reply="", acts=e.report.turn.acts if n in self.counted else ())
            for n, e in enumerate(self._endings)
            if e.report
        ]
        cost = sum(ending.cost for ending in self._endings)
        left = report.left and replace(report.left, earlier="" if self._stage else summary)
        branches = tuple(self._line(index) for index in range(len(self._endings)))
        facts = {"turns": tuple(turns), "other_cost": cost, "branches": branches}
        return replace(report, summary=summary, left=left, **facts), text

    def _of_stage(self, stage: ParallelStage) -> tuple[JoinReport, str]:
        if self._is_interrupted:
            return JoinReport(INTERRUPTED, left=self._work), INTERRUPTED
        reports = [self._endings[index].report for index in self.counted]
        result = joins.join_stage(stage, [json.loads(each.answer) for each in reports if each])
        lines = [f"The stage {stage.id}: {result.reason}."]
        lines += [self._line(index) for index in range(len(self._endings))]
        lines += [json.dumps(finding, ensure_ascii=False) for finding in result.findings]
        topic = stage.on_pass if result.passed else stage.on_fail
        return JoinReport(result.reason, topic, passed=result.passed), "\n".join(lines)

    def _of_wave(self) -> tuple[JoinReport, str]:
        work, outcomes = self._work, [ending.outcome for ending in self._endings]
        reason = f"{outcomes.count('ok')} of {len(outcomes)} branches finished"
        finished = [work.earlier, *map(self._account, self.counted)]
        others = [index for index in range(len(outcomes)) if index not in self.counted]
        if joins.has_wave_succeeded(self._rule, outcomes, had_success=bool(work.earlier)):
            text = "\n\n".join(filter(None, [*finished, *map(self._line, others)]))
            topic = work.event.removesuffix(WAVE) + JOINED
            return JoinReport(reason, topic, passed=True), text
        left = replace(work, tasks=tuple(work.tasks[index] for index in others))
        message = f"the {work.title} failed: {'; '.join(map(self._line, others))}"
        failure = None if self._is_interrupted else Failure("wave", one_line(message, 1000))
        return JoinReport(reason, left=left, failure=failure), "\n\n".join(filter(None, finished))

    def _fault_of(self, ending: BranchEnding) -> str | None:
        if ending.report is None:
            why = ending.failure.message if ending.failure else "another branch finished first"
            return one_line(why, 300)
        answer = json.loads(ending.report.answer or "null")
        return joins.fault_in(self._stage, answer) if self._stage else None

    def _line(self, index: int) -> str:
        task, stage, report = self._work.tasks[index], self._stage, self._endings[index].report
        state = "answered" if stage else "finished"
        if fault := self._faults[index]:
            state = f"does not count: {fault}"
        elif stage and stage.join == "majority-vote" and report:
            state = "voted yes" if json.loads(report.answer)[stage.vote_field] else "voted no"
        elif not stage and index not in self.counted:
            state = "does not count: another branch finished first"
        part = f" ({one_line(task.objective, 200)})" if task.objective else ""
        return "; ".join([f"{task.role}[{index}]{part} {state}", *self.notes[index]])

    def _account(self, index: int) -> str:
        report = self._endings[index].report
        assert report is not None
        emitted = [act for act in report.turn.acts if isinstance(act, EmitEvent)]
        said = [f"It emitted {act.topic}: {act.payload}" for act in emitted[-1:]]
        return "\n".join([self._line(index), *said, report.turn.reply]).strip()
