"""Finding the checkout and the subdirectory that a run's worktrees start from."""

from collections.abc import Mapping
from pathlib import Path

from acpq.config.home import Home
from acpq.errors import UsageError
from acpq.git.repository import Repository
from acpq.wire.worktrees import CheckoutSource, RemoteSource, WorktreeOrigin


def root_of(origin: WorktreeOrigin) -> str:
    assert not isinstance(origin.source, RemoteSource)
    return origin.source.root


def find_origin(cwd: Path | str, home: Home, variables: Mapping[str, str]) -> WorktreeOrigin:
    repository = Repository.around(cwd, variables)
    repository.head()
    if home.path.resolve().is_relative_to(repository.root):
        asked = repository.run("check-ignore", "-q", str(home.path.resolve()), allowed=(0, 1))
        if asked.returncode:
            raise UsageError(
                f"ACPQ_HOME is within {repository.root}, so worktrees would copy its secrets; "
                f"put {home.path} in .gitignore"
            )
    subdirectory = Path(cwd).resolve().relative_to(repository.root)
    return WorktreeOrigin(
        CheckoutSource(home.host_id, str(repository.root)), "/".join(subdirectory.parts)
    )
