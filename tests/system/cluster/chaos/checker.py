"""Judges a history by the promises, and by what the manual says of each feature."""

from collections import Counter, defaultdict
from itertools import pairwise

from tests.system.cluster.chaos.remote import PUSHED_FILES
from tests.system.cluster.chaos.workload import CHUNKS, LIMIT_SECONDS, VISITS

REPLY = "".join(f"{n} " for n in range(CHUNKS))


def violations(history):
    found = [f"{e['run']}: a client was told {e['message']}" for e in history.records["error"]]
    for check in (
        *(_one_final_state, _never_again, _each_event_once),
        *(_counted_once, _set_up_and_pushed_once, _waited_at_limit, _failure_notified),
    ):
        found += [
            f"{run['run']}: {what}" for run in history.accepted for what in check(history, run)
        ]
    for check in (_one_run_a_tick, _one_run_an_item, _turns_in_order, _ceiling_kept):
        found += check(history)
    return found


def _attempts(events):
    """The ends of attempts. A job that moved or went on hold had done no work."""
    ends = [event for event in events if event["type"] == "step_finished"]
    return [end for end in ends if end["data"]["outcome"] not in ("moved", "held")]


def _one_final_state(history, run):
    finals = (history.final(run, reader) for reader in ("live", "replay"))
    live, later = ((final["status"], final["outputs"]) for final in finals)
    status, outputs = live
    events = history.events[run["run"], "live"]
    endings = [event for event in events if event["type"] == "run_finished"]
    if status == "open" or endings != events[-1:] or not endings:
        yield "promise 1: it did not end exactly once"
        return
    ending = endings[0]["data"]
    if live != later or status != ending["status"]:
        yield f"promise 1: its end was told as {live}, {later} and {ending}"
    elif run["kind"] == "failing":
        if status != "failed" or "broken on purpose" not in ending["error"]:
            yield f"promise 1: its agent failed, and it ended as {ending}"
    elif status != "completed":
        if run["kind"] != "once" or ending.get("code") != "lost":
            yield f"promise 1: it ended as {ending}"
    elif tags := history.steps(run):
        replies = [output.strip() for node, output in outputs.items() if node != "push"]
        if replies != [REPLY.strip()] * len(tags):
            yield f"promise 1: it completed with {outputs}"
        for tag in tags:
            if all(turn["reply"] != REPLY for turn in history.executions[tag]):
                yield f"promise 1: it completed, but no agent finished {tag}"


def _never_again(history, run):
    for tag, events in history.steps(run).items():
        turns = history.executions[tag]
        if run["kind"] == "once" and len(turns) > 1:
            yield f"promise 2: {tag} ran {len(turns)} times, with one attempt allowed"
        yield from _judge_repeats(tag, [turn["began"] for turn in turns], events)
        if any(earlier["seen"] > later["began"] for earlier, later in pairwise(turns)):
            yield f"promise 2: two attempts of {tag} worked at once"


def _judge_repeats(name, starts, events):
    ends = _attempts(events)
    recorded = [end["time"] for end in ends if end["data"]["outcome"] != "lost"]
    if len(starts) > len(ends):
        yield f"promise 2: {name} ran {len(starts)} times, with {len(ends)} attempts shown"
    if len(recorded) > 1 or any(start > time for start in starts for time in recorded):
        yield f"promise 2: {name} ran again after its result was recorded"


def _counted_once(history, run):
    """Compute steps, whether inline or with their state in a TypeScript module."""
    if run["kind"] not in VISITS or history.final(run)["status"] != "completed":
        return
    visits = list(range(VISITS[run["kind"]]))
    if (seen := history.final(run)["outputs"]["done"]) != visits:
        yield f"state: its steps counted {seen}"
    by_step = defaultdict(list)
    for event in history.events[run["run"], "replay"]:
        if event["node"] == "count":
            by_step[event["step"]].append(event)
    if len(by_step) != len(visits):
        yield f"promise 5: {len(by_step)} of its {len(visits)} steps have events"
    for visit, events in enumerate(by_step.values()):
        starts = [call["time"] for call in history.of_run(run, "call") if call["visit"] == visit]
        if not starts:
            yield f"promise 1: it completed, but visit {visit} never ran"
        yield from _judge_repeats(f"visit {visit}", starts, events)


def _set_up_and_pushed_once(history, run):
    if run["kind"] not in ("worktree", "clone") or history.final(run)["status"] != "completed":
        return
    pushes, commit = history.of_run(run, "pushed"), history.final(run)["outputs"]["push"]
    if (commits := [push["commit"] for push in pushes]) != [commit]:
        yield f"push: it was told of {commit}, and the remote got {commits}"
    elif pushes[0]["files"] != PUSHED_FILES:
        yield f"set-up: the push has {pushes[0]['files']}"
    events = history.events[run["run"], "replay"]
    setbacks = sum(e["type"] == "step_finished" and e["data"]["outcome"] != "ok" for e in events)
    workers = {e["data"]["worker"] for e in events if e["type"] == "step_started"}
    if not 1 <= (setups := len(history.of_run(run, "setup"))) <= len(workers) + setbacks:
        yield f"set-up: it ran {setups} times, on {len(workers)} workers with {setbacks} setbacks"


def _waited_at_limit(history, run):
    """A limit belongs to one worker, whose warm process took the refused turn."""
    for tag in history.steps(run):
        for refusal in history.refusals[tag]:
            for turn in history.executions[tag]:
                waited = turn["began"] - refusal["began"]
                if turn["pid"] == refusal["pid"] and 0 < waited < LIMIT_SECONDS:
                    yield f"limit: {tag} went on {waited:.1f} s after a refusal"


def _failure_notified(history, run):
    """A message may come again, but only with the same id."""
    ids = {message["id"] for message in history.of_run(run, "notified")}
    if len(ids) != ((status := history.final(run)["status"]) == "failed"):
        yield f"notification: it is {status}, and {len(ids)} messages said that it failed"


def _one_run_a_tick(history):
    ticks = history.records["tick"]
    for field, among in (("due", [tick for tick in ticks if not tick["key"]]), ("run", ticks)):
        for value, count in Counter(tick[field] for tick in among).items():
            if count > 1:
                yield f"promise 3: {count} ticks have the {field} {value}"
    known = {tag for run in history.accepted for tag in history.steps(run)}
    for tag, turns in history.executions.items():
        if turns and tag not in known:
            yield f"promise 3: {tag} ran, and neither a tick nor a client was told of it"


def _one_run_an_item(history):
    offered = Counter(item["key"] for item in history.records["item"])
    started = Counter(tick["key"] for tick in history.records["tick"] if tick["key"])
    for key in (offered - started) + (started - offered):
        yield f"item: {key} got {started[key]} runs"


def _turns_in_order(history):
    sessions = defaultdict(list)
    for run in history.accepted:
        if run["kind"] == "turn":
            sessions[run["session"]] += [(run, turn) for turn in history.executions[run["tag"]]]
    for turns in sessions.values():
        for (before, earlier), (after, later) in pairwise(turns):
            if earlier["seen"] > later["began"]:
                yield f"promise 4: {after['run']} began before {before['run']} was over"


def _ceiling_kept(history):
    """Each metered turn costs a dollar. A lost attempt's dollar may be unknown."""
    metered = [run for run in history.accepted if run["kind"] == "metered"]
    paid = [end["time"] for end in map(history.final, metered) if end["status"] == "completed"]
    for run in metered:
        events = history.events[run["run"], "replay"]
        starts = [event["time"] for event in events if event["type"] == "step_started"]
        for turn in history.executions[run["tag"]]:
            # The worker read the totals between its step's start and the turn's.
            checked = max((time for time in starts if time <= turn["began"]), default=0)
            spent = sum(time < checked for time in paid)
            amounts = (
                c["dollars"] for c in history.records["ceiling"] if c["time"] < turn["began"]
            )
            if spent >= (ceiling := max(amounts)):
                yield f"ceiling: {run['run']} began a turn with ${spent} of ${ceiling} spent"
    turns = sum(len(history.executions[run["tag"]]) for run in metered)
    for total in history.records["cost"]:
        if not len(paid) <= total["dollars"] <= turns:
            yield f"cost: ${total['dollars']} for {turns} turns, of which {len(paid)} completed"


def _each_event_once(history, run):
    live, replay = (history.events[run["run"], reader] for reader in ("live", "replay"))
    if [event["cursor"] for event in live] != list(range(1, len(live) + 1)) or live != replay:
        yield f"promise 5: {len(live)} events were followed, and they differ from the replay"
    said = defaultdict(str)
    agent_nodes = {event["node"] for events in history.steps(run).values() for event in events}
    for event in live:
        step, update = (event["node"], event["attempt"]), event["data"].get("update", {})
        if event["type"] == "update" and update["sessionUpdate"] == "agent_message_chunk":
            said[step] += update["content"]["text"]
        elif event["type"] == "step_finished" and event["node"] in agent_nodes:
            is_whole = event["data"]["outcome"] == "ok"
            if said[step] != (REPLY if is_whole else REPLY[: len(said[step])]):
                yield f"promise 5: the agent said {REPLY!r}, and a reader saw {said[step]!r}"
