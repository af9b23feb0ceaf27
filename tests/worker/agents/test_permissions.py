"""An agent's requests, through a real worker."""

import pytest

from acpq.errors import NotFoundError
from tests.worker.agents.talk import first_event, json_values

pytestmark = pytest.mark.anyio

READ = {"permission": "Look", "kind": "read"}
EDIT = {"permission": "Change it", "kind": "edit"}
WAIT = {"non_interactive_permissions": "wait"}


def read(path):
    return {"request": "fs/read_text_file", "params": {"path": path}}


def write(path, content="new"):
    return {"request": "fs/write_text_file", "params": {"path": path, "content": content}}


async def decisions(talk):
    return [(event["allowed"], event["by"]) for event in await talk.events("permission")]


async def test_each_mode_decides_and_says_so(talk):
    nobody = "--approve-reads, with nobody to ask"
    for mode, expected, code in [
        ("approve-all", [(True, "--approve-all")] * 2, 0),
        ("approve-reads", [(True, "--approve-reads"), (False, nobody)], 5),
        ("deny-all", [(False, "--deny-all")] * 2, 5),
    ]:
        run = await talk.exec(READ | {"bare": True}, EDIT, permissions=mode)
        assert (await decisions(talk), run.exit_code) == (expected, code)
        assert run.text == "".join("allow_once" if yes else "reject_once" for yes, _ in expected)


async def test_an_allowed_edit_is_a_grant_and_an_allowed_read_is_not(talk):
    push = {"permission": "Push", "kind": "execute"}
    policy = {"autoApprove": ["read", "edit"]}
    assert (await talk.exec(EDIT, push, policy=policy)).exit_code == 0
    refused = await talk.exec(READ, push, policy=policy)
    assert refused.exit_code == 5
    assert "'Push'" in refused.error
    assert "--approve-all" in refused.error


async def test_a_refusal_counts_for_its_own_turn_only(talk):
    refused = await talk.turn(EDIT, " and the whole answer")
    assert (refused.exit_code, refused.text) == (5, "reject_once and the whole answer")
    assert "'Change it'" in refused.error
    assert (await talk.turn(READ)).exit_code == 0
    assert (await talk.turn(EDIT)).exit_code == 5
    assert (await talk.turn("no requests")).exit_code == 0


async def test_with_fail_the_turn_ends_and_names_the_question(talk):
    options = {"non_interactive_permissions": "fail", "policy": {"autoDeny": ["delete"]}}
    run = await talk.exec({"permission": "Drop", "kind": "delete"}, READ, EDIT, **options)
    assert (run.failure.code, run.exit_code) == ("permission_unavailable", 5)
    assert run.error.startswith("'Change it' needs permission")
    assert talk.answers()[-1]["result"] == {"outcome": {"outcome": "cancelled"}}


async def test_an_escalation_with_nobody_to_ask_is_described_in_the_reply(talk):
    push = {"permission": "Bash: git push", "kind": "execute", "input": {"command": "git push"}}
    await talk.exec(push, permissions="approve-all", policy={"escalate": ["bash"]})
    escalation = talk.answers()[0]["result"]["_meta"]["acpx"]["permissionEscalation"]
    assert all(escalation.pop(name) for name in ("sessionId", "toolCallId", "timestamp"))
    assert escalation == {
        "type": "permission_escalation",
        "toolName": "Bash",
        "toolTitle": "Bash: git push",
        "toolKind": "execute",
        "toolInput": {"command": "git push"},
        "action": "escalate",
        "matchedRule": "bash",
        "message": "Permission escalation required for Bash: git push",
    }
    assert await decisions(talk) == [(False, "policy rule 'bash', with nobody to ask")]


async def test_every_request_gets_an_answer(talk):
    run = await talk.exec(
        EDIT | {"session_id": "never-seen"},
        EDIT | {"options": ["reject_always"]},
        EDIT | {"options": ["allow_always"]},
        {"request": "fs/read_text_file", "params": {"sessionId": "never-seen", "path": "{cwd}/a"}},
        {"request": "fs/write_text_file"},
        {"request": "elicitation/create"},
        permissions="approve-all",
    )
    assert run.text.startswith("reject_oncereject_alwaysallow_always")
    assert [answer["error"]["code"] for answer in talk.answers()[3:]] == [-32002, -32602, -32601]
    assert [allowed for allowed, _ in await decisions(talk)] == [False, False, True]


@pytest.mark.parametrize(("answer", "said"), [("allow", "allow_once"), ("deny", "reject_once")])
async def test_a_question_waits_for_an_answer_from_elsewhere(talk, answer, said):
    long = {"input": {"command": "step\n" * 40 + "rm -r /important"}, "kind": "execute"}
    handle = await talk.start(EDIT | long, **WAIT)
    await first_event(handle, "permission_asked")
    [approval] = await talk.client.approvals.list(handle.run_id)
    assert approval.summary == "Change it (execute)\n" + "  step\n" * 40 + "  rm -r /important"
    assert (await handle.summary()).status == "waiting"
    await talk.client.approvals.answer(approval.id, answer)
    assert (await handle.result()).text == said
    [(allowed, by)] = await decisions(talk)
    assert (allowed, "@" in by) == (answer == "allow", True)
    with pytest.raises(NotFoundError):
        await talk.client.approvals.answer(approval, answer != "allow")
    assert await talk.client.approvals.list(handle.run_id) == []


async def test_a_question_has_its_own_deadline_and_stops_the_others(talk):
    await talk.exec("warm")
    run = await talk.exec(EDIT, approval_timeout=3.5, idle_timeout=3, step_timeout=3, **WAIT)
    assert (run.text, run.exit_code) == ("reject_once", 5)
    assert await decisions(talk) == [(False, "the deadline")]


async def test_a_cancel_withdraws_the_question(talk):
    handle = await talk.start(EDIT, **WAIT)
    await first_event(handle, "permission_asked")
    await handle.cancel()
    assert (await handle.result()).status == "cancelled"
    assert talk.answers()[0]["result"] == {"outcome": {"outcome": "cancelled"}}
    assert await decisions(talk) == [(False, "the end of the turn")]
    assert await talk.client.approvals.list(handle.run_id) == []


async def test_a_write_that_a_person_allowed_counts_as_granted(talk):
    options = {"policy": {"autoDeny": ["execute"]}, **WAIT}
    handle = await talk.start(write("{cwd}/a"), {"terminal": "true"}, **options)
    await talk.client.approvals.allow((await first_event(handle, "permission_asked"))["approval"])
    assert (await handle.result()).exit_code == 0
    assert (talk.user.cwd / "a").read_text() == "new"


async def test_a_missing_file_can_be_written(talk):
    path = "{cwd}/new/é.txt"
    run = await talk.exec(read(path), write(path), read(path), permissions="approve-all")
    missing, written, found = json_values(run.text)
    assert missing["error"]["code"] == -32002
    assert "Resource not found" in missing["error"]["message"]
    assert (written, found) == ({"result": {}}, {"result": {"content": "new"}})


async def test_files_outside_the_directory_are_refused_in_every_mode(talk, tmp_path):
    (outside := tmp_path / "outside.txt").write_text("old")
    (talk.user.cwd / "link").symlink_to(outside)
    (talk.user.cwd / "up").symlink_to(tmp_path)
    paths = ["{cwd}/link", "{cwd}/up/outside.txt", "{cwd}/../outside.txt", str(outside), "link"]
    await talk.exec(*map(read, paths), *map(write, paths), permissions="approve-all")
    assert [answer["error"]["code"] for answer in talk.answers()] == [-32603] * 10
    assert outside.read_text() == "old"
    assert await decisions(talk) == [(False, "the session's directory")] * 10


async def test_an_approval_covers_its_own_write_and_no_other(talk):
    steps = [EDIT | {"path": "a", "then": []}, write("{cwd}/a"), write("{cwd}/b")]
    await talk.exec(*steps, policy={"autoApprove": ["change"]})
    assert [path.name for path in talk.user.cwd.iterdir()] == ["a"]
    await talk.exec(*steps, policy={"autoApprove": ["change"], "autoDeny": ["write"]})
    assert [allowed for allowed, _ in await decisions(talk)] == [True, False, False]


@pytest.mark.parametrize("named", [{}, {"path": "a"}])
async def test_an_approval_covers_one_command_whatever_files_it_named(talk, named):
    asked = {"permission": "Build", "kind": "execute", "then": [], **named}
    steps = [asked, {"terminal": "touch a"}, {"terminal": "touch b"}]
    await talk.exec(*steps, policy={"autoApprove": ["build"]})
    assert [path.name for path in talk.user.cwd.iterdir()] == ["a"]


async def test_a_terminal_takes_a_command_line_under_the_same_rules(talk):
    steps = [{"terminal": "echo a && echo b"}, {"terminal": "no-such-program"}]
    steps.append({"terminal": "sleep", "args": ["300"], "kill": True})
    ran, missing, killed = json_values((await talk.exec(*steps, permissions="approve-all")).text)
    assert (ran["result"]["output"], ran["result"]["exitStatus"]["exitCode"]) == ("a\nb\n", 0)
    assert "no-such-program" in missing["error"]["message"]
    assert killed["result"]["exitStatus"]["signal"]
    assert (await talk.exec({"terminal": "echo a > made"})).exit_code == 5
    assert not (talk.user.cwd / "made").exists()


async def test_services_can_be_withheld(talk):
    steps = [{"show": "client"}, read("{cwd}/a"), {"terminal": "true"}]
    hello, *answers = json_values((await talk.exec(*steps, fs=False, terminal=False)).text)
    nothing = {"fs": {"readTextFile": False, "writeTextFile": False}, "terminal": False}
    assert hello["clientCapabilities"] == nothing
    assert [answer["error"]["code"] for answer in answers] == [-32601] * 2


async def test_only_a_credential_for_the_method_logs_in(talk):
    talk.agent_options = ("--auth", "oauth", "--auth", "api.key")
    env = talk.user.env
    assert (await talk.exec("hi", env=env | {"API_KEY": "bare"})).ok
    run = await talk.exec("hi", auth_policy="fail")
    assert run.failure.code == "auth_required"
    assert "ACPQ_AUTH_OAUTH" in run.error
    assert "authenticate" not in talk.methods()
    given = env | {"ACPX_AUTH_API_KEY": "dummy"}
    assert (await talk.exec({"env": "API_KEY"}, env=given, auth_policy="fail")).text == "dummy"
    assert [frame["params"] for frame in talk.received("authenticate")] == [{"methodId": "api.key"}]


async def test_secrets_reach_the_agent_and_never_the_broker(talk):
    secrets = {"mcp": "dummy-mcp-5f1c2e", "key": "dummy-key-9a7b3d"}
    echo = " ".join(secrets.values())
    rules = [{"match": ".", "steps": [{"stderr": echo}, {"error": -32603, "message": echo}]}]
    talk.agent_options = ("--rules", talk.user.write("rules.json", str(rules).replace("'", '"')))
    server = {"name": "db", "command": "db", "env": [{"name": "TOKEN", "value": secrets["mcp"]}]}
    env = talk.user.env | {"MODEL_API_KEY": secrets["key"]}
    options = talk.options(mcp_servers=[server], env=env, verbose=True)
    run = await (await talk.client.session("a needle in the store", **options)).result()
    assert "[redacted] [redacted]" in run.error
    assert talk.received("session/new")[0]["params"]["mcpServers"] == [server | {"args": []}]
    blocks = [path.read_bytes() for path in (talk.user.home / "local").rglob("*.blk")]
    assert any(b"a needle in the store" in block for block in blocks)
    assert not [s for s in secrets.values() for block in blocks if s.encode() in block]


async def test_an_mcp_transport_that_the_agent_lacks_is_refused(talk):
    server = {"name": "web", "type": "http", "url": "http://mcp.invalid/"}
    run = await talk.exec("hi", mcp_servers=[server])
    assert (run.exit_code, talk.received("session/new")) == (2, [])
