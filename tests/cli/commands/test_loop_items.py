"""Loops over items, at the command line."""

import json
import signal

from tests.coordinator.loops.facts import prompts
from tests.rig.user import script
from tests.rig.waiting import wait_until

FLOW = """
from acpq import Flow

flow = Flow("sums")


@flow.compute
def add(ctx):
    if ctx.item["id"] == "bad":
        raise ValueError("no such number")
    return [ctx.input, ctx.item]
"""


def items_of(user, name):
    loop = json.loads(user("loops", "show", name, "--json").stdout)
    return {item["key"]: item for item in loop["items"]}


def test_each_item_is_done_once_however_often_the_loop_is_given(user, tmp_path):
    source = tmp_path / "les données.json"
    source.write_bytes('\ufeff{"id": 7, "text": "é ``` $HOME"}\r\n{"id": "b"}\r\n'.encode())
    name = tmp_path.name
    line = ["--once", "--name", name, "--each", f"echo noise >&2; cat '{source}'"]
    line += ["--agent", user.agent(), "do this"]
    assert "item 7 completed" in user(*line).stderr
    first, _ = prompts(user)
    assert first.startswith("do this")
    assert json.loads(first.partition("```json")[2][:-3]) == {"id": 7, "text": "é ``` $HOME"}

    source.write_text('[{"id": "7"}, {"id": "c", "acpq": {"title": "Third"}}]')
    assert "give it again to go on" in user("loops", "redo", name, "b").stdout
    ran = user(*line)
    assert "item 7" not in ran.stderr
    assert {key: item["runs"] for key, item in items_of(user, name).items()} == {
        "7": 1,
        "b": 2,
        "c": 1,
    }
    assert len(prompts(user)) == 4
    assert "Third" in user("loops", "show", name).stdout

    source.write_text('[{"id": "d"}, {"id": ')
    assert "is not JSON" in user(*line, code=1).stderr
    assert len(prompts(user)) == 4
    assert "no item 'd'" in user("loops", "redo", name, "d", code=2).stderr


def test_a_single_pass_beside_a_standing_loop_leaves_that_loop_as_it_is(user, tmp_path):
    source, name = user.write("items", '{"id": 1}'), tmp_path.name
    line = [
        "--name",
        name,
        "--each",
        "cat items",
        "--flow",
        user.write("sums.py", FLOW),
        "-a",
        "demo",
    ]
    user("loop", "--interval", "1h", "--detach", "--input-json", '"settings"', *line)
    try:
        wait_until(lambda: user("loops", "show", name, "--json").json["completed"])
        source.write_text('{"id": 1} {"id": "bad"}')
        ran = user("loop", "--once", *line, code=1)
        assert "item bad" in ran.stderr
        assert "item 1" not in ran.stderr

        handed_in = ["loops", "trigger", name, "--input-json", '{"id": 0}', "--key", "ci", "--json"]
        run = user(*handed_in).json["runId"]
        assert user(*handed_in).json["runIds"] == [run]
        user("runs", "watch", run)
        assert user("runs", "show", run, "--json").json["outputs"] == {
            "add": ["settings", {"id": 0}]
        }
        assert "give --key" in user("loops", "trigger", name, "--input-json", "{}", code=2).stderr
        loop = user("loops", "show", name, "--json").json
        assert (loop["status"], loop["detached"], loop["runs"]) == ("active", True, 3)
    finally:
        user("loops", "rm", name)


def test_an_item_that_ctrl_c_or_the_budget_stopped_goes_on_in_the_next_pass(user, tmp_path):
    prompt = script({"wait_for": "go"}, {"cost": 1}, {"wait_for": "finish"}, "done")
    line = ["--once", "--name", tmp_path.name, "--each", "echo 1", "--each-key", "$"]
    line += ["--agent", user.agent(), prompt]
    first = user.start(*line)
    wait_until(lambda: prompts(user))
    first.send_signal(signal.SIGINT)
    first.communicate(timeout=60)
    assert first.returncode == 130
    user.write("go", "")
    assert "the item waits again" in user(*line, "--budget", "0.5", code=1).stderr
    user.write("finish", "")
    assert "item 1 completed" in user(*line).stderr
    assert len({turn["session"] for turn in user.agent_events("turn_start")}) == 1
