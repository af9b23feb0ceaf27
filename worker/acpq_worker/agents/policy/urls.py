"""Patterns on URLs. The scheme, host, port and path are each matched by themselves."""

import posixpath
import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from acpq.config.policy_rules import url_pattern
from acpq_worker.agents.policy.commands import wildcard_match

_DEFAULT_PORTS = {"http": 80, "https": 443}


class RequestedUrl(NamedTuple):
    scheme: str
    host: str
    port: int
    path: str  # with its query
    is_plain: bool  # False if a server could read the path in another way


def parse_url(url: str) -> RequestedUrl | None:
    """None unless every client would take the text for the same web address."""
    try:
        parts = urlsplit(url)
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
    except ValueError:
        return None
    is_ambiguous = re.search(r"[\x00-\x20\\]", url) or not re.fullmatch(r"[\w.:-]+", host)
    if is_ambiguous or parts.scheme not in _DEFAULT_PORTS:
        return None
    decoded = unquote(parts.path)
    path = posixpath.normpath("/" + decoded.lstrip("/"))
    path += "/" if decoded.endswith("/") and path != "/" else ""
    path += f"?{unquote(parts.query)}" if parts.query else ""
    is_plain = "@" not in parts.netloc and not re.search(r"(^|/)\.\.|\\|%", decoded)
    port = _DEFAULT_PORTS[parts.scheme] if port is None else port
    return RequestedUrl(parts.scheme, host.removesuffix("."), port, path, is_plain)


def approves_url(pattern: str, url: RequestedUrl) -> bool:
    if (wanted := url_pattern(pattern)) is None or not url.is_plain:
        return False
    return (
        wanted.scheme in ("*", url.scheme)
        and _matches_host(url.host, wanted.host)
        and (wanted.port or str(_DEFAULT_PORTS[url.scheme])) in ("*", str(url.port))
        and wildcard_match(url.path, unquote(wanted.path))
    )


def catches_url(pattern: str, url: RequestedUrl) -> bool:
    """Another scheme, port, letter case or query does not get a URL past the pattern."""
    if (wanted := url_pattern(pattern)) is None:
        return False
    path = url.path.lower()
    bare = path.partition("?")[0].rstrip("/")
    return (
        _matches_host(url.host, wanted.host)
        and wanted.port in (None, "*", str(url.port))
        and any(wildcard_match(p, unquote(wanted.path).lower()) for p in (path, bare, bare + "/"))
    )


def _matches_host(host: str, wanted: str) -> bool:
    return wildcard_match(host, wanted) or wildcard_match(_in_unicode(host), wanted)


def _in_unicode(host: str) -> str:
    try:
        return host.encode().decode("idna")
    except UnicodeError:
        return host
