"""`submit` and `flow run`: running a flow."""

from pathlib import Path
from typing import Annotated

from acpq.client.client import Client
from acpq.client.runs.handle import RunHandle
from acpq.config.options import RUN_OPTIONS
from acpq_cli.flags.common import OutputFlags, RunFlags, StartFlags, text
from acpq_cli.flags.inputs import JsonInput
from acpq_cli.following.runs import follow_run
from acpq_cli.parsing.parameters import Argument, Option
from acpq_cli.render.formats import chosen_format

FlowFile = Annotated[
    Path, Argument(metavar="FLOW.py", help="The flow: Python, or acpx's TypeScript.")
]
Wait = Annotated[
    bool, Option("--wait", help="Keep waiting at a checkpoint, even with no terminal.")
]
MaxSteps = Annotated[int | None, text("Fail after this many steps. [100000]", metavar="N")]
NodePresets = Annotated[
    list[str] | None,
    text("The preset of a preset node; repeatable.", "--node-preset", metavar="NODE=PRESET"),
]
NodeSettings = Annotated[
    list[str] | None,
    text("A setting for the preset nodes; repeatable.", "--node-setting", metavar="KEY=VALUE"),
]


async def submit(
    flow: FlowFile,
    json_input: JsonInput,
    starting: StartFlags,
    flags: RunFlags,
    output: OutputFlags,
    wait: Wait = False,
    max_steps: MaxSteps = None,
    node_preset: NodePresets = None,
    node_setting: NodeSettings = None,
) -> int:
    """Run a flow.

    Example: acpq submit examples/briefs/flow.py -a demo --approve-all
    """
    chosen, flow_input = chosen_format(output, flags.cwd), json_input.read({})
    attended = not starting.no_wait
    for_nodes = flags.read({"node_preset": node_preset, "node_setting": node_setting}, RUN_OPTIONS)
    options = flags.options(
        output, attended=attended, key=starting.key, max_steps=max_steps, **for_nodes
    )

    async def start(client: Client) -> RunHandle:
        return await client.submit(flow, flow_input, name=starting.name, **options)

    return await follow_run(start, chosen, output, no_wait=starting.no_wait, keep_waiting=wait)
