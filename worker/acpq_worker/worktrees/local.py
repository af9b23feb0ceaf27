"""One worktree on disk, and the note beside it that says what it holds. It all blocks."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from acpq.config.home import Home, write_private
from acpq.errors import AcpqError, GitError, NewerFormatError
from acpq.git.branches import free_branch, local_branches
from acpq.git.clones import provided
from acpq.git.origins import root_of
from acpq.git.repository import Repository, locked, object_id
from acpq.git.snapshots import BundleStore, extend, fetch, first_snapshot
from acpq.git.staging import (
    null_separated,
    read_index,
    reveal_edits,
    submodules_set_aside,
    update_index,
)
from acpq.git.unfinished import forget_operation
from acpq.util.ids import derived_id, new_id
from acpq.wire import FORMAT
from acpq.wire.worktrees import Snapshot, Worktree
from acpq_worker.worktrees.contents import read_contents


class WorktreeRecord(Struct, frozen=True):
    run: str  # the last one to work here
    worktree: Worktree  # as last stored
    git_dir: str
    build: str  # tells this directory from earlier ones at the same path
    is_whole: bool = True  # False while its files are being written
    format: int = FORMAT
    arrival: str | None = None  # the host and the snapshot with which it last came here
    branches: tuple[str, ...] = ()  # those of the source when the worktree was made, less the run's


def sites_directory(home: Home) -> Path:
    return home.directory("worktrees").resolve()


class LocalWorktree:
    def __init__(self, home: Home, name: str, variables: Mapping[str, str]) -> None:
        self.directory = sites_directory(home) / Path(name).name
        self.note_path = Path(f"{self.directory}.json")
        self.lock_path = home.directory("worktrees/.locks") / derived_id(name)[:2]
        self.variables = variables
        self._home = home

    @contextmanager
    def held(self) -> Iterator[WorktreeRecord | None]:
        # The lock files are shared and never removed, so none can vanish under its holder.
        with locked(self.lock_path):
            yield self.read()

    def read(self) -> WorktreeRecord | None:
        try:
            stored = msgspec.json.decode(self.note_path.read_bytes())
            if stored["format"] > FORMAT:
                raise NewerFormatError(f"{self.note_path} is from a newer acpq; upgrade acpq")
            return msgspec.convert(stored, WorktreeRecord)
        except FileNotFoundError:
            return None
        except (msgspec.DecodeError, LookupError, TypeError) as error:
            raise AcpqError(f"{self.note_path} is damaged; remove it and its worktree") from error

    def repository(self, note: WorktreeRecord) -> Repository:
        return Repository(self.directory, Path(note.git_dir), self.variables)

    def enter(
        self,
        run: str,
        wanted: Worktree,
        bundles: BundleStore,
        tell: Callable[[str], None],
        *,
        shared: bool,
    ) -> WorktreeRecord:
        """Have the directory ready for a step. Whatever an attempt left there stays."""
        with self.held() as note:
            if note is None:
                if self.directory.exists() and any(self.directory.glob("[!.]*")):
                    raise GitError(f"{self.directory} is in the way of a worktree; move it")
                return self._build(run, wanted, bundles, tell)
            # The name was chosen for this repository, and the caller may not have heard of it.
            wanted = replace(wanted, git_branch=note.worktree.git_branch)
            is_retry = note.run != run
            if wanted.origin.travels and wanted.host not in (None, self._home.host_id):
                # It has been elsewhere, so what is here is stale, unless a sibling has brought it.
                if is_retry or not shared or note.arrival != _arrival(wanted):
                    return self._build(run, wanted, bundles, tell)
                wanted = note.worktree
            if wanted.origin.start is None:
                wanted = replace(wanted, origin=note.worktree.origin)
            # Branches that share a worktree have their files mixed, so a retry cannot part them.
            goes_back = (is_retry and not shared) or wanted.origin != note.worktree.origin
            goes_on = note.worktree.is_behind(wanted)
            target = wanted if goes_back or goes_on else note.worktree
            if not note.is_whole or not self.directory.exists():
                return self._build(run, target, bundles, tell)
            if _latest(target) != _latest(note.worktree):
                if not self.has_unsaved_changes(note):
                    return self._fill(replace(note, run=run, worktree=target), bundles)
                tell(f"{self.directory} was changed after its last step, so it is used as it is")
            elif target.origin != note.worktree.origin:  # The same files, from a newer start.
                moved = replace(note.worktree, origin=target.origin, changed=target.changed)
                return self._write(replace(note, run=run, worktree=moved))
            return self._write(replace(note, run=run)) if is_retry else note

    def save(self, bundles: BundleStore, tell: Callable[[str], None]) -> Worktree:
        """Store what has changed since the last time."""
        with self.held() as note:
            if note is None or not self.directory.exists():
                raise GitError(f"the worktree {self.directory} was removed; retry the run")
            repository, worktree = self.repository(note), note.worktree
            last = _latest(worktree)
            fetch(repository, bundles, last)  # `git gc` may have dropped it.
            files, head, state, omissions = read_contents(repository, worktree, note.branches)
            if unsaved := state.nested or omissions:
                tell(f"some files stay only in {self.directory}: {'; '.join(unsaved[:3])}")
            if state.taken and state.taken != worktree.state.taken:
                newest = ", ".join(commit[:12] for commit in state.taken[:3])
                tell(f"the run took in others' commits up to {newest}, which its diff leaves out")
            if (latest := extend(repository, bundles, last, files, head, state)) != last:
                worktree = replace(worktree, latest=latest)
                differing = repository.differences(worktree.baseline, files)
                changed = bundles.put_paths(sorted({*differing, *state.nested}))
                worktree = replace(worktree, changed=changed)
                self._write(replace(note, worktree=worktree))
            return worktree

    def has_unsaved_changes(self, note: WorktreeRecord) -> bool:
        return self.unsaved_changes(note) is not None

    def unsaved_changes(self, note: WorktreeRecord) -> str | None:
        """What the directory holds that no snapshot has, in words."""
        last = _latest(note.worktree)
        now = read_contents(self.repository(note), note.worktree, note.branches)
        if now.state.nested:
            return f"work in the nested repository {', '.join(now.state.nested[:3])}"
        if now.omissions or (now.files, now.head) != (last.files, last.head):
            return "changes that no step stored"
        return None

    def _build(
        self, run: str, wanted: Worktree, bundles: BundleStore, tell: Callable[[str], None]
    ) -> WorktreeRecord:
        if wanted.origin.travels:
            with provided(self._home, wanted.origin, bundles, self.variables) as (clone, start):
                wanted = replace(wanted, origin=replace(wanted.origin, start=start))
                if wanted.host not in (None, self._home.host_id):
                    tell("the work goes on from another host; files that git ignores stay there")
                note = replace(self._add(run, clone, wanted, bundles), arrival=_arrival(wanted))
            return self._fill(note, bundles, is_empty=True)
        source = Repository.around(root_of(wanted.origin), self.variables)
        if wanted.origin.start is None:
            start = first_snapshot(source, bundles)
            wanted = replace(wanted, origin=replace(wanted.origin, start=start))
            if start.layer:
                tell(f"the worktree starts with the uncommitted changes in {source.root}")
        return self._fill(self._add(run, source, wanted, bundles), bundles, is_empty=True)

    def _add(
        self, run: str, source: Repository, wanted: Worktree, bundles: BundleStore
    ) -> WorktreeRecord:
        """Register an empty worktree."""
        fetch(source, bundles, _latest(wanted))
        shutil.rmtree(self.directory, ignore_errors=True)
        with source.alone():
            # Forced twice, it replaces the entry of one that a crash left locked.
            flags = ("--force", "--force", "--detach", "--no-checkout")
            head = object_id(_latest(wanted).head)
            source.run("worktree", "add", *flags, "--", str(self.directory), head)
        git_dir = Repository.around(self.directory, self.variables).git_dir
        # The reflogs tell the agent's commits from others'. Git always adds to a log that exists.
        (git_dir / "logs").mkdir(exist_ok=True)
        (git_dir / "logs/HEAD").touch()
        (git_dir / "logs/ORIG_HEAD").touch()
        is_ours = self.read() is not None
        name = free_branch(source, wanted.git_branch, _latest(wanted).commit, is_ours=is_ours)
        wanted = replace(wanted, git_branch=name)
        branches = tuple(name for name in local_branches(source) if wanted.first_run not in name)
        return WorktreeRecord(run, wanted, str(git_dir), new_id(), branches=branches)

    def _fill(
        self, note: WorktreeRecord, bundles: BundleStore, *, is_empty: bool = False
    ) -> WorktreeRecord:
        """Make the files and HEAD those of the latest snapshot. Ignored files stay."""
        repository, latest = self.repository(note), _latest(note.worktree)
        worktree = replace(
            note.worktree, latest=latest, directory=str(self.directory), host=self._home.host_id
        )
        fetch(repository, bundles, latest)
        note = self._write(replace(note, worktree=worktree, is_whole=False))
        (repository.git_dir / "index.lock").unlink(missing_ok=True)
        if not is_empty:
            reveal_edits(repository, read_index(repository))
            # Git removes only the files that it knows.
            with submodules_set_aside(repository):
                repository.run("add", "--all", "--sparse")
            if not worktree.state.unfinished:
                forget_operation(repository)
        _check_out(repository, latest)
        branch = f"refs/heads/{worktree.git_branch}"
        with repository.alone():
            repository.run("update-ref", branch, latest.head)
            repository.run("symbolic-ref", "HEAD", branch)
        return self._write(replace(note, is_whole=True))

    def _write(self, note: WorktreeRecord) -> WorktreeRecord:
        write_private(self.note_path, msgspec.json.encode(note))
        return note


def _check_out(repository: Repository, snapshot: Snapshot) -> None:
    """Put the snapshot's files on disk, and its HEAD in the index."""
    repository.run("read-tree", "--reset", "-u", object_id(snapshot.files))
    if not (uncommitted := repository.differences(snapshot.head, snapshot.files)):
        return
    # A sparse checkout can leave out only what the index has. The rest would be lost.
    outside = [e.path for e in read_index(repository) if e.is_skipped and e.path in uncommitted]
    if outside:
        update_index(repository, "--no-skip-worktree", outside)
        repository.run("checkout-index", "--force", "-z", "--stdin", stdin=null_separated(outside))
    repository.run("read-tree", "--reset", object_id(snapshot.head))


def _arrival(worktree: Worktree) -> str:
    return f"{worktree.host} {_latest(worktree).commit}"


def _start(worktree: Worktree) -> Snapshot:
    assert worktree.origin.start is not None
    return worktree.origin.start


def _latest(worktree: Worktree) -> Snapshot:
    return worktree.latest or _start(worktree)
