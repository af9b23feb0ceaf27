"""The directory that a job's place stands for on this worker."""

import os
from collections.abc import Mapping
from pathlib import Path

from acpq.config.home import Home
from acpq.errors import AcpqError, UsageError
from acpq.wire.jobs import Job


def directory_for(job: Job, home: Home, workspaces: Mapping[str, str]) -> str:
    """The job's directory. A job in a pool's worktree uses it only until the worktree exists."""
    options = job.options
    if options.place.kind == "host":
        return existing_directory(options.cwd)
    if options.place.kind == "workspace":
        root = workspaces[options.place.name]
        return within(root, existing_directory(root, options.cwd))
    if job.worktree:
        return str(home.directory("scratch").resolve())
    scratch = scratch_directory(job, home)
    try:
        scratch.mkdir(exist_ok=True)
    except OSError as error:
        raise AcpqError(f"cannot make {scratch}: {error.strerror}; check the disk") from error
    return str(scratch)


def scratch_directory(job: Job, home: Home) -> Path:
    owner, item = (
        job.options.workdir_session or job.key.partition(":")[0],
        job.workdir_ref and job.workdir_ref.item,
    )
    return home.directory("scratch").resolve() / Path(f"{owner}-{item}" if item else owner).name


def within(root: str, path: str) -> str:
    if not Path(path).resolve().is_relative_to(Path(root).resolve()):
        raise UsageError(f"the path {path} leaves the workspace {root}; give one within it")
    return path


def existing_directory(*parts: str) -> str:
    path = os.path.normpath(os.path.join(*parts))
    if not os.path.isdir(path):
        raise UsageError(f"the directory {path} does not exist on this worker; create it")
    return path
