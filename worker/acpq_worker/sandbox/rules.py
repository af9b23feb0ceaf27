"""Which paths a job's agents and commands may read and write."""

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import unquote

import acpq
import acpq_worker
from acpq.config.agents import AgentSpec
from acpq.config.home import cannot_write
from acpq.config.settings import PROJECT_FILES, SandboxSettings
from acpq.errors import UsageError
from acpq.git.submodules import git_dirs_under
from acpq_worker.sandbox.confinement import ROOT, TMP, Access, access_to

_CREDENTIALS = (
    *("~/.ssh", "~/.gnupg", "~/.netrc", "~/.git-credentials", "~/.acpq", "~/.acpx"),
    *("~/.aws", "~/.azure", "~/.oci", "~/.kube", "~/.docker", "~/.terraform.d", "~/.vault-token"),
    *("~/.npmrc", "~/.pypirc", "~/.cargo/credentials.toml", "~/.local/share/keyrings"),
    *(
        f"{folder}/{name}"
        for folder in ("~/.config", "${XDG_CONFIG_HOME:-}")
        for name in ("gcloud", "gh", "glab-cli", "doctl", "git/credentials")
    ),
    *(
        f"${{{name}:-}}"
        for name in (
            *("AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AZURE_CONFIG_DIR"),
            *("GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG", "KUBECONFIG", "GH_CONFIG_DIR"),
        )
    ),
    *("/run/secrets", "/var/run/secrets", "/run/credentials"),
)
# The logins that would let a backlog's agent or check act on a forge as the user.
_FORGE_LOGINS = (
    *(
        "~/.git-credentials",
        "~/.git-credential-cache",
        "${XDG_CACHE_HOME:-~/.cache}/git/credential",
    ),
    *("${GH_CONFIG_DIR:-}", "${XDG_DATA_HOME:-~/.local/share}/forgejo-cli"),
    *(
        f"{folder}/{name}"
        for folder in ("~/.config", "${XDG_CONFIG_HOME:-}")
        for name in ("gh", "hub", "tea", "git/credentials")
    ),
)
_USERS_GIT_SETTINGS = (
    *("~/.gitconfig", "${XDG_CONFIG_HOME:-~/.config}/git/config"),
    *("${GIT_CONFIG_GLOBAL:-}", "${GIT_CONFIG_SYSTEM:-/etc/gitconfig}"),
)
# A read-only socket still takes connections, and these servers act outside the sandbox.
_SOCKETS = (
    *("${SSH_AUTH_SOCK:-}", "${XDG_RUNTIME_DIR:-}", "/run/user", "/run/dbus"),
    *("/run/systemd/private", "/run/docker.sock", "/run/podman", "/run/containerd"),
)
# What git writes in a repository when a linked worktree commits, branches or fetches.
_GIT_DATA = ("objects", "refs", "logs", "reftable", "lfs", "rr-cache")
# What git only reads there. transcrypt keeps its filter in `crypt`.
_GIT_SETTINGS = ("HEAD", "config", "hooks", "info", "packed-refs", "shallow", "worktrees", "crypt")
_BUS_SOCKET = re.compile(r"\bpath=([^,;]+)")
_VARIABLE = re.compile(r"\$\{(\w+):-([^}]*)\}")


class WorktreePaths(NamedTuple):
    directory: Path
    git_dir: Path  # REPOSITORY/worktrees/NAME
    checkouts: tuple[Path, ...]  # the user's own, on this host
    is_untouched: bool = False  # it has only a commit of the project, and no step's work


class SandboxRequest(NamedTuple):
    """What a process is to work on. Only `writable` may hold paths that are not resolved."""

    is_strict: bool
    directory: Path  # the run's directory, or its whole worktree
    cwd: Path
    is_read_only: bool
    worktree: WorktreePaths | None
    variables: Mapping[str, str]
    settings: SandboxSettings
    writable: Sequence[str] = ()  # the agent's state, written as in its spec
    readable: Sequence[Path] = ()  # acpq's files that the process needs
    programs: Sequence[str] = ()
    secrets: Sequence[Path] = ()  # acpq's own
    # Which of the user's logins are hidden, along with `secrets`, even if it is not strict.
    hidden_logins: Literal["none", "forge", "all"] = "none"
    guards_checkout: bool = True


def expand(path: str, variables: Mapping[str, str]) -> Path | None:
    """With `~` and `${NAME:-default}` expanded. None if it begins with an unset variable."""
    return Path(text) if (text := _expanded(path, variables)) else None


def _existing(paths: Iterable[str], variables: Mapping[str, str], root: Path = ROOT) -> list[Path]:
    """The paths that exist, resolved. Most are missing, so a Path is built only after the check."""
    texts = {os.path.join(root, text) for path in paths if (text := _expanded(path, variables))}
    return [resolved(text) for text in texts if os.access(text, os.F_OK)]


def _expanded(path: str, variables: Mapping[str, str]) -> str:
    if (first := _VARIABLE.match(path)) and not (variables.get(first[1]) or first[2]):
        return ""
    path = _VARIABLE.sub(lambda match: variables.get(match[1]) or match[2], path)
    if path.partition("/")[0] == "~":
        path = (variables.get("HOME") or os.path.expanduser("~")) + path[1:]
    return path


def resolved(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


class PathRules:
    """Builds the rules for one request. The rule of the nearest enclosing path holds."""

    def __init__(self, request: SandboxRequest) -> None:
        self._request = request
        self._rules: dict[Path, Access] = {ROOT: "read" if request.is_strict else "write"}

    def build(self) -> tuple[tuple[Path, Access], ...]:
        request, rules = self._request, self._rules
        hides_all = request.is_strict or request.hidden_logins == "all"
        if request.is_strict:
            self._make_tmp_private()
        if hides_all:
            self._hide_secrets([*_CREDENTIALS, *_FORGE_LOGINS, *_SOCKETS, *self._sockets_in_tmp()])
        elif request.hidden_logins == "forge":
            self._hide_secrets(_FORGE_LOGINS)
        if request.worktree:
            self._share_repository(request.worktree)
        wanted: Access = "read" if request.is_read_only else "write"
        if self._access(request.directory) != wanted:
            rules[request.directory] = wanted
        if request.is_read_only and not request.is_strict:
            rules[request.cwd] = "read"
        self._allow_extra_paths()
        if request.is_strict:
            self._protect_settings()
        if hides_all:
            roots = [request.directory, request.cwd]
            roots += request.worktree.checkouts if request.worktree else ()
            for root in roots:
                self._hide(request.settings.hide, root)
        if request.is_strict:
            self._check_directories()
        return tuple(sorted(rules.items()))

    def _access(self, path: Path) -> Access:
        return access_to(path, self._rules)

    def _protect(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if os.path.exists(path := resolved(path)) and self._access(path) == "write":
                self._rules[path] = "read"

    def _hide(self, paths: Iterable[str], root: Path = ROOT) -> None:
        self._rules |= dict.fromkeys(_existing(paths, self._request.variables, root), "hidden")

    def _make_tmp_private(self) -> None:
        request, rules = self._request, self._rules
        rules[resolved(TMP)] = "private"
        # A private /tmp must not take away programs that are installed in the real /tmp.
        needed = [*os.get_exec_path(request.variables), request.variables.get("HOME", "/")]
        needed += [sys.prefix, sys.base_prefix, *acpq.__path__, *acpq_worker.__path__]
        needed += [word for word in request.programs if os.path.isfile(word)]
        forms = {*map(os.path.abspath, needed), *map(os.path.realpath, needed)}
        for name in {form.split("/")[2] for form in forms if form.startswith(f"{TMP}/")}:
            rules[resolved(TMP / name)] = "read"

    def _sockets_in_tmp(self) -> list[str]:
        """Those of D-Bus and of each login's ssh-agent, which a private /tmp would hide."""
        if self._request.is_strict:
            return []
        bus = _BUS_SOCKET.findall(self._request.variables.get("DBUS_SESSION_BUS_ADDRESS", ""))
        return [*map(unquote, bus), *map(str, TMP.glob("ssh-*/agent.*"))]

    def _hide_secrets(self, logins: Iterable[str]) -> None:
        request, rules = self._request, self._rules
        # Making each of these folders read-only too would only slow the start down.
        for path in _existing(logins, request.variables):
            rules[path] = "memory" if path.is_dir() else "hidden"
        self._hide(map(str, request.secrets))
        rules |= dict.fromkeys(request.readable, "read")

    def _share_repository(self, worktree: WorktreePaths) -> None:
        request, rules, shared = self._request, self._rules, worktree.git_dir.parent.parent
        if not request.guards_checkout:
            if self._access(shared) != "write":  # It is a clone in ACPQ_HOME.
                rules[shared] = "write"
            return
        rules |= dict.fromkeys((*worktree.checkouts, shared), "read")
        if request.is_read_only:
            return
        if request.is_strict:
            _prepare_mounts(worktree.git_dir)
            # A new file at the top could redirect the user's git, yet a rebase must make a lock
            # there. A directory at shallow.lock stops a shallow fetch, whose record would be lost.
            rules |= dict.fromkeys((shared, shared / "shallow.lock"), "memory")
            rules |= dict.fromkeys((shared / name for name in _GIT_SETTINGS), "read")
            rules |= dict.fromkeys((*(shared / n for n in _GIT_DATA), worktree.git_dir), "write")
        else:
            # Deleting a branch, or setting its upstream, replaces files at the top.
            rules[shared] = "write"
            with suppress(OSError):  # Only what exists can be protected.
                (shared / "hooks").mkdir(exist_ok=True)
        for git_dir in {shared, *map(_git_dir_of, worktree.checkouts)} - {worktree.git_dir}:
            # `modules` has the user's submodules. Those of the worktree are in its own git_dir.
            self._protect(git_dir / name for name in ("HEAD", "index", "hooks", "modules"))
            self._protect(_submodule_hooks(git_dir))  # These may be links to other places.
            with suppress(OSError):  # Moving the user's branch would change the checkout.
                head = os.fsdecode((git_dir / "HEAD").read_bytes())
                self._protect([shared / head.removeprefix("ref:").strip()])

    def _allow_extra_paths(self) -> None:
        request = self._request
        wanted = [*request.writable, *(f"{path}/" for path in request.settings.write)]
        if not request.is_strict:
            wanted += [str(TMP), "${TMPDIR:-}"]
        paths = {request.cwd / p: w for w in wanted if (p := expand(w, request.variables))}
        for path, written in sorted(paths.items()):
            target = resolved(path)
            # An agent can plant a link wherever it can write, and so can a cloned repository.
            holders = [each for each in (request.directory, *paths) if each in path.parents]
            if any(not target.is_relative_to(resolved(each)) for each in holders if each != TMP):
                continue
            is_protected = request.is_read_only and target in (request.directory, request.cwd)
            if is_protected or self._access(target) == "write":
                continue
            if written.endswith("/"):
                with suppress(OSError):
                    target.mkdir(mode=0o700, parents=True)
            if os.path.exists(target):
                self._rules[target] = "write"

    def _protect_settings(self) -> None:
        """Files in the directory that configure git and acpq, which run outside the sandbox."""
        directory, worktree = self._request.directory, self._request.worktree
        if worktree:
            names = ("commondir", "gitdir", "config.worktree")
            self._protect([directory / ".git", *(worktree.git_dir / name for name in names)])
        else:
            self._protect(directory / n for n in (".git/config", ".git/hooks", *PROJECT_FILES))
            self._protect(
                git_dir / "config" for git_dir in git_dirs_under(directory / ".git/modules")
            )
            self._protect(_submodule_hooks(directory / ".git"))

    def _check_directories(self) -> None:
        request = self._request
        home = resolved(expand("~", request.variables) or ROOT)
        if home.is_relative_to(request.directory) and not request.is_read_only:
            raise UsageError(
                f"a strict sandbox in {request.directory} would leave your whole home writable; "
                "work in a project's directory"
            )
        usable = ("read", "write") if request.is_read_only else ("write",)
        if self._access(request.cwd) not in usable:
            raise UsageError(
                f"a strict sandbox does not let this step work in {request.cwd}; "
                "add it to sandbox.write, and keep it out of sandbox.hide"
            )


def _git_dir_of(checkout: Path) -> Path:
    """In a linked worktree or a submodule, `.git` is a file that names the git directory."""
    with suppress(OSError):
        named = os.fsdecode((checkout / ".git").read_bytes()).removeprefix("gitdir:").strip()
        return resolved(checkout / named)
    return resolved(checkout / ".git")


def _submodule_hooks(git_dir: Path) -> list[Path]:
    return [inner / "hooks" for inner in git_dirs_under(git_dir / "modules")]


def _prepare_mounts(git_dir: Path) -> None:
    """Only what exists can be mounted. Git treats these alike whether empty or missing."""
    shared = git_dir.parent.parent
    try:
        for folder in ("logs", "lfs"):
            (shared / folder).mkdir(exist_ok=True)
        for file in (shared / "packed-refs", git_dir / "config.worktree"):
            with suppress(FileExistsError):
                file.open("x").close()
    except OSError as error:
        raise cannot_write(shared, error) from error


def hidden_cloud_logins(
    spec: AgentSpec, variables: Mapping[str, str], rules: Mapping[Path, Access]
) -> list[Path]:
    """Those that the agent is set to use, and cannot see."""
    used = (name for name in spec.cloud_logins if variables.get(name, "") not in ("", "0", "false"))
    paths = _existing((path for name in used for path in spec.cloud_logins[name]), variables)
    return sorted(path for path in paths if access_to(path, rules) in ("hidden", "memory"))


def git_settings(variables: Mapping[str, str], worktree: WorktreePaths | None) -> list[Path]:
    """The files that can name a command for acpq's own git to run, outside the sandbox."""
    own = [str(worktree.git_dir.parent.parent / "config")] if worktree else []
    return [path for path in _existing((*_USERS_GIT_SETTINGS, *own), variables) if path.is_file()]


def is_secret(path: Path, variables: Mapping[str, str], own: Iterable[Path]) -> bool:
    """Whether the path lies in a place that a strict sandbox always hides."""
    return any(map(path.is_relative_to, _existing((*_CREDENTIALS, *map(str, own)), variables)))
