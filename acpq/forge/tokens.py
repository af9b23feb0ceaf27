"""Reading the forge's token, and handing it to git."""

import os
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from acpq.config.environment import FORGE_TOKEN_VARIABLES
from acpq.errors import UsageError
from acpq.forge.addresses import ForgeAddress

TOKEN_VARIABLES = FORGE_TOKEN_VARIABLES

# printf is built into the shell, so the token is on no command line.
_CREDENTIAL_HELPER = (
    '!f() { test "$1" != get || '
    "printf 'username=x-access-token\\npassword=%s\\n' \"$ACPQ_FORGE_TOKEN\"; }; f"
)


def forge_token(variables: Mapping[str, str] | None = None) -> str:
    variables = os.environ if variables is None else variables
    for name in TOKEN_VARIABLES:
        if token := variables.get(name, "").strip():
            return checked_token(token, name)
    raise UsageError("there is no token for the forge; set ACPQ_FORGE_TOKEN to one that may write")


def checked_token(token: str, what: str) -> str:
    """The HTTP client would quote a malformed header in its error."""
    if not re.fullmatch(r"[!-~]+", token):
        raise UsageError(f"{what} has a space or a character that no token has; copy it again")
    return token


def git_credentials(
    address: ForgeAddress, token: str, variables: Mapping[str, str]
) -> dict[str, str]:
    """What to add to `variables` so that git gives the token to the forge, and to no other host.

    A credential helper is used because git would send an extra header to a redirect's target too.
    """
    count = variables.get("GIT_CONFIG_COUNT") or "0"
    if not count.isdecimal():
        raise UsageError(f"GIT_CONFIG_COUNT cannot be {count!r}; set it to a number, or unset it")
    server = urlsplit(address.server)
    added = {"ACPQ_FORGE_TOKEN": checked_token(token, "the forge's token")}
    # The empty value turns off the user's own helpers, which would store the token.
    for index, helper in enumerate(("", _CREDENTIAL_HELPER), int(count)):
        added[f"GIT_CONFIG_KEY_{index}"] = f"credential.{server.scheme}://{server.netloc}.helper"
        added[f"GIT_CONFIG_VALUE_{index}"] = helper
        added["GIT_CONFIG_COUNT"] = str(index + 1)
    return added
