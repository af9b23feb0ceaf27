"""A TypeScript flow's commands show their output as a Python flow's do."""

import json

import pytest

from tests.acpq.flows.javascript.test_runs import start
from tests.acpq.flows.test_live_output import SCRIPT, SECRET, check_shown_live

pytestmark = pytest.mark.anyio


async def test_output_is_shown_live_bounded_and_without_secrets(author):
    loud = {"command": "sh", "args": ["-c", SCRIPT], "env": {"API_TOKEN": SECRET}}
    body = f"""
        import {{ action, shell }} from "acpx/flows";
        export default chain({{
          hushed: action({{ run: (c) => c.runShell({{ command: "echo", args: ["hushed"] }}) }}),
          build: shell({{ exec: () => ({json.dumps(loud)}) }}),
        }});
    """
    await check_shown_live(author, await start(author, body))
