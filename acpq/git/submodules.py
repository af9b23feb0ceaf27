"""Finding a repository's submodules, and telling whether git may safely run in them."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from acpq.errors import UsageError
from acpq.git.lfs import LFS_SETTINGS
from acpq.git.repository import SUBMODULE_MODE, Repository, object_id

# Settings that name a command, or that make git fetch a missing object by itself.
_RUNS_COMMANDS = (
    r"^(filter\.|merge\..*\.driver|lfs\.(extension|customtransfer|standalone|storage)|credential\."
    r"|core\.(sshcommand|askpass)|extensions\.partialclone"
    r"|remote\..*\.(promisor|partialclonefilter))"
)


class Submodule(NamedTuple):
    name: str
    path: str
    commit: str
    url: str
    is_optional: bool  # `update = none`, which `git clone --recurse-submodules` leaves out too


def submodules_in(repository: Repository, tree: str) -> dict[str, Submodule]:
    """By path, the submodules that the tree both has and declares in `.gitmodules`."""
    blob = f"{object_id(tree)}:.gitmodules"
    declared = dict(_settings(repository, r"^submodule\.", "--blob", blob))
    names = {
        path: key.removeprefix("submodule.").removesuffix(".path")
        for key, path in declared.items()
        if key.endswith(".path") and _stays_inside(path)
    }
    if not names:
        return {}
    found = {}
    for line in repository.text("ls-tree", "-z", tree, "--", *names).split("\0")[:-1]:
        facts, _, path = line.partition("\t")
        mode, _, commit = facts.split()
        if mode == SUBMODULE_MODE and _stays_inside(name := names.get(path, "")):
            url = declared.get(f"submodule.{name}.url", "")
            is_optional = declared.get(f"submodule.{name}.update") == "none"
            found[path] = Submodule(name, path, commit, url, is_optional)
    return found


def submodules_on_disk(repository: Repository, tree: str) -> dict[str, Submodule]:
    """As `submodules_in`, for a tree of the checkout's files. Without submodules it runs no git."""
    return submodules_in(repository, tree) if (repository.root / ".gitmodules").exists() else {}


def repository_at(parent: Repository, path: str) -> Repository | None:
    """The repository that is checked out at the path, whatever its settings."""
    directory = parent.root.resolve() / path
    if not os.path.lexists(directory / ".git"):
        return None
    try:
        inner = Repository.around(directory, parent.variables)
    except UsageError:
        return None
    return inner if inner.root == directory and inner.commit_at("HEAD") else None


def checked_out(parent: Repository, path: str) -> Repository | None:
    """The submodule at the path, if it is checked out and git may read its files."""
    inner = repository_at(parent, path)
    return inner if inner and not may_run_commands(parent, inner) else None


def may_run_commands(parent: Repository, inner: Repository) -> bool:
    """An agent can write a nested repository's configuration, and acpq's git is in no sandbox."""
    query = ("-z", "--show-scope", "--get-regexp", _RUNS_COMMANDS)
    fields = os.fsdecode(inner.run("config", *query, allowed=(0, 1)).stdout).split("\0")
    own = {
        _key_and_value(setting)
        for scope, setting in zip(fields[::2], fields[1::2], strict=False)
        if scope in ("local", "worktree")
    }
    return bool(own) and not own <= {
        *LFS_SETTINGS.items(),
        *_settings(parent, _RUNS_COMMANDS),
        *users_settings(parent, inner.git_dir),
    }


def users_settings(parent: Repository, git_dir: Path) -> list[tuple[str, str]]:
    """The filters and the like that the user has set in their own checkout of this submodule.

    They count only if the parent's configuration lists the submodule. The sandbox protects both.
    """
    if not git_dir.is_relative_to(modules := parent.git_dir / "modules"):
        return []
    name = str(git_dir.relative_to(modules))
    if not configured_url(parent, name):
        return []
    shared = parent.root / parent.text("rev-parse", "--git-common-dir")
    return _settings(parent, _RUNS_COMMANDS, "--file", str(shared / "modules" / name / "config"))


def git_dirs_under(modules: Path) -> list[Path]:
    found = []
    for top, folders, files in os.walk(modules):
        if "HEAD" in files and "objects" in folders:
            found.append(Path(top))
            folders[:] = {"modules"}.intersection(folders)
    return found


def configured_url(parent: Repository, name: str) -> str:
    return parent.text("config", "--default=", "--get", f"submodule.{name}.url")


def absolute_url(url: str, parent_url: str) -> str:
    """A submodule's URL may be relative to that of its parent."""
    if not url.startswith(("./", "../")):
        return url
    base, separator = parent_url.rstrip("/"), "/"
    while url.startswith(("./", "../")):
        step, _, url = url.partition("/")
        if step == ".." and (last := re.search(r"[/:][^/:]*$", base)):
            base, separator = base[: last.start()], last[0][0]
    return f"{base}{separator}{url}"


def _settings(repository: Repository, pattern: str, *where: str) -> list[tuple[str, str]]:
    done = repository.run("config", "-z", *where, "--get-regexp", pattern, allowed=(0, 1, 128))
    return [_key_and_value(each) for each in os.fsdecode(done.stdout).split("\0")[:-1]]


def _key_and_value(setting: str) -> tuple[str, str]:
    key, has_value, value = setting.partition("\n")
    return key, value if has_value else "true"


def _stays_inside(path: str) -> bool:
    return {"", ".", ".."}.isdisjoint(path.split("/"))
