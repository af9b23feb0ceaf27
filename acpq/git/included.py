"""The ignored files that a new worktree gets from its checkout, and that are never stored.

They are those that `.worktreeinclude` or `--include` names, and the generated commit hooks.
"""

import os
import posixpath
import shutil
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from acpq.git.repository import Repository, object_id, printable
from acpq.git.staging import null_separated, with_entries

INCLUDE_FILE = ".worktreeinclude"


def files_to_include(
    checkout: Repository, patterns: Sequence[str], left_out: Collection[Path]
) -> list[str]:
    """The wanted files that git ignores in the checkout, except those within `left_out`."""
    untracked = ("ls-files", "-z", "--others", "--ignored")
    rules = [f"--exclude={pattern}" for pattern in patterns]
    if (checkout.root / INCLUDE_FILE).is_file():
        rules.append(f"--exclude-from={checkout.root / INCLUDE_FILE}")
    found = _ignored(checkout, _paths(checkout.text(*untracked, *rules))) if rules else set()
    if hooks := hooks_folder(checkout):
        inside = f":(literal){hooks}"
        found.update(_paths(checkout.text(*untracked, "--exclude-standard", "--", inside)))
    root = checkout.root.resolve()
    # A name that is not UTF-8 could not be recorded, and so not be kept out of the store.
    named = (path for path in found if printable(path) == path)
    return sorted(p for p in named if not any(map((root / p).is_relative_to, left_out)))


def copy_files(checkout: Path, worktree: Repository, paths: Sequence[str]) -> list[str]:
    """Copy each file that the worktree lacks and ignores too. Return those that were copied."""
    root, copied = worktree.root.resolve(), []
    for path in paths:
        source, target = checkout / path, root / path
        # A link that the worktree's commit has must not lead the copy out of the worktree.
        is_free = not os.path.lexists(target) and target.parent.resolve() == target.parent
        if is_free and (source.is_symlink() or source.is_file()):
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
            except (FileExistsError, NotADirectoryError):
                continue
            shutil.copy2(source, target, follow_symlinks=False)
            copied.append(path)
    # Ask only now, since a generated folder often brings the .gitignore that covers it.
    ignored = _ignored(worktree, copied)
    for path in set(copied) - ignored:
        (root / path).unlink()
    return [path for path in copied if path in ignored]


def without_files(repository: Repository, files: str, last: str, paths: Collection[str]) -> str:
    """The tree `files`, with these paths as they are in the tree `last`."""
    differing = repository.differing_entries(last, files) if files != last else {}
    return with_entries(repository, files, {p: e[0] for p, e in differing.items() if p in paths})


def committed_files(
    repository: Repository, head: str, known: Iterable[str], paths: Collection[str]
) -> list[str]:
    """Those of the paths that a commit has changed between the `known` commits and `head`."""
    ends = [object_id(head), *(f"^{object_id(commit)}" for commit in known)]
    commits = repository.run("rev-list", *ends, "--").stdout
    flags = ("--stdin", "-r", "-z", "-c", "--root", "--no-commit-id", "--name-only")
    changed = _paths(os.fsdecode(repository.run("diff-tree", *flags, stdin=commits).stdout))
    return sorted({path for path in changed if path in paths})


def hooks_folder(checkout: Repository) -> str | None:
    """`core.hooksPath`, if git looks for that folder anew in each worktree."""
    # The last value is the one by which acpq turns hooks off for its own commands.
    values = _paths(checkout.text("config", "-z", "--get-all", "core.hooksPath"))[:-1]
    folder = posixpath.normpath(values[-1]) if values else "."
    is_inside = folder.split("/")[0] not in ("", ".", "..", ".git") and folder[0] != "~"
    return printable(folder) if is_inside else None


def _ignored(repository: Repository, paths: Iterable[str]) -> set[str]:
    # With "./", a name that begins with a colon is not read as pathspec magic.
    if not (listed := null_separated(f"./{path}" for path in paths)):
        return set()
    asked = repository.run("check-ignore", "-z", "--stdin", stdin=listed, allowed=(0, 1))
    return {path.removeprefix("./") for path in _paths(os.fsdecode(asked.stdout))}


def _paths(listing: str) -> list[str]:
    return listing.split("\0")[:-1]
