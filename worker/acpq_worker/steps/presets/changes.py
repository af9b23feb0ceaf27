"""Whether a turn changed files: one that repeated itself, or one that may change none."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import anyio.to_thread

from acpq.errors import AcpqError
from acpq.git.repository import Repository, printable
from acpq.util.ids import derived_id
from acpq_worker.jobs.environment import JobEnvironment

_NOT_WORK = (".acpq", ".git", "__pycache__", "node_modules")


async def has_changed_since(job_env: JobEnvironment, moment: float) -> bool:
    def look() -> bool:
        for path in _paths(job_env):
            with suppress(OSError):
                if os.lstat(path).st_ctime > moment:
                    return True
        return False

    return await anyio.to_thread.run_sync(look, abandon_on_cancel=True)


async def fingerprints(job_env: JobEnvironment) -> dict[str, str]:
    """For each file that git does not ignore, a text that any write changes. Also git's state."""

    def look() -> dict[str, str]:
        found, root = {}, Path(os.path.realpath(job_env.cwd))
        try:
            repository = Repository.around(root, job_env.variables)
        except AcpqError:
            paths = list(_files_under(root))
        else:
            root, index = repository.root, repository.run("ls-files", "-z", "--stage").stdout
            found["git's HEAD"] = f"{repository.branch()!r} {repository.commit_at('HEAD')}"
            found["git's index"] = derived_id(repr(index))
            listed = repository.text("ls-files", "-z", "--cached", "--others", "--exclude-standard")
            named = (root / name for name in listed.split("\0") if name)
            paths = [path for each in named for path in _files_under(each)]
        for path in paths:
            with suppress(OSError):
                facts = path.lstat()
                name = printable(str(path.relative_to(root)))
                found[name] = f"{facts.st_size} {facts.st_ctime_ns} {facts.st_mode}"
        return found

    return await anyio.to_thread.run_sync(look, abandon_on_cancel=True)


def _files_under(path: Path) -> Iterator[Path]:
    """Git lists a nested repository as a single path."""
    if path.is_symlink() or not path.is_dir():
        if "__pycache__" not in path.parts:
            yield path
        return
    for directory, folders, files in os.walk(path):
        folders[:] = [folder for folder in folders if folder not in _NOT_WORK]
        yield from (Path(directory, name) for name in files)


def _paths(job_env: JobEnvironment) -> Iterator[str]:
    """The files that git does not ignore, and their directories, whose times show removals."""
    try:
        repository = Repository.around(job_env.cwd, job_env.variables)
        listed = repository.run("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    except AcpqError:
        for directory, folders, files in os.walk(job_env.cwd):
            folders[:] = [folder for folder in folders if folder not in _NOT_WORK]
            yield from (os.path.join(directory, name) for name in ("", *files))
        return
    paths = [os.path.join(repository.root, os.fsdecode(n)) for n in listed.stdout.split(b"\0") if n]
    yield os.path.join(repository.git_dir, "logs/HEAD")
    yield from paths
    yield from {os.path.dirname(path) for path in paths}
