"""Finds nats-server, or unpacks the distribution's signed package without installing it."""

import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from acpq.errors import AcpqError, UsageError
from acpq.home import cannot_write
from acpq.local import NOTICE_PREFIX, LockFile, release_numbers

DEBIAN_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")

_NAME = "nats-server"
_OLDEST_VERSION = "2.9.10"
_APT_SECONDS = 300
_ADVICE = "install nats-server, or set ACPQ_NATS_SERVER to its path"


def installed_broker() -> Path | None:
    """The nats-server that would be used, if there is one already."""
    if chosen := os.environ.get("ACPQ_NATS_SERVER"):
        found = shutil.which(os.path.expanduser(chosen))
        if found is None:
            raise UsageError(f"ACPQ_NATS_SERVER={chosen} is not an executable; correct or unset it")
    else:
        found = shutil.which(_NAME) or shutil.which(
            _NAME, path=f"/usr/sbin{os.pathsep}{_cache_directory()}"
        )
    return Path(found).absolute() if found else None


def find_broker() -> Path:
    """The installed nats-server, or else one fetched now."""
    if found := installed_broker():
        return found
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        command = (
            "`brew install nats-server`"
            if sys.platform == "darwin"
            else "your package manager or `go install github.com/nats-io/nats-server/v2@latest`"
        )
        raise AcpqError(f"nats-server is not installed; get it with {command}")
    directory = _cache_directory()
    notice = f"nats-server is not installed; unpacking your distribution's package into {directory}"
    print(NOTICE_PREFIX + notice, file=sys.stderr, flush=True)
    return fetch_broker(directory)


def broker_version(binary: Path) -> str:
    try:
        said = subprocess.run(
            [binary, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        ).stdout.decode(errors="replace")
    except (OSError, subprocess.TimeoutExpired) as error:
        raise AcpqError(f"cannot run {binary}: {error}; {_ADVICE}") from error
    if not (match := re.search(r"nats-server\D+(\d+\.\d+\.\d+\S*)", said)):
        raise AcpqError(f"{binary} does not answer --version as nats-server does; {_ADVICE}")
    if release_numbers(match[1]) < release_numbers(_OLDEST_VERSION):
        raise AcpqError(f"{binary} is version {match[1]}; install {_OLDEST_VERSION} or newer")
    return match[1]


def fetch_broker(directory: Path, suite: str | None = None, keyring: Path = DEBIAN_KEYRING) -> Path:
    """Put nats-server into the directory, unless it is there. See `unpacked_package`."""
    binary = directory / _NAME
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with LockFile(directory / "fetch.lock").held():
            if not binary.exists():
                with unpacked_package(_NAME, suite, keyring) as root:
                    packaged = shutil.which(_NAME, path=f"{root}/usr/sbin:{root}/usr/bin")
                    if packaged is None:
                        raise AcpqError(f"the nats-server package holds no server; {_ADVICE}")
                    draft = Path(shutil.copy(packaged, binary.with_suffix(".draft")))
                with draft.open("rb") as file:
                    os.fsync(file.fileno())
                draft.replace(binary)
    except OSError as error:
        raise cannot_write(Path(error.filename or binary), error) from error
    return binary


@contextmanager
def unpacked_package(package: str, suite: str | None, keyring: Path) -> Iterator[Path]:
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


def _cache_directory() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or (
        "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    )
    return Path(os.path.expanduser(base), "acpq").absolute()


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
        raise AcpqError(f"{argv[0]} did not finish in {_APT_SECONDS} s; {_ADVICE}") from error
    except OSError as error:
        raise AcpqError(f"cannot run {argv[0]}: {error.strerror}; {_ADVICE}") from error


def _failure(package: str, step: subprocess.CompletedProcess[str]) -> AcpqError:
    lines = step.stderr.strip().splitlines() or [f"status {step.returncode}"]
    causes = (line for line in lines if line.startswith(("E: ", "W: Failed")))
    return AcpqError(f"cannot fetch {package} with apt ({next(causes, lines[-1])}); {_ADVICE}")
