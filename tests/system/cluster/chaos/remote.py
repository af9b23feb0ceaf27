"""The repository that runs push to, and the set-up command of their worktrees."""

import shlex

from tests.worker.worktrees.repos import git, make_repository

# The agent copies what the set-up command left, so the pushed file shows whether that was whole.
COPY_STEP = {"shell": "cp ready.txt work.txt", "quiet": True}
PUSHED_FILES = {"work.txt": "begun\nended"}


def setup_command(log):
    record = """'{"event": "setup", "branch": "%s"}\\n' "$(git branch --show-current)" """
    work = "echo begun > ready.txt; sleep 0.3; echo ended >> ready.txt"
    return f"printf {record} >> {shlex.quote(str(log))}; {work}"


def make_remote(directory):
    """Gives a bare repository that logs each move of a branch, and a checkout of it."""
    remote, checkout = directory / "remote.git", directory / "checkout"
    checkout.mkdir()
    make_repository(checkout)
    git(directory, "clone", "-q", "--bare", checkout, remote)
    git(remote, "config", "core.logAllRefUpdates", "true")
    git(checkout, "remote", "add", "origin", remote)
    return remote, checkout


def pushes(remote):
    """Each move of a run's branch, with the files that differ from main."""
    for reflog in remote.glob("logs/refs/heads/chaos/*"):
        for line in reflog.read_text().splitlines():
            commit = line.split()[1]
            names = git(remote, "diff", "--name-only", "main", commit).splitlines()
            files = {name: git(remote, "show", f"{commit}:{name}") for name in names}
            yield {"run": reflog.name, "commit": commit, "files": files}
