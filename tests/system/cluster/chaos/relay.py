"""The flow that the chaos test runs. Its prompts name their run and node for the agent's log."""

import json

from acpq import Flow

flow = Flow("relay")


def _prompt(ctx, node):
    return f"TAG<{ctx.run_id}.{node}> SCRIPT<<{json.dumps(ctx.input)}>>"


@flow.acp
def first(ctx):
    return _prompt(ctx, "first")


@flow.acp
def second(ctx):
    return _prompt(ctx, "second")


flow.edge(first, second)
