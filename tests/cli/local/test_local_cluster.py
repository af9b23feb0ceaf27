"""The local cluster with real work in it."""

import os
import signal
from contextlib import suppress

import pytest

from acpq.cluster import local
from acpq.config.home import Home
from tests.rig.cluster import QUICK_LEASE
from tests.rig.user import script
from tests.rig.waiting import assert_no_process_left, eventually, is_alive, wait_until
from tests.system.facts import outcomes, turns

pytestmark = pytest.mark.anyio

GATED = script({"wait_for": "gate"}, "done")


def start_gated(user, *flags):
    line = ("exec", "--agent", user.agent(), "--no-wait", "--format", "quiet", *flags, GATED)
    run = user(*line).stdout.strip()
    wait_until(lambda: turns(user))
    return run


async def test_a_run_outlives_sigkill_of_each_part_and_of_all(sole_user):
    user = sole_user
    user.env.update(QUICK_LEASE)
    run = start_gated(user, "--attempts", 10)
    for parts in (["broker"], ["node"], ["supervisor"], ["supervisor", "node", "broker"]):
        pids, before = local.status(Home(user.home)).pids, turns(user)
        for part in parts:
            with suppress(ProcessLookupError):
                os.kill(pids[part], signal.SIGKILL)
        if "supervisor" in parts:
            assert_no_process_left(user.home)
            user("up")
        if parts == ["broker"]:
            old = pids["broker"]
            wait_until(lambda old=old: local.status(Home(user.home)).pids.get("broker", old) != old)
        else:
            wait_until(lambda before=before: len(turns(user)) > len(before), "the next attempt")
            assert not is_alive(before[-1]["pid"])
    user.write("gate", "")
    async with user.client() as client:
        finished = await (await client.run(run)).result()
    assert outcomes(finished) == ["lost"] * (len(turns(user)) - 1) + ["ok"]


async def test_down_stops_a_step_up_repeats_it_and_only_an_idle_cluster_stops_itself(sole_user):
    user = sole_user
    # Nothing may wait for a lease to run out.
    user.env.update(ACPQ_LEASE="5m", ACPQ_IDLE_STOP="300ms")
    run = start_gated(user)
    assert "will be repeated" in user("down").stderr
    assert_no_process_left(user.home)

    user("up")
    await eventually(lambda: len(turns(user)) == 2)
    async with user.client() as client:
        user.write("gate", "")
        assert outcomes(await (await client.run(run)).result()) == ["lost", "ok"]
    assert_no_process_left(user.home)
    assert "as it was not used" in local.status(Home(user.home)).log.read_text()
