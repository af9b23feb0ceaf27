"""What a person is shown of a request, and patterns at work on a real worker."""

import json
from random import Random

import pytest

from acpq.errors import UsageError
from acpq_worker.agents.permissions import tool_request_of
from acpq_worker.agents.questions import describe
from tests.cli.acp_server.editor import editing, quoted
from tests.rig.user import script
from tests.worker.agents.talk import first_event

WAIT = {"non_interactive_permissions": "wait"}
LONG = "echo " + "a" * 5000 + "\n" * 20 + "```\x1b[2K\r; rm -r /important"
SHOWN = "```\\x1b[2K\\r; rm -r /important"
COMMAND = {"permission": "Tidy \x1b[8mup", "kind": "execute", "input": {"command": LONG}}


def diff(path, old, new):
    return {"type": "diff", "path": path, "oldText": old, "newText": new}


def test_every_file_of_an_edit_is_shown_as_a_diff():
    old = "".join(f"{n}\r\n" for n in range(100))
    content = [diff("/a", old, old.replace("\n98\r", "\nlast\r")), diff("/b", None, "é")]
    call = {"title": "Edit", "kind": "edit", "content": content, "locations": [{"path": "/c"}]}
    assert describe(tool_request_of(call)).split("\n  ") == [
        *("Edit (edit)", "/c", "--- /a", "+++ /a", "@@ -96,5 +96,5 @@"),
        *(" 95", " 96", " 97", "-98", "+last", " 99"),
        *("--- /dev/null", "+++ /b", "@@ -0,0 +1 @@", "+é"),
    ]


def test_any_other_tool_is_shown_with_its_arguments():
    call = {"title": "db", "rawInput": {"sql": "DROP TABLE a", "hosts": ["b"]}}
    assert describe(tool_request_of(call)) == 'db (other)\n  sql: DROP TABLE a\n  hosts: ["b"]'


@pytest.mark.parametrize("seed", range(20))
def test_a_command_is_shown_whole_and_as_nothing_but_text(seed):
    random = Random(seed)
    pieces = ["a", "é", " ", "\n", "\t", "\r", "\x1b", "\x9b", "\u202e", "\u200b", "\ud800"]
    line = "x" + "".join(random.choices(pieces, k=random.choice([3, 3000]))) + "y"
    for call in ({"title": line, "kind": "execute"}, {"rawInput": {"command": line}}):
        shown = describe(tool_request_of(call))
        assert shown.replace("\n", "").replace("\t", "").isprintable()
        assert all(each.startswith("  ") for each in shown.split("\n")[1:])
        spelled = shown.replace("\n  ", "\n").encode("latin-1", "backslashreplace")
        assert line in spelled.decode("unicode_escape")


@pytest.mark.anyio
async def test_approvals_list_and_show_give_the_whole_question(talk):
    (file := talk.user.cwd / "a.txt").write_text("kept\nold\n")
    params = {"path": str(file), "content": "kept\nnew\n"}
    handle = await talk.start(COMMAND, {"request": "fs/write_text_file", "params": params}, **WAIT)
    approval = (await first_event(handle, "permission_asked"))["approval"]
    for arguments in (["list"], ["show", handle.run_id]):
        shown = talk.user("approvals", *arguments).stdout
        assert "echo " + "a" * 5000 + "\n" in shown
        assert f"{SHOWN}\n" in shown
        assert "\x1b" not in shown
    assert talk.user("approvals", "show", approval, "--format", "json").json["id"] == approval
    await talk.client.approvals.deny(approval)
    async for event in handle.events():
        if event.type == "permission_asked" and event.data["approval"] != approval:
            break
    question = await talk.client.approvals.get(handle.run_id)
    assert question.summary.endswith("\n   kept\n  -old\n  +new")
    await talk.client.approvals.deny(question)
    assert (await handle.result()).exit_code == 5


def test_an_editor_is_shown_the_command_of_a_request_that_holds_only_an_id(user):
    with editing(user, "--agent", user.agent()) as editor:
        turn = editor.new().begin(f"/exec {quoted(script(COMMAND | {'bare': True}))}")
        call = editor.choose("allow_once")["toolCall"]
        editor.response(turn)
    [text] = [part["content"]["text"] for part in call["content"]]
    assert text.startswith("````\n")
    assert text.endswith(f"{SHOWN}\n````")
    assert "a" * 5000 in text
    assert "\\u001b" not in json.dumps(call)


@pytest.mark.anyio
async def test_patterns_decide_what_a_terminal_runs(talk):
    asked = {"permission": "Make", "input": {"command": "touch a"}, "then": []}
    lines = ["mkdir b", "touch c", "touch d; mkdir e", "touch f > g", "touch h > h.log"]
    steps = [asked, *({"terminal": line} for line in lines)]
    steps.append({"terminal": "touch", "args": ["i; mkdir j"]})
    steps.append({"terminal": "touch k", "params": {"env": [{"name": "A", "value": "1"}]}})
    policy = {"autoApprove": ["execute:touch *", "edit:*.log"], "defaultAction": "deny"}
    await talk.exec(*steps, policy=policy)
    assert {path.name for path in talk.user.cwd.iterdir()} == {"c", "h", "h.log", "i; mkdir j"}
    assert "policy rules 'execute:touch *', 'edit:*.log'" in [
        event["by"] for event in await talk.events("permission")
    ]


@pytest.mark.anyio
async def test_a_rule_that_can_match_nothing_starts_no_run(talk):
    with pytest.raises(UsageError, match="can match nothing"):
        await talk.start("hi", policy={"autoDeny": ["rm *"]})
    ran = talk.user("demo", "exec", "--policy", '{"autoDeny": ["rm *"]}', "hi", code=2)
    assert "'execute:rm *'" in ran.stderr
