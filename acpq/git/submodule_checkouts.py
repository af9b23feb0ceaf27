"""Checking a worktree's submodules out, each with a git directory of its own."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass

from acpq.config.home import Home
from acpq.config.places import without_credentials
from acpq.errors import AcpqError, GitError, UsageError
from acpq.git.clones import create_bare, open_clone, set_origin
from acpq.git.filters import copy_keys
from acpq.git.lfs import enable_lfs
from acpq.git.repository import Repository, object_id, printable
from acpq.git.snapshots import BundleStore, committed_snapshot, fetch
from acpq.git.staging import check_out, submodules_set_aside
from acpq.git.submodules import (
    Submodule,
    absolute_url,
    checked_out,
    configured_url,
    repository_at,
    submodules_in,
    submodules_on_disk,
    users_settings,
)
from acpq.wire.worktrees import RemoteSource, Snapshot, WorktreeOrigin

_DEFAULT = "refs/remotes/origin/HEAD"


@dataclass(frozen=True)
class SubmoduleSources:
    """Finds a submodule's commits: in the user's checkout, in the store, or at its remote."""

    home: Home
    bundles: BundleStore

    def find(
        self, parent: Repository, snapshot: Snapshot, path: str, commit: str, own: Repository | None
    ) -> Repository:
        """A repository that has the commit. `own` is the user's checkout of the submodule."""
        if own and own.commit_at(object_id(commit)):
            return own
        variables = parent.variables
        stored = snapshot.state.submodule(path)
        if stored and stored.source:
            origin = WorktreeOrigin(stored.source, start=stored.snapshot)
        else:
            # A later `.gitmodules` may be the agent's, and must not direct this host's credentials.
            declared = submodules_in(parent, snapshot.base).get(path)
            if not declared or not declared.url:
                raise GitError("no commit gives its URL; check it out, or commit .gitmodules")
            parent_url = _origin_of(parent) or str(parent.root)
            url = configured_url(parent, declared.name) if parent.is_users() else ""
            if not url and not parent_url.startswith(("/", ".", "file://")):
                # As in `git submodule`, a repository from elsewhere cannot name this host's files.
                variables = {**variables, "GIT_PROTOCOL_FROM_USER": "0"}
            url = without_credentials(url or absolute_url(declared.url, parent_url))
            origin = WorktreeOrigin(RemoteSource(url), start=Snapshot(commit, "", commit, commit))
        with open_clone(self.home, origin, self.bundles, variables) as (clone, _):
            return clone

    def check_out_all(
        self,
        parent: Repository,
        snapshot: Snapshot,
        checkout: Repository | None,
        on_missing: Callable[[str], None],
    ) -> None:
        """Make each submodule as the snapshot has it. `checkout` is the user's, of the parent."""
        for path, submodule in submodules_on_disk(parent, snapshot.files).items():
            directory, stored = parent.root.resolve() / path, snapshot.state.submodule(path)
            own = repository_at(checkout, path) if checkout else None
            is_left_out = not directory.is_dir() or directory.resolve() != directory
            if is_left_out or (submodule.is_optional and not own and not stored):
                continue
            inner = checked_out(parent, path)
            if not inner and any(directory.iterdir()):
                continue
            base = stored.snapshot.base if stored else submodule.commit
            if not inner or not inner.commit_at(object_id(base)):
                try:
                    source = self.find(parent, snapshot, path, base, own)
                except (GitError, UsageError) as error:
                    message = f"the submodule {printable(path)} is not checked out: {error}"
                    if stored:
                        raise GitError(message) from error
                    on_missing(message)
                    continue
                inner = inner or _create(parent, submodule, source)
                _take_commits(inner, source)
            wanted = stored.snapshot if stored else committed_snapshot(inner, base)
            fetch(inner, self.bundles, wanted)
            enable_lfs(inner, wanted.files, is_required=own is None)
            if inner.commit_at("HEAD"):
                with submodules_set_aside(inner):  # Git removes only the files that it knows.
                    inner.run("add", "--all", "--sparse")
            if inner.commit_at("HEAD") != wanted.head:
                move = ("--no-deref", "-m", "clone: by acpq", "HEAD", object_id(wanted.head))
                inner.run("update-ref", *move)
            check_out(inner, wanted)
            self.check_out_all(inner, wanted, own, on_missing)


def _create(parent: Repository, submodule: Submodule, source: Repository) -> Repository:
    """An empty repository, where `git submodule` expects one and the sandbox lets it be written."""
    directory = parent.root.resolve() / submodule.path
    git_dir = parent.git_dir.resolve() / "modules" / submodule.name
    if git_dir.resolve() != git_dir:
        raise AcpqError(f"{git_dir} leads out of the repository; remove the link")
    if git_dir.exists():  # `git submodule deinit` leaves it, and its commits are all stored.
        shutil.rmtree(git_dir)
    inner = Repository(directory, git_dir, parent.variables)
    create_bare(git_dir, parent.variables, submodule.commit)
    settings = [("core.bare", "false"), ("core.worktree", str(directory))]
    for key, value in (*settings, *users_settings(parent, git_dir)):
        inner.run("config", "--file", str(git_dir / "config"), "--", key, value)
    if url := _origin_of(source):
        set_origin(inner, url)
    if url and not parent.is_users():  # This is how `git submodule` knows that it is in use.
        parent.run("config", "--", f"submodule.{submodule.name}.url", url)
    copy_keys(source, inner)
    (directory / ".git").write_bytes(b"gitdir: " + os.fsencode(git_dir) + b"\n")
    return inner


def _take_commits(inner: Repository, source: Repository) -> None:
    """Hard links cost no space, and unlike borrowed objects they outlast the source's `git gc`."""
    shared = source.root / source.text("rev-parse", "--git-common-dir")
    for folder in ("objects", "lfs/objects"):
        if (shared / folder).is_dir():
            shutil.copytree(
                shared / folder, inner.git_dir / folder, copy_function=_link, dirs_exist_ok=True
            )
    if (shared / "shallow").exists():
        (inner.git_dir / "shallow").unlink(missing_ok=True)
        shutil.copyfile(shared / "shallow", inner.git_dir / "shallow")
    form = "--format=%(if)%(symref)%(then)%(else)update %(refname) %(objectname)%(end)"
    lines = source.run("for-each-ref", form, "refs/remotes/origin", "refs/tags").stdout.splitlines()
    inner.run("update-ref", "--stdin", stdin=b"".join(line + b"\n" for line in lines if line))
    # `git submodule update --remote` follows this.
    if default := source.run("symbolic-ref", "-q", _DEFAULT, allowed=(0, 1)).stdout:
        inner.run("symbolic-ref", _DEFAULT, os.fsdecode(default).strip())


def _link(source: str, target: str) -> None:
    if os.path.lexists(target):
        return
    try:
        os.link(source, target)
    except FileNotFoundError:
        pass  # A temporary file of git's.
    except OSError:
        shutil.copy2(source, target)


def _origin_of(repository: Repository) -> str:
    url = repository.text("config", "--default=", "--get", "remote.origin.url")
    return os.path.normpath(repository.root / url) if url.startswith(".") else url
