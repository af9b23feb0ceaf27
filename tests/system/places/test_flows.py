"""Nodes and branches with places of their own."""

import pytest

from acpq import Flow
from acpq.errors import FlowError
from tests.worker.worktrees.repos import git, make_repository

pytestmark = pytest.mark.anyio

HEADER = """
import os
from pathlib import Path
from acpq import Flow
flow = Flow("places")
"""

EACH_REPOSITORY = """
@flow.compute
def start(ctx): return ctx.input["repos"]
@flow.action
def change(ctx): Path("changed").write_text(Path("name").read_text())
@flow.compute
def read(ctx):
    assert Path(ctx.input["gate"]).exists() or ctx.item == ctx.input["repos"][0]
    return Path("changed").read_text()
@flow.compute
def gather(ctx): return [os.getcwd(), *ctx.branches]
flow.fan_out(start, to=change, join=gather, limit=1, repo=lambda ctx: ctx.item)
flow.edge(change, read)
"""

VISITS = """
inner = Flow("inner")
@inner.compute
def look(ctx): return Path("note").read_text()

@flow.action(repo=lambda ctx: ctx.input["repo"])
def write(ctx): Path("note").write_text("kept")
@flow.compute(pool="default")
def scratch(ctx): return os.listdir()
@flow.compute(pool=lambda ctx: None)
def home(ctx): return os.getcwd()
@flow.subflow(inner, repo=lambda ctx: ctx.input["repo"])
def back(ctx): return {}
flow.edge(write, scratch, home, back)
"""

MERGING = """
@flow.action
def start(ctx):
    Path("base").write_text("base")
    return [0, 1]
@flow.action
def write(ctx): Path(f"file{ctx.item}").write_text(Path("base").read_text())
@flow.action
def merge(ctx): return ctx.apply("0", "1")
flow.fan_out(start, to=write, join=merge, worktree=True)
"""


async def test_a_shipped_run_merges_its_branches_and_brings_them_home(user, client, repo):
    flow = user.write("flow.py", HEADER + MERGING)
    handle = await client.submit(flow, ship=True, **user.options())
    (await handle.wait()).check()
    assert (await handle.apply()).files == ["base", "file0", "file1"]


async def test_one_flow_works_through_repositories_and_its_retry_goes_on_there(
    user, client, tmp_path
):
    repos = [tmp_path / name for name in ("one", "two")]
    for repo in repos:
        repo.mkdir()
        (repo / "name").write_text(repo.name)
        make_repository(repo)
    given = {"repos": list(map(str, repos)), "gate": str(tmp_path / "gate")}
    flow = user.write("flow.py", HEADER + EACH_REPOSITORY)
    failed = await (await client.submit(flow, given, **user.options())).result()
    assert failed.failure.node == "read", failed.error
    (tmp_path / "gate").touch()
    handle = await client.retry(failed.run_id, env=user.env)
    run = await handle.result()
    assert run.outputs["gather"] == [str(user.cwd), "one", "two"], run.error
    assert [step.node for step in run.steps if not step.kept] == ["read", "gather"]
    await handle.apply(1, cwd=repos[1])
    assert git(repos[1], "status", "--short") == "?? changed"


async def test_nodes_with_the_same_place_share_a_directory(user, client, repo):
    flow = user.write("flow.py", HEADER + VISITS)
    run = await (await client.submit(flow, {"repo": str(repo)}, **user.options())).result()
    assert run.ok, run.error
    assert [run.outputs[n] for n in ("scratch", "home", "back")] == [
        [],
        str(repo),
        {"look": "kept"},
    ]
    assert [(each.item, each.files) for each in run.worktrees] == [("write", ["note"])]


async def test_a_computed_url_with_a_credential_fails_its_step_unrepeated(user, client):
    node = "@flow.compute(repo=lambda ctx: 'https://' + 's3' + 'cret@example.invalid/a')\n"
    flow = user.write("flow.py", f"{HEADER}{node}def work(ctx): return 1")
    run = await (await client.submit(flow, **user.options())).result()
    assert "has a credential" in run.error
    assert "s3cret" not in repr(run)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"repo": "-x"}, "no repository's URL"),
        ({"pool": 3}, "cannot be 3"),
        ({"workspace": "w", "repo": "/a"}, "keep one"),
        ({"pool": "p", "worktree": True}, "leave out worktree="),
        ({"poool": "p"}, "pool"),
    ],
)
def test_a_bad_place_is_refused_when_the_flow_is_defined(options, said):
    with pytest.raises(FlowError, match=said):
        Flow("bad").fan_out("a", to="b", join="c", **options)
