"""A cycle of compute steps, which a worker runs inline. Each logs that it was called."""

import json
import time

from acpq import Flow

flow = Flow("counting")


@flow.compute
def count(ctx):
    visit = ctx.visits(count)
    with open(ctx.input["log"], "a") as log:
        call = {"event": "call", "run": ctx.run_id, "visit": visit, "time": time.time()}
        log.write(json.dumps(call) + "\n")
    time.sleep(ctx.input["pause"])
    seen = [*(ctx[count]["seen"] if count in ctx else ()), visit]
    return {"seen": seen, "more": len(seen) < ctx.input["visits"]}


@flow.compute
def done(ctx):
    return ctx[count]["seen"]


flow.switch(count, on="$.more", cases={True: count, False: done})
