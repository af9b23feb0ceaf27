"""SIGKILL at each named point after a write.

One run loops while blows fall on it in turn, so that each also tests the recovery from the one
before. `ACPQ_TEST_ALL_CRASHES=1` strikes every kind of process at every point.
"""

import os
import re
import signal
from collections import Counter
from contextlib import suppress
from typing import get_args

import anyio
import pytest

from acpq.bus.layout import CLAIMS, JOURNAL
from acpq.util.crashpoints import CrashPoint
from acpq.wire.effects import JournalEntry
from acpq.wire.jobs import Claim, JobResult
from acpq.wire.messages import run_journal
from acpq.wire.outcomes import FINAL
from acpq.wire.runs import RunHead
from tests.rig.user import User, clean_environment, script
from tests.rig.waiting import eventually, is_frozen
from tests.system.facts import outcomes, replay, store_of, turns

pytestmark = pytest.mark.anyio

IS_FULL = bool(os.environ.get("ACPQ_TEST_ALL_CRASHES"))
VICTIMS = ("coordinator", "worker", "broker", "agent", "client")
CLIENT_POINTS = [point for point in get_args(CrashPoint) if point.startswith("client.")]
# The relay has no worktree, target or limit. The tests of those features strike at their points.
TESTED_ELSEWHERE = (
    "client.",
    "worktree.",
    "notifier.",
    "lease.",
    "follow_up.",
    "backlog.",
    "login.",
    "packages.",
    "items.",
    "departed.",
    "screens.",
)
ROLE_POINTS = [point for point in get_args(CrashPoint) if not point.startswith(TESTED_ELSEWHERE)]
# The first pass of these follows the blow before, or comes ahead of any work.
PASSES = {"worker.stored": 2, "worker.reported": 2, "worker.announced": 2, "object.chunked": 2}

FLOW = """
    import json
    import time
    from pathlib import Path
    from acpq import Flow, Retry

    flow = Flow("relay")
    ASKS = [{"permission": "Run", "kind": "execute"}, {"permission": "Edit"}]
    TURN = [{"cost": 0.01}, *ASKS, {"sleep": 1}, {"bytes": 5000}]

    def log(ctx):
        with open("executions", "a") as file:
            file.write(f"{ctx.key} {ctx.attempt}\\n")

    @flow.acp(retry=Retry(100, 0))
    def talk(ctx):
        log(ctx)
        return f"{ctx.key} {ctx.attempt}\\nSCRIPT<<{json.dumps(TURN)}>>"

    @flow.compute
    def count(ctx):
        log(ctx)
        rounds = ctx.outputs.get("count", {"rounds": 0})["rounds"] + 1
        return {"rounds": rounds, "next": "done" if Path("enough").exists() else "rest"}

    @flow.compute
    def rest(ctx):
        log(ctx)
        time.sleep(0.2)

    @flow.compute
    def done(ctx):
        log(ctx)

    flow.edge(talk, count)
    flow.switch(count, on="$.next", cases={"rest": rest, "done": done})
    flow.edge(rest, talk)
"""


def role_at(point):
    return "coordinator" if point.startswith("coordinator.") else "worker"


def relays():
    """Lists of (point, victim)."""
    own = [(point, role_at(point)) for point in ROLE_POINTS]
    if IS_FULL:
        every = [(point, victim) for victim in VICTIMS for point in ROLE_POINTS]
        return [every[start : start + 7] for start in range(0, len(every), 7)]
    others = [
        ("coordinator.journalled", "broker"),
        ("worker.renewed", "agent"),
        ("worker.stored", "broker"),
    ]
    return [own[:4] + others, own[4:]]


class Relay:
    def __init__(self, cluster, client, store, tasks):
        self.cluster, self.client, self.store, self.tasks = cluster, client, store, tasks
        self.user = cluster.user
        self.roles = {}
        self.recorded = {}
        self.followed = []
        self.submitter = None

    def submit(self):
        flags = ("--attempts", 100, "--budget", 1000, "--key", "k", "--format", "quiet")
        asking = ("--non-interactive-permissions", "wait", "--approval-timeout", "50ms")
        # Nobody answers the request to edit, so a turn needs another grant to succeed.
        asking += ("--policy", '{"autoApprove": ["execute"]}')
        return self.user.start("submit", "flow.py", "--agent", self.user.agent(), *flags, *asking)

    async def begin(self):
        self.user.write("flow.py", FLOW)
        self.staff("coordinator")
        self.submitter = self.submit()
        (run,) = await eventually(self.client.runs)
        self.handle = await self.client.run(run.run_id)
        self.tasks.start_soon(self.follow)

    async def follow(self):
        async for event in self.handle.events():
            self.followed.append(event)

    def staff(self, *names):
        for name in names:
            if name not in self.roles or self.roles[name].poll() is not None:
                self.roles[name] = getattr(self.cluster, name)(wait=False)

    async def strike(self, point, victim):
        name = role_at(point)
        if name in self.roles:
            self.roles[name].terminate()
            await eventually(lambda: self.roles[name].poll() is not None, "a role's end")
        form = "KILL" if victim == name else "STOP"
        crash = f"{point}:{PASSES.get(point, 1)}:{form}"
        role = self.roles[name] = getattr(self.cluster, name)(wait=False, ACPQ_CRASH_AT=crash)
        self.staff("coordinator", "worker")
        if point == "coordinator.settled":
            self.tasks.start_soon(self.cancel_an_unserved_run)
        if victim == name:
            assert await eventually(role.poll, point) == -signal.SIGKILL
        else:
            await eventually(lambda: is_frozen(role.pid), point)
        await self.compare_claims()
        if victim != name:
            self.kill(victim)
            role.send_signal(signal.SIGCONT)

    def kill(self, victim):
        if victim == "broker":
            self.cluster.broker.kill()
            self.cluster.broker.start()
        elif victim == "agent":
            for start in self.user.agent_events("start")[-1:]:
                with suppress(ProcessLookupError):
                    os.kill(start["pid"], signal.SIGKILL)
        elif victim == "client":
            self.submitter.kill()
            self.submitter = self.submit()
        else:
            self.roles[victim].kill()
            self.roles[victim].wait()

    async def cancel_an_unserved_run(self):
        directory = self.cluster.directory / "elsewhere"
        other = User(
            clean_environment(directory / "home", ACPQ_URL=self.cluster.broker.url), directory
        )
        async with other.client() as client:
            handle = await client.exec("never", **other.options())
            await handle.cancel()
            assert (await handle.wait()).status == "cancelled"

    async def compare_claims(self):
        for claim, _, _ in await self.store.read_all(CLAIMS, f"{self.handle.run_id}.*", Claim):
            if isinstance(claim, JobResult):
                assert self.recorded.setdefault(claim.job, claim) == claim


@pytest.mark.timeout(600)
@pytest.mark.parametrize("blows", relays(), ids=lambda blows: "{}-{}".format(*blows[0]))
async def test_a_run_survives_sigkill_at_each_point(cluster, blows):
    user = cluster.user
    async with user.client() as client, store_of(cluster) as store:
        with anyio.fail_after(500):
            async with anyio.create_task_group() as tasks:
                relay = Relay(cluster, client, store, tasks)
                await relay.begin()
                for point, victim in blows:
                    await relay.strike(point, victim)
                user.write("enough", "")
                relay.staff("coordinator", "worker")
        run = await relay.handle.result()
        assert run.status == "completed", run.error
        await eventually(lambda: relay.submitter.poll() is not None)
        assert relay.submitter.returncode == 0, relay.submitter.stderr.read()
        assert (await client.cost()).total.cost == run.usage.cost > 0

        entries = await store.read_all(
            JOURNAL, run_journal(run.run_id), JournalEntry[object, RunHead]
        )
        assert [entry.number for entry, _, _ in entries] == list(range(1, len(entries) + 1))
        assert sum(entry.head.status in FINAL for entry, _, _ in entries) == 1

        await relay.compare_claims()
        succeeded = [step for step in run.steps if step.outcome == "ok"]
        recorded = relay.recorded.values()
        assert len(succeeded) == sum(len(r.inline_steps) + (r.outcome == "ok") for r in recorded)
        rounds = run.outputs["count"]["rounds"]
        path = ["talk", "count", "rest"] * (rounds - 1) + ["talk", "count", "done"]
        assert [step.node for step in succeeded] == path
        check_executions((user.cwd / "executions").read_text().splitlines(), succeeded)
        # If the agent is killed while it restores its session, a transcript precedes the prompt.
        keys = (re.findall(rf"({run.run_id}:\S+ \d+)\n", turn["prompt"]) for turn in turns(user))
        asked = [found[-1] for found in keys if found]
        check_executions(asked, [step for step in succeeded if step.node == "talk"])

        events = relay.followed
        assert events == await replay(relay.handle)
        assert [event.cursor for event in events] == list(range(1, len(events) + 1))
        counts = Counter(event.type for event in events)
        assert counts["run_accepted"] == counts["run_finished"] == 1
        ends = [event.data["outcome"] for event in events if event.type == "step_finished"]
        # A job that is moved from a gone worker's queue never began, so it is no attempt.
        assert [outcome for outcome in ends if outcome != "moved"] == outcomes(run)


def check_executions(lines, succeeded):
    """No attempt ran twice, and the one that was recorded was its step's last."""
    assert len(lines) == len(set(lines))
    last = {int(key.rpartition(":")[2]): int(n) for key, n in map(str.split, lines)}
    assert last == {step.step: step.attempt for step in succeeded}


async def test_a_submission_that_is_struck_runs_once_or_was_never_accepted(cluster):
    user = cluster.user
    roles = {"coordinator": cluster.coordinator(), "worker": cluster.worker()}
    blows = [(point, "client") for point in CLIENT_POINTS] + [("client.posted", "broker")]
    if IS_FULL:
        blows = [(p, victim) for p in CLIENT_POINTS for victim in VICTIMS if victim != "agent"]
    async with user.client() as client:
        for point, victim in blows:
            key = f"{point} {victim}"
            prompt, form = script(key), "KILL" if victim == "client" else "STOP"
            line = ("exec", "--agent", user.agent(), "--key", key, prompt)
            command = user.start(*line, env={"ACPQ_CRASH_AT": f"{point}:1:{form}"})
            if victim == "client":
                assert await eventually(command.poll, point) == -signal.SIGKILL
            else:
                await eventually(lambda pid=command.pid: is_frozen(pid), point)
                if victim == "broker":
                    cluster.broker.kill()
                    cluster.broker.start()
                else:
                    roles[victim].kill()
                    roles[victim] = getattr(cluster, victim)(wait=False)
                command.send_signal(signal.SIGCONT)
                await eventually(lambda command=command: command.poll() is not None)
                assert command.returncode == 0, command.stderr.read()
            if (point, victim) == ("client.accepted", "client"):
                assert await client.runs(name=key)

            handle = await client.exec(prompt, key=key, **user.options())
            run = await handle.result()
            assert (run.status, run.text) == ("completed", key)
            assert handle.is_new or (point, victim) != ("client.stored", "client")
            executions = sum(turn["prompt"] == prompt for turn in turns(user))
            assert 1 <= executions <= len(run.steps)
            assert len(run.steps) == 1 or victim == "worker"
