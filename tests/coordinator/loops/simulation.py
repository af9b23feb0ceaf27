"""A loop's rules on a clock that the test moves, with runs that end when the test says."""

import heapq
import itertools
from datetime import datetime

import msgspec
from msgspec.structs import replace

from acpq.client.loops.views import view_of
from acpq.wire.effects import DiscardWorktrees, SendMessage, SendReceipt, WriteItem
from acpq.wire.graph import single_step
from acpq.wire.loops import UNMET, DefineLoop, Loop, LoopControl, LoopSpec, RunProgress, Schedule
from acpq.wire.messages import CancelRun, CleanRun, Envelope, StopTurns, SubmitRun
from acpq.wire.options import Place, ResolvedOptions, SessionSetup
from acpq.wire.outcomes import Failure, Usage
from acpq.wire.runs import RunSpec
from acpq_coordinator.loops.decide import LoopState, decide
from acpq_coordinator.loops.draft import UnreadItemsError

MINUTE, HOUR, DAY = 60, 3600, 86400
START = datetime.fromisoformat("2026-06-01T00:00:30Z").timestamp()
OPTIONS = ResolvedOptions(Place("host", "h"), "/", "first", setup=SessionSetup(model="large"))


def plan_of(
    interval=None, cron=None, at=None, zone="UTC", jitter=0, run=None, once=None, **policies
):
    spec = RunSpec("exec", "task", single_step("prompt"), "[]", replace(OPTIONS, **run or {}))
    return LoopSpec("name", Schedule(zone, interval, cron, at, jitter, once), spec, **policies)


class Simulation:
    def __init__(self, start=START, **plan):
        self.now = start
        self.state = LoopState("loop", None)
        self.timers = []
        self.spent_ceilings = ()
        self.events = []
        self.specs = {}  # every run that was submitted, checks included
        self.going = []
        self.cancelled = []
        self.turns_stopped = []
        self.items = {}  # the records, by id
        self.item_reads = 0
        self.follows = {}
        self.cleaned = []
        self.discarded = []
        self._ids = itertools.count()
        self.define(**plan)

    @property
    def loop(self):
        return self.state.loop

    @property
    def view(self):
        return view_of("loop", self.loop, self.now)

    @property
    def runs(self):
        return [spec for spec in self.specs.values() if spec.kind != "check"]

    @property
    def skips(self):
        skipped = self.noted("tick_skipped")
        return [note["reason"] for note in skipped for _ in range(note.get("count", 1))]

    def noted(self, kind):
        return [event.data for event in self.events if event.type == kind]

    def started(self):
        """When each run started, in seconds from the loop's creation."""
        return [n.time - self.loop.created for n in self.events if n.type == "tick_started"]

    def define(self, **plan):
        return self.send(DefineLoop(self._new_id(), plan_of(**plan)))

    def steer(self, action):
        return self.send(LoopControl(self._new_id(), action, f"{action} by a test"))

    def send(self, body, due=0.0):
        decision = self._decide(Envelope(self._new_id(), "loop.loop", body, due, "r"))
        if decision.head is None:
            assert not decision.events
            assert all(isinstance(effect, SendReceipt) for effect in decision.effects)
        else:
            stored = msgspec.json.decode(msgspec.json.encode(decision.head), type=Loop)
            self.state = LoopState("loop", stored)
        self.events += decision.events
        for effect in decision.effects:
            match effect:
                case SendMessage(to, SubmitRun(spec, follows)):
                    run = to.removeprefix("run.")
                    assert run not in self.specs
                    self.specs[run] = spec
                    self.follows[run] = follows
                    self.going.append(run)
                case SendMessage(to, CleanRun()):
                    self.cleaned.append(to.removeprefix("run."))
                case DiscardWorktrees(run):
                    self.discarded.append(run)
                case WriteItem(item):
                    assert item.id not in self.items or item.version > self.items[item.id].version
                    self.items[item.id] = item
                case SendMessage(to, CancelRun()):
                    self.cancelled.append(to.removeprefix("run."))
                case SendMessage(to, StopTurns()):
                    self.turns_stopped.append(to.removeprefix("run."))
                case SendMessage(_, timer, due):
                    heapq.heappush(self.timers, (due, next(self._ids), timer))
        (receipt,) = (each.receipt for each in decision.effects if isinstance(each, SendReceipt))
        return receipt

    def _decide(self, envelope):
        envelope = replace(envelope, spent_ceilings=self.spent_ceilings)
        while True:
            try:
                return decide(self.state, envelope, self.now)
            except UnreadItemsError as unread:
                self.item_reads += len(unread.ids)
                found = {each: self.items.get(each) for each in unread.ids}
                envelope = replace(envelope, items=envelope.items | found)

    def wait(self, seconds, each=None):
        """Let timers come on time. With `each`, every run ends at once, with that failure code."""
        end = self.now + seconds
        while True:
            while each and self.going:
                self.end(each)
            if not self.timers or self.timers[0][0] > end:
                self.now = end
                return
            due, _, timer = heapq.heappop(self.timers)
            self.now = max(self.now, due)
            self.send(timer, due)

    def sleep(self, seconds):
        """Nothing runs meanwhile, as in a suspend or an outage."""
        self.now += seconds
        self.wait(0)

    def end(self, code="ok", cost=0.0, index=0, **usage):
        run = self.going.pop(index)
        status = {"ok": "completed", "cancelled": "cancelled"}.get(code, "failed")
        failure = (
            None if code == "ok" else Failure(UNMET if code == "no" else code, f"it is {code}")
        )
        self.send(progress := RunProgress(run, cost, status, failure, Usage(**usage)))
        return progress

    def _new_id(self):
        return str(next(self._ids))
