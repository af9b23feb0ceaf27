"""Owners in lists, and what the cleaning commands leave to other people."""

from types import SimpleNamespace

import pytest

from acpq.client.connection import user_at_host
from acpq.client.owners import current_owner, owner_filter
from acpq.errors import UsageError
from tests.acpq.flows.author import write_flow

ANN, BOB = {"ACPQ_OWNER": "Ann Müller"}, {"ACPQ_OWNER": "bob@desk"}


def test_the_owner_is_a_label_of_one_line(monkeypatch):
    monkeypatch.setenv("ACPQ_OWNER", "")
    assert current_owner() == user_at_host()
    for bad in ("a\nb", "\x1b[2J", "x" * 101, "\udcff"):
        monkeypatch.setenv("ACPQ_OWNER", bad)
        with pytest.raises(UsageError, match="ACPQ_OWNER cannot be"):
            current_owner()


def test_what_has_no_owner_is_yours_on_a_local_cluster_only(monkeypatch):
    monkeypatch.setenv("ACPQ_OWNER", "ann")
    local, shared = SimpleNamespace(local_secret="s"), SimpleNamespace(local_secret=None)
    assert owner_filter(local, mine=True).matches(None)
    assert not owner_filter(local, owner="bob").matches(None)
    assert not owner_filter(shared, mine=True).matches(None)
    assert owner_filter(shared).matches(None)
    with pytest.raises(UsageError, match="exclude each other"):
        owner_filter(local, mine=True, owner="bob")


@pytest.mark.anyio
async def test_runs_and_sessions_are_listed_and_cleaned_by_owner(user, monkeypatch):
    runs, options = {}, user.options()
    scope = {"agent": options["agent"], "cwd": user.cwd}
    async with user.client() as client:
        for owner in (BOB["ACPQ_OWNER"], ANN["ACPQ_OWNER"]):
            monkeypatch.setenv("ACPQ_OWNER", owner)
            runs[owner] = (await (await client.exec("hi", **options)).wait()).run_id
            await (await client.sessions.new(owner, **options)).close()
        bobs, anns = runs.values()
        assert [run.run_id for run in await client.runs(mine=True, cwd=user.cwd)] == [anns]
        table = user("runs", "list", "--owner", "bob@desk", "--cwd", ".").stdout.splitlines()
        assert [line.split()[-2] for line in table] == ["OWNER", "bob@desk"]

        done = await client.clean()
        assert (anns in done.cleaned, bobs in done.cleaned) == (True, False)
        assert done.left_to_others > 0
        assert "belongs to bob@desk" in user("runs", "clean", bobs, env=ANN, code=1).stderr
        user("runs", "clean", "--everyone", bobs, env=ANN)
        assert await client.runs(cwd=user.cwd) == []

        sessions = ("--agent", scope["agent"], "--json", "sessions")
        assert [s["owner"] for s in user(*sessions, "list", "--mine", env=BOB).json] == ["bob@desk"]
        assert user(*sessions, "prune", "--all", env=ANN).json["count"] == 1
        assert [session.owner for session in await client.sessions.list(**scope)] == ["bob@desk"]
        assert user(*sessions, "prune", "--everyone", env=ANN).json["count"] == 1


@pytest.mark.anyio
async def test_a_run_that_flow_code_starts_has_the_flows_owner(user, monkeypatch):
    monkeypatch.setenv("ACPQ_OWNER", "the night shift")  # It is not in the run's environment.
    flow = write_flow(user, "@flow.compute\ndef who(ctx): return os.environ['ACPQ_OWNER']")
    async with user.client() as client:
        run = await (await client.submit(flow, **user.options())).result()
    assert run.outputs["who"] == run.owner == "the night shift"


@pytest.mark.anyio
async def test_prune_takes_only_your_loops_from_that_file(user, monkeypatch):
    def apply(file, *names, env=ANN, flags=()):
        table = '[loops.owned-{}]\ncron = "@yearly"\nprompt = "hi"\nagent-name = "demo"\n'
        user.write(file, "[loops]\n" + "".join(map(table.format, names)))
        changes = user("loops", "apply", file, "--json", *flags, env=env).json
        return {change["name"].removeprefix("owned-"): change["action"] for change in changes}

    apply("one.toml", "bobs", env=BOB)
    apply("one.toml", "dropped", "moved", "ended")
    async with user.client() as client:
        ended = await client.loops.get("owned-ended")
        await ended.cancel()
        await ended.result()
        by_hand = {"cron": "@yearly", "detach": True, "name": "owned-by-hand"}
        monkeypatch.setenv("ACPQ_OWNER", ANN["ACPQ_OWNER"])
        await client.loop("hi", **by_hand, **user.options())

        assert set(apply("two.toml", "moved", "ended", "bobs").values()) == {"unchanged"}
        assert (await ended.show()).status == "ended"
        listed = user("loops", "list", "--owner", "bob@desk", "--json").json
        assert [loop["name"] for loop in listed] == ["owned-bobs"]
        assert apply("one.toml", flags=["--prune"]) == {"dropped": "remove"}
        assert apply("one.toml", flags=["--prune", "--everyone"]) == {"bobs": "remove"}
        left = await client.loops.list(mine=True)
        assert [loop.name for loop in left] == ["owned-by-hand", "owned-ended", "owned-moved"]
        for loop in left:
            await (await client.loops.get(loop.name)).remove()
