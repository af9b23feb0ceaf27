"""A compressed night: a usage limit, an expired login, a ceiling, and coordinators that die."""

import json
import shlex
import sys
from collections import Counter
from datetime import UTC, datetime

import pytest

from tests.rig.notify_targets import CommandTarget
from tests.rig.schema import read_log
from tests.rig.waiting import eventually

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(240)]

BRANCHES = 40
SLOTS = 2
PRICES = {"plan": 0.051, "build": 0.049}
CEILING = 3.2  # The trouble begins above 80% of this.
TURNS_BEFORE_TROUBLE = 27  # odd, so that each worker has a conversation that is half done
RESET_SECONDS = 8
AT_LIMIT = f"You've hit your usage limit. Try again in {RESET_SECONDS}s"
EXPIRED = "401: the OAuth token has expired"

FLOW = f"""
    from acpq import Flow

    flow = Flow("backlog")

    @flow.compute
    def tickets(ctx):
        return list(range({BRANCHES}))

    @flow.acp
    def plan(ctx):
        return f"Now plan ticket {{ctx.item}}."

    @flow.acp
    def build(ctx):
        return f"Now build ticket {{ctx.item}}."

    @flow.compute
    def report(ctx):
        return sorted(ctx.branches)

    flow.fan_out(tickets, to=plan, join=report, limit=6, pool="default")
    flow.edge(plan, build)
    flow.edge(build, report)
"""


class Machine:
    """A worker with its own home, and its own login to the scripted agent."""

    def __init__(self, cluster, name, target, refusal):
        self.name, self.home = name, cluster.directory / name
        self.home.mkdir(mode=0o700)
        self.log, self.rules = self.home / "agent.log", self.home / "rules.json"
        files = ["--log", self.log, "--rules", self.rules, "--state", self.home / "agent"]
        argv = [sys.executable, "-P", "-m", "acpq.testing.agent", *map(str, files)]
        settings = {"agents": {"night": {"argv": argv}}, "notify": [target.setting]}
        (self.home / "config.json").write_text(json.dumps(settings))
        self.set_agent(refusal)
        cluster.worker("--name", name, "--slots", SLOTS, wait=False, ACPQ_HOME=str(self.home))

    def set_agent(self, refusal=None):
        rules = []
        for task, price in PRICES.items():
            steps = [{"cost": price}, f"{task} {{1}} done"]
            if refusal:
                refuse = [{"error": -32603, "message": refusal}]
                steps = [{"first": TURNS_BEFORE_TROUBLE, "key": "n", "then": steps, "else": refuse}]
            # A conversation that moves to another worker has its earlier prompts in front.
            rules.append({"match": rf"Now {task} ticket (\d+)\.(?![\s\S]*Now )", "steps": steps})
        self.rules.with_suffix(".new").write_text(json.dumps(rules))
        self.rules.with_suffix(".new").replace(self.rules)

    def turns(self, outcome):
        """Those that ended with a `result`, or with an `error`."""
        return [turn for turn in read_log(self.log, "turn_end") if outcome in turn]

    def spent(self):
        """What the agent itself has said that its sessions cost."""
        totals = {}
        for record in read_log(self.log, "frame"):
            params = record["frame"].get("params", {})
            if cost := params.get("update", {}).get("cost"):
                totals[params["sessionId"]] = cost["amount"]
        return sum(totals.values())


def zone_at_noon():
    """A time zone whose day does not end during the test."""
    return f"Etc/GMT{datetime.now(UTC).hour - 12:+d}"


async def test_by_morning_all_is_done_or_waits_for_a_stated_reason(cluster, tmp_path):
    user = cluster.user
    phone = CommandTarget(tmp_path / "phone", on=["failed", "waiting", "budget", "completed"])
    first_coordinator = cluster.coordinator(wait=False, ACPQ_CRASH_AT="coordinator.journalled:25")
    ash, birch = Machine(cluster, "ash", phone, AT_LIMIT), Machine(cluster, "birch", phone, EXPIRED)

    def check_turns_and_cost():
        replies = Counter(turn["reply"] for each in (ash, birch) for turn in each.turns("result"))
        assert max(replies.values()) == 1, "a finished turn was repeated"
        spent = ash.spent() + birch.spent()
        assert user("cost", "--json").json["total"]["cost"] == pytest.approx(spent, abs=1e-6)
        return set(replies), spent

    async with user.client() as client:

        async def holds():
            """The reasons for which steps wait, once no step works."""
            summary = await run.summary()
            assert not summary.is_final, summary
            return {hold.reason for hold in summary.holds} if summary.status == "waiting" else set()

        async def has_both_workers():
            return len(await client.workers()) == 2

        # The evening. The first coordinator dies between a decision and its effects.
        await client.budget.set(daily=CEILING, tz=zone_at_noon())
        await eventually(has_both_workers)
        run = await client.submit(user.write("flow.py", FLOW), agent="night", pool="default")
        await eventually(lambda: first_coordinator.poll() is not None, "the coordinator's crash")
        second_coordinator = cluster.coordinator(wait=False)

        # One login reaches its limit, and the other expires. A coordinator dies during the wait.
        async def is_at_limit():
            return ash.turns("error") and birch.turns("error") and "limit" in await holds()

        await eventually(is_at_limit)
        await eventually(lambda: any(m["event"] == "budget" for m in phone.messages()))
        ash.set_agent()
        second_coordinator.kill()
        cluster.coordinator(wait=False)

        # The limit resets, and work goes on until the ceiling is spent.
        async def is_morning():
            return "budget" in (reasons := await holds()) and "limit" not in reasons

        await eventually(is_morning)
        await eventually(lambda: any("is spent" in m["summary"] for m in phone.messages()))

        refusals = [turn["time"] for turn in ash.turns("error")]
        resumed = ash.turns("result")[TURNS_BEFORE_TROUBLE]["time"]
        assert resumed >= refusals[0] + RESET_SECONDS
        # Only the turns under way met the limit, and then one at each reset.
        assert len(refusals) < SLOTS + (resumed - refusals[0]) / RESET_SECONDS
        assert len(birch.turns("result")) == TURNS_BEFORE_TROUBLE

        done, spent = check_turns_and_cost()
        assert CEILING <= round(spent, 6) < CEILING + 2 * SLOTS * max(PRICES.values())
        morning = user("runs", "show", run.run_id, "--json", code=None).json
        finished = sum(reply.startswith("build") for reply in done)
        assert 0 < finished < BRANCHES
        assert finished + sum(hold["steps"] for hold in morning["holds"]) == BRANCHES
        assert f"the daily ceiling of ${CEILING} is spent" in " ".join(morning["waiting"])
        assert not [s for s in morning["steps"] if s["outcome"] in ("failed", "lost", "timed_out")]

        (approval,) = await client.approvals.list()
        (login,) = [message for message in phone.messages() if message["event"] == "waiting"]
        near, ceiling = [message for message in phone.messages() if message["event"] == "budget"]
        assert "birch" in login["summary"]
        assert "log in" in login["summary"]
        assert login["command"] == f"acpq approvals allow {approval.id}"
        assert "80%" in near["summary"]
        assert "is spent" in ceiling["summary"]

        # The person does what the messages say, and the rest gets done.
        birch.set_agent()
        user(*shlex.split(login["command"])[1:])
        user(*shlex.split(ceiling["command"].replace("USD", "100"))[1:])
        result = await run.result()
        assert result.outputs["report"] == sorted(f"build {n} done" for n in range(BRANCHES))
        done, spent = check_turns_and_cost()
        assert len(done) == len(PRICES) * BRANCHES
        assert spent == pytest.approx(BRANCHES * sum(PRICES.values()))
        assert result.usage.cost == pytest.approx(spent)
        await eventually(lambda: phone.messages(run.run_id))
    events = sorted(message["event"] for message in phone.messages())
    assert events == ["budget", "budget", "completed", "waiting"]
