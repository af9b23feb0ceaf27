"""The short chaos test, and proof that its checker can fail."""

import pytest

from tests.rig.namespace import rerun_isolated
from tests.system.cluster.chaos.checker import REPLY, History
from tests.system.cluster.chaos.faults import BROKER_FAULTS, ROLE_FAULTS
from tests.system.cluster.chaos.trial import run_trial


@pytest.mark.timeout(420)
def test_the_promises_hold_through_every_kind_of_fault(request, tmp_path, nats_server):
    if rerun_isolated(request, "iproute2", "nftables"):
        return
    history, faults = run_trial(tmp_path, nats_server, seed=1, runs=40, seconds=30, lease=5)
    assert history.violations() == []
    assert set(faults) == {*BROKER_FAULTS, *ROLE_FAULTS}
    assert history.ticks
    assert len(history.accepted) == 40 + len(history.ticks)


def sound_logs():
    """Two turns of one session, and a tick."""
    told, agents = [{"event": "tick", "run": "a", "due": 1}], []
    chunk = {"update": {"sessionUpdate": "agent_message_chunk", "content": {"text": REPLY}}}
    events = [
        ("update", chunk),
        ("step_finished", {"outcome": "ok"}),
        ("run_finished", {"status": "completed"}),
    ]
    for run, time in (("a", 10), ("b", 20)):
        told.append({"event": "accepted", "run": run, "kind": "turn", "tag": run, "session": 0})
        agents += turn(run, time, time + 1)
        for reader in ("live", "replay"):
            about = {"run": run, "reader": reader, "node": "n", "attempt": 1, "time": time + 2}
            for cursor, (kind, data) in enumerate(events, 1):
                told.append(
                    about | {"event": "event", "cursor": cursor, "type": kind, "data": data}
                )
            told.append(about | {"event": "final", "status": "completed", "outputs": {"n": REPLY}})
    return told, agents


def turn(tag, began, ended):
    about = {"pid": 1, "session": "s", "prompt": f"TAG<{tag}>", "reply": REPLY}
    return [
        about | {"event": "turn_start", "time": began},
        about | {"event": "turn_end", "time": ended},
    ]


@pytest.mark.parametrize(
    ("promise", "spoil"),
    [
        (1, lambda told, agents: (told[:-1], agents)),
        (1, lambda told, agents: (told, agents[:-1])),
        (2, lambda told, agents: (told, agents + turn("b", 30, 31))),
        (3, lambda told, agents: ([*told, {"event": "tick", "run": "b", "due": 1}], agents)),
        (3, lambda told, agents: (told, agents + turn("unknown", 30, 31))),
        (4, lambda told, agents: (told, turn("b", 5, 6) + agents[:2])),
        (5, lambda told, agents: (told[:2] + told[3:], agents)),
        (5, lambda told, agents: (told[:3] + told[2:], agents)),
    ],
)
def test_the_checker_notices_a_broken_promise(promise, spoil):
    assert History(*sound_logs()).violations() == []
    found = History(*spoil(*sound_logs())).violations()
    assert any(f"promise {promise}" in violation for violation in found)
