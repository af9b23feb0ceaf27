"""Proof that each of the chaos test's checks can fail."""

import pytest

from tests.system.cluster.chaos.checker import REPLY, violations
from tests.system.cluster.chaos.history import History
from tests.system.cluster.chaos.remote import PUSHED_FILES
from tests.system.cluster.chaos.workload import VISITS

CHUNK = {"update": {"sessionUpdate": "agent_message_chunk", "content": {"text": REPLY}}}


def turn(tag, began, **more):
    about = {"pid": 1, "session": "s", "prompt": f"TAG<{tag}>", "reply": REPLY, "tag": tag}
    return [
        about | {"event": "turn_start", "time": began},
        about | {"event": "turn_end", "time": began + 0.5, **more},
    ]


def told_run(run, kind, time, nodes, outputs, **ending):
    """Each step starts ten seconds after the last, and takes five. Its work begins a second in."""
    ending, events = {"status": "completed"} | ending, []
    for step, node in enumerate(nodes):
        about = {"node": node, "step": step, "time": time + 10 * step}
        events.append(about | {"type": "step_started", "data": {"worker": "w"}})
        if node in ("prompt", "first", "second"):
            events.append(about | {"type": "update", "data": CHUNK})
        about["time"] += 5
        events.append(about | {"type": "step_finished", "data": {"outcome": "ok"}})
    events.append(about | {"node": None, "type": "run_finished", "data": ending})
    yield {"event": "accepted", "run": run, "kind": kind, "tag": run, "session": 0}
    for reader in ("live", "replay"):
        told = {"run": run, "reader": reader, "attempt": 1}
        for cursor, event in enumerate(events, 1):
            yield told | event | {"event": "event", "cursor": cursor}
        yield told | about | {"event": "final", "status": ending["status"], "outputs": outputs}


def sound_log():
    """The clients' and the agents' records, with each run named for what it is there to show."""
    log = [
        {"event": "tick", "run": "tick", "due": 1, "key": None},
        {"event": "item", "key": "k"},
        {"event": "tick", "run": "item", "due": 1, "key": "k"},
        {"event": "ceiling", "dollars": 1, "time": 0},
        {"event": "ceiling", "dollars": 2, "time": 18},
        {"event": "cost", "dollars": 2},
        {"event": "setup", "branch": "acpq/push"},
        {"event": "pushed", "run": "push", "commit": "c", "files": PUSHED_FILES},
        *[{"event": "notified", "run": "failing", "id": "m"}] * 2,
        *told_run(
            "failing", "failing", 0, ["prompt"], {}, status="failed", error="broken on purpose"
        ),
        *told_run("push", "worktree", 0, ["first", "push"], {"first": REPLY, "push": "c"}),
        *turn("push.first", 1),
        *turn("limited.first", -9, error={"message": "usage limit"}),
    ]
    prompts = [("a", "turn", 10), ("b", "turn", 20), ("once", "once", 0)]
    for run, kind, time in [*prompts, ("paid", "metered", 10), ("waited", "metered", 20)]:
        log += [*told_run(run, kind, time, ["prompt"], {"prompt": REPLY}), *turn(run, time + 1)]
    for run in ("tick", "item", "limited"):
        log += told_run(run, run, 0, ["first", "second"], {"first": REPLY, "second": REPLY})
        log += [*turn(f"{run}.first", 1), *turn(f"{run}.second", 11)]
    for run, count in VISITS.items():
        log += told_run(run, run, 0, ["count"] * count, {"done": list(range(count))})
        log += [{"event": "call", "run": run, "visit": n, "time": 10 * n + 1} for n in range(count)]
    return log


def changed(change, **where):
    def spoil(log):
        return [new for r in log for new in (change(r) if where.items() <= r.items() else [r])]

    return spoil


def without(**where):
    return changed(lambda record: [], **where)


def doubled(**where):
    return changed(lambda record: [record, record], **where)


def edited(fields, **where):
    return changed(lambda record: [record | fields], **where)


def added(*records):
    return lambda log: [*log, *records]


def judge(log):
    return violations(History(log, [r for r in log if r["event"].startswith("turn_")]))


SPOILED = {
    "a client was told no such run": added(
        {"event": "error", "run": "a", "message": "no such run"}
    ),
    "promise 1: it did not end": without(run="a", type="run_finished"),
    "promise 1: its end was told as": without(run="a", event="final", reader="replay"),
    "promise 1: it ended as": edited({"kind": "exec"}, run="failing", event="accepted"),
    "promise 1: its agent failed": edited({"kind": "failing"}, run="a", event="accepted"),
    "promise 1: it completed with": edited(
        {"outputs": {"first": REPLY}}, run="tick", event="final"
    ),
    "no agent finished a": without(tag="a", event="turn_end"),
    "promise 2: b ran again": added(*turn("b", 30)),
    "promise 2: b ran 2 times": added(*turn("b", 22)),
    "with one attempt allowed": added(*turn("once", 2)),
    "two attempts of b worked at once": added(*turn("b", 21.2)),
    "promise 3: 2 ticks have the due": added({"event": "tick", "run": "b", "due": 1, "key": None}),
    "promise 3: 2 ticks have the run": added(
        {"event": "tick", "run": "tick", "due": 2, "key": None}
    ),
    "promise 3: unknown ran": added(*turn("unknown", 30)),
    "promise 4: b began before a": edited({"time": 5}, tag="b"),
    "they differ from the replay": doubled(run="a", reader="live", cursor=1),
    "and a reader saw ''": edited({"type": "log"}, run="a", type="update"),
    "visit 3 ran 2 times": doubled(run="inline", visit=3),
    "visit 3 ran again": edited({"time": 40}, run="inline", visit=3),
    "visit 3 never ran": without(run="inline", visit=3),
    "11 of its 12 steps have events": edited({"node": "done"}, run="inline", step=11),
    "state: its steps counted": edited(
        {"outputs": {"done": [2, 3]}}, run="typescript", event="final"
    ),
    "the remote got []": without(event="pushed"),
    "the remote got ['c', 'c']": doubled(event="pushed"),
    "the remote got ['d']": edited({"commit": "d"}, event="pushed"),
    "set-up: the push has": edited({"files": {"work.txt": "begun"}}, event="pushed"),
    "set-up: it ran 0 times": without(event="setup"),
    "set-up: it ran 2 times": doubled(event="setup"),
    "limit: limited.first went on 1.0 s": edited({"time": 0}, tag="limited.first", time=-9),
    "it is failed, and 0 messages": without(event="notified"),
    "it is failed, and 2 messages": added({"event": "notified", "run": "failing", "id": "n"}),
    "it is completed, and 1 messages": added({"event": "notified", "run": "a", "id": "n"}),
    "item: k got 0 runs": without(event="tick", key="k"),
    "item: k got 2 runs": added({"event": "tick", "run": "again", "due": 2, "key": "k"}),
    "ceiling: waited began a turn with $1 of $1": without(event="ceiling", dollars=2),
    "cost: $1 for": edited({"dollars": 1}, event="cost"),
    "cost: $3 for": edited({"dollars": 3}, event="cost"),
}


def test_a_sound_log_has_no_violation():
    assert judge(sound_log()) == []


@pytest.mark.parametrize("expected", SPOILED)
def test_the_checker_notices(expected):
    assert expected in "\n".join(judge(SPOILED[expected](sound_log())))
