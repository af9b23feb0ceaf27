"""The pages on flows: each snippet runs, and the client's page leaves nothing out."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from acpq import Client, RunHandle, Session
from acpq.client.approvals import Approvals
from acpq.client.loops.handle import LoopHandle
from acpq.client.loops.registry import Loops
from acpq.client.presets.registry import Presets
from acpq.client.sessions.registry import Sessions
from tests.worker.worktrees.repos import make_repository

ROOT = Path(__file__).parents[3]
CLIENT_PAGE = (ROOT / "docs/reference/generated/api.md").read_text()


def play(user, page):
    """Save the page's Python under the names in its first lines, and run its commands."""
    blocks = re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", (ROOT / "docs" / page).read_text())
    assert {language for language, _ in blocks} - {"python"} == {"sh"}
    files = [
        user.write(re.match(r"# (\w+\.py)\n", text)[1], text)
        for language, text in blocks
        if language == "python"
    ]
    done = subprocess.run(
        ["sh", "-ec", "".join(text for language, text in blocks if language == "sh")],
        cwd=user.cwd,
        env=user.env | {"PATH": f"{Path(sys.executable).parent}:{user.env['PATH']}"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return files


@pytest.mark.parametrize(
    "page", ["reference/runs.md", "guides/writing-flows.md", "reference/client.md"]
)
def test_the_snippets_run(user, page):
    play(user, page)


def test_the_snippets_on_worktrees_run(sole_user):
    user = sole_user
    make_repository(user.cwd)
    fix = [{"match": "fix", "steps": [{"append": "b.txt", "content": "fixed"}, "done"]}]
    argv = shlex.split(user.agent("--rules", user.write("../rules.json", json.dumps(fix))))
    agents = {name: {"argv": argv} for name in ("codex", "claude", "opencode")}
    user.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    (user.home / "config.json").write_text(json.dumps({"agents": agents}))
    play(user, "reference/worktrees.md")
    assert (user.cwd / "b.txt").read_text() == "b\nfixed"
    assert len(user.agent_events("turn_end")) == 4


@pytest.mark.anyio
async def test_the_readme_s_flow_completes(author):
    (source,) = re.findall(r"(?ms)^```python\n(.*?)^```$", (ROOT / "README.md").read_text())
    flow = author.user.write("flow.py", source)
    run = await (await author.client.submit(flow, **author.user.options())).result()
    assert run.outputs["report"] == "Review parser.py\n\nReview server.py"


@pytest.mark.anyio
async def test_every_flow_on_the_page_on_flows_completes(author):
    for flow in play(author.user, "reference/flows.md"):
        handle = await author.client.submit(flow, **author.user.options("--demo"))
        (await handle.result()).check()


@pytest.mark.parametrize(
    "kind", [Client, RunHandle, Approvals, Sessions, Session, Loops, LoopHandle, Presets]
)
def test_the_client_s_page_has_each_public_member(kind):
    section = re.search(rf"(?ms)^## {kind.__name__}\n(.*?)(?=^#|\Z)", CLIENT_PAGE)[1]
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
    public = {name for name in vars(kind) if not name.startswith("_")}
    assert set(re.findall(r"`(?:await )?(\w+)[(`]", first_cells)) >= public
