"""A long reply whose watchers have stopped reading."""

import json
import signal
from contextlib import contextmanager

from tests.rig.user import script


class HeldReply:
    """A run that has said a first word, and says the rest once it is released."""

    def __init__(self, user, agent, chunks, chunk_bytes):
        self._user = user
        self._text = "first" + "x" * chunks * chunk_bytes
        self._gate = user.cwd / "gate"
        self._gate.unlink(missing_ok=True)
        rest = {"bytes": chunks * chunk_bytes, "chunk": chunk_bytes}
        prompt = script("first", {"wait_for": str(self._gate)}, rest)
        self.submitter = user.start("--agent", agent, "--format", "events", "exec", prompt)
        self.run_id = _until_first_word(self.submitter)["runId"]

    def watcher(self):
        command = self._user.start("runs", "watch", self.run_id, "--format", "events")
        _until_first_word(command)
        return command

    def release(self):
        self._gate.touch()

    def read_to_end(self, command):
        """Asserts that the command gives the rest of the reply, each event once and in order."""
        events = [json.loads(line) for line in command.stdout]
        assert command.wait() == 0, command.stderr.read()
        first = events[0]["cursor"]
        assert [event["cursor"] for event in events] == list(range(first, first + len(events)))
        said = [e["data"]["update"]["content"]["text"] for e in events if e["type"] == "update"]
        assert "first" + "".join(said) == self._text


@contextmanager
def frozen(*commands):
    for command in commands:
        command.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for command in commands:
            command.send_signal(signal.SIGCONT)


def _until_first_word(command):
    for line in command.stdout:
        if (event := json.loads(line))["type"] == "update":
            return event
    raise AssertionError(command.stderr.read())
