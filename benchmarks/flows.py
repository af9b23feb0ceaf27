"""Flows that go round one node as often as their input says, and return the count."""

import json
import time

# Both note the time in their first step, so that a rate can leave out all that comes before.
_COUNTING = """
import time

from acpq import Flow

flow = Flow("count")

def counted(ctx):
    last = ctx.outputs.get("step") or {"n": 0, "began": time.time()}
    return {"n": last["n"] + 1, "began": last["began"], "more": last["n"] + 1 < ctx.input["steps"]}

STEP

@flow.compute
def end(ctx):
    return ctx.outputs["step"]

flow.switch(step, on="$.more", cases={True: step, False: end})
"""
COMPUTE_FLOW = _COUNTING.replace(
    "STEP",
    """@flow.compute
def step(ctx):
    return counted(ctx)""",
)
AGENT_FLOW = _COUNTING.replace(
    "STEP",
    """def checked(reply, ctx):
    assert reply == "hello"
    return counted(ctx)

@flow.acp(parse=checked)
def step(ctx):
    return "hello"
""",
)


def step_rate(run, steps):
    """Steps a second, from the end of one more step before them until `run(input)` has ended."""
    end = run(json.dumps({"steps": steps + 1}))
    took = time.time() - end["began"]
    assert end["n"] == steps + 1, end
    return steps / took


def submit(user, flow, *flags):
    """A `run` for `step_rate`."""
    path = user.write("count.py", flow)
    return lambda given: user("submit", path, *flags, "--input-json", given).json["end"]
