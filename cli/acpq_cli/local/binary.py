"""Finds nats-server, or unpacks the distribution's signed package without installing it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from acpq.errors import AcpqError, UsageError
from acpq.local import NOTICE_PREFIX, release_numbers
from acpq.packages import DEBIAN_KEYRING, cache_directory, has_apt, keep_program, packaged_program

_NAME = "nats-server"
_OLDEST_VERSION = "2.9.10"
_ADVICE = "install nats-server, or set ACPQ_NATS_SERVER to its path"


def installed_broker() -> Path | None:
    """The nats-server that would be used, if there is one already."""
    if chosen := os.environ.get("ACPQ_NATS_SERVER"):
        found = shutil.which(os.path.expanduser(chosen))
        if found is None:
            raise UsageError(f"ACPQ_NATS_SERVER={chosen} is not an executable; correct or unset it")
    else:
        found = shutil.which(_NAME) or shutil.which(
            _NAME, path=f"/usr/sbin{os.pathsep}{cache_directory()}"
        )
    return Path(found).absolute() if found else None


def find_broker() -> Path:
    """The installed nats-server, or else one fetched now."""
    if found := installed_broker():
        return found
    if not has_apt():
        command = (
            "`brew install nats-server`"
            if sys.platform == "darwin"
            else "your package manager or `go install github.com/nats-io/nats-server/v2@latest`"
        )
        raise AcpqError(f"nats-server is not installed; get it with {command}")
    directory = cache_directory()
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
    try:
        return keep_program(
            directory / _NAME, lambda: packaged_program(_NAME, _NAME, suite, keyring)
        )
    except AcpqError as error:
        raise AcpqError(f"{error}; {_ADVICE}") from error
