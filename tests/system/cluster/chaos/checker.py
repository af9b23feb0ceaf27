"""Judges the promises by the clients' and the agents' own logs. It never asks the cluster."""

import re
from collections import Counter, defaultdict
from itertools import pairwise

from tests.system.cluster.chaos.workload import CHUNKS

REPLY = "".join(f"{n} " for n in range(CHUNKS))


class History:
    def __init__(self, told, agents):
        self.accepted = [record for record in told if record["event"] == "accepted"]
        self.ticks = [record for record in told if record["event"] == "tick"]
        self.errors = [record for record in told if record["event"] == "error"]
        self.events, self.finals = defaultdict(list), {}
        for record in told:
            if record["event"] == "event":
                self.events[record["run"], record["reader"]].append(record | {"reader": None})
            elif record["event"] == "final":
                self.finals[record["run"], record["reader"]] = record["status"], record["outputs"]
        self.executions = _executions(agents)

    def steps(self, run):
        """Each step's tag in the agents' log, and its events."""
        events = self.events[run["run"], "replay"]
        if run["kind"] != "flow":
            return {run["tag"]: events}
        nodes = ("first", "second")
        return {f"{run['run']}.{n}": [e for e in events if e["node"] == n] for n in nodes}

    def violations(self):
        found = [f"{error['run']}: a client was told {error['message']}" for error in self.errors]
        for check in (_one_final_state, _never_again, _each_event_once):
            found += [f"{run['run']}: {what}" for run in self.accepted for what in check(self, run)]
        return [*found, *_one_run_a_tick(self), *_turns_in_order(self)]

    def figures(self):
        statuses = Counter(self.finals.get((r["run"], "live"), ("open",))[0] for r in self.accepted)
        return {
            "runs": len(self.accepted),
            "of them ticks": len(self.ticks),
            **statuses,
            "agent turns": sum(map(len, self.executions.values())),
            "of them repeats": sum(len(turns[1:]) for turns in self.executions.values()),
            "events": sum(len(self.events[run["run"], "live"]) for run in self.accepted),
        }


def _executions(agents):
    """For each tag, its turns: when each began, and when it was last seen at work."""
    by_tag, going = defaultdict(list), {}
    for record in agents:
        session = record.get("session") or record.get("frame", {}).get("params", {}).get(
            "sessionId"
        )
        key = record["pid"], session
        if record["event"] == "turn_start":
            # A conversation that was rebuilt quotes its earlier turns first.
            tag = re.findall(r"TAG<(.*?)>", record["prompt"])[-1]
            going[key] = {"began": record["time"], "seen": record["time"], "reply": None}
            by_tag[tag].append(going[key])
        elif key in going and record.get("direction") != "in":
            going[key]["seen"] = record["time"]
            if record["event"] == "turn_end":
                going.pop(key)["reply"] = record["reply"]
    return by_tag


def _one_final_state(history, run):
    live, later = (history.finals.get((run["run"], reader)) for reader in ("live", "replay"))
    events = history.events[run["run"], "live"]
    endings = [event for event in events if event["type"] == "run_finished"]
    if live is None or endings != events[-1:] or not endings:
        yield "promise 1: it did not end exactly once"
    elif live != later or live[0] != endings[0]["data"]["status"]:
        yield f"promise 1: its end was told as {live}, {later} and {endings[0]['data']}"
    elif live[0] != "completed":
        if run["kind"] != "once" or endings[0]["data"].get("code") != "lost":
            yield f"promise 1: it ended as {endings[0]['data']}"
    elif {output.strip() for output in live[1].values()} != {REPLY.strip()}:
        yield f"promise 1: it completed with {live[1]}"
    else:
        for tag in history.steps(run):
            if all(turn["reply"] != REPLY for turn in history.executions[tag]):
                yield f"promise 1: it completed, but no agent finished {tag}"


def _never_again(history, run):
    for tag, events in history.steps(run).items():
        turns = history.executions[tag]
        # A job that moved, from a worker that is gone, had not been begun.
        ends = [
            e for e in events if e["type"] == "step_finished" and e["data"]["outcome"] != "moved"
        ]
        recorded = [event["time"] for event in ends if event["data"]["outcome"] != "lost"]
        if len(turns) > (1 if run["kind"] == "once" else len(ends)):
            yield f"promise 2: {tag} ran {len(turns)} times, with {len(ends)} attempts shown"
        if len(recorded) > 1 or any(turn["began"] > t for turn in turns for t in recorded):
            yield f"promise 2: {tag} ran again after its result was recorded"
        if any(earlier["seen"] > later["began"] for earlier, later in pairwise(turns)):
            yield f"promise 2: two attempts of {tag} worked at once"


def _one_run_a_tick(history):
    for field in ("due", "run"):
        for value, count in Counter(tick[field] for tick in history.ticks).items():
            if count > 1:
                yield f"promise 3: {count} ticks have the {field} {value}"
    known = {tag for run in history.accepted for tag in history.steps(run)}
    for tag, turns in history.executions.items():
        if turns and tag not in known:
            yield f"promise 3: {tag} ran, and neither a tick nor a client was told of it"


def _turns_in_order(history):
    sessions = defaultdict(list)
    for run in history.accepted:
        if run["kind"] == "turn":
            sessions[run["session"]] += [(run, turn) for turn in history.executions[run["tag"]]]
    for turns in sessions.values():
        for (before, earlier), (after, later) in pairwise(turns):
            if earlier["seen"] > later["began"]:
                yield f"promise 4: {after['run']} began before {before['run']} was over"


def _each_event_once(history, run):
    live, replay = (history.events[run["run"], reader] for reader in ("live", "replay"))
    if [event["cursor"] for event in live] != list(range(1, len(live) + 1)) or live != replay:
        yield f"promise 5: {len(live)} events were followed, and they differ from the replay"
    said = defaultdict(str)
    for event in live:
        step, update = (event["node"], event["attempt"]), event["data"].get("update", {})
        if event["type"] == "update" and update["sessionUpdate"] == "agent_message_chunk":
            said[step] += update["content"]["text"]
        elif event["type"] == "step_finished":
            is_whole = event["data"]["outcome"] == "ok"
            if said[step] != (REPLY if is_whole else REPLY[: len(said[step])]):
                yield f"promise 5: the agent said {REPLY!r}, and a reader saw {said[step]!r}"
