"""Finding, replacing, listing and pruning sessions."""

from datetime import UTC, datetime, timedelta

import anyio
import pytest

from acpq.errors import AcpqError, NotFoundError, RunFailedError, UsageError
from tests.acpq.client.sessions.helpers import reply, scope_of, until
from tests.rig.user import script

pytestmark = pytest.mark.anyio

NAMES = ["a.b *>", "--help", "línea\n\t二\x1b[31m", "../up", "x" * 5000, "Docs", "docs", " docs"]


async def test_a_session_is_found_up_to_the_repository_s_root_and_no_further(user, client):
    options, agent = user.options(), user.agent()
    deep = user.write("src/deep/file", "").parent
    nested = user.write("vendor/.git", "gitdir: elsewhere").parent
    session = await client.sessions.new(**options)
    assert await client.sessions.find(agent=agent, cwd=deep) is None
    (user.cwd / ".git").mkdir()
    assert await client.sessions.find(agent=agent, cwd=nested) is None
    assert await client.sessions.find(agent="demo", cwd=deep) is None
    found, is_new = await client.sessions.ensure(**options | {"cwd": deep})
    assert (found.id, is_new) == (session.id, False)
    assert await reply(found, script({"show": "cwd"}), options | {"cwd": deep}) == str(user.cwd)

    # With the flags that a script gives to every command.
    flags = ["--approve-all", "--ttl", "9", "--format", "quiet", "--agent", agent]
    assert user(*flags, "sessions", "show", cwd=deep).stdout == f"{session.id}\n"
    user(*flags, "sessions", "close", cwd=deep)
    assert await client.sessions.find(agent=agent, cwd=deep) is None
    assert (await client.sessions.get(agent=agent, cwd=deep, or_closed=True)).id == session.id
    assert (await client.sessions.get(session.id, cwd=nested, or_closed=True)).id == session.id


async def test_a_name_may_hold_any_text(user, client):
    options = user.options()
    made = {name: (await client.sessions.new(name, **options)).id for name in NAMES}
    assert {n: (await client.sessions.get(n, **scope_of(options))).id for n in NAMES} == made
    assert len(set(made.values())) == len(NAMES)
    with pytest.raises(UsageError, match="name is empty"):
        await client.sessions.new("", **options)

    agent = ("--agent", options["agent"])
    assert user(*agent, "-s", "--help", "--format", "quiet", "a b").stdout == "a b\n"
    listed = user(*agent, "sessions").stdout
    assert [line.count("\t") for line in listed.splitlines()] == [3] * len(NAMES)
    assert listed.startswith(f"{made['--help']}\t--help\t")
    assert "\x1b" not in listed


async def test_the_old_session_is_closed_only_once_the_new_one_works(user, client):
    options = user.options()
    old = await client.sessions.new(**options)
    with pytest.raises(RunFailedError, match="no model 'huge'"):
        await client.sessions.new(**options, model="huge")
    with pytest.raises(UsageError, match="stays in its directory"):
        await client.sessions.new(**options, worktree=True)
    assert (await client.sessions.get(**scope_of(options))).id == old.id
    new = await client.sessions.new(**options)
    assert (await old.summary()).closed_at
    assert (await client.sessions.get(**scope_of(options))).id == new.id


@pytest.mark.parametrize("verb", ["new", "ensure"])
async def test_racing_callers_leave_one_open_session(user, client, verb):
    options = user.options()
    async with anyio.create_task_group() as tasks:
        for _ in range(4):
            tasks.start_soon(lambda: getattr(client.sessions, verb)(**options))
    listed = await client.sessions.list(**scope_of(options))
    found = await client.sessions.get(**scope_of(options))
    assert [each.session_id for each in listed if not each.closed_at] == [found.id]


async def test_a_conversation_is_resumed_by_either_id_but_never_open_twice(user, client):
    options = user.options()
    first = await client.sessions.new(**options)
    await reply(first, "the word is heron", options)
    theirs = (await first.summary()).acp_session_id
    with pytest.raises(UsageError, match=f"the open session {first.id}"):
        await client.sessions.new("twin", resume=theirs, **options)
    earlier = first
    for known in (theirs, first.id):
        await earlier.close()
        earlier = await client.sessions.new(resume=known, **options)
        assert await reply(earlier, script({"recall": "heron"}), options) == "remembered"
    with pytest.raises(RunFailedError, match="check the id"):
        await client.sessions.new(resume="unheard-of", **options)


async def test_settings_are_checked_remembered_and_shown_when_the_agent_is_gone(user, client):
    options = user.options("--option", "effort=low,high") | {"ttl": "100ms"}
    session = await client.sessions.new(**options)
    assert (await session.summary()).model == "small"
    await session.set(**options, mode="plan", model="large", config_options={"effort": "high"})
    with pytest.raises(RunFailedError, match="did you mean 'plan'"):
        await session.set(**options, mode="plam")

    async def is_cold():
        return (await session.summary()).pid is None

    await until(is_cold)
    status = user("--agent", options["agent"], "status", "--format", "json").json
    assert (status["status"], status["mode"], status["model"]) == ("idle", "plan", "large")
    said = await reply(session, script({"show": "mode"}, {"show": "options"}), options)
    assert said.startswith("plan")
    assert '"high"' in said
    assert '"large"' in said


async def test_listing_starts_the_agent_only_when_asked(user, client):
    options = user.options("--capabilities", "load")
    assert await client.sessions.list(**scope_of(options)) == []
    assert user("--agent", options["agent"], "sessions", "list").stdout == "No sessions\n"
    assert user.agent_events("start") == []
    with pytest.raises(AcpqError, match="cannot list"):
        await client.sessions.list_from_agent(**options)

    session = await (await client.sessions.new(**user.options())).summary()
    listed = user("--agent", user.agent(), "sessions", "--filter-cwd", ".", "--format", "json").json
    assert listed["source"] == "agent"
    assert [each["sessionId"] for each in listed["sessions"]] == [session.acp_session_id]


async def test_prune_takes_only_this_agent_s_closed_sessions_of_that_age(user, client):
    options, other = user.options(), user.options("--banner")
    scope = scope_of(options)
    closed, foreign = await client.sessions.new(**options), await client.sessions.new(**other)
    await reply(closed, "hello", options)
    await foreign.close()
    still_open = await client.sessions.new(**options)

    yesterday = datetime.now(UTC) - timedelta(days=1)
    assert await client.sessions.prune(**scope, before=yesterday) == []
    for dry_run in (True, False):
        pruned = await client.sessions.prune(**scope, dry_run=dry_run)
        assert [each.session_id for each in pruned] == [closed.id]
    assert [each.session_id for each in await client.sessions.list(**scope)] == [still_open.id]
    assert (await foreign.summary()).closed_at
    with pytest.raises(NotFoundError, match="pruned"):
        await closed.history()
