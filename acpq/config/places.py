"""Checking the names of pools and workspaces, and the URLs of repositories."""

import os
import posixpath
import re

from acpq.errors import UsageError
from acpq.wire.worktrees import CheckoutSource, RemoteSource, WorktreeOrigin

DEFAULT_POOL = "default"
# Stands for the checkout of a workspace, until the worker of the first step has found its own.
WORKSPACE_ORIGIN = WorktreeOrigin(CheckoutSource("", ""))

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}")
_REF = re.compile(r"(?!.*(\.\.|@\{))[^-+/\s~^:?*\[\\][^\s~^:?*\[\\]*")
# Over ssh a user's name is no secret. Elsewhere it often is a token.
_CREDENTIALS = re.compile(r"(?i)((?<=ssh://)[^/\s@]*:[^/\s]*@|(?<=://)(?<!ssh://)[^/\s]*@)")
_QUERY = re.compile(r"(?i)(https?://[^\s?]*)\?[^\s']*")
_SCP_PASSWORD = re.compile(r"^[^/@]*:[^/]*@")
_SCHEMES = ("https", "http", "ssh", "git", "file")


def check_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise UsageError(f"{what} cannot be {name!r}; use up to 48 letters, digits, - and _")
    return name


def check_base(base: object, what: str) -> str:
    """An empty base stands for the files as they are."""
    if not isinstance(base, str) or not base.isprintable() or re.search(r"^-|[ :]|\.\.", base):
        raise UsageError(f"{what} cannot be {base!r}; give a branch, a tag or a commit")
    return base


def without_credentials(text: str) -> str:
    return _QUERY.sub(r"\1", _CREDENTIALS.sub("", text))


def parse_remote(given: object, what: str) -> RemoteSource:
    """Parse `URL[#REF]`. Errors never quote the URL, which may hold a credential."""
    if not isinstance(given, str | os.PathLike):
        raise UsageError(f"{what} cannot be a {type(given).__name__}; give URL or URL#REF")
    text = str(os.fspath(given))
    url, has_ref, ref = text.partition("#")
    if without_credentials(text) != text or _SCP_PASSWORD.match(text):
        raise UsageError(
            f"{what} has a credential, which would be stored in the broker; leave it out, and "
            "give the workers a git credential helper or an ssh key"
        )
    scheme, has_scheme, rest = url.partition("://")
    is_option = url.startswith("-") or rest.rpartition("@")[2].startswith("-")
    is_known = scheme in _SCHEMES if has_scheme else not re.match(r"[\w+.-]*::", url)
    if not url or is_option or not is_known or not text.isprintable():
        raise UsageError(f"{what} is no repository's URL; give https://…, ssh://…, or a path")
    if has_ref and not _REF.fullmatch(ref):
        raise UsageError(f"{what} cannot have the ref {ref!r}; give a branch, a tag or a commit")
    if ":" not in url.partition("/")[0]:  # This is how git tells a path from HOST:PATH.
        url = os.path.abspath(os.path.expanduser(url))
    return RemoteSource(url, ref or None)


def inner_path(path: str | os.PathLike[str] | None, what: str) -> str:
    """Check a path relative to a workspace or a clone. The top directory is returned as ""."""
    inner = posixpath.normpath(path or ".")
    if posixpath.isabs(inner) or inner.split("/")[0] in ("..", "~") or "\0" in inner:
        raise UsageError(f"the path {str(path)!r} leaves {what}; give one relative to its top")
    return "" if inner == "." else inner
