"""A user of acpq: a home, a directory, and the real command."""

import json
import os
import shlex
import subprocess
import sys
import textwrap
from functools import cache
from pathlib import Path

from acpq import Client
from tests.rig import tools
from tests.rig.schema import read_log

ACPQ = (sys.executable, "-P", "-m", "acpq_cli")
COMMAND_SECONDS = 120


def script(*steps):
    """A prompt that makes the scripted agent play these steps."""
    return f"SCRIPT<<{json.dumps(steps)}>>"


@cache
def _bubblewrap():
    """Each test has an empty home, into which acpq would fetch bubblewrap again."""
    try:
        return str(tools.bubblewrap())
    except tools.ToolMissing:
        return "bwrap"


def clean_environment(home, **settings):
    """Nothing of the developer's own: no keys, no settings, no cluster."""
    kept = {name: os.environ[name] for name in ("PATH", "TMPDIR") if name in os.environ}
    identity = {
        f"GIT_{role}_{field}": value
        for role in ("AUTHOR", "COMMITTER")
        for field, value in (("NAME", "test"), ("EMAIL", "test@example.invalid"))
    }
    user = Path(home).parent / "user"
    user.mkdir(parents=True, exist_ok=True)
    ours = {"HOME": str(user), "LANG": "C.UTF-8", "ACPQ_HOME": str(home), "ACPQ_DEBUG": ""}
    return kept | identity | ours | {"ACPQ_BWRAP": _bubblewrap()} | settings


class Ran(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.stdout.split("\n") if line]

    @property
    def error(self):
        """The one line that tells of a failure."""
        assert "acpq_cli/" not in self.stderr, f"a traceback of ours:\n{self.stderr}"
        (line,) = [line for line in self.stderr.splitlines() if line.startswith("acpq: ")]
        return line


class User:
    """Calling it runs a command in `cwd`, and asserts its exit code unless `code` is None."""

    def __init__(self, env, directory):
        self.env = env
        self.home = Path(env["ACPQ_HOME"])
        self.cwd = directory / "a project"
        self.cwd.mkdir(parents=True, exist_ok=True)
        self.agent_log = directory / "agent.log"
        self.agent_state = directory / "agent-state"
        self._started = []

    def __call__(self, *arguments, code=0, stdin="", cwd=None, env=None):
        done = subprocess.run(
            [*ACPQ, *map(str, arguments)],
            cwd=cwd or self.cwd,
            env=self.env | (env or {}),
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            timeout=COMMAND_SECONDS,
        )
        told = f"exit {done.returncode}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
        assert code in (None, done.returncode), told
        return Ran(done.args, done.returncode, done.stdout, done.stderr)

    def start(self, *arguments, env=None):
        """A command in the background, with piped output."""
        process = subprocess.Popen(
            [*ACPQ, *map(str, arguments)],
            cwd=self.cwd,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        self._started.append(process)
        return process

    def client(self):
        """Give its runs `**user.options()`."""
        url, cluster = self.env.get("ACPQ_URL"), self.env.get("ACPQ_CLUSTER")
        return Client(url, cluster=cluster, home=self.home)

    def options(self, *agent_options):
        env = {} if self.env.keys() & {"ACPQ_URL", "ACPQ_CLUSTER"} else {"env": self.env}
        return {"agent": self.agent(*agent_options), "cwd": self.cwd, **env}

    def agent(self, *options):
        """The command line of a scripted agent that logs to `agent_log`."""
        files = ["--log", self.agent_log, "--state", self.agent_state]
        argv = [sys.executable, "-P", "-m", "acpq.testing.agent", *files, *options]
        return shlex.join(map(str, argv))

    def agent_events(self, event):
        return read_log(self.agent_log, event)

    def write(self, name, text):
        path = self.cwd / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def end_commands(self):
        for process in self._started:
            process.kill()
            process.communicate()
