"""One more turn in a finished run's conversation and worktree."""

import shutil
from pathlib import Path

import pytest

from acpq.errors import NotFoundError, UsageError
from tests.rig.user import script
from tests.worker.worktrees.repos import git, in_worktree, make_repository

pytestmark = pytest.mark.anyio

FORK = """
    import json
    from pathlib import Path
    from acpq import Flow
    flow = Flow("fork")
    @flow.compute
    def tickets(ctx):
        return ["a 1", "b"]
    @flow.acp(cwd="sub")
    def fix(ctx):
        assert ctx.item != "b" or Path(ctx.input).exists()
        steps = [{"shell": f"echo {ctx.item} > fix.txt"}, {"cost": 1}, "done"]
        return f"SCRIPT<<{json.dumps(steps)}>>"
    @flow.action
    def after(ctx):
        Path("after.txt").write_text("after")
    @flow.acp
    def report(ctx):
        return "report"
    flow.fan_out(tickets, to=fix, join=report, key="$", worktree=True, on_error="collect",
                 setup="touch built.log")
    flow.edge(fix, after)
"""


def turn(command, cost, *more):
    return script({"shell": command}, {"cost": cost}, *more, "done")


def sessions(user):
    return [event["session"] for event in user.agent_events("turn_end")]


async def test_an_exec_goes_on_again_and_again_and_is_cleaned_last(user):
    make_repository(user.cwd)
    async with user.client() as client:
        first = await in_worktree(user, client, "echo 1 > one; touch wrong", {"cost": 1}, name="A")
        words = turn("cp one two", 2)
        user("runs", "continue", first.run_id, "x", env={"ACPQ_CRASH_AT": "client.stored"}, code=-9)
        later = user("runs", "continue", first.run_id, "--name", "B", "--no-wait", words).stdout
        second = user("runs", "wait", later.strip(), "--json").json
        assert (second["continuationOf"], second["name"]) == (first.run_id, "B")
        assert (second["usage"]["cost"], second["worktrees"][0]["files"]) == (
            2,
            ["one", "two", "wrong"],
        )
        for repeat in (
            client.continue_run(first.run_id, "x"),
            client.retry(first.run_id, from_node="prompt"),
        ):
            with pytest.raises(UsageError, match=f"continued as {second['runId']}"):
                await repeat
        await (await client.run(second["runId"])).apply()

        shutil.rmtree(second["worktrees"][0]["directory"])
        words = turn("echo 3 > two; rm wrong", 4, {"error": -32603})
        third = await (await client.continue_run(second["runId"], words)).result()
        retried = await (await client.retry(third.run_id)).result()
        fourth = await client.continue_run(retried.run_id, turn("cp two four", 8))
        runs = [await first.show(), third, retried, await fourth.result()]
        assert [run.usage.cost for run in runs] == [1, 4, 4, 8]
        assert (runs[0].name, runs[3].worktrees[0].files) == ("A", ["four", "one", "two"])
        assert len(set(sessions(user))) == 1

        spared = (await client.clean(first.run_id, force=True)).spared
        assert second["runId"] in spared[first.run_id]
        await fourth.apply()
        assert (user.cwd / "two").read_text() == "3\n"
        assert not (user.cwd / "wrong").exists()
        everything = [second["runId"], *(run.run_id for run in runs)]
        assert set((await client.clean(*everything)).cleaned) == set(everything)


async def test_a_branch_goes_on_in_its_own_conversation_while_another_is_retried(user, tmp_path):
    user.write("sub/kept", "")
    make_repository(user.cwd)
    path, gate = user.write("../fork.py", FORK), tmp_path / "gate"
    async with user.client() as client:
        options = user.options() | {"permissions": "approve-all"}
        flow = await (await client.submit(path, str(gate), name="night", **options)).result()
        assert (flow.name, flow.failed_branches) == ("night", 1)
        with pytest.raises(NotFoundError, match="choose from a-1"):
            await client.continue_run(flow.run_id, "x", item="b")
        shutil.rmtree(flow.worktrees[0].directory)
        words = turn("test -e ../built.log && cp fix.txt more", 2)
        handle = await client.continue_run(flow.run_id, words, item="a 1")
        branch = await handle.result()
        (worktree,) = branch.worktrees
        assert (worktree.item, worktree.files) == ("a-1", ["after.txt", "sub/fix.txt", "sub/more"])
        assert Path(worktree.directory, "sub/more").read_text() == "a 1\n"
        assert branch.usage.cost == 2

        with pytest.raises(UsageError, match=f"continued as {branch.run_id}"):
            await client.retry(flow.run_id, from_node="fix")
        gate.touch()
        retry = await (await client.retry(flow.run_id)).result()
        assert (retry.ok, retry.failed_branches) == (True, 0)
        with pytest.raises(UsageError, match=f"already continued as {branch.run_id}"):
            await client.continue_run(retry.run_id, "x", item="a-1")
        own = await (await client.continue_run(retry.run_id, "and then?")).result()
        assert (own.ok, own.worktrees) == (True, [])
        fixed, _, continued, _, reported, asked = sessions(user)
        assert fixed == continued != reported == asked


async def test_a_second_apply_brings_what_was_changed_again_in_a_submodule(user, tmp_path):
    (library := tmp_path / "library").mkdir()
    make_repository(user.cwd)
    git(user.cwd, "-c", "protocol.file.allow=always", "submodule", "add", make_repository(library))
    git(user.cwd, "commit", "-qm", "library")
    async with user.client() as client:
        first = await in_worktree(user, client, "echo 1 > library/b.txt")
        await first.apply()
        second = await client.continue_run(first.run_id, turn("echo 2 > library/b.txt", 0))
        await second.wait()
        assert (await second.apply()).files == ["library/b.txt"]
        assert (user.cwd / "library/b.txt").read_text() == "2\n"
