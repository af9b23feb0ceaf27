"""Committing as the user would."""

from dataclasses import replace

from acpq.errors import UsageError
from acpq.git.repository import Repository


def check_identity(repository: Repository) -> None:
    """Refuse where the user's own `git commit` would."""
    for who in ("GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT"):
        if replace(repository, is_as_user=True).run("var", who, allowed=(0, 128)).returncode:
            raise UsageError(
                f"git does not know who commits in {repository.root}; "
                "set user.name and user.email with `git config`"
            )


def signing_flag(repository: Repository) -> str:
    """Unlike `git commit`, `git commit-tree` does not read `commit.gpgSign`."""
    signs = repository.text("config", "--type=bool", "--default=false", "commit.gpgSign")
    return "--gpg-sign" if signs == "true" else "--no-gpg-sign"
