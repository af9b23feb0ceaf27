"""Running the git commands that reach a remote. Only here does git get a forge's token.

An agent may have changed git's settings, in the repository or in the user's home. Git would then
send the token elsewhere, or pass it to the agent's command. So git with the token runs in a
temporary repository, which shares the real one's objects and refs and has none of its settings.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from msgspec import Struct

from acpq.config.places import without_credentials
from acpq.git.lfs import uses_lfs
from acpq.git.repository import FORGE_ACCESS, Repository, object_id, run_git

_SHARED_FILES = ("objects", "refs", "packed-refs", "reftable", "shallow")
# The settings that say how the repository is stored. None can name a host or a command.
# A partial clone's filter is left out, since a checkout has no token to fetch the files with.
_STORAGE_SETTINGS = (
    r"^(core\.(repositoryformatversion|sharedrepository)"
    r"|extensions\.(objectformat|refstorage)"
    r"|remote\.origin\.(fetch|promisor)|lfs\.storage)$"
)
_ISOLATION = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ALLOW_PROTOCOL": "http:https",
    "GIT_SSH_COMMAND": "false",  # for Git LFS; ssh's own settings can name commands
}
_SSH_URL = re.compile(r"(git\+)?ssh(\+git)?://|[^/:]+:(?!//|:)")


class ForgeAccess(Struct, frozen=True):
    server: str
    url: str  # of the backlog's repository
    credentials: dict[str, str]  # the variables that give git the token
    directory: str  # for the temporary repositories; a sandbox hides it

    def added_to(self, variables: Mapping[str, str]) -> dict[str, str]:
        return {**variables, FORGE_ACCESS: msgspec.json.encode(self).decode()}


def works_for_forge(repository: Repository) -> bool:
    return FORGE_ACCESS in repository.variables


def run_remote(
    repository: Repository,
    *arguments: str,
    url: str | None = None,
    is_for_push: bool = False,
    variables: Mapping[str, str] | None = None,
) -> "subprocess.CompletedProcess[bytes]":
    """Run a command that talks to `origin`.

    `url` is origin's, for a repository that may be another than the backlog's, as a submodule is.
    """
    if target := _forge_target(repository, url, is_for_push=is_for_push):
        return _run_with_token(repository, *target, arguments)
    return run_without_token(repository, *arguments, variables=variables)


def run_without_token(
    repository: Repository, *arguments: str, variables: Mapping[str, str] | None = None
) -> "subprocess.CompletedProcess[bytes]":
    where = ("-C", str(repository.root), f"--git-dir={repository.git_dir}")
    return run_git([*where, *arguments], variables or repository.variables, is_remote=True)


def uses_token(repository: Repository, url: str | None) -> bool:
    """Whether a push goes to the forge with the token."""
    return _forge_target(repository, url, is_for_push=True) is not None


def has_own_lfs_server(repository: Repository) -> bool:
    query = ("--get-regexp", r"^(lfs\.|remote\.origin\.lfs)(push)?url$")
    return any(
        repository.run("config", *source, *query, allowed=(0, 1, 128)).stdout
        for source in ((), ("--blob", "HEAD:.lfsconfig"))
    )


def download_lfs(repository: Repository, commit: str) -> None:
    """The filter that checks files out has no token. It reports whatever is still missing."""
    if not works_for_forge(repository) or not uses_lfs(repository, commit):
        return
    target = _forge_target(repository, _origin_url(repository), is_for_push=False)
    if target and not has_own_lfs_server(repository):
        _run_with_token(repository, *target, ("lfs", "fetch", "origin", object_id(commit)))


def _origin_url(repository: Repository, *flags: str) -> str:
    asked = repository.run("remote", "get-url", *flags, "origin", allowed=(0, 2))
    return asked.stdout.decode(errors="replace").strip()


def _forge_target(
    repository: Repository, url: str | None, *, is_for_push: bool
) -> tuple[ForgeAccess, str] | None:
    """Where git goes with the token. None if git is to use the user's own settings and keys."""
    if not works_for_forge(repository):
        return None
    access = msgspec.json.decode(repository.variables[FORGE_ACCESS], type=ForgeAccess)
    if url is None:
        is_ssh = _SSH_URL.match(_origin_url(repository, *["--push"] * is_for_push))
        return None if is_ssh else (access, access.url)
    url = without_credentials(url)
    return (access, url) if url.casefold().startswith(f"{access.server}/".casefold()) else None


def _run_with_token(
    repository: Repository, access: ForgeAccess, url: str, arguments: tuple[str, ...]
) -> "subprocess.CompletedProcess[bytes]":
    shared = repository.root / repository.text("rev-parse", "--git-common-dir")
    listed = repository.run(
        "config", "--local", "-z", "--get-regexp", _STORAGE_SETTINGS, allowed=(0, 1)
    )
    entries = (entry.partition("\n") for entry in os.fsdecode(listed.stdout).split("\0")[:-1])
    settings = [(key, value) for key, _, value in entries]
    settings += [
        ("remote.origin.url", url),
        ("lfs.storage", str(shared / dict(settings).get("lfs.storage", "lfs"))),
        ("maintenance.auto", "false"),
        # Otherwise git would start another git in each repository that lends objects to this one.
        ("core.alternateRefsCommand", "true"),
    ]
    with TemporaryDirectory(dir=access.directory) as name:
        git_dir = Path(name)
        for file in _SHARED_FILES:
            (git_dir / file).symlink_to(shared / file)
        shutil.copyfile(repository.git_dir / "HEAD", git_dir / "HEAD")
        (git_dir / "config").write_bytes(os.fsencode("".join(map(_as_config, settings))))
        variables = {**repository.variables, **access.credentials, "HOME": name}
        variables |= _ISOLATION
        with suppress(KeyError):  # Git then trusts the same authorities as the forge's API client.
            variables.setdefault("GIT_SSL_CAINFO", variables["SSL_CERT_FILE"])
        return run_git(["-C", name, f"--git-dir={name}", *arguments], variables, is_remote=True)


def _as_config(setting: tuple[str, str]) -> str:
    section, *subsection, name = setting[0].split(".")
    value = setting[1].replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    header = f'{section} "{subsection[0]}"' if subsection else section
    return f'[{header}]\n{name} = "{value}"\n'
