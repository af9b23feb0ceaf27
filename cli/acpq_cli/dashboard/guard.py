"""Authentication and origin checks. The page can run code, so every request passes here."""

import hmac
import ipaddress
import re
import socket
from collections.abc import Mapping

from acpq_cli.dashboard.control import WILDCARDS, DashboardAddress

LOOPBACK = ("127.0.0.1", "localhost", "::1")
KEY_HEADER = "acpq-key"
HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::\d+)?")


class Guard:
    """The token is exchanged for a cookie and a key, and a request needs both.

    A browser sends a host's cookies to all its ports, including a server that an agent has started.
    The key is stored where only the dashboard's origin can read it.
    """

    def __init__(self, address: DashboardAddress) -> None:
        self._address = address
        self.cookie_name = f"acpq-{address.port}"
        self.cookie, self.key = (
            hmac.new(address.token.encode(), use, "sha256").hexdigest()
            for use in (b"cookie", b"key")
        )

    def is_token(self, given: str) -> bool:
        return _same(given, self._address.token)

    def has_cookie(self, cookies: Mapping[str, str]) -> bool:
        return _same(cookies.get(self.cookie_name, ""), self.cookie)

    def has_key(self, headers: Mapping[str, str]) -> bool:
        return _same(headers.get(KEY_HEADER, ""), self.key)

    def objection(self, headers: Mapping[str, str], *, is_page: bool) -> str | None:
        """Why a request's host or origin is refused, if it is. Any site may link to the page."""
        host = headers.get("host", "").lower()
        if not (named := _HOST.fullmatch(host)) or not self._is_ours(named[1] or named[2]):
            return "the dashboard does not go by that host name; use the link that it printed"
        is_own = headers.get("origin") in (None, f"http://{host}", f"https://{host}")
        site = headers.get("sec-fetch-site", "none")
        if not is_own or not (is_page or site in ("none", "same-origin")):
            return "requests from another origin are refused; use the dashboard's own page"
        return None

    def _is_ours(self, name: str) -> bool:
        if name in (*LOOPBACK, self._address.host.lower()):
            return True
        if self._address.host not in WILDCARDS:
            return False
        try:
            ipaddress.ip_address(name)  # DNS rebinding needs a name, so an IP address is safe.
        except ValueError:
            return name == socket.gethostname().lower()
        return True


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())
