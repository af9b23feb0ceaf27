"""Which runs the dashboard reads."""

import pytest

from acpq.client.client import reader_of
from acpq_cli.dashboard import run_index
from tests.rig.user import script

pytestmark = pytest.mark.anyio


async def test_old_runs_are_counted_unread_unless_unfinished_or_failed(user, client, monkeypatch):
    monkeypatch.setattr(run_index, "LISTED", 2)
    stranded = await client.exec("never taken", agent=user.agent(), pool="nobody-here")
    ended = []
    for prompt in (script({"error": -32603}), "the needle", "b", "c", "d"):
        ended.append(await (await client.exec(prompt, **user.options())).wait())
    failed, needle = ended[:2]
    runs, reader = run_index.RunIndex(), reader_of(client)
    await runs.poll(reader)
    while not runs.is_counted or ended[-1].run_id not in runs._endings:
        await runs.poll(reader)

    digest = runs.digest()
    assert digest["total"] == len(await client.runs(limit=None))
    assert runs.completed.total() >= 4
    assert digest["failed"][0].run_id == failed.run_id
    assert runs.name_of(stranded.run_id) == "never taken"
    assert runs.name_of(needle.run_id) is None
    assert not runs.search(needle.run_id, [], 5)["isComplete"]
    await runs.read_rest(reader)
    found = runs.search(needle.run_id, [], 5)
    assert ([run.name for run in found["runs"]], found["isComplete"]) == (["the needle"], True)
    await stranded.cancel()
