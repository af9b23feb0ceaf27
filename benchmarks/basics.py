"""A warm `exec` and a long flow of compute steps, beside acpx."""

from statistics import median

from benchmarks.harness import Figure, acpx, bench_user, in_turn, instant_agent, median_figure

OUR_FLOW = """
from acpq import Flow

flow = Flow("count")

@flow.compute
def step(ctx):
    n = ctx.outputs.get("step", {"n": 0})["n"] + 1
    return {"n": n, "more": n < ctx.input["steps"]}

@flow.compute
def end(ctx):
    return ctx.outputs["step"]["n"]

flow.switch(step, on="$.more", cases={True: step, False: end})
"""

THEIR_FLOW = """
import { compute, defineFlow } from "acpx/flows";

export default defineFlow({
  name: "count",
  startAt: "step",
  nodes: {
    step: compute({
      run: ({ input, outputs }) => {
        const n = (outputs.step?.n ?? 0) + 1;
        return { n, more: n < input.steps };
      },
    }),
    end: compute({ run: ({ outputs }) => outputs.step.n }),
  },
  edges: [{ from: "step", switch: { on: "$.more", cases: { true: "step", false: "end" } } }],
});
"""


def measure(quick=False):
    with bench_user() as user:
        figures = exec_figures(user, 2 if quick else 7)
        figures += step_figures(user, 20 if quick else 1000, 1 if quick else 3)
    with bench_user(sync=True) as user:
        rates = step_rates(user, [our_steps], 20 if quick else 1000, 1 if quick else 3)
        return [*figures, median_figure("Compute steps, acpq syncing every write", rates[0], "/s")]


def exec_figures(user, rounds):
    line = ("--agent", instant_agent(user), "--format", "quiet", "exec", "hello")

    def ours():
        assert user(*line).stdout.strip() == "hello"

    def theirs():
        assert acpx(user, *line).strip() == "hello"

    in_turn(1, ours, theirs)
    our_times, their_times = in_turn(rounds, ours, theirs)
    return [
        median_figure("Warm `exec`, whole command, acpq", our_times),
        median_figure("`exec`, whole command, acpx", their_times),
        Figure("`exec`, acpq to acpx", median(our_times) / median(their_times), "x", ("<=", 0.5)),
    ]


def step_figures(user, steps, rounds):
    ours, theirs = step_rates(user, [our_steps, their_steps], steps, rounds)
    return [
        median_figure(f"Compute steps in a flow of {steps:,}, acpq", ours, "/s"),
        median_figure(f"Compute steps in a flow of {steps:,}, acpx", theirs, "/s"),
        Figure("Compute steps, acpq to acpx", median(ours) / median(theirs), "x", (">=", 3)),
    ]


def step_rates(user, runners, steps, rounds):
    """Start-up is left out, by taking off the time of the same flow with one step."""
    user.write("count.py", OUR_FLOW)
    user.write("count.flow.ts", THEIR_FLOW)
    short = [lambda run=run: run(user, 1) for run in runners]
    long = [lambda run=run: run(user, steps + 1) for run in runners]
    in_turn(1, *short)
    pairs = zip(in_turn(3, *short), in_turn(rounds, *long), strict=True)
    return [[steps / (whole - median(base)) for whole in wholes] for base, wholes in pairs]


def our_steps(user, steps):
    ran = user("submit", "count.py", "--input-json", f'{{"steps": {steps}}}')
    assert ran.json["end"] == steps


def their_steps(user, steps):
    said = acpx(user, "flow", "run", "count.flow.ts", "--input-json", f'{{"steps": {steps}}}')
    assert f'"end": {steps}' in said
