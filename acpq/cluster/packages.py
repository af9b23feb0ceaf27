"""Fetches a program from the distribution's signed package, without installing the package.

Errors give the cause only. The caller knows what else the user can do, and adds that.
"""

import os
import platform
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from acpq.cluster.local import LockFile
from acpq.config.home import cannot_write
from acpq.errors import AcpqError

DEBIAN_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")

_APT_SECONDS = 300


def has_apt() -> bool:
    return bool(shutil.which("apt-get") and shutil.which("dpkg-deb"))


def fetch_program(directory: Path, package: str, program: str) -> Path:
    """The program's path in the directory. If missing, it is fetched from the system's package."""
    return keep_program(directory / program, lambda: packaged_program(package, program))


def keep_program(target: Path, fetch: Callable[[], AbstractContextManager[Path]]) -> Path:
    """Copy what `fetch` yields to the target, unless the target exists.

    Of several processes only one fetches, and none sees a half-written program.
    """
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with LockFile(target.parent / "fetch.lock").held():
            if not target.exists():
                with fetch() as fetched:
                    draft = Path(shutil.copy(fetched, target.with_name(f"{target.name}.draft")))
                with draft.open("rb") as file:
                    os.fsync(file.fileno())
                draft.replace(target)
    except OSError as error:
        raise cannot_write(Path(error.filename or target), error) from error
    return target


@contextmanager
def packaged_program(
    package: str, program: str, suite: str | None = None, keyring: Path = DEBIAN_KEYRING
) -> Iterator[Path]:
    """One program among the files of `unpacked_package`."""
    with unpacked_package(package, suite, keyring) as root:
        places = os.pathsep.join(f"{root}/{name}" for name in ("usr/sbin", "usr/bin", "bin"))
        if not (found := shutil.which(program, path=places)):
            raise AcpqError(f"the package {package} holds no {program}")
        yield Path(found)


@contextmanager
def unpacked_package(
    package: str, suite: str | None = None, keyring: Path = DEBIAN_KEYRING
) -> Iterator[Path]:
    """A package's files, checked by apt, which needs no privileges and changes nothing outside.

    The package comes from the system's own sources or, given a suite, from that suite on the
    system's mirror, whose signature is then checked against the keyring.
    """
    with TemporaryDirectory(prefix="acpq-apt-") as name:
        scratch = Path(name)
        # Run by root, apt hands downloading and checking to a user of its own.
        scratch.chmod(0o755)
        for needed in ("lists/partial", "cache/archives/partial", "no-sources"):
            (scratch / needed).mkdir(parents=True)
        # The system's hooks would refresh the system's caches.
        hooks = ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success")
        (scratch / "apt.conf").write_text("".join(f"#clear APT::Update::{h};\n" for h in hooks))
        options = {
            "Dir::State::lists": f"{scratch}/lists",
            "Dir::Cache": f"{scratch}/cache",
            "Acquire::Languages": "none",
        }
        if suite:
            trusted = shutil.copyfile(keyring, scratch / "keyring.gpg")
            trusted.chmod(0o644)
            sources = scratch / "sources.list"
            sources.touch(0o600)
            sources.write_text(f"deb [signed-by={trusted}] {_mirror(scratch)} {suite} main\n")
            options["Dir::Etc::sourcelist"] = str(sources)
            options["Dir::Etc::sourceparts"] = f"{scratch}/no-sources"
        apt = ["apt-get", "-q", "-c", f"{scratch}/apt.conf"]
        apt += [f"-o{key}={value}" for key, value in options.items()]

        # An unrelated source that is broken fails the update, but not the download.
        update = _run([*apt, "update"], scratch)
        download = _run([*apt, "download", package], scratch)
        archive = next(scratch.glob("*.deb"), None)
        if download.returncode or archive is None:
            is_update_at_fault = update.returncode or "Failed to fetch" in update.stderr
            raise _failure(package, update if is_update_at_fault else download)
        unpacking = _run(["dpkg-deb", "-x", str(archive), "root"], scratch)
        if unpacking.returncode:
            raise _failure(package, unpacking)
        yield scratch / "root"


def _mirror(scratch: Path) -> str:
    """Where apt gets this system's own release."""
    release = platform.freedesktop_os_release().get("VERSION_CODENAME")
    query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"]
    for line in _run(query, scratch).stdout.splitlines():
        suite, _, mirror = line.partition(" ")
        if suite in (release, "stable", "oldstable", "testing", "unstable", "sid"):
            return mirror
    raise AcpqError(f"apt has no source for {release}; add one to its sources")


def _run(argv: list[str], directory: Path) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            argv,
            cwd=directory,
            env={**os.environ, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_APT_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise AcpqError(f"{argv[0]} did not finish in {_APT_SECONDS} s") from error
    except OSError as error:
        raise AcpqError(f"cannot run {argv[0]}: {error.strerror}") from error


def _failure(package: str, step: subprocess.CompletedProcess[str]) -> AcpqError:
    lines = step.stderr.strip().splitlines() or [f"status {step.returncode}"]
    causes = (line for line in lines if line.startswith(("E: ", "W: Failed")))
    return AcpqError(f"cannot fetch {package} with apt ({next(causes, lines[-1])})")
