"""Repositories to work in."""

import os
import subprocess

from tests.rig.user import script

LINES = "".join(f"line {n}\n" for n in range(20))
IDENTITY = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")


def git(directory, *arguments, stdin=b""):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    argv = ["git", *IDENTITY, "-C", str(directory), *map(str, arguments)]
    done = subprocess.run(argv, input=stdin, capture_output=True, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode().strip()


def make_repository(directory, *flags):
    git(directory, "init", "-q", "-b", "main", *flags)
    for name, text in {"a.txt": LINES, "b.txt": "b\n", ".gitignore": "*.log\n"}.items():
        (directory / name).write_text(text)
    git(directory, "add", ".")
    git(directory, "commit", "-qm", "first")
    return directory


def files_in(directory):
    """Each file's content or target, and whether it is executable."""
    return {
        str(path.relative_to(directory)): (
            os.readlink(path)
            if path.is_symlink()
            else (path.read_bytes(), os.access(path, os.X_OK))
        )
        for path in directory.rglob("*")
        if ".git" not in path.relative_to(directory).parts and (path.is_symlink() or path.is_file())
    }


def branches_of(directory):
    return git(directory, "for-each-ref", "--format=%(refname:short)", "refs/heads/acpq").split()


async def in_worktree(user, client, command, *more, **options):
    """The handle of an ended run whose agent ran a shell command."""
    prompt = script({"shell": command}, *more, "done")
    handle = await client.exec(prompt, **user.options() | {"worktree": True} | options)
    await handle.wait()
    return handle
