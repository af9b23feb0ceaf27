"""An agent works in a worktree, and the flow pushes that work."""

import json
import time

from acpq import Flow

flow = Flow("pushing")


@flow.acp
def first(ctx):
    return f"TAG<{ctx.run_id}.first> SCRIPT<<{json.dumps(ctx.input['steps'])}>>"


@flow.action
def push(ctx):
    pushed = ctx.push(branch=f"chaos/{ctx.run_id}")
    # A fault in this pause repeats a step that has pushed already.
    time.sleep(ctx.input["pause"])
    return pushed.commit


flow.edge(first, push)
