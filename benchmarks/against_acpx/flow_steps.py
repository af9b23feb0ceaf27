"""Steps a second in a flow that goes round one node: a function, or a turn of an instant agent."""

import json
from functools import partial

from benchmarks.flows import AGENT_FLOW, COMPUTE_FLOW, step_rate, submit
from benchmarks.harness import (
    ACPX,
    UNSYNCED,
    acpx,
    both_users,
    compared,
    instant_agent,
    median_figure,
    take_turns,
)

THEIR_FLOW = """
import { acp, compute, defineFlow } from "acpx/flows";

function counted({ input, outputs }) {
  const last = outputs.step ?? { n: 0, began: Date.now() / 1000 };
  return { n: last.n + 1, began: last.began, more: last.n + 1 < input.steps };
}

function checked(reply, context) {
  if (reply !== "hello") throw new Error(reply);
  return counted(context);
}

export default defineFlow({
  name: "count",
  startAt: "step",
  nodes: { step: STEP, end: compute({ run: ({ outputs }) => outputs.step }) },
  edges: [{ from: "step", switch: { on: "$.more", cases: { true: "step", false: "end" } } }],
});
"""
THEIR_COMPUTE_FLOW = THEIR_FLOW.replace("STEP", "compute({ run: counted })")
THEIR_AGENT_FLOW = THEIR_FLOW.replace("STEP", 'acp({ prompt: () => "hello", parse: checked })')


def measure(quick=False):
    # A turn takes acpx seconds, and its rate falls as a flow grows, so it is given fewer.
    computes, turns, their_turns, rounds = (20, 2, 1, 1) if quick else (1000, 100, 5, 3)
    with both_users() as users:
        computing = _rates(users, (COMPUTE_FLOW, computes), (THEIR_COMPUTE_FLOW, computes), rounds)
        prompting = _rates(users, (AGENT_FLOW, turns), (THEIR_AGENT_FLOW, their_turns), rounds)
        undrained = take_turns(
            rounds, {side: _without_drain(user, turns) for side, user in users.items()}
        )
    return [
        *compared(f"Compute steps, {computes:,} in a row", computing, "/s", (">=", 6)),
        *compared(
            f"Agent steps, {turns} in a row (acpx: {their_turns})", prompting, "/s", (">=", 15)
        ),
        *(
            median_figure("Agent steps, with `drain` set to 0", rates, "/s", side=side)
            for side, rates in undrained.items()
        ),
    ]


def _rates(users, ours, theirs, rounds):
    """`ours` and `theirs` are each a flow and its number of steps."""
    agent = ("--agent", instant_agent(users[UNSYNCED]))
    rates = {
        side: partial(step_rate, submit(user, ours[0], *agent), ours[1])
        for side, user in users.items()
    }
    rates[ACPX] = partial(step_rate, run_in_acpx(users[UNSYNCED], theirs[0], *agent), theirs[1])
    return take_turns(rounds, rates)


def _without_drain(user, turns):
    """What a turn costs beside the wait for late chunks, which is 100 ms by default."""
    agents = {"hasty": {"command": instant_agent(user), "drain": 0}}
    (user.home / "config.json").write_text(json.dumps({"agents": agents}))
    return partial(step_rate, submit(user, AGENT_FLOW, "-a", "hasty"), turns)


def run_in_acpx(user, flow, *flags):
    path = user.write("count.flow.ts", flow)

    def run(given):
        said = acpx(user, *flags, "--format", "json", "flow", "run", path, "--input-json", given)
        return json.loads(said)["outputs"]["end"]

    return run
