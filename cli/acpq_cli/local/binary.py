"""Finds a nats-server that may open the local store, and fetches one if there is none."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

from acpq.cluster.local import NOTICE_PREFIX, LocalClusterFiles, LockFile
from acpq.config.home import cache_directory, cannot_write, write_private
from acpq.errors import AcpqError, UsageError
from acpq.util.broker_versions import OLDEST_BROKER, is_older, release_numbers

_NAME = "nats-server"
_SYSTEM_DIRECTORY = "/usr/sbin"
_ADVICE = "install nats-server, or set ACPQ_NATS_SERVER to its path"
# In the store's own directory, so that a copy of the store has the file too.
_VERSION_FILE = "nats-server-version"


def least_version(files: LocalClusterFiles) -> str:
    """The oldest server that may open the store. A server can drop what a newer one wrote."""
    versions = [OLDEST_BROKER]
    try:
        versions.append((files.store / _VERSION_FILE).read_text(errors="replace").strip())
    except OSError:
        if files.store.is_dir() and (record := files.read_record()):
            versions.append(record.broker_version)
    return max(versions, key=release_numbers)


def mark_store(files: LocalClusterFiles, version: str) -> None:
    """Call this before that version starts, as a server may convert a store on opening it."""
    path = files.store / _VERSION_FILE
    try:
        files.store.mkdir(mode=0o700, exist_ok=True)
        if not path.exists() or path.read_bytes().strip() != version.encode():
            write_private(path, f"{version}\n".encode())
    except OSError as error:
        raise cannot_write(path, error) from error


def installed_broker(least: str = OLDEST_BROKER) -> tuple[Path, str] | None:
    """The nats-server that would be used and its version, if there is one already."""
    if chosen := os.environ.get("ACPQ_NATS_SERVER"):
        found = shutil.which(os.path.expanduser(chosen))
        if found is None:
            raise UsageError(f"ACPQ_NATS_SERVER={chosen} is not an executable; correct or unset it")
        version = broker_version(binary := Path(found).absolute())
        if problem := why_too_old(version, least):
            raise UsageError(f"ACPQ_NATS_SERVER={chosen} {problem}; name a newer one, or unset it")
        return binary, version
    for binary in _candidates():
        with suppress(AcpqError):
            if not is_older(version := broker_version(binary), least):
                return binary, version
    return None


def find_broker(least: str = OLDEST_BROKER) -> tuple[Path, str]:
    """An installed nats-server that is new enough, or else one fetched now, and its version."""
    if found := installed_broker(least):
        return found
    directory = cache_directory()
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise cannot_write(directory, error) from error
    with LockFile(directory / "broker.lock").held():
        return installed_broker(least) or _fetch(directory, least)


def broker_version(binary: Path) -> str:
    try:
        said = subprocess.run(
            [binary, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        ).stdout.decode(errors="replace")
    except (OSError, subprocess.TimeoutExpired) as error:
        raise AcpqError(f"cannot run {binary}: {error}; {_ADVICE}") from error
    if not (match := re.search(r"nats-server\D+(\d+\.\d+\.\d+[\w.+-]*)", said)):
        raise AcpqError(f"{binary} does not answer --version as nats-server does; {_ADVICE}")
    return match[1]


def why_too_old(version: str, least: str) -> str | None:
    if not is_older(version, least):
        return None
    if least == OLDEST_BROKER:
        return f"is version {version}, and acpq needs {least} or newer"
    return f"is version {version}, and the store was written by {least}"


def _candidates() -> Iterator[Path]:
    fetched = sorted(cache_directory().glob(f"{_NAME}-*"), key=_version_in_name, reverse=True)
    installed = map(Path, (*os.get_exec_path(), _SYSTEM_DIRECTORY))
    for directory in (*installed, cache_directory(), *fetched):
        if found := shutil.which(_NAME, path=directory):
            yield Path(found).absolute()


def _version_in_name(directory: Path) -> tuple[int, ...]:
    return release_numbers(directory.name.removeprefix(f"{_NAME}-"))


def _fetch(directory: Path, least: str) -> tuple[Path, str]:
    from acpq_cli.local.downloads import broker_sources

    failures = []
    for source, fetch in broker_sources(least):
        notice = f"nats-server {least} or newer is not installed; fetching {source}"
        print(f"{NOTICE_PREFIX}{notice} into {directory}", file=sys.stderr, flush=True)
        try:
            with fetch() as fetched:
                version = broker_version(fetched)
                if not is_older(version, least):
                    return _keep(fetched, directory / f"{_NAME}-{version}" / _NAME), version
                failures.append(f"{source}: it is version {version}")
        except (AcpqError, OSError) as error:
            failures.append(f"{source}: {str(error).removesuffix(f'; {_ADVICE}')}")
    raise AcpqError(f"cannot get nats-server {least} or newer ({'; '.join(failures)}); {_ADVICE}")


def _keep(fetched: Path, target: Path) -> Path:
    from acpq.cluster.packages import keep_program

    target.unlink(missing_ok=True)  # A copy that worked would have been found.
    return keep_program(target, lambda: nullcontext(fetched))
