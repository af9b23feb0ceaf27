"""The rules of a loop over items, on the simulated clock."""

import os
import random
from collections import Counter

import msgspec
import pytest

from acpq.history.conditions import LoopFacts, condition_of
from acpq.wire.backlog import BacklogSpec
from acpq.wire.ceilings import Ceiling
from acpq.wire.effects import JournalEntry
from acpq.wire.holds import Hold
from acpq.wire.items import UNREACHABLE, AddItem, ItemReport, RedoItem, item_id
from acpq.wire.loops import RunProgress
from acpq_coordinator.loops import polls
from acpq_coordinator.notifications import endings_in
from tests.coordinator.loops.simulation import DAY, HOUR, MINUTE, Simulation

STANDING = {"interval": MINUTE, "each": "poll"}
PASS = {"once": True, "each": "poll"}


def report(key, **more):
    return ItemReport(key, f'"{key}{more.get("revision") or ""}"', **more)


class ItemSimulation(Simulation):
    def checks(self, flag):
        going = (run for run in self.going if self.specs[run].kind == "check")
        return [run for run in going if self.specs[run].name.startswith(flag)]

    def poll(self, *items, code="ok"):
        """End the poll that is under way, or else the next."""
        if not self.checks("--each"):
            self.wait(MINUTE)
        (run,) = self.checks("--each")
        if code != "ok":
            return self.end(code, index=self.going.index(run))
        self.going.remove(run)
        reports = tuple(report(each) if isinstance(each, str) else each for each in items)
        self.send(progress := RunProgress(run, status="completed", reports=reports))
        return progress

    @property
    def working(self):
        return {key: run for run in self.going if (key := self.specs[run].item_key)}

    def finish(self, key, code="ok", **more):
        return self.end(code, index=self.going.index(self.working[key]), **more)

    def tell(self, key, **progress):
        self.send(RunProgress(self.working[key], time=self.now, **progress))

    def redo(self, key):
        return self.send(RedoItem(self._new_id(), key))

    def state_of(self, key):
        return self.items[item_id(key)].state


def test_items_start_in_order_and_once():
    loop = ItemSimulation(**STANDING, max_active=2)
    first = loop.poll("c", "a", "b")
    loop.send(first)
    loop.poll("d", "b", "c")
    assert list(loop.working) == ["c", "a"]
    loop.finish("a", "broken")
    loop.send(loop.finish("c"))
    loop.poll("a", "b", "c", "d")
    assert [spec.item_key for spec in loop.runs] == ["c", "a", "b", "d"]
    assert [spec.loop_item for spec in loop.runs] == ['"c"', '"a"', '"b"', '"d"']


def test_a_failed_ticket_is_a_problem_until_it_is_mended_or_withdrawn():
    loop = ItemSimulation(**STANDING, run={"backlog": BacklogSpec("loop", "s")})

    def findings():
        return [each.message for each in condition_of(LoopFacts(loop.loop, loop.now)).findings]

    loop.poll("a", "b", "c")
    loop.finish("a", "broken")
    loop.finish("b", "broken")
    assert findings() == ["2 tickets failed; its last run: it is broken"]
    loop.finish("c")
    assert findings() == ["2 tickets failed; see `acpq loops show`"]
    loop.redo("a")
    loop.finish("a")
    assert findings() == ["1 ticket failed; see `acpq loops show`"]
    loop.poll(report("b", closure="withdrawn"))
    assert findings() == []


@pytest.mark.parametrize("action", ["resume", "pause", "remove"])
def test_claims_are_renewed_while_a_run_lives_though_nothing_polls(action):
    loop = ItemSimulation(**PASS, run={"backlog": BacklogSpec("loop", "s", renewal=HOUR)})
    loop.poll("a")
    loop.steer(action)
    for code in ("ok", UNREACHABLE, "ok"):
        loop.wait(HOUR - 1)
        assert not loop.checks("--each")
        loop.wait(1)
        (renewal,) = loop.checks("--each")
        assert "poll --renew" in loop.specs[renewal].input
        loop.end(code, index=loop.going.index(renewal))
    loop.wait(DAY)
    assert len(loop.checks("--each")) == 1, "renewals do not pile up while no worker takes them"
    loop.finish("a")
    loop.end()
    loop.wait(DAY)
    assert (loop.going, loop.loop.command_failures, loop.loop.counts.runs) == ([], {}, 1)


def test_a_good_poll_leaves_no_record_and_a_decision_reads_only_the_items_that_it_names():
    loop = ItemSimulation(**STANDING, max_active=50)
    sizes = []
    for batch in range(10):
        loop.poll(*(f"{batch}-{n}" for n in range(50)))
        while loop.working:
            loop.finish(next(iter(loop.working)))
        sizes.append(len(msgspec.json.encode(loop.loop)))
    assert max(sizes) < sizes[0] + 200
    before, reads = (len(loop.events), loop.loop.recent), loop.item_reads
    polled = [loop.poll().run for _ in range(20)]
    assert (len(loop.events), loop.loop.recent) == before
    assert loop.cleaned[-20:] == polled
    loop.poll("new")
    assert loop.item_reads == reads + 1


def test_failed_polls_pause_the_loop_but_an_unreachable_source_does_not():
    loop = ItemSimulation(**STANDING, max_failures=2, on_failure="alert")
    for _ in range(5):
        loop.poll(code=UNREACHABLE)
    assert (loop.skips, loop.view.status) == (["unreachable"] * 5, "active")
    failed = loop.poll(code="output").run
    assert len(loop.checks("--on-failure")) == 1
    assert failed not in loop.cleaned
    loop.poll()
    assert not loop.view.command_failures
    loop.poll(code="output")
    assert loop.view.status == "active"
    loop.poll(code="command")
    assert (loop.view.status, loop.view.failed) == ("paused", 3)


def test_good_polls_do_not_hide_failing_runs():
    loop = ItemSimulation(**STANDING, max_failures=2)
    loop.poll("a", "b", "c")
    loop.finish("a", "broken")
    loop.poll()
    loop.finish("b", "broken")
    assert (loop.view.status, loop.state_of("c")) == ("paused", "waiting")
    loop.steer("resume")
    assert list(loop.working) == ["c"]


def test_an_item_waits_for_the_daily_budget_and_a_run_that_the_budget_stopped_goes_on():
    loop = ItemSimulation(
        cron="0 12 1 1 *", each="poll", daily_budget=1, max_active=2, max_failures=1
    )
    loop.steer("trigger")
    loop.poll("a", "b", "c")
    loop.finish("a", cost=1)
    assert loop.turns_stopped == [loop.working["b"]]
    stopped = loop.finish("b", "budget").run
    loop.steer("trigger")
    loop.poll("d")
    assert (loop.working, loop.view.failed, len(loop.noted("items_held"))) == ({}, 0, 1)
    loop.wait(DAY)
    assert {key: loop.follows[run] for key, run in loop.working.items()} == {
        "b": stopped,
        "c": None,
    }


def test_a_run_that_spends_its_own_budget_has_failed():
    loop = ItemSimulation(**STANDING, daily_budget=1, run={"budget": 1})
    loop.poll("a")
    loop.finish("a", "budget", cost=1)
    assert loop.state_of("a") == "failed"


def test_an_item_waits_for_a_ceiling_and_for_quota():
    loop = ItemSimulation(**PASS, max_active=2)
    loop.spent_ceilings = (Ceiling("daily", 5, "UTC"),)
    loop.poll("a")
    loop.wait(10 * MINUTE)
    assert (loop.working, loop.view.status) == ({}, "active")
    loop.spent_ceilings = ()
    loop.wait(MINUTE)
    loop.tell("a", hold=Hold("limit", "out of quota"))
    loop.send(AddItem("by hand", report("b")))
    assert list(loop.working) == ["a"]
    loop.tell("a")
    assert list(loop.working) == ["a", "b"]


def test_a_run_that_waits_for_a_person_takes_no_place():
    loop = ItemSimulation(**STANDING)
    loop.poll("a", "b", "c")
    loop.tell("a", waits_for_people=True)
    assert list(loop.working) == ["a", "b"]
    loop.tell("a")
    loop.finish("b")
    assert list(loop.working) == ["a"]


def test_new_revisions_bring_one_follow_up_once_the_run_has_ended():
    loop = ItemSimulation(**STANDING, max_active=2)
    for revision in "123":
        loop.poll(report("a", revision=revision))
    first = loop.finish("a").run
    second = loop.finish("a").run
    loop.poll(report("a", revision="3", title="Renamed"), report("b", closure="finished"))
    loop.poll("a")
    assert [spec.loop_item for spec in loop.runs] == ['"a1"', '"a3"']
    assert (loop.follows[first], loop.follows[second]) == (None, first)
    assert [item.title for item in loop.items.values()] == ["Renamed"]
    assert not loop.redo("a").failure
    assert loop.follows[loop.working["a"]] is None
    assert "has not ended" in loop.redo("a").failure.message


def test_a_withdrawn_item_can_come_back_and_a_finished_item_cannot():
    loop = ItemSimulation(**STANDING)
    loop.poll("a", "b")
    loop.poll(report("a", closure="withdrawn"), report("b", closure="withdrawn"))
    assert loop.cancelled == [loop.working["a"]]
    first = loop.finish("a", "cancelled").run
    assert (loop.working, loop.discarded) == ({}, [])
    loop.poll("a", "b")
    assert loop.follows[loop.working["a"]] == first
    loop.poll(report("a", closure="finished"))
    assert not loop.discarded
    second = loop.finish("a", "cancelled").run
    assert loop.discarded == [first, second]
    loop.finish("b")
    loop.poll(report("a", revision="2"), "b")
    assert (loop.working, loop.state_of("a")) == ({}, "finished")


def test_a_retry_becomes_the_run_that_a_follow_up_goes_on_from():
    loop = ItemSimulation(**STANDING)
    loop.poll("a")
    failed = loop.finish("a", "broken").run
    loop.send(RunProgress("retry", 0, "completed", is_retry=True, item_key="a", retry_of=failed))
    assert loop.state_of("a") == "completed"
    loop.poll(report("a", revision="2"))
    assert loop.follows[loop.working["a"]] == "retry"


@pytest.mark.parametrize(
    ("poll", "runs", "exit_code"),
    [
        ("ok", [], 0),
        ("ok", ["ok", "ok"], 0),
        ("ok", ["broken", "ok"], 1),
        ("ok", ["cancelled"], 1),
        ("output", [], 1),
        (UNREACHABLE, [], 1),
    ],
)
def test_a_pass_succeeds_only_if_all_of_it_did(poll, runs, exit_code):
    loop = ItemSimulation(**PASS)
    loop.poll(*map(str, range(len(runs))), code=poll)
    for key, code in enumerate(runs):
        assert loop.view.exit_code is None
        loop.finish(str(key), code)
    assert (loop.view.reason, loop.view.exit_code) == ("once", exit_code)


def test_a_pass_whose_poll_failed_notifies_of_a_failure():
    loop = ItemSimulation(**PASS)
    loop.poll(code=UNREACHABLE)
    (told,) = endings_in("loop", JournalEntry(1, "", loop.now, loop.loop, events=loop.events))
    assert (told.event, "it is unreachable" in told.summary) == ("failed", True)


def test_the_next_pass_takes_up_what_was_interrupted_or_left():
    loop = ItemSimulation(**PASS, max_runs=2)
    loop.poll("a", "b", "c")
    loop.finish("a")
    loop.steer("cancel")
    interrupted = loop.finish("b", "cancelled").run
    assert loop.view.status == "ended"
    loop.define(**PASS)
    loop.poll("a", "b", "c")
    assert loop.follows[loop.finish("b").run] == interrupted
    loop.finish("c")
    assert (loop.view.exit_code, len(loop.runs)) == (0, 4)


@pytest.mark.parametrize("guest", [PASS, PASS | {"lease": 30}, STANDING | {"lease": 30}])
def test_a_pass_or_a_foreground_loop_only_makes_a_standing_loop_poll(guest):
    loop = ItemSimulation(**STANDING)
    plan = loop.loop.plan
    loop.define(**guest)
    loop.poll("a")
    assert loop.checks("--each")
    loop.poll("a")
    loop.finish("a")
    loop.wait(10 * MINUTE)
    assert (loop.loop.plan, loop.view.status, len(loop.runs)) == (plan, "active", 1)
    assert "has no --each" in Simulation(interval=MINUTE).define(**guest).failure.message


def test_a_full_queue_fails_the_tick_and_a_later_poll_brings_the_rest(monkeypatch):
    monkeypatch.setattr(polls, "MOST_ITEMS", 2)
    loop = ItemSimulation(**STANDING)
    loop.poll("a", "b", "c")
    assert loop.view.last_run.reason == "queue_full"
    loop.poll("a", "b", "c")
    assert [item.key for item in loop.items.values()] == ["a", "b", "c"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("ACPQ_TEST_SEEDS", 30))))
def test_whatever_happens_no_item_is_lost_or_done_twice(seed):
    chance, keys = random.Random(seed), "abcdefgh"
    most = chance.randint(1, 3)
    loop = ItemSimulation(**STANDING, max_active=most, max_failures=0, daily_budget=3)
    sent, allowed = [], Counter()

    def any_report(key):
        closure = chance.choice([None] * 8 + ["withdrawn", "withdrawn", "finished"])
        return report(key, revision=chance.choice([None, "1", "2"]), closure=closure)

    for _ in range(150):
        action, key = chance.randrange(8), chance.choice(keys)
        revisions = {item.key: item.revision for item in loop.items.values()}
        if action < 2 and not loop.loop.paused:
            sent.append(loop.poll(*map(any_report, chance.sample(keys, 3))))
        elif action < 5 and loop.working:
            key = chance.choice(list(loop.working))
            is_stopped = loop.working[key] in loop.cancelled + loop.turns_stopped
            stop = "cancelled" if loop.working[key] in loop.cancelled else "budget"
            code = stop if is_stopped else chance.choice(["ok", "broken"])
            sent.append(loop.finish(key, code, cost=chance.random()))
            allowed[key] += is_stopped
        elif action == 5 and sent:
            loop.send(chance.choice(sent))
        elif action == 6:
            allowed[key] += not loop.redo(key).failure
        else:
            loop.steer(chance.choice(["pause", "resume", "resume"]))
            loop.wait(chance.choice([0, DAY]))
        allowed.update(
            i.key for i in loop.items.values() if revisions.get(i.key, "new") != i.revision
        )
        running = [loop.specs[run].item_key for run in loop.going if loop.specs[run].item_key]
        assert len(running) == len(set(running)) <= most
        assert set(running) == {item.key for item in loop.items.values() if item.is_running}
        assert sorted(loop.loop.queue) == sorted(i.id for i in loop.items.values() if i.is_waiting)
        assert Counter(spec.item_key for spec in loop.runs) <= allowed

    loop.steer("resume")
    loop.sleep(DAY)
    loop.wait(MINUTE, each="ok")
    for item in loop.items.values():
        latest = item.runs and loop.specs[item.runs[-1]].loop_item
        assert item.closure or (latest, item.owed) == (item.input, None)
