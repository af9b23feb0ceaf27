"""Tickets, pull requests and comments on GitHub and Gitea. Importing this loads the HTTP client."""

from acpq.errors import ForgeError, ForgeRefusedError, ForgeUnreachableError
from acpq.forge.addresses import FORGE_KINDS, ForgeAddress, find_forge
from acpq.forge.base import Forge
from acpq.forge.opening import open_forge
from acpq.forge.tokens import TOKEN_VARIABLES, forge_token, git_credentials
from acpq.forge.values import ForgeComment, PullRequest, Ticket

__all__ = [
    "FORGE_KINDS",
    "TOKEN_VARIABLES",
    "Forge",
    "ForgeAddress",
    "ForgeComment",
    "ForgeError",
    "ForgeRefusedError",
    "ForgeUnreachableError",
    "PullRequest",
    "Ticket",
    "find_forge",
    "forge_token",
    "git_credentials",
    "open_forge",
]
