"""Loops over items on a real cluster, through the client."""

import json
from pathlib import Path

import pytest

from acpq.bus.records import items
from acpq.wire.items import item_id
from tests.coordinator.loops.facts import agent_has_started, eventually, prompts
from tests.rig.user import script
from tests.rig.waiting import wait_until
from tests.worker.worktrees.repos import make_repository

pytestmark = pytest.mark.anyio

ASKS = """
    from acpq import Flow

    flow = Flow("asks")

    @flow.checkpoint(choices=["yes"])
    def ask(ctx):
        return f"Do {ctx.input}?"
"""


async def test_a_revision_goes_on_in_the_worktree_and_a_finished_item_frees_that(user, tmp_path):
    repository = tmp_path / "repository"
    repository.mkdir()
    make_repository(repository)
    source, told = tmp_path / "items", tmp_path / "told"
    options = user.options() | {"worktree": True, "cwd": repository, "name": tmp_path.name}
    prompt = script({"shell": "echo more >> notes"}, "done")

    async def one_pass(**member):
        source.write_text(json.dumps({"id": 1, "acpq": member}))
        handle = await client.loop(prompt, once=True, each=f"cat >{told}; cat {source}", **options)
        assert (await handle.settled()).exit_code == 0
        (item,) = await handle.items()
        return handle, item

    async with user.client() as client:
        store = client._link.store
        await one_pass(revision=1)
        assert told.read_text() == ""
        handle, item = await one_pass(revision=2, links={"pull_request": "https://forge/1"})
        assert json.loads(told.read_text())["state"] == "completed"
        (change,) = await (await client.run(item.run_id)).diff()
        assert Path(change.directory, "notes").read_text() == "more\nmore\n"
        assert len({turn["session"] for turn in user.agent_events("turn_start")}) == 1

        stored = await items.read_item(store, handle.loop_id, item_id("1"))
        _, item = await one_pass(state="finished")
        wait_until(lambda: not Path(change.directory).exists())
        await items.write_item(store, handle.loop_id, stored)  # As a coordinator that had stalled.
        assert (await items.read_item(store, handle.loop_id, item_id("1"))).state == "finished"

        await client.clean(*item.run_ids)
        _, item = await one_pass(revision=3)
        assert (told.read_text(), item.runs, len(prompts(user))) == ("", 2, 2)


async def test_a_run_at_a_checkpoint_lets_the_next_item_start(user):
    flow = user.write("asks.py", ASKS)
    async with user.client() as client:
        handle = await client.loop(
            flow=flow, once=True, each="echo 1 2", each_key="$", **user.options()
        )
        waiting = await eventually(
            handle.items, lambda found: [each.state for each in found] == ["needs_you"] * 2
        )
        assert await handle.leave("enough")
        await handle.settled()
        assert [(each.state, each.runs) for each in await handle.items()] == [("waiting", 1)] * 2
        assert len(await handle.items(limit=1)) == 1
        assert (await (await client.run(waiting[1].run_id)).summary()).name == "asks: 2"


async def test_a_preset_is_given_the_item_and_its_withdrawal_stops_the_run(user):
    rules = user.write("rules.json", '[{"match": "", "steps": [{"hang": true}]}]')
    options = user.options("--rules", rules) | {"permissions": "approve-all"}
    async with user.client() as client:
        each = """echo '{"id": 1, "text": "{{objective}} paint it"}'"""
        handle = await client.loop(
            "do the ticket", preset="autocode", once=True, each=each, **options
        )
        await agent_has_started(user)
        assert "do the ticket\n\nThe item" in prompts(user)[0]
        assert "{{objective}} paint it" in prompts(user)[0]
        await handle.add_item({"id": "1", "acpq": {"state": "withdrawn"}})
        assert (await handle.settled()).last_run.outcome == "cancelled"


async def test_a_command_that_never_stops_printing_is_ended(user):
    async with user.client() as client:
        handle = await client.loop("hi", once=True, each="yes 1", **user.options())
        assert "past the limit of 16 MiB" in (await handle.settled()).error
