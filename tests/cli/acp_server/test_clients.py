"""Other people's clients drive the server and the proxy, and the schema judges every frame."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from tests.acpq.presets.cast import PAIR, cast, emit
from tests.rig import tools
from tests.rig.schema import check_frames
from tests.rig.user import ACPQ, COMMAND_SECONDS, script

HERE = Path(__file__).parent
STEPS = [{"think": "hm"}, {"plan": ["look"]}, {"permission": "Edit a", "then": "brewed"}]
ASKS = '{"escalate": ["edit"]}'


def run(user, *argv):
    done = subprocess.run(
        argv,
        cwd=user.cwd,
        env=user.env,
        input="",
        capture_output=True,
        text=True,
        timeout=COMMAND_SECONDS,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def typescript(user, server, prompt):
    package = tools.acp_schema().parents[2]
    sdk = package / json.loads((package / "package.json").read_text())["main"]
    return run(user, tools.node(), HERE / "drive.mjs", sdk, user.cwd, prompt, *server)


def acpx(user, server, prompt):
    return run(user, *tools.acpx(), "--agent", shlex.join(server), "--approve-all", "exec", prompt)


def python(user, server, prompt):
    import acp
    from acp.schema import AllowedOutcome, RequestPermissionResponse, TextContentBlock

    said = []

    class Client:
        async def session_update(self, session_id, update, **_):
            if update.session_update == "agent_message_chunk":
                said.append(update.content.text)

        async def request_permission(self, options, **_):
            (allow,) = [option.option_id for option in options if option.kind == "allow_once"]
            outcome = AllowedOutcome(outcome="selected", option_id=allow)
            return RequestPermissionResponse(outcome=outcome)

    async def drive():
        async with acp.spawn_agent_process(Client(), *server, env=user.env) as (agent, _):
            await agent.initialize(protocol_version=1)
            where = {"cwd": str(user.cwd), "mcp_servers": []}
            session = (await agent.new_session(**where)).session_id
            ended = await agent.prompt(
                session_id=session, prompt=[TextContentBlock(type="text", text=prompt)]
            )
            (listed,) = (await agent.list_sessions(cwd=str(user.cwd))).sessions
            await agent.load_session(session_id=listed.session_id, **where)
            return "".join(said) + ended.stop_reason

    return anyio.run(drive)


@pytest.mark.parametrize("is_proxy", [False, True], ids=["server", "proxy"])
@pytest.mark.parametrize("client", [typescript, python, acpx])
def test_a_turn_with_a_permission_request(user, tmp_path, client, is_proxy):
    if is_proxy:
        flags, prompt = ["--proxy", user.agent()], script(*STEPS)
    else:
        user.write("pair.toml", PAIR)
        roles = cast(user, maker=[[*STEPS, emit("work.ready")]], judge=[emit("task.complete")])
        flags = ["--agent", roles["agent"], "--approve-all", "--policy", ASKS]
        prompt = "/run pair.toml make tea"
    log = tmp_path / "frames.log"
    server = [sys.executable, str(HERE / "tap.py"), str(log), *ACPQ, "acp", *flags]
    said = client(user, server, prompt)
    assert "brewed" in said
    assert "end_turn" in said
    assert is_proxy or "Loop completed after 2 iterations" in said
    lines = [line.split(" ", 1) for line in log.read_text().rstrip("\n").split("\n")]
    frames = [(sender, json.loads(frame)) for sender, frame in lines]
    assert [f.get("method") for _, f in frames].count("session/request_permission") == 1
    check_frames(frames, "agent")
