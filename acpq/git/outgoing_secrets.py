"""Refusing to push commits that hold a secret, and to store the user's untracked credentials."""

import mmap
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from acpq.config.secret_values import secret_values
from acpq.errors import AcpqError, UsageError
from acpq.git.bundling import list_objects
from acpq.git.included import files_to_include
from acpq.git.repository import Repository, object_id, printable
from acpq.util.text import one_line

_LARGEST_SETTINGS_FILE = 64 * 1024
# A line of a .env, INI, TOML, YAML or JSON file.
_ASSIGNMENT = re.compile(r"""([\w.-]{1,100})["']?[ \t]*[=:][ \t]*["']?((?:Bearer )?[^\s"']+)""")
_ENV_FILE = re.compile(r"\.env(\.(?!example$|sample$|template$).+)?")
_PRIVATE_KEY = re.compile(r"\s*-----BEGIN [A-Z0-9 ]*PRIVATE KEY")
_KEY_FILE = re.compile(r"id_\w+|.*\.(pem|key)")


def refuse_untracked_credentials(checkout: Repository, head: str, files: str) -> None:
    """The tree `files` is about to be stored. A file that the user has staged is meant to be."""
    added = (path for path, how in checkout.differences(head, files).items() if how == "A")
    found = [
        printable(path)
        for path in added
        if _is_credential(checkout.root / path)
        and not (checkout.root / path).is_symlink()  # Only the link would be stored.
        and not checkout.text("ls-files", "--", f":(literal){path}")
    ]
    if found:
        raise UsageError(
            f"the untracked {one_line(', '.join(found))} in {checkout.root} would be stored with "
            "the run, and seems to hold a credential; put it in .gitignore, and in "
            ".worktreeinclude if the run needs it, or `git add` it if it is no secret"
        )


def _is_credential(file: Path) -> bool:
    if _ENV_FILE.fullmatch(file.name):
        return bool(secret_values(_ASSIGNMENT.findall(_small_text(file))))
    return bool(_KEY_FILE.fullmatch(file.name) and _PRIVATE_KEY.match(_small_text(file)))


def _small_text(file: Path) -> str:
    with suppress(OSError):  # The agent could not read such a file either.
        if file.is_file() and file.stat().st_size <= _LARGEST_SETTINGS_FILE:
            return file.read_text("utf-8-sig", errors="replace")
    return ""


def included_secrets(checkout: Repository, patterns: Sequence[str]) -> dict[str, str]:
    """Each secret in the checkout's included files and ignored .env files, with where it is."""
    found: dict[str, str] = {}
    for path in files_to_include(checkout, [*patterns, ".env", ".env.*"], ()):
        pairs = _ASSIGNMENT.findall(_small_text(checkout.root / path))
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
