"""Real nats-server builds, and brokers to test against.

`python -m tests.rig.brokers VERSION...` fetches builds ahead of a test run.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Self

from acpq.cluster.packages import has_apt, keep_program
from acpq.errors import AcpqError, suggest
from acpq_cli.local import broker
from acpq_cli.local.binary import broker_version, find_broker
from acpq_cli.local.downloads import debian_broker

SUITES = {"2.9.10": "bookworm", "2.10.27": "trixie", "2.15.1": "forky"}
# Only to prove that acpq refuses it, and that its store opens whole.
UNSUPPORTED = "2.9.10"

_START_SECONDS = 30


def broker_binary(version: str) -> Path:
    """Debian's build of that version, fetched once."""
    if version not in SUITES:
        raise AcpqError(f"no Debian suite is known for {version}; {suggest(version, SUITES)}")
    tools = Path(os.environ.get("ACPQ_TEST_TOOLS") or Path(__file__).parents[2] / ".tools")
    binary = tools.absolute() / f"nats-{version}" / "nats-server"
    if not binary.exists():
        keep_program(binary, lambda: debian_broker(SUITES[version]))
    if (found := broker_version(binary)) != version:
        raise AcpqError(f"Debian {SUITES[version]} now has nats-server {found}; update SUITES")
    return binary


def chosen_binary() -> Path:
    """The build that `ACPQ_TEST_NATS` names, or else Debian's newest, or else the product's."""
    version = os.environ.get("ACPQ_TEST_NATS") or (has_apt() and list(SUITES)[-1])
    return broker_binary(version) if version else find_broker()[0]


class Broker:
    """An unsynced broker from the product's configuration. It keeps its port and its store."""

    def __init__(self, directory: Path, binary: Path, max_file_store: int | None = None) -> None:
        self.directory = directory
        self.binary = binary
        self.max_file_store = max_file_store
        self.port = broker.free_port()
        self.token = broker.new_token()
        self.log = directory / "nats.log"
        self.process: subprocess.Popen[bytes] | None = None
        self._has_listened = False

    @property
    def url(self) -> str:
        return f"nats://{self.token}@127.0.0.1:{self.port}"

    def start(self) -> None:
        """Return once the broker listens."""
        assert self.process is None, "the broker is running already"
        while not self._try_to_start():
            self.kill()
            output = self.log.read_text(errors="replace")
            if self._has_listened or "address already in use" not in output:
                raise AssertionError(f"nats-server did not start:\n{output[-2000:]}")
            self.port = broker.free_port()
        self._has_listened = True

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def stop(self) -> None:
        try:
            if self.process:
                self.process.terminate()
                self.process.wait(_START_SECONDS)
        finally:
            self.kill()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def _try_to_start(self) -> bool:
        self.directory.mkdir(parents=True, exist_ok=True)
        argv = broker.configure(
            self.binary,
            self.directory,
            port=self.port,
            token=self.token,
            sync=False,
            max_file_store=self.max_file_store,
        )
        self.process = self._launch(argv)
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            if broker.LISTENING_LINE in self.log.read_text(errors="replace"):
                return True
            time.sleep(0.005)
        return False

    def _launch(self, argv: list[str]) -> subprocess.Popen[bytes]:
        with self.log.open("wb") as log:
            return subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log)


if __name__ == "__main__":
    try:
        for wanted in sys.argv[1:] or SUITES:
            print(broker_binary(wanted))
    except AcpqError as error:
        sys.exit(str(error))
