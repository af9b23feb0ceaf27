"""A TypeScript flow's commands show their output as a Python flow's do."""

import json

import pytest

from tests.acpq.flows.javascript.test_runs import start
from tests.acpq.flows.test_live_output import SCRIPT, SECRET, check_shown_live

pytestmark = pytest.mark.anyio


async def test_output_is_shown_live_bounded_and_without_secrets(author):
    loud = {"command": "sh", "args": ["-c", SCRIPT], "env": {"API_TOKEN": SECRET}}
    body = f"""
        import {{ shell }} from "acpx/flows";
        export default chain({{
          hushed: action({{ run: (c) => c.runShell({{ command: "echo", args: ["hushed"] }}) }}),
          build: shell({{ exec: () => ({json.dumps(loud)}) }}),
        }});
    """
    await check_shown_live(author, await start(author, body))


async def test_a_shell_nodes_result_has_no_key(author):
    env = {"API_TOKEN": SECRET, "KEY_STYLE": "ordinary"}
    command = {"command": "printenv", "args": list(env), "env": env}
    body = f"""
        import {{ shell }} from "acpx/flows";
        export default chain({{ build: shell({{ exec: () => ({json.dumps(command)}) }}) }});
    """
    run = await (await start(author, body)).result()
    result = run.outputs["build"]
    assert result["stdout"] == result["combinedOutput"] == "[redacted]\nordinary\n"
