"""Clean and smudge filters, which may be all that keeps a file's content secret."""

import shutil

from acpq.git.repository import Repository


def copy_keys(source: Repository, target: Repository) -> None:
    """git-crypt looks for its keys in each worktree's own git directory."""
    if (keys := source.git_dir / "git-crypt").is_dir():
        shutil.copytree(keys, target.git_dir / "git-crypt", dirs_exist_ok=True)
