"""When a run's own directory is done with, so are the processes in it."""

import pytest

from tests.acpq.flows.author import Author
from tests.rig.user import script
from tests.rig.waiting import eventually, is_alive

pytestmark = pytest.mark.anyio

LEAVES_A_SERVER = script({"spawn": True}, "done")


def servers(user):
    return [event["child"] for event in user.agent_events("spawn")]


async def test_a_server_ends_with_its_worktree_run_but_not_with_a_run_in_place(user, client, repo):
    for options in ({}, {"worktree": True}):
        assert (await (await client.exec(LEAVES_A_SERVER, **user.options() | options)).wait()).ok
    assert [is_alive(pid) for pid in servers(user)] == [True, False]


async def test_servers_last_between_steps_and_end_with_a_cancel(user, client, repo):
    body = """
        import subprocess
        @flow.acp
        def by_agent(ctx): return script({"spawn": True}, "done")
        @flow.action
        def by_code(ctx): return subprocess.Popen(["sleep", "300"], start_new_session=True).pid
        @flow.checkpoint
        def hold(ctx): return str(ctx[by_code])
        flow.edge(by_agent, by_code, hold)
    """
    author = Author(user, client)
    handle = await author.start(body, worktree=True)
    (approval,) = await author.checkpoints(handle)
    pids = [*servers(user), int(approval.summary)]
    assert [is_alive(pid) for pid in pids] == [True, True]
    await handle.cancel()
    await eventually(lambda: not any(map(is_alive, pids)), seconds=20)


async def test_a_branchs_server_ends_before_the_run_goes_on(user, client, repo):
    body = """
        @flow.compute
        def items(ctx): return [1, 2]
        @flow.acp
        def serve(ctx): return script({"spawn": True}, "done")
        @flow.checkpoint
        def hold(ctx): return "?"
        flow.fan_out(items, over="$", to=serve, join=hold, worktree=True)
    """
    author = Author(user, client)
    await author.checkpoints(handle := await author.start(body))
    assert [is_alive(pid) for pid in servers(user)] == [False, False]
    await handle.cancel()


async def test_a_sessions_scratch_directory_keeps_its_server_until_the_close(user, client):
    options = user.options() | {"cwd": None, "pool": "default"}
    session, _ = await client.sessions.ensure("leftovers", **options)
    assert (await (await session.prompt(LEAVES_A_SERVER, **options)).wait()).ok
    (server,) = servers(user)
    assert is_alive(server)
    await session.close()
    await eventually(lambda: not is_alive(server), seconds=20)
