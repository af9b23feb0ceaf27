"""Whether a turn that repeated itself did any work."""

import os
from collections.abc import Iterator
from contextlib import suppress

import anyio.to_thread

from acpq.errors import AcpqError
from acpq.git.repository import Repository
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
