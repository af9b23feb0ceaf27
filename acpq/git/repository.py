"""Running git, untouched by the user's hooks, identity and language."""

import fcntl
import os
import signal
import subprocess
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import anyio.from_thread

from acpq.config.environment import without_caller
from acpq.config.places import without_credentials
from acpq.errors import GitError, UsageError
from acpq.util.text import one_line

SUBMODULE_MODE = "160000"
# Among a repository's variables, this one has a `ForgeAccess`. No process is given it.
FORGE_ACCESS = "ACPQ_FORGE_ACCESS"

_SECONDS = 1800
_CANCEL_SECONDS = 0.2
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "core.ignoreStat=false",
    "index.sparse=false",
    "core.safecrlf=false",
    "core.quotePath=false",
    "submodule.recurse=false",
    "merge.directoryRenames=false",
    "gc.auto=0",
    "protocol.ext.allow=never",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=120",
)
# These commands move whole files. Git streams a file above the threshold, and makes no delta of it.
# The threshold is not for others: a diff would call a large text file binary, and `git add` would
# compress an unchanged file again at every step.
_BULK_COMMANDS = frozenset(
    ("bundle", "cat-file", "index-pack", "pack-objects", "push", "read-tree", "unpack-objects")
)
_BULK_SETTINGS = (
    "core.bigFileThreshold=32m",
    "core.deltaBaseCacheLimit=32m",
    "pack.deltaCacheSize=16m",
    "pack.windowMemory=16m",
    "pack.threads=1",  # Each thread has a window and a cache of its own.
)
_VARIABLES = {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0"}
_OWN_IDENTITY = {
    "GIT_AUTHOR_NAME": "acpq",
    "GIT_AUTHOR_EMAIL": "acpq@localhost",
    "GIT_COMMITTER_NAME": "acpq",
    "GIT_COMMITTER_EMAIL": "acpq@localhost",
}


class TreeEntry(NamedTuple):
    """What a git tree has at a path. Both fields are zeros if the tree has nothing there."""

    mode: str
    object: str


@dataclass(frozen=True)
class Repository:
    """One checkout. Both paths are always passed, so git never finds a repository further up."""

    root: Path
    git_dir: Path
    variables: Mapping[str, str]
    is_as_user: bool = False  # with the user's identity, in place of acpq's own
    # Trees never change, and saving a step asks about the same two several times.
    _compared: dict[tuple[str, str], list[tuple[str, str]]] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    @classmethod
    def around(cls, directory: Path | str, variables: Mapping[str, str]) -> "Repository":
        """The checkout that holds the directory."""
        found = []
        for question in ("--show-toplevel", "--absolute-git-dir"):
            done = run_git(["-C", os.path.abspath(directory), "rev-parse", question], variables)
            if done.returncode and b"not a git repository" in done.stderr:
                raise UsageError(
                    f"{directory} is not in a git repository, which a worktree needs; "
                    "use --cwd, or run `git init` and commit"
                )
            if done.returncode:
                raise UsageError(f"git cannot work in {directory}: {error_text(done)}; check --cwd")
            found.append(Path(os.fsdecode(done.stdout.removesuffix(b"\n"))))
        return cls(found[0], found[1], variables)

    def run(
        self,
        *arguments: str,
        stdin: bytes | IO[bytes] = b"",
        stdout: IO[bytes] | None = None,
        index: Path | None = None,
        allowed: Collection[int] = (0,),
        settings: Collection[str] = (),
    ) -> "subprocess.CompletedProcess[bytes]":
        where = ["-C", str(self.root), f"--git-dir={self.git_dir}", f"--work-tree={self.root}"]
        argv = [*where, *_as_flags(settings), *arguments]
        done = run_git(
            argv, self.variables, stdin, index, stdout=stdout, is_as_user=self.is_as_user
        )
        if done.returncode not in allowed:
            raise GitError(
                f"git {arguments[0]} failed in {self.root}: {error_text(done)}; "
                "mend that, and try again"
            )
        return done

    def scratch_file(self) -> IO[bytes]:
        """Has no name, so a crash leaves nothing. It is not in /tmp, which may be memory."""
        return TemporaryFile(dir=self.git_dir)

    def pack(self, into: IO[bytes], wanted: bytes, *flags: str) -> None:
        self.run("pack-objects", "-q", "--stdout", *flags, stdin=wanted, stdout=into)

    def copy_trees_to(self, other: "Repository", trees: Collection[str]) -> None:
        """With their files, and without any commit."""
        wanted = "".join(f"{object_id(tree)}\n" for tree in trees).encode()
        with self.scratch_file() as pack:
            # The files are unpacked at once, so deltas and compression would be wasted.
            self.pack(pack, wanted, "--revs", "--window=0", "--compression=0")
            other.run("unpack-objects", "-q", stdin=pack)

    def text(self, *arguments: str, index: Path | None = None) -> str:
        return os.fsdecode(self.run(*arguments, index=index).stdout).removesuffix("\n")

    def commit_at(self, name: str) -> str | None:
        arguments = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
        return self.run(*arguments, allowed=(0, 1)).stdout.decode().strip() or None

    def head(self) -> str:
        if (head := self.commit_at("HEAD")) is None:
            raise UsageError(f"{self.root} has no commit for a worktree to start from; make one")
        return head

    def commit(self, files: str, *parents: str) -> str:
        flags = [word for parent in parents for word in ("-p", object_id(parent))]
        message = ("-m", "acpq snapshot")
        return self.text("commit-tree", "--no-gpg-sign", *message, *flags, object_id(files))

    def tree_of(self, commit: str) -> str:
        return self.text("rev-parse", f"{object_id(commit)}^{{tree}}")

    def is_ancestor(self, older: str, newer: str) -> bool:
        ends = object_id(older), object_id(newer)
        return not self.run("merge-base", "--is-ancestor", *ends, allowed=(0, 1)).returncode

    def branch(self) -> str | None:
        """The full name of the branch that is checked out, or that is being rebased or bisected."""
        if name := self.run("symbolic-ref", "-q", "HEAD", allowed=(0, 1)).stdout:
            return os.fsdecode(name).removesuffix("\n")
        for file in ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START"):
            if (path := self.git_dir / file).is_file():
                short = os.fsdecode(path.read_bytes()).strip().removeprefix("refs/heads/")
                return f"refs/heads/{short}" if self.commit_at(f"refs/heads/{short}") else None
        return None

    def differences(self, before: str, after: str) -> dict[str, str]:
        """Each path that differs, with `A`, `D`, `M` or `T`."""
        return {path: line[-1] for path, line in self._compare(before, after)}

    def differing_entries(self, before: str, after: str) -> dict[str, tuple[TreeEntry, TreeEntry]]:
        """Each path that differs, with what each of the two trees has there."""
        found = {}
        for path, line in self._compare(before, after):
            old_mode, new_mode, old, new, _ = line.removeprefix(":").split()
            found[path] = TreeEntry(old_mode, old), TreeEntry(new_mode, new)
        return found

    def _compare(self, before: str, after: str) -> list[tuple[str, str]]:
        ends = object_id(before), object_id(after)
        if before != after and ends not in self._compared:
            flags = ("-r", "-z", "--ignore-submodules=none", "--raw")
            fields = self.text("diff-tree", *flags, *ends, index=self.no_index).split("\0")
            self._compared[ends] = list(zip(fields[1::2], fields[::2], strict=False))
        return self._compared.get(ends, [])

    @property
    def no_index(self) -> Path:
        """For a command that would spend most of its time on an index that it does not need."""
        return self.git_dir / "no-index"

    def is_users(self) -> bool:
        """Whether the configuration is the user's own, and not that of a clone which acpq made."""
        return not self.text("config", "--default=", "--get", "acpq.clone")

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Git's own locks fail rather than wait, and nothing guards its list of worktrees."""
        with locked(self.root / self.text("rev-parse", "--git-common-dir"), os.O_RDONLY):
            yield


@contextmanager
def locked(path: Path, flags: int = os.O_RDONLY | os.O_CREAT) -> Iterator[None]:
    descriptor = os.open(path, flags, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def object_id(text: str) -> str:
    """Ids come from the store, and must not be able to pass for an option."""
    if len(text) not in (40, 64) or text.strip("0123456789abcdef"):
        raise GitError(f"{text[:80]!r} is no git object; the stored run is damaged")
    return text


def printable(path: str) -> str:
    """A file's name need not be UTF-8, but JSON must."""
    return os.fsencode(path).decode(errors="backslashreplace")


def run_git(
    arguments: list[str],
    variables: Mapping[str, str],
    stdin: bytes | IO[bytes] = b"",
    index: Path | None = None,
    *,
    stdout: IO[bytes] | None = None,
    is_remote: bool = False,
    is_as_user: bool = False,
) -> "subprocess.CompletedProcess[bytes]":
    """Git reads a file given as `stdin` from its start, and appends to one given as `stdout`."""
    env = without_caller(variables) | _VARIABLES | ({} if is_as_user else _OWN_IDENTITY)
    env.pop(FORGE_ACCESS, None)
    if index:
        env["GIT_INDEX_FILE"] = str(index)
    bulk = _BULK_SETTINGS if _command_in(arguments) in _BULK_COMMANDS else ()
    argv = ["git", *_as_flags((*_SETTINGS, *bulk)), *arguments]
    if not isinstance(stdin, bytes):
        stdin.flush()
        os.lseek(stdin.fileno(), 0, os.SEEK_SET)
    if stdout:
        stdout.flush()
    try:
        if is_remote:
            return _run_until_cancelled(argv, env)
        # Git gets its own session, so that Ctrl-C cannot stop it with half the files written.
        return subprocess.run(
            argv,
            input=stdin if isinstance(stdin, bytes) else None,
            stdin=None if isinstance(stdin, bytes) else stdin,
            stdout=stdout or subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            timeout=_SECONDS,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise UsageError("worktrees need git, which is not on PATH; install it") from None
    except subprocess.TimeoutExpired:
        raise GitError("git did not end within 30m; check the repository's filters") from None


def _as_flags(settings: Collection[str]) -> list[str]:
    return [word for setting in settings for word in ("-c", setting)]


def _command_in(arguments: list[str]) -> str:
    pairs = zip(["", *arguments], arguments, strict=False)
    words = (word for before, word in pairs if before not in ("-C", "-c") and word[:1] != "-")
    return next(words, "")


def _run_until_cancelled(
    argv: list[str], env: dict[str, str]
) -> "subprocess.CompletedProcess[bytes]":
    """A server may never answer, and must not hold up a cancel or a timeout."""
    quiet, pipe = subprocess.DEVNULL, subprocess.PIPE
    with subprocess.Popen(
        argv, stdin=quiet, stdout=quiet, stderr=pipe, env=env, start_new_session=True
    ) as git:
        try:
            for _ in range(int(_SECONDS / _CANCEL_SECONDS)):
                with suppress(subprocess.TimeoutExpired):
                    output = git.communicate(timeout=_CANCEL_SECONDS)[1]
                    return subprocess.CompletedProcess(argv, git.returncode, b"", output)
                anyio.from_thread.check_cancelled()
            raise subprocess.TimeoutExpired(argv, _SECONDS)
        finally:
            if git.returncode is None:
                os.killpg(git.pid, signal.SIGTERM)


def error_text(done: "subprocess.CompletedProcess[bytes]") -> str:
    output = done.stderr.decode(errors="replace").replace("fatal: ", "").replace("error: ", "")
    return one_line(without_credentials(output), 300).rstrip(".") or f"exit {done.returncode}"
