"""Starting a run and seeing it through, with the real command."""

import signal
import uuid

import pytest

from tests.rig.user import script
from tests.rig.waiting import wait_until
from tests.system.facts import turns

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b31m[bold]é"


def test_the_four_formats_show_one_keyed_run(user):
    prompt = script({"tool": "Look around"}, ESCAPES)
    flags = ("--agent", user.agent(), "--key", uuid.uuid4())
    text = user(*flags, "exec", prompt).stdout
    assert "Look around" in text
    assert "[bold]é" in text
    assert not {"\x1b", "\x07", "\x9b"} & set(text)
    assert "jsonrpc" not in text

    assert user("--format", "quiet", "exec", prompt, *flags).stdout == f"{ESCAPES}\n"
    frames = user("exec", *flags, "--format=json", "--", prompt)
    assert frames.json_lines[-1]["result"]["stopReason"] == "end_turn"
    assert not {"\x1b", "\x9b"} & set(frames.stdout)
    events = user("exec", prompt, *flags, "--format", "events").json_lines
    assert [event["cursor"] for event in events] == list(range(1, len(events) + 1))
    assert events[-1]["type"] == "run_finished"
    assert len(turns(user)) == 1


def test_a_run_is_left_going_and_found_by_the_start_of_its_id(user):
    user.write(
        "a flöw.py",
        """
        from acpq import Flow
        flow = Flow("echo")

        @flow.acp
        def ask(ctx):
            return ctx.input["prompt"]
        """,
    )
    prompt = script({"wait_for": "gate"}, "done").replace('"', '\\"')
    (user.cwd / "in.json").write_bytes(f'\ufeff{{\r\n"prompt": "{prompt}"}}\r\n'.encode())
    flags = ("--agent", user.agent(), "--input-file", "in.json", "--format", "json")
    run = user("flow", "run", "a flöw.py", "--no-wait", *flags).json
    assert run["status"] in ("queued", "running")
    user.write("gate", "")
    finished = user("runs", "wait", run["runId"][:8], "--format", "json").json
    assert (finished["runId"], finished["outputs"]) == (run["runId"], {"ask": "done"})
    user("runs", "show", "z" * 8, code=4).error  # noqa: B018


@pytest.mark.parametrize(
    ("step", "flags", "code"),
    [
        ({"stop": "refusal"}, [], 1),
        ({"hang": True}, ["--timeout", "1s"], 3),
        ({"permission": "Delete it"}, ["--deny-all"], 5),
    ],
)
def test_a_failure_has_its_exit_code_and_is_on_stdout_as_json(user, step, flags, code):
    ran = user("exec", "--agent", user.agent(), "--format", "json", *flags, script(step), code=code)
    assert ran.error
    assert any("error" in frame for frame in ran.json_lines)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("ending", "code", "status"),
    [
        ("Ctrl-C", 130, "cancelled"),
        ("Ctrl-C twice", 130, "cancelled"),
        ("SIGKILL", -signal.SIGKILL, "completed"),
        ("closed pipe", 141, "completed"),
    ],
)
async def test_only_ctrl_c_takes_the_run_with_the_client(user, ending, code, status):
    wait = {"hang": "forever"} if ending == "Ctrl-C twice" else {"wait_for": "gate"}
    command = user.start("exec", "--agent", user.agent(), script("begun\n", wait, "ended"))
    while "begun" not in (line := command.stdout.readline()):
        assert line, command.stderr.read()
    if ending == "SIGKILL":
        command.kill()
    elif ending == "closed pipe":
        command.stdout.close()
    else:
        command.send_signal(signal.SIGINT)
        assert "cancelling" in command.stderr.readline()
    if ending == "Ctrl-C twice":
        command.send_signal(signal.SIGINT)
    if status == "completed":
        user.write("gate", "")
    wait_until(lambda: command.poll() is not None)
    assert command.returncode == code
    said = command.stderr.read()
    assert "Traceback" not in said
    assert ("interrupted" in said) == (ending == "Ctrl-C")
    async with user.client() as client:
        (run,) = await client.runs(cwd=user.cwd)
        assert (await (await client.run(run.run_id)).wait()).status == status


def test_the_submitters_environment_reaches_the_agent_and_no_store_or_log(user):
    secret = uuid.uuid4().hex
    prompt = script({"shell": 'printf %s "$SOME_API_KEY" > seen', "quiet": True}, "done")
    user("exec", "--agent", user.agent(), prompt, env={"SOME_API_KEY": secret})
    assert (user.cwd / "seen").read_text() == secret
    (holder,) = [path for path in user.home.rglob("*") if holds(path, secret)]
    assert (holder.parent.name, holder.stat().st_mode & 0o077) == ("environments", 0)
    assert any(holds(path, "SOME_API_KEY") for path in (user.home / "local/store").rglob("*"))


def holds(path, text):
    try:
        return path.is_file() and text.encode() in path.read_bytes()
    except FileNotFoundError:
        return False


def test_a_key_that_is_used_for_another_prompt_is_refused(user):
    line = ("exec", "--agent", user.agent(), "--format", "quiet", "--key", user.cwd)
    assert user(*line, "one").stdout == user(*line, "one").stdout == "one\n"
    other = user(*line, "two", code=2)
    assert other.stdout == ""
    assert "which has another prompt" in other.error
    assert len(user.agent_events("turn_start")) == 1
