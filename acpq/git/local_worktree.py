"""One worktree on disk, and the record file beside it. Every call here blocks."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from acpq.config.home import Home, write_private
from acpq.errors import AcpqError, GitError, NewerFormatError
from acpq.git.branches import free_branch, local_branches
from acpq.git.clones import open_clone
from acpq.git.filters import copy_keys
from acpq.git.ignored_files import file_system_time, ignored_written_since
from acpq.git.included import copy_files
from acpq.git.included_copies import IncludedCopies, content_ids
from acpq.git.lfs import enable_lfs
from acpq.git.origins import root_of
from acpq.git.outgoing_secrets import KnownKeys
from acpq.git.redacting import KeyHolder, KeyRedactor
from acpq.git.repository import Repository, locked, object_id
from acpq.git.setup_changes import changes_between
from acpq.git.setup_commits import CleanedCommits, CommitCleaner
from acpq.git.setup_state import SetupState, changes_to_undo, files_without_setup
from acpq.git.setup_submodules import (
    SubmoduleLeftovers,
    submodules_after_setup,
    submodules_before_setup,
)
from acpq.git.snapshots import BundleStore, extend, fetch, first_snapshot
from acpq.git.staging import (
    check_out,
    mark_unsettled,
    read_index,
    reveal_edits,
    settle,
    submodules_set_aside,
)
from acpq.git.submodule_checkouts import SubmoduleSources
from acpq.git.submodule_snapshots import changed_in_submodules, contents_of
from acpq.git.unfinished import forget_operation, name_commits
from acpq.git.worktree_contents import WorktreeContents, read_contents, without_included
from acpq.util.ids import derived_id, new_id
from acpq.wire import FORMAT
from acpq.wire.worktrees import RemoteSource, Snapshot, Worktree


class WorktreeRecord(Struct, frozen=True):
    run: str  # the last run that worked here
    worktree: Worktree  # as last stored
    git_dir: str
    build: str  # tells this directory from earlier ones at the same path
    is_whole: bool = True  # False while its files are being written
    format: int = FORMAT
    arrival: str | None = None  # the host and the snapshot from which the worktree last moved here
    branches: tuple[
        str, ...
    ] = ()  # those of the source when the worktree was made, except the run's
    setup: SetupState = SetupState()
    cleaned: CleanedCommits = msgspec.field(default_factory=CleanedCommits)
    included: tuple[str, ...] | None = ()  # ignored files from the checkout; None until copied
    included_ids: tuple[str, ...] = ()  # by which copies of those files are recognised
    holders: dict[str, KeyHolder] = {}  # the objects in which a step has found keys, by id
    steps_since: int | None = 0  # when the first step began, after the set-up; None until then

    def needs_setup(self, command: str) -> bool:
        """A command that was cut short has an end to record, even if none is wanted now."""
        return bool(self.setup.files_before or (command and command != self.setup.succeeded))


def worktrees_directory(home: Home) -> Path:
    return home.directory("worktrees").resolve()


class LocalWorktree:
    def __init__(self, home: Home, name: str, variables: Mapping[str, str]) -> None:
        self.directory = worktrees_directory(home) / Path(name).name
        self.record_path = Path(f"{self.directory}.json")
        self.lock_path = home.directory("worktrees/.locks") / derived_id(name)[:2]
        self.variables = variables
        self._home = home

    @contextmanager
    def lock(self) -> Iterator[WorktreeRecord | None]:
        # The lock files are shared and never removed, so a held lock cannot vanish.
        with locked(self.lock_path):
            yield self.read()

    def read(self) -> WorktreeRecord | None:
        try:
            stored = msgspec.json.decode(self.record_path.read_bytes())
            if stored["format"] > FORMAT:
                raise NewerFormatError(f"{self.record_path} is from a newer acpq; upgrade acpq")
            return msgspec.convert(stored, WorktreeRecord)
        except FileNotFoundError:
            return None
        except (msgspec.DecodeError, LookupError, TypeError) as error:
            raise AcpqError(f"{self.record_path} is damaged; remove it and its worktree") from error

    def repository(self, record: WorktreeRecord) -> Repository:
        return Repository(self.directory, Path(record.git_dir), self.variables)

    def enter(
        self,
        run: str,
        wanted: Worktree,
        bundles: BundleStore,
        notify: Callable[[str], None],
        *,
        shared: bool,
        has_all_kept_files: bool = False,
    ) -> WorktreeRecord:
        """Prepare the directory for a step. Files that an earlier attempt left are kept."""
        with self.lock() as record:
            if record is None:
                if self.directory.exists() and any(self.directory.glob("[!.]*")):
                    raise GitError(f"{self.directory} is in the way of a worktree; move it")
                return self._create(run, wanted, bundles, notify)
            # The branch may have been renamed to avoid a clash, which the job does not know.
            wanted = replace(wanted, git_branch=record.worktree.git_branch)
            is_retry = record.run != run
            if wanted.origin.travels and wanted.host not in (None, self._home.host_id):
                # Another host ran the last step. This copy is stale unless a sibling updated it.
                if is_retry or not shared or record.arrival != _arrival(wanted):
                    return self._create(run, wanted, bundles, notify)
                wanted = record.worktree
            if wanted.origin.start is None:
                wanted = replace(wanted, origin=record.worktree.origin)
            is_redone = is_retry and (has_all_kept_files or not shared)
            must_rewind = is_redone or wanted.origin != record.worktree.origin
            must_advance = record.worktree.is_behind(wanted)
            target = wanted if must_rewind or must_advance else record.worktree
            if not record.is_whole or not self.directory.exists():
                return self._create(run, target, bundles, notify)
            if _latest(target) != _latest(record.worktree):
                if not self.unsaved_changes(record):
                    return self._restore(replace(record, run=run, worktree=target), bundles, notify)
                notify(f"{self.directory} was changed after its last step, so it is used as it is")
            elif target.origin != record.worktree.origin:  # The same files, from a newer start.
                moved = replace(record.worktree, origin=target.origin, changed=target.changed)
                return self._write(replace(record, run=run, worktree=moved))
            return self._write(replace(record, run=run)) if is_retry else record

    def save(
        self, bundles: BundleStore, notify: Callable[[str], None], keys: Callable[[], KnownKeys]
    ) -> Worktree:
        """Store what has changed since the last time."""
        with self.lock() as record:
            if record is None or not self.directory.exists():
                raise GitError(f"the worktree {self.directory} was removed; retry the run")
            repository, worktree = self.repository(record), record.worktree
            last = _latest(worktree)
            fetch(repository, bundles, last)  # `git gc` may have dropped it.
            settle(repository)
            now = self._own_contents(record, bundles, repository, keys)
            files, head, state, omissions, cleaned, holders = now
            if unsaved := [*omissions, *state.unstored]:
                more = f"; and {len(unsaved) - 3} more" if len(unsaved) > 3 else ""
                notify(f"some files stay only in {self.directory}: {'; '.join(unsaved[:3])}{more}")
            if state.left_behind and state.left_behind != worktree.state.left_behind:
                commits = name_commits(state.left_behind)
                notify(f"the run left {commits} behind on a detached HEAD in {self.directory}")
            if state.taken and state.taken != worktree.state.taken:
                newest = ", ".join(commit[:12] for commit in state.taken[:3])
                notify(f"the run builds on the commits up to {newest}, which its diff leaves out")
            if (latest := extend(repository, bundles, last, files, head, state)) != last:
                worktree = replace(worktree, latest=latest)
                differing = repository.differences(worktree.baseline, files)
                inner = changed_in_submodules(repository, state)
                changed = bundles.put_paths(sorted({*differing, *inner}))
                worktree = replace(worktree, changed=changed)
            saved = replace(record, worktree=worktree, cleaned=cleaned, holders=dict(holders))
            if saved != record:
                self._write(saved)
            return worktree

    def unsaved_changes(self, record: WorktreeRecord) -> str | None:
        """What the directory holds that no snapshot has, in words."""
        last = _latest(record.worktree)
        now = self._own_contents(record)
        if now.state.unstored:
            return f"work in the nested repository {', '.join(now.state.unstored[:3])}"
        if now.state.left_behind:
            return f"{name_commits(now.state.left_behind)}, left behind on a detached HEAD"
        if now.omissions or (now.files, now.head) != (last.files, last.head):
            return "changes that no step stored"
        if contents_of(now.state) != contents_of(last.state):
            return "changes that no step stored"
        return None

    def was_edited_after(self, run: str) -> bool:
        """Whether `run` worked here last, and the files or HEAD differ from what it stored."""
        with self.lock() as record:
            if not (record and record.run == run and record.is_whole and self.directory.exists()):
                return False
            last, now = _latest(record.worktree), self._own_contents(record)
            is_same = (now.files, now.head) == (last.files, last.head)
            return not is_same or contents_of(now.state) != contents_of(last.state)

    def include(self, checkout: Path, paths: Sequence[str]) -> list[str]:
        """Copy ignored files into a new worktree. Returns those that have no place there."""
        with self.lock() as record:
            if record is None or record.included is not None:
                return []
            if paths:
                self._write(replace(record, is_whole=False))
            copied = copy_files(checkout, self.repository(record), paths)
            ids = content_ids(self.repository(record), copied)
            self._write(replace(record, included=tuple(copied), included_ids=ids))
            return sorted(set(paths) - set(copied))

    def begin_setup(self, command: str) -> bool:
        """Record the files as they are ahead of the command. False if it need not run."""
        with self.lock() as record:
            if record is None or not record.needs_setup(command):
                return False
            now = self._own_contents(record)
            setup = SetupState(None, now.files, submodules=submodules_before_setup(now.state))
            self._write(replace(record, setup=setup, cleaned=now.cleaned))
            return True

    def end_setup(self, succeeded: str | None) -> None:
        """Record what the command left, and the command itself if it succeeded."""
        with self.lock() as record:
            if record and (before := record.setup.files_before):
                # A copy of an included file that the command made is among what the command left.
                plain = replace(record, setup=SetupState(), included_ids=())
                repository, after = self.repository(record), self._own_contents(plain)
                changes = changes_between(repository, before, after.files)
                inner = submodules_after_setup(repository, after.state, record.setup.submodules)
                self._write(replace(record, setup=SetupState(succeeded, None, changes, inner)))

    def begin_steps(self) -> None:
        with self.lock() as record:
            if record and record.steps_since is None:
                self._write(replace(record, steps_since=file_system_time(self.directory)))

    def ignored_work(self, record: WorktreeRecord) -> list[str]:
        """The ignored paths in which steps wrote, as opposed to the set-up command."""
        if record.steps_since is None:
            return []
        included = {self.directory / path for path in record.included or ()}
        return list(ignored_written_since(self.repository(record), record.steps_since, included))

    def _own_contents(
        self,
        record: WorktreeRecord,
        bundles: BundleStore | None = None,
        repository: Repository | None = None,
        keys: Callable[[], KnownKeys] = KnownKeys,
    ) -> WorktreeContents:
        """What the directory holds, less included files, keys and what the set-up command left."""
        repository, worktree = repository or self.repository(record), record.worktree
        start, last, setup = _start(worktree), _latest(worktree), record.setup
        redactor = KeyRedactor(repository, start, last, record.holders, keys)
        copies = IncludedCopies(repository, start, record.included_ids, redactor)
        commits = CommitCleaner(repository, record.cleaned)
        leftovers = SubmoduleLeftovers(setup.submodules, bool(setup.files_before), commits)
        now = read_contents(repository, worktree, record.branches, copies, leftovers, bundles)
        baseline = now.state.baseline
        files = commits.with_copied_submodules(repository, last.files, now.files)
        files = files_without_setup(repository, setup, worktree, files, baseline)
        left = changes_to_undo(repository, setup, start, baseline)
        head = commits.head_without_setup(repository, start, last, now.head, now.state.taken, left)
        now = now._replace(files=files, head=head, cleaned=commits.cleaned)
        now = without_included(repository, now, last, record.included or ())
        files, head = copies.leave_out(repository, last, now.files, now.head, now.state.taken)
        state = replace(now.state, redacted=redactor.files)
        omissions = [*copies.omissions, *redactor.omissions, *now.omissions]
        return WorktreeContents(files, head, state, omissions, now.cleaned, redactor.holders)

    def _create(
        self, run: str, wanted: Worktree, bundles: BundleStore, notify: Callable[[str], None]
    ) -> WorktreeRecord:
        if wanted.origin.travels:
            with open_clone(self._home, wanted.origin, bundles, self.variables) as (clone, start):
                wanted = replace(wanted, origin=replace(wanted.origin, start=start))
                if wanted.host not in (None, self._home.host_id):
                    notify("the work goes on from another host; files that git ignores stay there")
                record = replace(self._add(run, clone, wanted, bundles), arrival=_arrival(wanted))
            return self._restore(record, bundles, notify, is_empty=True)
        source = Repository.around(root_of(wanted.origin), self.variables)
        if wanted.origin.start is None:
            start = first_snapshot(source, bundles)
            wanted = replace(wanted, origin=replace(wanted.origin, start=start))
            if start.has_uncommitted:
                notify(f"the worktree starts with the uncommitted changes in {source.root}")
        return self._restore(
            self._add(run, source, wanted, bundles), bundles, notify, is_empty=True
        )

    def _add(
        self, run: str, source: Repository, wanted: Worktree, bundles: BundleStore
    ) -> WorktreeRecord:
        """Register an empty worktree."""
        fetch(source, bundles, _latest(wanted))
        shutil.rmtree(self.directory, ignore_errors=True)
        with source.exclusive():
            # With --force twice, git replaces an entry that a crash left locked.
            flags = ("--force", "--force", "--detach", "--no-checkout")
            head = object_id(_latest(wanted).head)
            source.run("worktree", "add", *flags, "--", str(self.directory), head)
        git_dir = Repository.around(self.directory, self.variables).git_dir
        copy_keys(source, Repository(self.directory, git_dir, self.variables))
        # The reflogs tell the agent's commits from others'. Git always adds to a log that exists.
        (git_dir / "logs").mkdir(exist_ok=True)
        (git_dir / "logs/HEAD").touch()
        (git_dir / "logs/ORIG_HEAD").touch()
        is_ours = self.read() is not None
        name = free_branch(source, wanted.git_branch, _latest(wanted).commit, is_ours=is_ours)
        wanted = replace(wanted, git_branch=name)
        branches = tuple(name for name in local_branches(source) if wanted.first_run not in name)
        record = WorktreeRecord(run, wanted, str(git_dir), new_id(), branches=branches)
        return replace(record, included=None, steps_since=None)

    def _restore(
        self,
        record: WorktreeRecord,
        bundles: BundleStore,
        notify: Callable[[str], None],
        *,
        is_empty: bool = False,
    ) -> WorktreeRecord:
        """Make the files and HEAD those of the latest snapshot. Ignored files stay."""
        repository, latest = self.repository(record), _latest(record.worktree)
        worktree = replace(
            record.worktree, latest=latest, directory=str(self.directory), host=self._home.host_id
        )
        fetch(repository, bundles, latest)
        if record.setup.changes or record.setup.submodules or record.setup.files_before:
            record = replace(record, setup=SetupState())  # What the command left is undone too.
        record = self._write(replace(record, worktree=worktree, is_whole=False))
        (repository.git_dir / "index.lock").unlink(missing_ok=True)
        if not is_empty:
            reveal_edits(repository, read_index(repository))
            # Git removes only the files that it knows.
            with submodules_set_aside(repository):
                repository.run("add", "--all", "--sparse")
            if not worktree.state.unfinished:
                forget_operation(repository)
        if worktree.origin.travels:
            enable_lfs(repository, latest.files, is_required=True)
        check_out(repository, latest)
        if is_empty:
            mark_unsettled(repository)
        self._check_out_submodules(repository, worktree, bundles, notify)
        branch = f"refs/heads/{worktree.git_branch}"
        with repository.exclusive():
            repository.run("update-ref", branch, latest.head)
            repository.run("symbolic-ref", "HEAD", branch)
        return self._write(replace(record, is_whole=True))

    def _check_out_submodules(
        self,
        repository: Repository,
        worktree: Worktree,
        bundles: BundleStore,
        notify: Callable[[str], None],
    ) -> None:
        if not (self.directory / ".gitmodules").exists():
            return
        origin, latest = worktree.origin, _latest(worktree)

        def on_missing(message: str) -> None:
            # A checkout may do without a submodule that its user cannot fetch. A clone may not.
            if isinstance(origin.source, RemoteSource) and latest.layer is None:
                raise GitError(message)
            notify(message)

        checkout = None
        if not origin.travels and Path(root_of(origin)).is_dir():
            checkout = Repository.around(root_of(origin), self.variables)
        sources = SubmoduleSources(self._home, bundles)
        sources.check_out_all(repository, latest, checkout, on_missing)

    def _write(self, record: WorktreeRecord) -> WorktreeRecord:
        write_private(self.record_path, msgspec.json.encode(record))
        return record


def _arrival(worktree: Worktree) -> str:
    return f"{worktree.host} {_latest(worktree).commit}"


def _start(worktree: Worktree) -> Snapshot:
    assert worktree.origin.start is not None
    return worktree.origin.start


def _latest(worktree: Worktree) -> Snapshot:
    return worktree.latest or _start(worktree)
