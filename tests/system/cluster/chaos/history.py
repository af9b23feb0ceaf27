"""What the clients were told, and what the agents and the flows' code logged."""

import re
from collections import Counter, defaultdict

from tests.rig.schema import read_log

_RELAY = ("first", "second")
_AGENT_NODES = {
    **dict.fromkeys(("flow", "tick", "item", "limited"), _RELAY),
    **dict.fromkeys(("worktree", "clone"), ("first",)),
    **dict.fromkeys(("inline", "typescript"), ()),
}


def read_history(directory):
    told = read_log(directory / "clients.log") + read_log(directory / "effects.log")
    return History(told, read_log(directory / "agent.log"))


class History:
    def __init__(self, told, agents):
        self.records, self._of_run = defaultdict(list), defaultdict(list)
        self.events, self.finals = defaultdict(list), {}
        for record in told:
            if record["event"] == "event":
                self.events[record["run"], record["reader"]].append(record | {"reader": None})
            elif record["event"] == "final":
                self.finals[record["run"], record["reader"]] = record
            else:
                self.records[record["event"]].append(record)
                # A set-up command knows its run only by the worktree's branch.
                run = record.get("run") or record.get("branch", "").removeprefix("acpq/")
                self._of_run[run, record["event"]].append(record)
        self.accepted = self.records["accepted"]
        self.executions, self.refusals = _executions(agents)

    def of_run(self, run, event):
        return self._of_run[run["run"], event]

    def final(self, run, reader="live"):
        return self.finals.get((run["run"], reader), {"status": "open", "outputs": {}})

    def steps(self, run):
        """Each agent step's tag in the agents' log, and its events."""
        events = self.events[run["run"], "replay"]
        if (nodes := _AGENT_NODES.get(run["kind"])) is None:
            return {run["tag"]: events}
        return {f"{run['run']}.{n}": [e for e in events if e["node"] == n] for n in nodes}

    def kinds(self):
        return Counter(run["kind"] for run in self.accepted)

    def figures(self):
        ends = Counter((self.final(r)["status"], r["kind"] == "failing") for r in self.accepted)
        turns = sum(map(len, self.executions.values()))
        repeats = sum(len(each[1:]) for each in self.executions.values())
        calls = [(call["run"], call["visit"]) for call in self.records["call"]]
        holds = Counter(
            event["data"]["reason"]
            for run in self.accepted
            for event in self.events[run["run"], "live"]
            if event["type"] == "step_on_hold"
        )
        return [
            f"{len(self.accepted):,} runs: {ends['completed', False]:,} completed, "
            f"{ends['failed', True]:,} failed as scripted and {ends['failed', False]:,} otherwise",
            f"{turns:,} agent turns, of which {repeats:,} were repeats",
            f"{len(calls):,} compute steps, of which {len(calls) - len(set(calls)):,} were repeats",
            f"{len(self.records['pushed']):,} pushes",
            f"{len(self.records['notified']):,} notifications",
            f"{holds['limit']:,} waits at a limit and {holds['budget']:,} at a ceiling",
        ]


def _executions(agents):
    """For each tag, its turns: when each began, and when it was last seen at work.

    The turns that met a usage limit did no work, and are given apart.
    """
    by_tag, refused, going = defaultdict(list), defaultdict(list), {}
    for record in agents:
        session = record.get("session") or record.get("frame", {}).get("params", {}).get(
            "sessionId"
        )
        key = record["pid"], session
        if record["event"] == "turn_start":
            # A conversation that was rebuilt quotes its earlier turns first.
            tag = re.findall(r"TAG<(.*?)>", record["prompt"])[-1]
            times = {"began": record["time"], "seen": record["time"]}
            going[key] = {"tag": tag, "pid": record["pid"], "reply": None, **times}
            by_tag[tag].append(going[key])
        elif key in going and record.get("direction") != "in":
            going[key]["seen"] = record["time"]
            if record["event"] == "turn_end":
                turn = going.pop(key)
                turn["reply"] = record["reply"]
                if "usage limit" in str(record.get("error")):
                    by_tag[turn["tag"]].remove(turn)
                    refused[turn["tag"]].append(turn)
    return by_tag, refused
