"""Reading a directory into a git tree, through a copy of its index."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from acpq.git.repository import Repository


class Stage:
    """Every file that git does not ignore, as it is now."""

    def __init__(self, repository: Repository, index: Path) -> None:
        self.repository = repository
        self.index = index
        try:
            # The copy keeps the time, by which git knows which entries it may trust.
            shutil.copy2(repository.git_dir / "index", index)
        except FileNotFoundError:
            repository.run("read-tree", repository.commit_at("HEAD") or "--empty", index=index)
        added = repository.run("add", "--all", "--ignore-errors", index=index, allowed=(0, 1))
        said = added.stderr.decode(errors="replace").splitlines()
        # What git could not take in: unreadable files, and repositories within this one.
        self.omissions = [
            line.partition(": ")[2]
            for line in said
            if line.startswith(("error: ", "warning: adding embedded", "warning: could not open"))
        ]
        self.files = repository.text("write-tree", index=index)

    def keep(self, trees: Iterable[str]) -> None:
        """Take in the ignored files that these trees have, which would else seem deleted."""
        root = self.repository.root.resolve()
        missing = {
            path
            for tree in trees
            if tree != self.files
            for path, status in self.repository.differences(tree, self.files).items()
            if status == "D" and _is_file(root / path)
        }
        if missing:
            paths = b"".join(os.fsencode(path) + b"\0" for path in missing)
            self.repository.run(
                "update-index", "--add", "-z", "--stdin", stdin=paths, index=self.index
            )
            self.files = self.repository.text("write-tree", index=self.index)


@contextmanager
def staged(repository: Repository) -> Iterator[Stage]:
    with TemporaryDirectory(prefix="acpq-") as scratch:
        yield Stage(repository, Path(scratch, "index").absolute())


def _is_file(path: Path) -> bool:
    is_direct = os.path.realpath(path.parent) == str(path.parent)
    return is_direct and (path.is_symlink() or path.is_file())
