"""`client.changes`: what waits for a decision."""

import pytest
from msgspec.structs import replace

from acpq.history import changes as finding
from acpq.wire.totals import RunEnding
from tests.rig.user import script

pytestmark = pytest.mark.anyio

FORK = """
import json
from acpq import Flow

flow = Flow("each")

@flow.compute
def plan(ctx):
    return ["good", "bad"]

@flow.acp
def edit(ctx):
    steps = [{"write": ctx.item, "content": "x"}, {"cost": 0.25}, f"Wrote {ctx.item}."]
    return f"SCRIPT<<{json.dumps(steps)}>>"

@flow.shell(check=False)
def tests(ctx):
    return ["ls", "good"]

@flow.compute
def done(ctx):
    pass

flow.fan_out(plan, over="$", to=edit, join=done, worktree=True)
flow.edge(edit, tests)
"""


async def waiting(client, repo):
    return [change for change in await client.changes() if change.cwd == str(repo)]


async def test_each_worktree_is_listed_once_until_it_is_decided(user, client, repo, monkeypatch):
    options = user.options()
    plain = await client.exec("hello", **options)
    fork = await client.submit(user.write("../flow.py", FORK), **options)
    (await plain.wait()).check()
    (await fork.wait()).check()

    read, read_head = [], finding.read_head
    monkeypatch.setattr(finding, "read_head", lambda s, run: read.append(run) or read_head(s, run))
    good, bad = await waiting(client, repo)
    assert fork.run_id in read
    assert plain.run_id not in read
    assert (good.item, good.files, good.summary) == ("0", ["good"], "Wrote good.")
    assert [(c.checks[0].passed, c.usage.cost) for c in (good, bad)] == [
        (True, 0.25),
        (False, 0.25),
    ]
    assert "good" in bad.checks[0].output

    steps = script({"write": "more", "content": ""}, {"wait_for": str(repo.parent / "go")})
    later = await client.continue_run(fork.run_id, steps, item=1)
    _, busy = await waiting(client, repo)
    assert (busy.run_id, busy.latest_run_id, busy.can_continue) == (
        fork.run_id,
        later.run_id,
        False,
    )
    user.write("../go", "")
    await later.wait()
    same, newer = await waiting(client, repo)
    assert (same, newer.id, newer.run_id) == (good, bad.id, later.run_id)
    assert (newer.files, newer.checks[0].is_current) == (["bad", "more"], False)
    assert len({bad.revision, busy.revision, newer.revision}) == 3

    # An earlier release's endings do not list the changes.
    async with user.client() as other:
        decode = (store := other._link.store).decode

        async def as_before(stored, kind):
            value = await decode(stored, kind)
            return replace(value, changes=None) if kind is RunEnding else value

        monkeypatch.setattr(store, "decode", as_before)
        assert await waiting(other, repo) == [same, newer]

    await fork.apply(0)
    await (await client.continue_run(later.run_id, script({"shell": "rm bad more"}))).wait()
    assert await waiting(client, repo) == []
    assert [(c.item, c.applied) for c in await client.changes(fork.run_id)] == [("0", True)]


async def test_a_retry_takes_the_place_of_the_run_that_failed(user, client, repo):
    steps = script({"write": "new", "content": ""}, {"exit": 1})
    first = await client.exec(steps, worktree=True, **user.options())
    await first.wait()
    retry = await client.retry(first.run_id)
    await retry.wait()
    (change,) = await waiting(client, repo)
    assert (change.run_id, change.status, change.files) == (retry.run_id, "failed", ["new"])
    await retry.discard()
    assert await waiting(client, repo) == []
