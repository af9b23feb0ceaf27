"""Where the brokers of a cluster are."""

import ipaddress
import re
from collections.abc import Sequence
from typing import NamedTuple

from acpq.errors import UsageError

_CLIENT_PORT = 4222
_ROUTE_OFFSET = 2000
_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_SPELLING = re.compile(
    rf"(\[(?P<six>[0-9a-f:]+)\]|(?P<host>{_LABEL}(\.{_LABEL})*))(:(?P<port>[0-9]{{1,5}}))?"
)


class BrokerNode(NamedTuple):
    name: str
    host: str
    port: int

    @property
    def route_port(self) -> int:
        return self.port + _ROUTE_OFFSET

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def interface(self) -> str:
        """The address to listen on. The host name may belong to a load balancer or a NAT."""
        if self.is_loopback:
            return "127.0.0.1" if self.host == "localhost" else self._bracketed
        return "[::]" if ":" in self.host else "0.0.0.0"

    def url(self, port: int) -> str:
        return f"tls://{self._bracketed}:{port}"

    @property
    def _bracketed(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host


def parse_nodes(brokers: Sequence[str]) -> list[BrokerNode]:
    if len(brokers) not in (1, 3):
        raise UsageError(f"a cluster has one broker or three, not {len(brokers)}; check --broker")
    nodes = [_parse(f"broker-{number}", text) for number, text in enumerate(brokers, 1)]
    ports = {(node.host, port) for node in nodes for port in (node.port, node.route_port)}
    if len(ports) < 2 * len(nodes):
        raise UsageError(
            "two brokers would share a port; give each its own HOST:PORT, "
            f"and mind that each also uses PORT+{_ROUTE_OFFSET}"
        )
    if len({node.is_loopback for node in nodes}) > 1:
        raise UsageError("other machines cannot reach a broker on loopback; give its host's name")
    return nodes


def _parse(name: str, text: str) -> BrokerNode:
    found = _SPELLING.fullmatch(text.strip().lower())
    if not found or not 0 < (port := int(found["port"] or _CLIENT_PORT)) < 65536 - _ROUTE_OFFSET:
        raise UsageError(
            f"--broker {text!r} is not valid; write HOST or HOST:PORT, "
            f"with a port below {65536 - _ROUTE_OFFSET}"
        )
    try:
        if found["six"]:
            ipaddress.IPv6Address(found["six"])
    except ValueError:
        raise UsageError(f"--broker {text!r} is not valid; check the IPv6 address") from None
    if (host := found["six"] or found["host"]) in ("0.0.0.0", "::"):
        raise UsageError(f"nobody can connect to {host}; give --broker the name that clients use")
    return BrokerNode(name, host, port)
