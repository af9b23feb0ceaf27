"""What the default sandbox hides from the work on a forge's tickets."""

import json
import shlex
import socket
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from acpq.config import settings
from acpq.config.home import Home
from tests.acpq.backlog.project import BacklogProject, writes

LOGINS = (".ssh/id", ".netrc", ".npmrc", ".config/gcloud/token", ".aws/config", "diary/may")


@pytest.fixture
def sockets():
    """Stand-ins for ssh-agent and D-Bus. A socket's path must be short."""
    with TemporaryDirectory() as folder:
        paths = [f"{folder}/agent", f"{folder}/bus"]
        for path in paths:
            with socket.socket(socket.AF_UNIX) as server:
                server.bind(path)
        yield paths


@pytest.mark.timeout(240)
def test_only_the_set_up_and_acpqs_own_git_have_the_users_logins(
    user, gitea_repo, tmp_path, sockets
):
    project, home = BacklogProject(user, forge := gitea_repo.skip_push_checks()), tmp_path / "me"
    for name in LOGINS:
        user.write(home / name, f"{name}\n")
    user.write(home / ".gitconfig", "[user]\nname = Me\nemail = me@example.invalid\n")
    own = {"sandbox": {"write": ["~/.aws"], "hide": ["~/diary"]}}
    settings.trust(Home(user.home), user.write(".acpqrc.json", json.dumps(own)))

    # This ssh needs the key, and serves a mirror that passes each push on to the forge.
    forge.git(tmp_path, "clone", "-q", "--bare", forge.url, mirror := tmp_path / "mirror")
    url = forge.url.replace("://", f"://bot:{forge.token}@")
    passes_on = f"git -C {mirror} push -q {url} 'refs/heads/acpq/*:refs/heads/acpq/*'"
    serves = f'case "$2" in *receive*) git receive-pack {mirror}; {passes_on};;'
    serves += f" *) git upload-pack {mirror};; esac"
    ssh = user.write(tmp_path / "ssh", f"cat ~/.ssh/id > /dev/null || exit 255\n{serves}\n")
    project.git("remote", "set-url", "origin", f"git@127.0.0.1:owner/{forge.address.name}")
    project.env |= {"GIT_SSH_COMMAND": f"sh {ssh}", "GIT_SSH_VARIANT": "simple", "HOME": str(home)}
    project.env |= {
        "SSH_AUTH_SOCK": sockets[0],
        "DBUS_SESSION_BUS_ADDRESS": f"unix:path={sockets[1]},guid=0",
    }

    def look(name):
        """The findings go to a cache in the home, which must be writable."""
        commands = (
            f"(cd; cat {shlex.join(LOGINS)})",
            *(f"test -S {path} && echo {Path(path).name}" for path in sockets),
            "git push -qn origin HEAD:refs/heads/unchecked && echo pushes",
            'test -e "$ACPQ_HOME/local" && echo cluster',
        )
        return f"mkdir -p ~/.cache; ({'; '.join(commands)}) > ~/.cache/{name} 2> /dev/null; true"

    def seen(name):
        return (home / ".cache" / name).read_text().split()

    number = forge.ticket("Look", writes("a", "a", {"shell": look("agent")}))
    flags = ("--forge-url", forge.gitea.url, "--check", look("check"), "--setup", look("setup"))
    (row,) = project(*flags).values()

    assert row["state"] == "ready"
    assert [pull["head"]["ref"] for pull in forge.pulls()] == [f"acpq/ticket-{number}"]
    assert seen("agent") == seen("check") == [".aws/config"]
    assert seen("setup") == [*LOGINS, "agent", "bus", "pushes"]

    # Another set-up command would now run among the agent's files.
    again = ("runs", "continue", row["runId"], "--setup", look("later"), writes("b"))
    user(*again, env=project.env)
    assert seen("later") == [".aws/config"]
