"""The same commands through acpx and acpq give a script the same things to read."""

import subprocess

import pytest

from tests.rig import tools
from tests.rig.user import COMMAND_SECONDS, Ran, User, script
from tests.rig.waiting import wait_until

# These differ from run to run, or are prose. It is enough that we have them too.
FREE = {
    *("acpxRecordId", "acpxSessionId", "replacedSessionId", "sessionId", "id", "requestId"),
    *("toolCallId", "pid", "uptime", "lastPromptTime", "timestamp", "summary", "message"),
}
RICH_TURN = script(
    {"think": "hm"},
    {"plan": ["look"]},
    {"tool": "Read", "kind": "read", "output": "text"},
    {"permission": "Search", "kind": "search"},
    {"cost": 0.5},
    {"usage": {"inputTokens": 1, "outputTokens": 2, "totalTokens": 3}},
)


def assert_covers(ours, theirs, where):
    """All that acpx says, we say too."""
    if isinstance(theirs, dict):
        for key, value in theirs.items():
            assert key in ours, f"{where} lacks {key}: {ours}"
            if key not in FREE:
                assert_covers(ours[key], value, f"{where}.{key}")
    elif isinstance(theirs, list):
        assert len(ours) == len(theirs), f"{where}: {ours} != {theirs}"
        for number, (our, their) in enumerate(zip(ours, theirs, strict=True)):
            assert_covers(our, their, f"{where}[{number}]")
    else:
        assert ours == theirs, where


def essentials(ran):
    """Updates, permission requests and the end of the turn, or else the verb's one object."""
    return [
        line
        for line in ran.json_lines
        if "jsonrpc" not in line
        or line.get("method") in ("session/update", "session/request_permission")
        or "error" in line
        or {"stopReason", "outcome"} & set(line.get("result") or ())
    ]


class Pair:
    def __init__(self, user, directory):
        self.user, self.other = user, User(user.env, directory)
        self._env = {"PATH": user.env["PATH"], "HOME": str(directory)}
        # Compiling its code is half of what each start of acpx costs.
        self._env["NODE_COMPILE_CACHE"] = str(tools.tools_directory() / "node-compile-cache")

    def theirs(self, *arguments):
        argv = [*tools.acpx(), *self._flags(self.other), *map(str, arguments)]
        done = subprocess.run(
            argv,
            cwd=self.other.cwd,
            env=self._env,
            input="",
            capture_output=True,
            text=True,
            timeout=COMMAND_SECONDS,
        )
        return Ran(argv, done.returncode, done.stdout, done.stderr)

    def ours(self, *arguments, code=0):
        return self.user(*self._flags(self.user), *arguments, code=code)

    def same(self, *arguments, code=0, lines=slice(None)):
        theirs = self.theirs(*arguments)
        assert theirs.returncode == code, theirs.stdout + theirs.stderr
        assert essentials(theirs), theirs.stdout
        ours = self.ours(*arguments, code=code)
        assert_covers(essentials(ours)[lines], essentials(theirs), " ".join(arguments))

    def _flags(self, user):
        return ["--agent", user.agent("--option", "effort=low,high"), "--format", "json"]


@pytest.fixture
def both(user, tmp_path):
    try:
        tools.acpx()
    except tools.ToolMissing as missing:
        pytest.skip(str(missing))
    return Pair(user, tmp_path / "acpx")


def test_a_session_s_life(both):
    both.same("no session yet", code=4)
    both.same("sessions", "new", "--name", "docs")
    try:
        both.same("prompt", "-s", "docs", "the word is heron")
        both.same("sessions", "history", "docs")
        both.same("set-mode", "plan", "-s", "docs")
        both.same("set", "effort", "high", "-s", "docs")
        both.same("set", "model", "large", "-s", "docs")
        both.same("status", "-s", "docs")

        held = ("prompt", "-s", "docs", "--no-wait", script({"hang": True}))
        assert_covers(both.ours(*held).json, both.theirs(*held).json, "--no-wait")
        for user in (both.user, both.other):
            wait_until(lambda user=user: len(user.agent_events("turn_start")) == 2)
        both.same("cancel", "-s", "docs")
    finally:
        both.same("sessions", "close", "docs")

    archive = both.other.cwd / "docs.json"
    assert both.theirs("sessions", "export", "docs", "--output", archive).returncode == 0
    both.ours("sessions", "import", archive, "--cwd", ".")
    question = script({"recall": "heron"}, " ", {"show": "mode"}, " ", {"show": "model"})
    said = both.ours("-s", "docs", "--format", "quiet", question).stdout
    assert said == "remembered plan large\n"


def test_a_turn_s_updates_and_response(both):
    both.same("exec", RICH_TURN)


def test_an_agent_s_error(both):
    both.same("exec", script("so far", {"error": -32603, "message": "quota"}), code=1)


def test_a_refusal(both):
    # Our last line is the error, which acpx leaves out.
    both.same("--deny-all", "exec", script({"permission": "Edit"}), code=5, lines=slice(-1))
