"""Keeping known keys out of the bundles. A file is stored with a marker in each key's place."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from acpq.git.bundling import list_objects
from acpq.git.outgoing_secrets import KnownKeys, is_in_files, occurrences
from acpq.git.repository import SUBMODULE_MODE, Repository, object_id, printable
from acpq.git.staging import with_entries
from acpq.wire.worktrees import RedactedFile, Snapshot

_MARKER = "[redacted by acpq"


class KeyHolder(Struct, frozen=True):
    """A git object that has keys. With these, a process that knows no key gets the same trees."""

    names: str
    redacted: str | None = None  # of a file: the blob that is stored in its place


class _Search(NamedTuple):
    repository: Repository
    paths: Mapping[str, str]  # of each object to search; a commit has ""
    files: set[str]  # those objects that are blobs
    public: Sequence[str]  # commits whose files have no secret


class KeyRedactor:
    """For one reading of a worktree and its submodules. Only new objects are searched."""

    def __init__(
        self,
        worktree: Repository,
        start: Snapshot,
        last: Snapshot,
        holders: Mapping[str, KeyHolder],
        keys: Callable[[], KnownKeys],
    ) -> None:
        self.holders = dict(holders)
        self.omissions: list[str] = []
        self._worktree = worktree
        self._start = start
        self._keys = keys
        self._before = {each.path: each.keys for each in last.state.redacted}
        self._now = dict(self._before)

    @property
    def files(self) -> tuple[RedactedFile, ...]:
        return tuple(RedactedFile(*pair) for pair in sorted(self._now.items()))

    def redact(
        self, repository: Repository, last: Snapshot, files: str, head: str, known: Sequence[str]
    ) -> tuple[str, str]:
        """The files and the head that may be stored after `last`. `known` are others' commits."""
        if (files, head) == (last.files, last.head):
            return files, head
        if not (self._keys().names or self.holders or self._before):
            return files, head
        changed = {p: e[1] for p, e in repository.differing_entries(last.files, files).items()}
        paths = {
            e.object: p for p, e in changed.items() if e.mode not in ("000000", SUBMODULE_MODE)
        }
        stored = [f"^{object_id(commit)}" for commit in (last.head, *known)]
        committed = (
            [] if head == last.head else list_objects(repository, [object_id(head), *stored])
        )
        blobs = {*paths, *(each.id for each in committed if each.is_file)}
        if not any(each.id in self.holders for each in committed):
            paths = {each.id: each.path for each in committed} | paths
        public = [last.commit, *known, *[self._start.commit] * (repository is self._worktree)]
        marked = self._search(_Search(repository, paths, blobs, public))

        folder, replaced = repository.root.relative_to(self._worktree.root), {}
        for path, entry in changed.items():
            self._now.pop(name := printable(str(folder / path)), None)
            if (holder := self.holders.get(entry.object)) and holder.redacted:
                replaced[path] = entry._replace(object=holder.redacted)
                self._now[name] = holder.names
                self.omissions.append(f"{name}, which is stored without {holder.names}")
            elif entry.object in marked:  # A worktree that was rebuilt has only the marker.
                self._now[name] = self._before.get(name, "a key")
        if holder := next((self.holders[c.id] for c in committed if c.id in self.holders), None):
            self.omissions.insert(0, f"the commits, because they have {holder.names}")
            head = last.head
        return with_entries(repository, files, replaced), head

    def _search(self, search: _Search) -> set[str]:
        """Add to `holders`. Returns the objects that have a marker."""
        repository, keys = search.repository, self._keys()
        objects = [each for each in search.paths if each not in self.holders]
        values = [*keys.names, *[_MARKER] * bool(self._before)]
        is_public: dict[str, bool] = {}
        found: dict[str, list[str]] = {}
        marked = set()
        for holder, value in occurrences(repository, objects, values):
            if value == _MARKER:
                marked.add(holder)
                continue
            if value not in is_public:
                is_public[value] = is_in_files(
                    repository, value, search.public, search.paths[holder]
                )
            if not is_public[value]:
                found.setdefault(holder, []).append(value)
        for holder, secrets in found.items():
            names = " and ".join(sorted({keys.names[value] for value in secrets}))
            blob = _without(repository, holder, secrets, keys) if holder in search.files else None
            self.holders[holder] = KeyHolder(printable(f"the value of {names}"), blob)
        return marked


def _without(repository: Repository, blob: str, secrets: Sequence[str], keys: KnownKeys) -> str:
    content = repository.run("cat-file", "blob", blob).stdout
    for value in sorted(secrets, key=len, reverse=True):
        content = content.replace(value.encode(), os.fsencode(f"{_MARKER}: {keys.names[value]}]"))
    # An edited copy of a .env file also has the passwords that look like no key.
    for assignment, value in keys.passwords.items():
        blanked = f"{assignment.removesuffix(value)}{_MARKER}]"
        content = content.replace(assignment.encode(), blanked.encode())
    return repository.run("hash-object", "-w", "--stdin", stdin=content).stdout.decode().strip()
