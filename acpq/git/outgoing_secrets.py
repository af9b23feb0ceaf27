"""Refusing to push commits that hold the value of a secret."""

import mmap
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from acpq.config.secret_values import secret_values
from acpq.errors import AcpqError
from acpq.git.bundling import list_objects
from acpq.git.included import files_to_include
from acpq.git.repository import Repository, object_id, printable
from acpq.util.text import one_line

_LARGEST_SETTINGS_FILE = 64 * 1024
# A line of a .env, INI, TOML, YAML or JSON file.
_ASSIGNMENT = re.compile(r"""([\w.-]{1,100})["']?[ \t]*[=:][ \t]*["']?((?:Bearer )?[^\s"']+)""")


def included_secrets(checkout: Repository, patterns: Sequence[str]) -> dict[str, str]:
    """Each secret in the checkout's included files and ignored .env files, with where it is."""
    found: dict[str, str] = {}
    for path in files_to_include(checkout, [*patterns, ".env", ".env.*"], ()):
        file = checkout.root / path
        with suppress(OSError):  # The agent could not read such a file either.
            if file.is_file() and file.stat().st_size <= _LARGEST_SETTINGS_FILE:
                pairs = _ASSIGNMENT.findall(file.read_text("utf-8", errors="replace"))
                found |= {key: f"{name} in {path}" for key, name in secret_values(pairs).items()}
    return found


def refuse_secrets(
    repository: Repository, commit: str, known: Sequence[str], secrets: Mapping[str, str]
) -> None:
    """A value that the files of a `known` commit have is no secret. `secrets` names each value."""
    if not secrets:
        return
    known = [each for each in map(object_id, known) if repository.commit_at(each)]
    is_known: dict[str, bool] = {}
    leaks = {}
    for place, value in _occurrences(repository, commit, known, list(secrets)):
        if value not in is_known:
            search = ("grep", "-q", "-F", "--no-recurse-submodules", "-f", "-", *known, "--")
            done = repository.run(*search, stdin=value.encode(), allowed=(0, 1))
            is_known[value] = done.returncode == 0
        if not is_known[value]:
            leaks[place] = f"{place} has the value of {secrets[value]}"
    if leaks:
        raise AcpqError(
            f"nothing was pushed, for {one_line(', '.join(leaks.values()))}; the work is kept: "
            "have the value taken out of the files and the commits, or use `acpq runs apply`"
        )


def _occurrences(
    repository: Repository, commit: str, known: Sequence[str], values: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Each new file or commit message that has one of the values, with that value."""
    objects = list_objects(repository, [object_id(commit), *(f"^{each}" for each in known)])
    if not objects:
        return
    with repository.scratch_file() as file:
        wanted = "".join(f"{each.id}\n" for each in objects).encode()
        repository.run("cat-file", "--batch", stdin=wanted, stdout=file)
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            end = -1
            for each in objects:
                start = contents.find(b"\n", end + 1) + 1  # Each object follows a header line.
                end = start + each.size
                for value in values:
                    if contents.find(value.encode(), start, end) >= 0:
                        place = printable(each.path) if each.is_file else "a commit"
                        yield place.replace(value, "***"), value
