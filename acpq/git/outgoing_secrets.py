"""Refusing to push commits that hold a secret, and to store the user's untracked credentials."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from acpq.config.environment import SECRET_NAME
from acpq.config.secret_values import secret_values
from acpq.errors import AcpqError, UsageError
from acpq.git.bundling import list_objects
from acpq.git.included import files_to_include
from acpq.git.repository import Repository, object_id, printable
from acpq.util.text import one_line

_LARGEST_SETTINGS_FILE = 64 * 1024
# Each step reads these, and a whole folder of packages may be included.
_MOST_SETTINGS_FILES = 100
_READ_BYTES = 1 << 20
# A line of a .env, INI, TOML, YAML or JSON file.
_ASSIGNMENT = re.compile(r"""([\w.-]{1,100})["']?[ \t]*[=:][ \t]*["']?((?:Bearer )?[^\s"']+)""")
_ENV_FILE = re.compile(r"\.env(\.(?!example$|sample$|template$).+)?")
_PRIVATE_KEY = re.compile(r"\s*-----BEGIN [A-Z0-9 ]*PRIVATE KEY")
_KEY_FILE = re.compile(r"id_\w+|.*\.(pem|key)")


class KnownKeys(NamedTuple):
    names: Mapping[str, str] = {}  # by value
    # The value in each assignment to a secret-looking name, if that value looks like no key.
    passwords: Mapping[str, str] = {}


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
    paths = files_to_include(checkout, [*patterns, ".env", ".env.*"], ())
    return dict(_keys_in(checkout.root, paths).names)


def keys_of_step(
    variables: Mapping[str, str], checkout: Path | None, included: Sequence[str]
) -> KnownKeys:
    """Unlike a push, a step cannot afford to search the whole checkout for .env files."""
    keys = KnownKeys()
    if checkout:
        paths = sorted(included, key=lambda path: path.count("/"))[:_MOST_SETTINGS_FILES]
        named = (*included, *(file.name for file in checkout.glob(".env*")))
        paths += [path for path in named if _ENV_FILE.fullmatch(path.rpartition("/")[2])]
        keys = _keys_in(checkout, list(dict.fromkeys(paths)))
    return keys._replace(names={**keys.names, **secret_values(variables.items())})


def _keys_in(root: Path, paths: Sequence[str]) -> KnownKeys:
    names: dict[str, str] = {}
    passwords: dict[str, str] = {}
    for path in paths:
        found = list(_ASSIGNMENT.finditer(_small_text(root / path)))
        keys = secret_values((each[1], each[2]) for each in found)
        names |= {key: f"{name} in {path}" for key, name in keys.items()}
        passwords |= {e[0]: e[2] for e in found if SECRET_NAME.search(e[1]) and e[2] not in keys}
    return KnownKeys(names, passwords)


def refuse_secrets(
    repository: Repository, commit: str, known: Sequence[str], secrets: Mapping[str, str]
) -> None:
    """A value that the files of a `known` commit have is no secret. `secrets` names each value."""
    if not secrets:
        return
    known = [each for each in map(object_id, known) if repository.commit_at(each)]
    is_known: dict[str, bool] = {}
    leaks = {}
    new = [object_id(commit), *(f"^{each}" for each in known)]
    objects = {each.id: each for each in list_objects(repository, new)}
    for holder, value in occurrences(repository, list(objects), list(secrets)):
        each = objects[holder]
        if value not in is_known:
            is_known[value] = is_in_files(repository, value, known, each.path)
        if not is_known[value]:
            place = printable(each.path).replace(value, "***") if each.is_file else "a commit"
            leaks[place] = f"{place} has the value of {secrets[value]}"
    if leaks:
        raise AcpqError(
            f"nothing was pushed, for {one_line(', '.join(leaks.values()))}; the work is kept: "
            "have the value taken out of the files and the commits, or use `acpq runs apply`"
        )


def is_in_files(repository: Repository, value: str, commits: Sequence[str], likely: str) -> bool:
    """Whether a file of these commits has the value. The `likely` one is searched first."""
    tips = dict.fromkeys(map(object_id, commits))
    search = ("grep", "-q", "-F", "--no-recurse-submodules", "-f", "-", *tips, "--")
    return any(
        not repository.run(*search, *paths, stdin=value.encode(), allowed=(0, 1)).returncode
        for paths in ([[f":(literal){likely}"], []] if likely else [[]])
    )


def occurrences(
    repository: Repository, objects: Sequence[str], values: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Each of the objects that has one of the values, with that value."""
    if not (objects and values):
        return
    wanted = {value.encode(): value for value in values}
    overlap = max(map(len, wanted))
    with repository.scratch_file() as file:
        asked = "".join(f"{each}\n" for each in objects).encode()
        repository.run("cat-file", "--batch", stdin=asked, stdout=file)
        file.seek(0)
        for each in objects:
            if (size := file.readline().split()[-1]) == b"missing":
                continue
            found, piece, left = set[str](), b"", int(size) + 1  # A newline follows each object.
            while left and (more := file.read(min(left, _READ_BYTES))):
                piece, left = piece[-overlap:] + more, left - len(more)
                found |= {value for encoded, value in wanted.items() if encoded in piece}
            yield from ((each, value) for value in sorted(found))
