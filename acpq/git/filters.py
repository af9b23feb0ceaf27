"""Clean and smudge filters, which may be all that keeps a file's content secret."""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Mapping

from acpq.errors import GitError
from acpq.git.repository import Repository, printable
from acpq.git.staging import null_separated


def copy_keys(source: Repository, target: Repository) -> None:
    """git-crypt looks for its keys in each worktree's own git directory."""
    if (keys := source.git_dir / "git-crypt").is_dir():
        shutil.copytree(keys, target.git_dir / "git-crypt", dirs_exist_ok=True)


def filters_of(repository: Repository, paths: Iterable[str]) -> dict[str, str]:
    """The paths that have a filter, each with its name."""
    if not (listed := null_separated(paths)):
        return {}
    # Reading a large index is slow, and only a sparse checkout has attributes that are not on disk.
    is_sparse = (repository.git_dir / "info/sparse-checkout").exists()
    index = None if is_sparse else repository.no_index
    done = repository.run("check-attr", "-z", "--stdin", "filter", stdin=listed, index=index)
    fields = os.fsdecode(done.stdout).split("\0")
    named = zip(fields[::3], fields[2::3], strict=False)
    return {path: name for path, name in named if name not in ("unspecified", "unset", "set")}


def refuse_unfiltered(
    repository: Repository, filters: Mapping[str, str], objects: Collection[str]
) -> None:
    """Git stores a file as it is if its filter is missing or fails. `objects` are to be stored."""
    for name in set(filters.values()) - {"lfs"}:
        paths = [path for path in filters if filters[path] == name]
        query = ("--get-regexp", rf"^filter\.{re.escape(name)}\.(clean|process)$")
        if not repository.run("config", *query, allowed=(0, 1)).returncode:
            for path in paths:
                if _skipped_its_filter(repository, path, objects):
                    raise GitError(
                        f"nothing was stored, for git has {printable(path)} in {repository.root} "
                        f"without its filter {name}; use `git add --renormalize`, and amend"
                    )
        else:
            raise GitError(
                f"nothing was stored, for {printable(paths[0])} in {repository.root} needs the "
                f"filter {name}, which may encrypt it; set filter.{name}.clean on this host, "
                "to `cat` if it only tidies"
            )


def _skipped_its_filter(repository: Repository, path: str, objects: Collection[str]) -> bool:
    if (file := repository.root / path).is_symlink() or not file.is_file():
        return False
    as_it_is = repository.text("hash-object", "--no-filters", "--", path)
    return as_it_is in objects and repository.text("hash-object", "--", path) != as_it_is
