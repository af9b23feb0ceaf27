"""Export and import."""

import copy
import json
from io import BytesIO

import pytest

from acpq.client.sessions.archives import open_archive, read_archive
from acpq.errors import NewerFormatError, UsageError
from acpq.util.limits import MIB
from tests.acpq.client.sessions.helpers import reply
from tests.rig.memory import allocating_less_than
from tests.rig.user import User, script

pytestmark = pytest.mark.anyio

WHEN = "2026-01-02T03:04:05Z"
ARCHIVE = {
    "format_version": 1,
    "exported_at": WHEN,
    "session": {
        "record_id": "elsewhere",
        "agent": "claude",
        "cwd_relative": "/no/such/directory",
        "created_at": WHEN,
        "updated_at": WHEN,
    },
    "turns": [],
}


def changed(**fields):
    archive = copy.deepcopy(ARCHIVE)
    archive["session"] |= fields
    return archive


async def test_a_dash_is_the_standard_stream(user, client, tmp_path):
    options = user.options()
    session = await client.sessions.new("piped", **options)
    await reply(session, "héron\u202e", options)
    history = await session.history()
    archive = user("--agent", options["agent"], "sessions", "export", "piped", "-o", "-").stdout
    assert list(user.cwd.iterdir()) == []
    await session.close()
    await client.sessions.prune(agent=options["agent"], cwd=user.cwd)
    user("--agent", options["agent"], "sessions", "import", "-", "--cwd", ".", stdin=archive)
    imported = await client.sessions.get("piped", agent=options["agent"], cwd=user.cwd)
    assert await imported.history() == history


async def test_a_session_goes_on_where_the_agent_never_saw_it(user, client, tmp_path):
    options = user.options()
    session = await client.sessions.new("café", **options, model="large")
    await reply(session, f"the word is heron {script('x' * 9000, {'cost': 0.5})}", options)
    export = ("--agent", options["agent"], "sessions", "export", "café", "--output", "my café.json")
    file = user.write("my café.json", "precious")
    roundabout = (*export[:-1], "missing/../my café.json")
    assert "--force" in user(*roundabout, code=2).error
    assert file.read_text() == "precious"
    user(*export, "--force")
    history = await session.history()
    with pytest.raises(UsageError, match=f"here already, as {session.id}"):
        await client.sessions.import_(
            await session.export(), "twin", agent=options["agent"], cwd=user.cwd
        )
    await session.close()
    await client.sessions.prune(agent=options["agent"], cwd=user.cwd)

    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    far = User(user.env, tmp_path / "far")
    far("--agent", far.agent(), "sessions", "import", file, "--cwd", ".")
    imported = await client.sessions.get("café", agent=far.agent(), cwd=far.cwd)
    assert await imported.history() == history
    assert (await imported.summary()).usage.cost == 0.5
    question = script({"recall": "heron"}, " ", {"show": "model"})
    turn = far("--agent", far.agent(), "-s", "café", "--format", "quiet", question)
    assert turn.stdout == "remembered large\n"
    assert "rebuilt it from acpq's transcript" in turn.stderr


async def test_an_archive_cannot_choose_a_command_or_take_an_open_session_s_place(user, client):
    sessions, here = client.sessions, {"cwd": user.cwd}
    with pytest.raises(UsageError, match="name one with -a or --agent"):
        await sessions.import_(changed(agent="touch ran"), **here)
    with pytest.raises(UsageError, match="of claude, not codex"):
        await sessions.import_(ARCHIVE, agent="codex", **here)
    with pytest.raises(UsageError, match="give --cwd"):
        await sessions.import_(ARCHIVE)
    first = await sessions.import_(ARCHIVE, **here)
    with pytest.raises(UsageError, match=f"{first.id} is open there"):
        await sessions.import_(ARCHIVE, **here)
    assert (await sessions.get(agent="claude", **here)).id == first.id


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ([], "no session archive"),
        ({"agents": {}}, "no session archive"),
        ({"format_version": 1, "session": {}}, "has no turns"),
        (changed(created_at="yesterday"), r"\$\.session\.created_at"),
        (changed(name="\ud800"), "a.json"),
        (ARCHIVE | {"turns": [{}]}, r"\$\.turns\[0\]"),
    ],
)
async def test_a_broken_archive_is_named_with_the_place(content, said):
    for given in (content, BytesIO(json.dumps(content).encode())):
        with pytest.raises(UsageError, match=said) as raised:
            async with open_archive(given, "a.json"):
                pass
        assert "a.json" in str(raised.value)


async def test_a_long_session_moves_through_files_a_turn_at_a_time(user, client):
    turn = {"runId": "", "startedAt": WHEN, "endedAt": WHEN, "prompt": [], "outcome": "ok"}
    replies = [f"{number:4}" * (MIB // 16) for number in range(96)]
    turns = [turn | {"reply": reply, "tools": [], "usage": {}} for reply in replies]
    given = user.write("in.json", json.dumps(changed(record_id="long") | {"turns": turns}))
    exported = user.cwd / "out.json"
    bound = allocating_less_than(given.stat().st_size // 2)
    with given.open("rb") as source, exported.open("wb") as target, bound:
        session = await client.sessions.import_(source, cwd=user.cwd)
        await session.export_to(target)
    written = json.loads(exported.read_text())
    assert [each["reply"] for each in written["turns"]] == replies
    assert written | {"exported_at": WHEN} == await session.export() | {"exported_at": WHEN}
    assert exported.read_text() == json.dumps(written, indent=2) + "\n"


def test_a_newer_archive_is_refused():
    with pytest.raises(NewerFormatError, match="upgrade"):
        read_archive(ARCHIVE | {"format_version": 2}, "a.json")


def test_a_cut_off_file_is_named_with_the_line(user):
    user.write("cut off.json", json.dumps(ARCHIVE, indent=2)[:90])
    error = user("sessions", "import", "cut off.json", code=2).error
    assert "cut off.json is not valid JSON" in error
    assert "line 5" in error
