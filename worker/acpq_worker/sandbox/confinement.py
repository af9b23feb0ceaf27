"""What one process may read and write, and how to start it that way."""

import errno
import os
import shutil
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal, NamedTuple

import anyio
import anyio.to_thread

from acpq.config.agents import Substitutes
from acpq.config.home import cannot_write
from acpq.util.ids import new_id
from acpq_worker.processes import Child, Spawner, SpawnError
from acpq_worker.processes.spawner import explain_missing

# "private" is the process's own /tmp, and "memory" an empty directory that ends with the process.
Access = Literal["write", "read", "hidden", "private", "memory"]

ROOT, TMP = Path("/"), Path("/tmp")
SSH_INCLUDES = "/etc/ssh/ssh_config.d"

# Root keeps what package managers and nested sandboxes need, and cannot undo a mount.
_ROOT_CAPABILITIES = (
    *("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL"),
    *("NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETUID"),
)
# These would load code into bubblewrap itself, before the sandbox is in place.
_LOADER_VARIABLES = ("LD_", "GCONV_PATH", "GLIBC_TUNABLES")


def access_to(path: Path, rules: Mapping[Path, Access]) -> Access:
    """The rule of the nearest enclosing path. There is always a rule for the root."""
    return next(rules[each] for each in (path, *path.parents) if each in rules)


class Confinement(NamedTuple):
    """A warm process is reused only for a job with an equal confinement."""

    bubblewrap: str
    is_strict: bool
    rules: tuple[tuple[Path, Access], ...]  # resolved paths, each before those within it
    scratch: Path | None = None  # where private temporary directories are made
    ssh_includes: Path | None = None  # a copy of SSH_INCLUDES that this user owns
    packed_refs: int = 0  # that file's mtime; a mount goes stale when git replaces the file
    substitutes: Substitutes = ()
    git_settings: tuple[int, ...] = ()  # the mtimes of those files, for the same reason

    def access_to(self, path: Path) -> Access:
        return access_to(path, dict(self.rules))

    def command(self, tmp: Path | None = None) -> list[str]:
        """Without `tmp`, a private temporary directory is kept in memory."""
        words = [self.bubblewrap]
        if os.geteuid() == 0:
            words += ["--cap-drop", "ALL"]
            words += [word for name in _ROOT_CAPABILITIES for word in ("--cap-add", f"CAP_{name}")]
        for path, access in self.rules:
            words += _mount(path, access, tmp)
            if path == ROOT and self.is_strict:
                words += ["--dev", "/dev", "--proc", "/proc", "--unshare-pid", "--unshare-ipc"]
                words += ["--setenv", "TMPDIR", str(TMP)]
            elif path == ROOT and access == "read":
                words += ["--dev-bind", "/dev", "/dev", "--bind", "/proc", "/proc"]
        # Codex's own sandbox looks up where /tmp is mounted from, and fails if that path is gone.
        if tmp:
            words += ["--bind", str(tmp), str(tmp)]
        if self.ssh_includes and self.access_to(Path(SSH_INCLUDES)) != "hidden":
            words += ["--ro-bind-try", str(self.ssh_includes), SSH_INCLUDES]
        for original, copy in self.substitutes:
            words += ["--ro-bind", str(copy), str(original)]
        # Last, since bubblewrap has to make mount points in a hidden directory first.
        for path, access in self.rules:
            if access == "hidden" and path.is_dir():
                words += ["--remount-ro", str(path)]
        return words


def _mount(path: Path, access: Access, tmp: Path | None) -> list[str]:
    name = str(path)
    match access:
        case "write":
            return ["--dev-bind" if path == ROOT else "--bind-try", name, name]
        case "read":
            return ["--ro-bind-try", name, name]
        case "private":
            return ["--bind", str(tmp), name] if tmp else ["--tmpfs", name]
        case "memory":
            return ["--tmpfs", name]
        case "hidden":
            return ["--tmpfs", name] if path.is_dir() else ["--ro-bind", os.devnull, name]


class ConfinedSpawner:
    """Starts guarded children under one confinement, or under none."""

    def __init__(
        self, spawner: Spawner, confinement: Confinement | None, tmp: Path | None = None
    ) -> None:
        self._spawner = spawner
        self._confinement = confinement
        self._tmp = tmp

    async def spawn(
        self, argv: Sequence[str], *, cwd: str, env: Mapping[str, str], merge_stderr: bool = False
    ) -> Child:
        if self._confinement and argv:
            # Once bubblewrap has started, a missing program would look like one that failed.
            if code := _why_not_executable(argv[0], cwd, os.get_exec_path(env)):
                raise explain_missing(argv[0], code)
            late = [name for name in env if name.startswith(_LOADER_VARIABLES)]
            settings = [word for name in late for word in ("--setenv", name, env[name])]
            argv = [*self._confinement.command(self._tmp), *settings, "--chdir", cwd, "--", *argv]
            env = {name: value for name, value in env.items() if name not in late}
        return await self._spawner.spawn(argv, cwd=cwd, env=env, merge_stderr=merge_stderr)


@asynccontextmanager
async def sharing_tmp(
    spawner: Spawner, confinement: Confinement | None
) -> AsyncIterator[ConfinedSpawner]:
    """A spawner whose children, such as an agent and its terminals, have one private /tmp."""
    if not (confinement and confinement.is_strict and confinement.scratch):
        yield ConfinedSpawner(spawner, confinement)
        return
    tmp = confinement.scratch / new_id()
    try:
        tmp.mkdir(parents=True)
    except OSError as error:
        raise SpawnError(str(cannot_write(tmp, error)), error.errno) from error
    try:
        yield ConfinedSpawner(spawner, confinement, tmp)
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(shutil.rmtree, tmp, True)


def program_pid(child: int, confinement: Confinement | None) -> int:
    """The confined program, which runs below bubblewrap and, if strict, below its init."""
    import psutil  # Slow to import, and only a timeout gets here.

    levels = 0 if confinement is None else 2 if confinement.is_strict else 1
    try:
        for _ in range(levels):  # The init's younger children are orphans that it has adopted.
            child = min(psutil.Process(child).children(), key=psutil.Process.create_time).pid
    except (psutil.Error, ValueError):
        raise ProcessLookupError(child) from None
    return child


def _why_not_executable(program: str, cwd: str, search: Iterable[str]) -> int:
    """An errno, or 0 if the program can be run."""
    folders = [""] if "/" in program else search
    found = [path for f in folders if os.path.exists(path := os.path.join(cwd, f, program))]
    if any(os.path.isfile(path) and os.access(path, os.X_OK) for path in found):
        return 0
    return errno.EACCES if found else errno.ENOENT
