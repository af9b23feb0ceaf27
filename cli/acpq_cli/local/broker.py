"""How nats-server is configured and started."""

import os
import socket
from pathlib import Path
from string import Template

from acpq.config.home import write_private
from acpq.errors import AcpqError

# The server logs this once its store is recovered and the port is its own.
LISTENING_LINE = "Listening for client connections on"

# After logging one of these, the server stores nothing more until it is restarted.
NO_ROOM_LINES = ("no space left on device", "disk quota exceeded")
# The server's own limit is 75% of the space that is free when it starts. That may be less than
# its store already holds, and freeing space would not raise it.
NO_LIMIT = 1 << 50

# These ports are below the ephemeral range, so that an outgoing connection cannot take the port
# while the broker restarts.
_PORTS = range(20000, 30000)


def should_sync() -> bool:
    return os.environ.get("ACPQ_SYNC") != "0"


def new_token() -> str:
    return os.urandom(24).hex()


def is_port_free(port: int) -> bool:
    with socket.socket() as probe:
        # As the server does, so that a dead broker's closing connections do not count.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def free_port() -> int:
    for _ in range(200):
        port = _PORTS[int.from_bytes(os.urandom(4)) % len(_PORTS)]
        if is_port_free(port):
            return port
    raise AcpqError("cannot listen on 127.0.0.1; check that this process may use loopback")


def configure(
    binary: Path,
    directory: Path,
    *,
    port: int,
    token: str,
    sync: bool,
    max_file_store: int | None = None,
) -> list[str]:
    """Write the configuration into the directory, and return the command that runs it."""
    storage = shipped("sync.conf").splitlines() if sync else []
    if max_file_store is not None:
        storage.append(f"max_file_store: {max_file_store}")
    text = Template(shipped("local.conf")).substitute(
        port=port, token=token, storage="\n  ".join(storage)
    )
    path = directory / "nats.conf"
    if not path.exists() or path.read_bytes() != text.encode():
        write_private(path, text.encode())
    return [str(binary), "--config", str(path), "--store_dir", str(directory / "store")]


def shipped(name: str) -> str:
    package = Path(__file__).parents[1]
    # A wheel has the files inside the package; a checkout has them at its root.
    for parent in (package, package.parent.parent):
        if (path := parent / "broker_config" / name).exists():
            return path.read_text(encoding="utf-8")
    raise AcpqError(f"broker_config/{name} is missing from this installation; reinstall acpq")
