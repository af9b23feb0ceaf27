"""The real journal loop over a store in memory, under a scheduler that does its worst.

Two coordinators take turns at every read and write, and may die there. Messages come in any
order and more than once, timers fire at any time, and attempts are lost. Workers go on to the next
compute step or not, and tell of that early or not.
"""

import json
from collections import Counter, defaultdict
from itertools import count
from types import SimpleNamespace
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from acpq.bus.layout import EVENTS, INBOX, JOBS, JOURNAL, SNAPSHOTS, STATE
from acpq.bus.records.inbox import result_envelope
from acpq.bus.store import StoredValue
from acpq.flows.paths import follow
from acpq.history.journal import read_history
from acpq.rules import inline_steps
from acpq.wire.graph import ForkEdge
from acpq.wire.jobs import CheckpointAnswer, EdgeValue, InlineStep, JobResult, SubflowOutputs
from acpq.wire.messages import (
    AnswerCheckpoint,
    Envelope,
    JobTaken,
    StepsCompleted,
    WatchJob,
    run_journal,
)
from acpq.wire.outcomes import Failure
from acpq_coordinator.journals import Journal
from tests.coordinator.runs.random_flows import LIMITS, Call


class _Pause:
    def __await__(self):
        yield


def finish(coroutine):
    try:
        while True:
            coroutine.send(None)
    except StopIteration as end:
        return end.value


class MemoryStore:
    def __init__(self):
        self.subjects = defaultdict(list)
        self.inbox, self.jobs, self.events, self.questions = [], [], {}, {}
        self._sequences = count(1)
        self.connection = SimpleNamespace(publish=self._ignore)
        self.js = SimpleNamespace(
            append=self._ignore, first=self._ignore, last=self._question, delete=self._withdraw
        )

    async def write(self, stream, key, value, owner, expected=None):
        await _Pause()
        if stream is INBOX:
            self.inbox.append(value)
        elif stream is JOBS:
            self.jobs.append(value)
        elif stream is EVENTS:
            self.events[key, (value.writer, value.number)] = value.events
        elif stream is STATE:
            self.questions[key] = value
        else:
            stored = self.subjects[stream.name, key]
            if expected != (stored[-1][1] if stored else 0):
                return None
            stored.append((msgspec.json.encode(value), sequence := next(self._sequences)))
            await _Pause()
            return sequence
        return 1

    async def read(self, stream, key, kind):
        await _Pause()
        stored = self.subjects[stream.name, key]
        return _found(*stored[-1], kind) if stored else None

    async def read_all(self, stream, key, kind, after=0):
        await _Pause()
        return [_found(*s, kind) for s in self.subjects[stream.name, key] if s[1] > after]

    async def _ignore(self, *_, **__):
        await _Pause()

    async def _question(self, stream, key):
        return SimpleNamespace(sequence=key) if key in self.questions else None

    async def _withdraw(self, stream, key):
        await _Pause()
        self.questions.pop(key, None)


def _found(body, sequence, kind):
    return StoredValue(msgspec.json.decode(body, type=kind), sequence, 0.0)


class Success(NamedTuple):
    branch: str
    ordinal: int
    call: Call


class Simulation:
    def __init__(self, random, behaviour):
        self.random, self.behaviour, self.store = random, behaviour, MemoryStore()
        self.calls = defaultdict(set)  # by run
        self.successes = defaultdict(Counter)  # by run
        self.moves = 0
        self._coordinators = [SimpleNamespace(journals={}, work=None, message=None) for _ in "ab"]
        self._running, self._results, self._keys = {}, {}, {}
        self._passed, self._has_told = defaultdict(tuple), set()  # by job
        self._has_flaked, self._ids = set(), count()

    def post(self, run, body):
        self.store.inbox.append(Envelope(f"c{next(self._ids)}", run_journal(run), body))

    def history(self, run):
        return finish(read_history(self.store, run))

    def play(self, moves=50_000):
        """Go on for so many moves. False if nothing was left to do before that."""
        for _ in range(moves):
            store, choices = self.store, []
            for coordinator in self._coordinators:
                if coordinator.work or store.inbox:
                    choices += [lambda c=coordinator: self._coordinate(c)] * 3
            choices += [self._claim] * bool(store.jobs) + [self._work] * bool(self._running)
            if store.questions and (not choices or self.random.random() < 0.05):
                choices = [self._answer]
            if not choices:
                return False
            self.moves += 1
            self.random.choice(choices)()
        return True

    def assert_at_rest(self):
        assert not self.play(), "it does not end"
        for (stream, key), entries in self.store.subjects.items():
            if entries and stream == SNAPSHOTS.name:
                assert not json.loads(entries[-1][0])["head"].get("tickets"), f"{key} is held"
            elif entries and stream == JOURNAL.name:
                run = key.partition(".")[2]
                events = [n for (of, _), ns in self.store.events.items() if of == run for n in ns]
                assert [event.type for event in events].count("run_finished") == 1
                assert events[-1].type == "run_finished"

    def _take(self, queue):
        """Any one, which may come again."""
        taken = queue.pop(self.random.randrange(len(queue)))
        if self.random.random() < 0.1:
            queue.append(taken)
        return taken

    def _coordinate(self, coordinator):
        if coordinator.work is None:
            message = self._take(self.store.inbox)
            if isinstance(message.body, WatchJob):
                return self._tend(message.body)
            if message.to not in coordinator.journals:
                coordinator.journals[message.to] = Journal(self.store, message.to)
            coordinator.message = message
            coordinator.work = coordinator.journals[message.to].handle(message)
        try:
            for _ in range(self.random.randint(1, 6)):
                coordinator.work.send(None)
        except StopIteration:
            coordinator.work = None
        if coordinator.work and self.random.random() < 0.02:
            coordinator.work.close()
            coordinator.work, coordinator.journals = None, {}
            self.store.inbox.append(coordinator.message)
        return None

    def _tend(self, chore):
        if chore.job not in self._results and (
            chore.job not in self._running or self.random.random() < 0.5
        ):
            self._report(JobResult(chore.job, chore.branch, "cancelled"))

    def _answer(self):
        question = self.random.choice(list(self.store.questions.values()))
        answer = question.summary if self.random.random() < 0.8 else "null"
        self.post(
            question.id.partition("-")[0],
            AnswerCheckpoint(question.id, question.branch, answer, "", ""),
        )

    def _claim(self):
        job = self._take(self.store.jobs)
        if job.is_awaited:
            self.post(job.run, JobTaken(job.id, job.step.branch))
        if job.id in self._results:
            return self._report(self._results[job.id])
        job = self._running.setdefault(job.id, job)
        if (limit := job.node.limit) and job.step_input is None:
            sharing = [j for j in self._running.values() if j.node.limit == limit]
            assert len(sharing) <= LIMITS[limit.key]
        steps = [(j.run, j.step.branch) for j in self._running.values()]
        assert len(set(steps)) == len(steps), "a branch has two jobs at once"
        return None

    def _work(self):
        job = self.random.choice(list(self._running.values()))
        if self.random.random() < 0.1:
            return self._report(
                JobResult(job.id, job.step.branch, self.random.choice(["lost", "moved"]))
            )
        if (passed := self._passed[job.id]) and self.random.random() < 0.2:
            self._has_told.add(job.id)
            return self.post(job.run, StepsCompleted(job.id, job.step.branch, passed))
        outcome, output, failure = self._perform(job)
        result = JobResult(job.id, job.step.branch, outcome, failure=failure)
        path = job.node.output_path
        if outcome == "ok":
            result = replace(result, output=json.dumps(output))
            if path and isinstance(job.node.edge, ForkEdge):
                items = follow(path, output)
                result = replace(
                    result, edge_value=EdgeValue(path, items=json.dumps(items), count=len(items))
                )
            elif path:
                result = replace(result, edge_value=EdgeValue(path, follow(path, output)))
        following = job.id not in self._has_told and inline_steps.next_job(job, result, passed)
        if not following or self.random.random() < 0.3:
            return self._report(result)
        timed = replace(result, start={}, started=1.0, ended=2.0)
        self._passed[job.id] += (InlineStep(job.step, timed, following.step),)
        self._running[job.id] = following
        return None

    def _perform(self, job):
        behaviour, node = self.behaviour, job.node
        match job.step_input:
            case CheckpointAnswer("null"):
                return "failed", None, Failure("answer", "no answer")
            case CheckpointAnswer(answer):
                return "ok", json.loads(answer), None
            case SubflowOutputs(outputs):
                return "ok", behaviour.returned(node, _loaded(outputs)), None
        call = behaviour.call(
            node,
            json.loads(job.input),
            job.item and json.loads(job.item.items)[job.item.index],
            _loaded(job.outputs),
            {name: result.outcome == "ok" for name, result in job.results.items()},
            job.branches and [b.output and json.loads(b.output) for b in job.branches],
        )
        self.calls[job.run].add(call)
        assert self._keys.setdefault((job.run, job.key), call) == call, "two steps share a key"
        fault = behaviour.fault(node, call)
        if not fault and behaviour.is_flaky(node, call) and job.key not in self._has_flaked:
            self._has_flaked.add(job.key)
            fault = "failed"
        if fault in ("failed", "timed_out"):
            return fault, None, Failure("callback", "broken")
        if not fault and node.kind == "compute":
            self.successes[job.run][Success(job.step.branch, job.step.ordinal, call)] += 1
        return "ok", behaviour.output(node, call), None

    def _report(self, result):
        self._running.pop(result.job, None)
        result = self._results[result.job] = replace(result, inline_steps=self._passed[result.job])
        self.store.inbox.append(result_envelope(result))


def _loaded(values):
    return {name: json.loads(value) for name, value in values.items()}
