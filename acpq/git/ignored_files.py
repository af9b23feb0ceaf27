"""Finding the ignored files that steps wrote in a worktree. No bundle has them."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from acpq.git.repository import Repository, printable
from acpq.git.submodules import checked_out, submodules_on_disk

# Merely running code or tests fills these, and tools make them again.
_CACHES = frozenset(("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".cache"))


def file_system_time(directory: Path) -> int:
    """In nanoseconds. Files are stamped by a clock that may be coarser, or another machine's."""
    os.utime(directory)
    return directory.stat().st_ctime_ns


def ignored_paths(repository: Repository) -> list[str]:
    """A folder that is ignored as a whole is listed in place of its files."""
    flags = ("--others", "--ignored", "--exclude-standard", "--directory", "--no-empty-directory")
    return repository.text("ls-files", "-z", *flags).split("\0")[:-1]


def ignored_written_since(
    repository: Repository, since: int, left_out: Collection[Path]
) -> Iterator[str]:
    """The ignored files and folders, also in submodules, that have something new in them."""
    for path in ignored_paths(repository):
        if _CACHES.isdisjoint(path.split("/")):
            files = _files_at(repository.root / path)
            if any(_is_written_since(file, since) and Path(file) not in left_out for file in files):
                yield printable(path)
    if (repository.root / ".gitmodules").exists() and (head := repository.commit_at("HEAD")):
        for folder in submodules_on_disk(repository, head):
            if inner := checked_out(repository, folder):
                for path in ignored_written_since(inner, since, left_out):
                    yield f"{printable(folder)}/{path}"


def _files_at(path: Path) -> Iterator[str]:
    if path.is_symlink() or not path.is_dir():
        yield str(path)
        return
    for top, folders, names in os.walk(path):
        folders[:] = [name for name in folders if name not in _CACHES]
        yield from (os.path.join(top, name) for name in names)


def _is_written_since(file: str, since: int) -> bool:
    with suppress(OSError):
        status = os.lstat(file)
        # A copy may keep an old mtime. But pnpm and uv link their files into every worktree, and
        # each new link changes the ctime.
        return (status.st_ctime_ns if status.st_nlink == 1 else status.st_mtime_ns) >= since
    return False
