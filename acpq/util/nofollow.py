"""Opening files in a directory where an agent may plant symbolic links at any moment."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# With O_PATH, a directory on the way need not be readable.
_DIRECTORY_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


@contextmanager
def open_parent(path: Path, *, create: bool = False) -> Iterator[int]:
    """A descriptor of the directory that holds an absolute path. A link on the way is an error."""
    folder = os.open("/", _DIRECTORY_FLAGS)
    try:
        for name in path.parts[1:-1]:
            if create and not os.access(name, os.F_OK, dir_fd=folder):
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            outer, folder = folder, os.open(name, _DIRECTORY_FLAGS, dir_fd=folder)
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


def open_in(folder: int, name: str, flags: int) -> int:
    """An opener that follows no link, and does not wait for a named pipe's other end."""
    return os.open(name, flags | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY, dir_fd=folder)
