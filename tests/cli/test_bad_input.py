"""Each kind of bad input gets one line, with the cause and what to do, and its exit code."""

import subprocess

import pytest

from acpq import Client
from acpq.errors import BrokerError, UsageError
from acpq.util import limits
from acpq_cli.local.broker import LISTENING_LINE, free_port
from tests.rig.user import ACPQ, script
from tests.rig.waiting import wait_until

pytestmark = pytest.mark.anyio

FLOW = """
    from acpq import Flow
    flow = Flow("bad", files={files})

    @flow.compute
    def make(ctx):
        return eval(ctx.input)
"""


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        (["sumbit"], 2, "did you mean 'submit'"),
        (["exec", "--aprove-all", "hi"], 2, "--approve-all"),
        (["exec", "-a", "codx", "hi"], 2, "did you mean 'codex'"),
        (["exec", "--agent", "./no-such-agent", "hi"], 1, "no-such-agent"),
        (["demo", "exec", "--cwd", "nowhere", "hi"], 2, "nowhere does not exist"),
        (["demo", "exec", "--cwd", "~no-such-user", "hi"], 2, "~no-such-user"),
        (["exec", "--agent", "caf\udce9", "hi"], 2, "not UTF-8"),
        (["submit", "flow.py", "--input-json", "{"], 2, "line 1, column 2"),
        (["demo", "exec", "-f", "/dev/zero"], 2, "limit of 32 MiB"),
    ],
)
def test_a_bad_line(user, line, code, cause):
    ran = user(*line, code=code)
    assert cause in ran.error
    assert ";" in ran.error
    assert ran.stdout == ""


def test_a_directory_that_is_gone_and_streams_that_are_closed(user):
    def in_shell(line):
        argv = ["sh", "-c", line, "sh", *ACPQ, "exec", "--agent", user.agent(), "hi"]
        return subprocess.run(argv, cwd=user.cwd, env=user.env, capture_output=True, text=True)

    gone = in_shell('mkdir gone && cd gone && rmdir ../gone && "$@"')
    assert (gone.returncode, "the current directory is gone" in gone.stderr) == (2, True)
    assert in_shell('"$@" <&- >&- 2>&-').returncode == 0
    assert len(user.agent_events("turn_end")) == 1


def test_a_flow_that_does_not_import_shows_its_own_frames(user):
    user.write("flow.py", "import json\nimport no_such_module\n")
    ran = user("submit", "flow.py", code=2)
    assert "no_such_module" in ran.error
    assert 'flow.py", line 2' in ran.stderr
    assert "loading.py" not in ran.stderr


def test_a_crashed_agent_is_quoted(user):
    prompt = script({"stderr": "out of \x1b[2Jcredit"}, {"exit": 7})
    ran = user("exec", "--agent", user.agent(), prompt, code=1)
    assert "exited with 7" in ran.error
    assert "credit" in ran.stderr
    assert "\x1b" not in ran.stderr


async def test_an_output_that_cannot_be_stored_fails_its_run(user):
    flow = user.write("flow.py", FLOW.format(files=[]))
    outputs = {
        "object()": "is not JSON",
        "float('nan')": "is not JSON",
        f"'x' * {limits.OUTPUT_BYTES}": "limit of 16 MiB",
        "__import__('json').loads('[' * 201 + ']' * 201)": "limit of 200 levels",
    }
    async with user.client() as client:
        for expression, cause in outputs.items():
            run = await (await client.submit(flow, expression, **user.options())).wait()
            assert (run.exit_code, run.failure.node) == (1, "make")
            assert cause in run.error


async def test_input_past_a_limit_is_refused_before_anything_is_stored(user):
    flow = user.write("flow.py", FLOW.format(files=[]))
    heavy = user.write("heavy.py", FLOW.format(files=["data"]))
    with (user.cwd / "data").open("wb") as file:
        file.truncate(limits.BUNDLE_BYTES)
    async with user.client() as client:
        with pytest.raises(UsageError, match=r"the prompt .* 32 MiB"):
            await client.exec("x" * limits.PROMPT_BYTES, **user.options())
        with pytest.raises(UsageError, match=r"the input .* 16 MiB"):
            await client.submit(flow, "x" * limits.OUTPUT_BYTES, **user.options())
        with pytest.raises(UsageError, match=r"bundle .* 32 MiB"):
            await client.submit(heavy, **user.options())
        with pytest.raises(UsageError, match="100,000"):
            await client.submit(flow, max_steps=limits.STEPS + 1, **user.options())
        assert await client.runs(cwd=user.cwd) == []


async def test_a_run_ends_at_the_limits_of_steps_and_branches(user):
    endless = user.write("endless.py", FLOW.format(files=[]) + "\n    flow.edge(make, make)")
    wide = user.write(
        "wide.py",
        FLOW.format(files=[])
        + """
    @flow.compute
    def each(ctx): ...

    @flow.compute
    def join(ctx): ...

    flow.fan_out(make, over="$.items", to=each, join=join)
    """,
    )
    async with user.client() as client:
        run = await (await client.submit(endless, "1", max_steps=5, **user.options())).wait()
        assert (run.status, run.step_count) == ("failed", 5)
        items = f"{{'items': [0] * {limits.BRANCHES + 1}}}"
        run = await (await client.submit(wide, items, **user.options())).wait()
        assert "limit of 10,000" in run.error


def test_a_wrong_token_and_a_broker_that_is_away_are_named_without_the_token(cluster):
    wrong = {"ACPQ_URL": f"nats://wrong-token@127.0.0.1:{cluster.broker.port}"}
    refused = cluster.user("worker", env=wrong, code=1)
    assert "refused our credentials" in refused.error
    assert "wrong-token" not in refused.stderr
    cluster.broker.kill()
    away = cluster.user("demo", "exec", "hi", code=1)
    assert f"cannot reach the broker at nats://127.0.0.1:{cluster.broker.port}" in away.error
    assert cluster.broker.token not in away.stderr


async def test_a_broker_without_jetstream_is_named(tmp_path, nats_server):
    port, log = free_port(), tmp_path / "log"
    log.touch()
    with subprocess.Popen([nats_server, "-a", "127.0.0.1", "-p", str(port), "-l", log]) as broker:
        try:
            wait_until(lambda: LISTENING_LINE in log.read_text())
            with pytest.raises(BrokerError, match="start nats-server with -js") as caught:
                async with Client(f"nats://127.0.0.1:{port}", home=tmp_path):
                    pass
            assert "accepted work" not in str(caught.value)
        finally:
            broker.kill()
