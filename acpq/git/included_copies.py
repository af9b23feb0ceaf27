"""Recognising an included file under another name, and keeping that copy out of the store."""

import hashlib
from collections.abc import Collection, Iterable, Sequence

from acpq.git.bundling import list_objects
from acpq.git.included import hooks_folder
from acpq.git.redacting import KeyRedactor
from acpq.git.repository import Repository, object_id, printable
from acpq.git.staging import with_entries
from acpq.util.limits import TREE_BYTES
from acpq.wire.worktrees import Snapshot

_LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}\n"


def content_ids(worktree: Repository, paths: Sequence[str]) -> tuple[str, ...]:
    """The ids that git could give to copies of these files. No object is written.

    Generated hooks and files such as `{}` hold no secret, and real work may well be equal to them.
    """
    if not paths:
        return ()
    algorithm, hooks = worktree.text("rev-parse", "--show-object-format"), hooks_folder(worktree)
    ids = set()
    for path in paths:
        file, is_hook = worktree.root / path, hooks and path.startswith(f"{hooks}/")
        if is_hook or not file.is_file() or file.stat().st_size > TREE_BYTES:
            continue
        if not (content := file.read_bytes()).strip(b" \t\r\n{}[]*"):
            continue
        # The copy's name decides whether git converts its line ends, or hands it to Git LFS.
        pointer = _LFS_POINTER.format(hashlib.sha256(content).hexdigest(), len(content))
        for form in {content, content.replace(b"\r\n", b"\n"), pointer.encode()}:
            ids.add(hashlib.new(algorithm, b"blob %d\0" % len(form) + form).hexdigest())
    return tuple(sorted(ids))


class IncludedCopies:
    """Finds the copies during one reading of a worktree and its submodules."""

    def __init__(
        self,
        worktree: Repository,
        start: Snapshot,
        ids: Collection[str],
        redactor: KeyRedactor | None = None,
    ) -> None:
        """`redactor` takes the keys out of whatever is no copy."""
        self.omissions: list[str] = []
        self._worktree = worktree
        self._start = start
        self._ids = frozenset(ids)
        self._redactor = redactor

    def leave_out(
        self, repository: Repository, last: Snapshot, files: str, head: str, known: Sequence[str]
    ) -> tuple[str, str]:
        """The files and the head that may be stored after `last`. `known` are others' commits."""
        if self._ids:
            files, head = self._without_copies(repository, last, files, head, known)
        if self._redactor:
            files, head = self._redactor.redact(repository, last, files, head, known)
        return files, head

    def _without_copies(
        self, repository: Repository, last: Snapshot, files: str, head: str, known: Sequence[str]
    ) -> tuple[str, str]:
        folder, undone = repository.root.relative_to(self._worktree.root), {}
        for path, (old, new) in repository.differing_entries(last.files, files).items():
            if self._is_secret(repository, new.object, known):
                undone[path] = old
                name = printable(str(folder / path))
                self.omissions.append(f"{name}, because it is a copy of an included file")
        if head != last.head:
            stored = (f"^{object_id(commit)}" for commit in (last.head, *known))
            for each in list_objects(repository, [object_id(head), *stored]):
                if self._is_secret(repository, each.id, known):
                    name = printable(str(folder / each.path))
                    reason = f"the commits, because they have {name}, a copy of an included file"
                    self.omissions.insert(0, reason)
                    head = last.head
                    break
        return with_entries(repository, files, undone), head

    def _is_secret(self, repository: Repository, blob: str, known: Sequence[str]) -> bool:
        """Content that the project has anyway, such as that of `.env.example`, is no secret."""
        return blob in self._ids and not (
            _is_in_history(self._worktree, blob, [self._start.commit])
            or (known and _is_in_history(repository, blob, known))
        )


def _is_in_history(repository: Repository, blob: str, commits: Iterable[str]) -> bool:
    flags = ("-1", "--root", "--no-renames", "--no-patch", "--no-show-signature", "--format=%H")
    tips = map(object_id, commits)
    return bool(repository.text("log", *flags, f"--find-object={blob}", *tips, "--"))
