"""Steps a second in one TypeScript flow, as acpx and acpq each run it."""

from functools import partial

from benchmarks.against_acpx.flow_steps import THEIR_COMPUTE_FLOW, run_in_acpx
from benchmarks.flows import step_rate
from benchmarks.harness import ACPX, SYNCED, UNSYNCED, both_users, compared, take_turns
from tests.rig import tools

# Each step changes a variable of the module, which acpq stores, and reads the last step's record.
STATEFUL_FLOW = THEIR_COMPUTE_FLOW.replace(
    "function counted({ input, outputs }) {",
    """let laps = 0;

function counted({ input, outputs, state }) {
  if (laps++ !== (state.steps.at(-1)?.output.n ?? 0)) throw new Error("a lap is missing");""",
)


def measure(quick=False):
    steps, rounds = (20, 1) if quick else (1000, 3)
    flows = {"TypeScript compute steps": THEIR_COMPUTE_FLOW, "With module state": STATEFUL_FLOW}
    figures = []
    with both_users() as users:
        for what, flow in flows.items():
            runs = {side: run_in_acpq(user, flow) for side, user in users.items()}
            runs[ACPX] = run_in_acpx(users[UNSYNCED], flow)
            rates = {side: partial(step_rate, run, steps) for side, run in runs.items()}
            figures += compared(
                f"{what}, {steps:,} in a row", take_turns(rounds, rates), "/s", (">=", 5), SYNCED
            )
    return figures


def run_in_acpq(user, flow):
    command = ["submit", user.write("count.flow.ts", flow), "-a", "demo", "--input-json"]
    env = {"ACPQ_ESBUILD": str(tools.esbuild())}
    return lambda given: user(*command, given, env=env).json["end"]
