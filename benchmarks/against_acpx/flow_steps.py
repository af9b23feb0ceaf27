"""Steps a second in a flow that goes round one node: a function, or a turn of an instant agent."""

import json
from functools import partial

from benchmarks.flows import AGENT_FLOW, COMPUTE_FLOW, step_rate, submit
from benchmarks.harness import (
    ACPX,
    SYNCED,
    UNSYNCED,
    acpx,
    both_users,
    compared,
    take_turns,
    undrained_agent,
    unknown_agent,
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
        their_compute = _their_rate(users[UNSYNCED], THEIR_COMPUTE_FLOW, computes)
        their_turn = _their_rate(users[UNSYNCED], THEIR_AGENT_FLOW, their_turns)
        shapes = [
            (COMPUTE_FLOW, computes, unknown_agent, their_compute),
            (AGENT_FLOW, turns, undrained_agent, their_turn),
            (AGENT_FLOW, turns, unknown_agent, their_turn),
        ]
        computing, undrained, unknown = (_rates(users, rounds, *shape) for shape in shapes)
    in_a_row = f"{turns} in a row (acpx: {their_turns})"
    return [
        *compared(f"Compute steps, {computes:,} in a row", computing, "/s", (">=", 6), SYNCED),
        *compared(f"Agent steps, `drain` at 0, {in_a_row}", undrained, "/s", (">=", 100), SYNCED),
        *compared("Agent steps, with an unknown agent", unknown, "/s", (">=", 15), SYNCED),
    ]


def _rates(users, rounds, flow, steps, agent_flags, their_rate):
    rates = {
        side: partial(step_rate, submit(user, flow, *agent_flags(user)), steps)
        for side, user in users.items()
    }
    return take_turns(rounds, rates | {ACPX: their_rate})


def _their_rate(user, flow, steps):
    # Both flows are written to one file, so each is written when its turn comes.
    return lambda: step_rate(run_in_acpx(user, flow, *unknown_agent(user)), steps)


def run_in_acpx(user, flow, *flags):
    path = user.write("count.flow.ts", flow)

    def run(given):
        said = acpx(user, *flags, "--format", "json", "flow", "run", path, "--input-json", given)
        return json.loads(said)["outputs"]["end"]

    return run
