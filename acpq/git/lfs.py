"""Git LFS. A commit has only a pointer to each file, so the contents must be carried beside it."""

import os
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

from acpq.bus.objects import FileContent
from acpq.errors import GitError
from acpq.git.repository import Repository, object_id
from acpq.wire.values import Blob
from acpq.wire.worktrees import LargeFile

POINTER_BYTES = 1024
# What `git lfs install` sets.
LFS_SETTINGS = {
    "filter.lfs.clean": "git-lfs clean -- %f",
    "filter.lfs.smudge": "git-lfs smudge -- %f",
    "filter.lfs.process": "git-lfs filter-process",
    "filter.lfs.required": "true",
}
_OID = re.compile(rb"^oid sha256:([0-9a-f]{64})$", re.MULTILINE)


def uses_lfs(repository: Repository, tree: str) -> bool:
    search = ("-q", "-E", "^[^#].*filter=lfs", object_id(tree), "--", ":(glob)**/.gitattributes")
    return not repository.run("grep", *search, allowed=(0, 1)).returncode


def enable_lfs(clone: Repository, tree: str, *, is_required: bool) -> None:
    """A worker needs only the program. Without the filter an agent would find pointers."""
    if not uses_lfs(clone, tree):
        return
    if shutil.which("git-lfs", path=clone.variables.get("PATH")):
        with clone.exclusive():
            for key, value in LFS_SETTINGS.items():
                if not clone.text("config", "--default=", "--get", key):
                    clone.run("config", key, value)
    elif is_required:
        raise GitError("the repository uses Git LFS, and this worker has no git-lfs; install it")


def contents_behind(repository: Repository, pointers: Iterable[str]) -> list[Path]:
    """The files that these git objects point to, as far as they were downloaded or made here."""
    if not (listed := "".join(f"{each}\n" for each in pointers)):
        return []
    texts = repository.run("cat-file", "--batch", stdin=listed.encode()).stdout
    storage = _storage(repository)
    paths = (_path(storage, oid.decode()) for oid in dict.fromkeys(_OID.findall(texts)))
    return [path for path in paths if path.is_file()]


def store_lfs(
    repository: Repository, paths: Iterable[Path], put: Callable[[FileContent], Blob]
) -> list[LargeFile]:
    stored = []
    for path in paths:
        # An agent can write there, and could link to a file that its sandbox hides.
        # A copy cannot change between the check and the upload.
        with path.open("rb") as original, repository.scratch_file() as copy:
            shutil.copyfileobj(original, copy)
            if (content := FileContent.of(copy)).sha256 != path.name:
                raise GitError(f"the LFS object {path} is damaged; check with `git lfs fsck`")
            stored.append(LargeFile(path.name, put(content), is_lfs=True))
    return stored


def restore_lfs(
    repository: Repository, files: Iterable[LargeFile], download: Callable[[Blob, IO[bytes]], None]
) -> None:
    if not (wanted := [file for file in files if file.is_lfs]):
        return
    storage = _storage(repository)
    for file in wanted:
        if not (path := _path(storage, object_id(file.object))).exists():
            # A download may take long, and one that is cut short must leave no draft behind.
            with repository.scratch_file() as content:
                download(file.content, content)
                content.seek(0)
                path.parent.mkdir(parents=True, exist_ok=True)
                with NamedTemporaryFile(dir=path.parent, delete=False) as draft:
                    shutil.copyfileobj(content, draft)
            os.replace(draft.name, path)


def has_lfs_files(repository: Repository, commit: str) -> bool:
    return _storage(repository).is_dir() and uses_lfs(repository, commit)


def _storage(repository: Repository) -> Path:
    shared = repository.root / repository.text("rev-parse", "--git-common-dir")
    return shared / repository.text("config", "--default=lfs", "--get", "lfs.storage") / "objects"


def _path(storage: Path, oid: str) -> Path:
    return storage / oid[:2] / oid[2:4] / oid
