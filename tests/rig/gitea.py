"""A real Gitea on loopback, and repositories on it with users, labels, tickets and reviews."""

import fcntl
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from acpq.forge import find_forge, git_credentials
from tests.rig import tools
from tests.rig.waiting import is_alive, wait_until

USERS = ("owner", "bot", "reviewer", "stranger")
ACCESS = {"bot": "write", "reviewer": "write", "stranger": "read"}

_SETTINGS = """\
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[actions]
ENABLED = false
[log]
LEVEL = {log_level}
[log.console]
FLAGS = date,time,microseconds,utc
"""
# Each user of the server holds a shared lock. The server ends when the last one has gone, even if
# that one was killed.
_KEEPER = """\
import fcntl, os, signal, subprocess, sys
subprocess.Popen(sys.argv[1:])
fcntl.flock(users := open("users.lock"), fcntl.LOCK_EX)
os.killpg(0, signal.SIGKILL)
"""


def template():
    """A migrated database with the users, which takes far longer to make than to copy."""
    program = tools.install("gitea") / "gitea"

    def fill(into):
        _write_settings(into, 3000)

        def gitea(*words):
            command = [program, *words, "--work-path", into]
            done = subprocess.run(command, env=_variables(into), capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        gitea("migrate")
        tokens = {}
        for user in USERS:
            account = ("--username", user, "--email", f"{user}@example.com", "--random-password")
            gitea("admin", "user", "create", *account, "--must-change-password=false")
            # The bot has only the scopes that the manual asks for.
            scopes = "write:repository,write:issue,read:organization" if user == "bot" else "all"
            request = ("generate-access-token", "--username", user, "--scopes", scopes, "--raw")
            tokens[user] = gitea("admin", "user", *request).split()[-1]
        (into / "tokens.json").write_text(json.dumps(tokens))

    return tools.install_once("gitea-data", [tools.CONDA_TOOLS["gitea"], *USERS], fill)


@contextmanager
def running_gitea(directory, log_level="Warn"):
    """Processes that give the same directory share one server."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    record = directory / "server.json"
    with (directory / "users.lock").open("w") as users:
        fcntl.flock(users, fcntl.LOCK_SH)
        with (directory / "start.lock").open("w") as starting:
            fcntl.flock(starting, fcntl.LOCK_EX)
            if not (record.exists() and is_alive(json.loads(record.read_text())["pid"])):
                record.write_text(json.dumps(_start(directory, log_level)))
        started = json.loads(record.read_text())
        with httpx2.Client(base_url=started["url"], trust_env=False, timeout=60) as client:
            wait_until(lambda: _is_healthy(client, started["pid"], directory), "Gitea", 120)
            tokens = json.loads((template() / "tokens.json").read_text())
            yield Gitea(started["url"], tokens, client, directory / "home/data/gitea-repositories")


def _start(directory, log_level):
    home = directory / "home"
    shutil.rmtree(home, ignore_errors=True)
    shutil.copytree(template() / "data", home / "data")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    _write_settings(home, port, log_level)
    command = [tools.install("gitea") / "gitea", "web", "--work-path", home]
    with (directory / "gitea.log").open("w") as log:
        pid = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _KEEPER, *command],
            cwd=directory,
            env=_variables(home),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ).pid
    return {"pid": pid, "url": f"http://127.0.0.1:{port}"}


def _write_settings(home, port, log_level="Warn"):
    (home / "custom/conf").mkdir(parents=True)
    (home / "custom/conf/app.ini").write_text(_SETTINGS.format(port=port, log_level=log_level))


def _variables(home):
    user = {name: os.environ[name] for name in ("USER", "LOGNAME") if name in os.environ}
    return {"PATH": os.environ["PATH"], "HOME": str(home), **user}


def _is_healthy(client, pid, directory):
    assert is_alive(pid), (directory / "gitea.log").read_text()
    with suppress(httpx2.TransportError):
        return client.get("/api/healthz").is_success


class Gitea:
    def __init__(self, url, tokens, client, storage):
        self.storage = storage
        self.url, self.tokens, self._client = url, tokens, client

    def request(self, method, path, body=None, by="owner"):
        headers = {"Authorization": f"token {self.tokens[by]}"}
        return self._client.request(method, f"/api/v1/{path}", json=body, headers=headers)

    def api(self, method, path, body=None, by="owner"):
        reply = self.request(method, path, body, by)
        assert reply.is_success, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def repository(self, organization=None):
        """A private repository with a README on main, and the label acpq."""
        name = f"project-{secrets.token_hex(4)}"
        settings = {"name": name, "private": True, "auto_init": True, "default_branch": "main"}
        self.api("POST", f"orgs/{organization}/repos" if organization else "user/repos", settings)
        repository = GiteaRepository(self, organization or "owner", name)
        for user, permission in ACCESS.items():
            repository.api("PUT", f"collaborators/{user}", {"permission": permission})
        repository.label("acpq")
        return repository


class GiteaRepository:
    def __init__(self, gitea, owner, name):
        self.gitea, self.path = gitea, f"repos/{owner}/{name}"
        self.url, self.token = f"{gitea.url}/{owner}/{name}.git", gitea.tokens["bot"]
        self.address = find_forge(self.url, "gitea")
        self._labels = {}

    def api(self, method, path="", body=None, by="owner"):
        return self.gitea.api(method, f"{self.path}/{path}".rstrip("/"), body, by)

    def git(self, directory, *arguments, by="reviewer"):
        identity = ("-c", f"user.name={by}", "-c", f"user.email={by}@example.com")
        env = {"PATH": os.environ["PATH"], "GIT_TERMINAL_PROMPT": "0"}
        env |= git_credentials(self.address, self.gitea.tokens[by], env)
        command = ["git", "-C", directory, *identity, *arguments]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def skip_push_checks(self):
        """Each of these hooks starts Gitea's program anew. They only refuse forbidden pushes."""
        hooks = self.gitea.storage / f"{self.path.removeprefix('repos/')}.git/hooks"
        for name in ("pre-receive", "update"):
            (hooks / name).unlink()
        return self

    def clone(self, path):
        Path(path).mkdir(parents=True, exist_ok=True)
        self.git(path, "clone", "--quiet", self.url, ".")
        return path

    def label(self, name):
        if name not in self._labels:
            self._labels[name] = self.api("POST", "labels", {"name": name, "color": "#00aabb"})[
                "id"
            ]
        return self._labels[name]

    def ticket(self, title, body="", labels=("acpq",), by="reviewer"):
        """Gitea drops the labels that a stranger asks for."""
        fields = {"title": title, "body": body, "labels": [self.label(name) for name in labels]}
        return self.api("POST", "issues", fields, by)["number"]

    def set_labels(self, number, labels, by="reviewer"):
        fields = {"labels": [self.label(name) for name in labels]}
        self.api("PUT", f"issues/{number}/labels", fields, by)

    def comment(self, number, text, by="reviewer"):
        return self.api("POST", f"issues/{number}/comments", {"body": text}, by)["id"]

    def review(self, number, text="", event="REQUEST_CHANGES", inline=(), by="reviewer"):
        comments = [{"path": path, "new_position": at, "body": body} for path, at, body in inline]
        fields = {"body": text, "event": event, "comments": comments}
        return self.api("POST", f"pulls/{number}/reviews", fields, by)["id"]

    def close(self, number, by="reviewer"):
        self.api("PATCH", f"issues/{number}", {"state": "closed"}, by)

    def merge(self, number, by="reviewer", **options):
        """Gitea answers 405 until it has checked that the branch merges."""
        path, fields = f"{self.path}/pulls/{number}/merge", {"Do": "merge", **options}
        wait_until(lambda: self.gitea.request("POST", path, fields, by).is_success, "the merge")

    def pulls(self):
        pulls, page = [], 1
        while more := self.api("GET", f"pulls?state=all&limit=50&page={page}"):
            pulls, page = pulls + more, page + 1
        return sorted(pulls, key=lambda pull: pull["number"])

    def comments(self, number):
        return self.api("GET", f"issues/{number}/comments")
