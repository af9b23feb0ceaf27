"""Connecting to a forge."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache
from ssl import SSLContext

import httpx2
import msgspec

from acpq.errors import UsageError
from acpq.forge.addresses import ForgeAddress
from acpq.forge.api import ForgeApi
from acpq.forge.base import Forge
from acpq.forge.gitea import GiteaForge
from acpq.forge.github import GitHubForge
from acpq.forge.tokens import checked_token, forge_token
from acpq.version import __version__

_TIMEOUT = httpx2.Timeout(60, connect=10)
_GITHUB_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}


@cache
def _tls_context(*_authorities: str | None) -> SSLContext:
    """Loading the authorities takes about 40 ms, and a worker opens the forge at every step."""
    return httpx2.create_ssl_context()


@asynccontextmanager
async def open_forge(
    address: ForgeAddress | Mapping[str, str], token: str | None = None
) -> AsyncIterator[Forge]:
    """`address` may have been through JSON. The token defaults to the environment's."""
    try:
        found = msgspec.convert(address, ForgeAddress)
    except msgspec.ValidationError as error:
        raise UsageError(f"that is no forge's address: {error}; use find_forge()") from None
    token = forge_token() if token is None else checked_token(token, "the forge's token")
    is_github = found.kind == "github"
    headers = {"User-Agent": f"acpq/{__version__}", **(_GITHUB_HEADERS if is_github else {})}
    trust = _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    async with httpx2.AsyncClient(headers=headers, timeout=_TIMEOUT, verify=trust) as client:
        api = ForgeApi(client, found.api_url, token)
        yield GitHubForge(found, api) if is_github else GiteaForge(found, api)
