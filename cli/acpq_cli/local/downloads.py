"""Where nats-server comes from: a signed package, or else its makers' release."""

import hashlib
import http.client
import platform
import tarfile
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from acpq.cluster.packages import DEBIAN_KEYRING, has_apt, packaged_program, unpacked_package
from acpq.errors import AcpqError
from acpq.util.broker_versions import release_numbers

RELEASES_URL = "https://github.com/nats-io/nats-server/releases/download"
# The newest version that the tests run on.
RELEASE = "2.15.1"

_NAME = "nats-server"
_DEBIAN_SUITES = {12: "bookworm", 13: "trixie", 14: "forky"}
_FIRST_DEBIAN_WITH_BROKER = 13  # the first whose nats-server is new enough
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm7", "i686": "386"}
_SILENCE_SECONDS = 30

FetchProgram = Callable[[], AbstractContextManager[Path]]


def broker_sources(least: str) -> Iterator[tuple[str, FetchProgram]]:
    """The sources to try, in order, each with its name."""
    if has_apt():
        debian = _debian_release()
        if debian is None or debian >= _FIRST_DEBIAN_WITH_BROKER:
            yield "your distribution's package", partial(packaged_program, _NAME, _NAME)
        for number, suite in _DEBIAN_SUITES.items():
            if debian is not None and number > debian and number >= _FIRST_DEBIAN_WITH_BROKER:
                yield f"Debian {suite}'s package", partial(debian_broker, suite)
    version = max(RELEASE, least, key=release_numbers)
    yield f"its makers' release {version}", partial(released_broker, version)


@contextmanager
def debian_broker(suite: str) -> Iterator[Path]:
    with ExitStack() as stack:
        try:
            binary = stack.enter_context(packaged_program(_NAME, _NAME, suite))
        except AcpqError:
            # The installed keyring may be too old. The release before carries this suite's keys
            # in its own keyring package, which the installed keys can check.
            suites = list(_DEBIAN_SUITES.values())
            previous = suites[max(suites.index(suite) - 1, 0)]
            root = stack.enter_context(unpacked_package("debian-archive-keyring", previous))
            keyring = root / DEBIAN_KEYRING.relative_to("/")
            binary = stack.enter_context(packaged_program(_NAME, _NAME, suite, keyring))
        yield binary


@contextmanager
def released_broker(version: str) -> Iterator[Path]:
    """The makers' build for this machine, checked against the sums published beside it."""
    machine = platform.machine()
    build = f"{_NAME}-v{version}-{platform.system().lower()}-{_ARCHITECTURES.get(machine, machine)}"
    with TemporaryDirectory(prefix="acpq-release-") as name:
        archive, binary = Path(name, f"{build}.tar.gz"), Path(name, _NAME)
        sums = _download(version, Path(name, "SHA256SUMS")).read_text(errors="replace")
        lines = (line.split() for line in sums.splitlines())
        published = next((words[0] for words in lines if words[1:] == [archive.name]), None)
        if published is None:
            raise AcpqError(f"the published sums list no {archive.name}")
        if hashlib.sha256(_download(version, archive).read_bytes()).hexdigest() != published:
            raise AcpqError(f"{archive.name} does not match its published sum")
        try:
            with tarfile.open(archive) as files:
                program = files.extractfile(f"{build}/{_NAME}")
                binary.write_bytes(program.read() if program else b"")
        except (tarfile.TarError, KeyError, EOFError) as error:
            raise AcpqError(f"cannot unpack {archive.name}: {error}") from error
        binary.chmod(0o755)
        yield binary


def _download(version: str, target: Path) -> Path:
    url = f"{RELEASES_URL}/v{version}/{target.name}"
    try:
        with urllib.request.urlopen(url, timeout=_SILENCE_SECONDS) as response:
            target.write_bytes(response.read())
    except (OSError, http.client.HTTPException) as error:
        raise AcpqError(f"cannot download {url}: {error}") from error
    return target


def _debian_release() -> int | None:
    """None on other systems, and on Debian's testing and unstable, which have no number."""
    try:
        system = platform.freedesktop_os_release()
    except OSError:
        return None
    number = system.get("VERSION_ID", "")
    return int(number) if system["ID"] == "debian" and number.isdecimal() else None
