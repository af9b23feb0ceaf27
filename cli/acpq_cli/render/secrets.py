"""Settings with their secrets left out, fit to be shown and pasted into a report."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

import msgspec

from acpq.config.agent_entry import AgentEntry
from acpq.config.environment import REFERENCE, SECRET_NAME
from acpq.wire.options import McpServer, NamedValue

HIDDEN = "***"

# All of a URL but its scheme and host: some services put the key in the path.
_URL = re.compile(r"(\w+://)(?:[^/\s]*@)?([^/?#\s]*)(\S*)")
_NAMED = re.compile(r"([\w.-]+)(=|: ?)(?!//)")
# A key has a well-known prefix, is a UUID, or has a long stretch of letters and digits mixed.
_BARE_KEY = re.compile(
    r"(sk|rk|xox[a-z]|gh[pousr]|github_pat|glpat|hf|npm|pypi)[-_](?=.*[0-9A-Z])[\w-]{16,}"
    r"|(AKIA|AIza)[\w-]{16,}"
    r"|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
    r"|(?![-.])([\w.+-]*[_.+-])?(?=[A-Za-z]*[0-9])(?=[0-9]*[A-Za-z])[A-Za-z0-9]{20}[\w.+/=-]*"
)


def masked_argv(argv: Sequence[str]) -> list[str]:
    shown = []
    for before, word in zip(["", *argv], argv, strict=False):
        is_secret_flag = before.startswith("-") and "=" not in before and SECRET_NAME.search(before)
        shown.append(HIDDEN if is_secret_flag and not word.startswith("--") else _masked(word))
    return shown


def masked_agent(entry: AgentEntry) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(entry)
    if entry.argv or entry.command:
        argv = entry.argv or (*shlex.split(entry.command or ""), *entry.args)
        fields = {"argv": masked_argv(argv)} | {
            name: value for name, value in fields.items() if name not in ("argv", "command", "args")
        }
    return fields


def masked_server(server: McpServer) -> dict[str, Any]:
    def pairs(given: tuple[NamedValue, ...]) -> list[dict[str, str]]:
        return [
            {"name": pair.name, "value": pair.value if REFERENCE.fullmatch(pair.value) else HIDDEN}
            for pair in given
        ]

    if server.type == "stdio":
        command, *args = masked_argv([server.command or "", *server.args])
        return {"name": server.name, "command": command, "args": args, "env": pairs(server.env)}
    url, headers = _masked(server.url or ""), pairs(server.headers)
    return {"name": server.name, "type": server.type, "url": url, "headers": headers}


def _masked(word: str) -> str:
    if _BARE_KEY.fullmatch(word):
        return HIDDEN
    for named in _NAMED.finditer(word):
        if SECRET_NAME.search(named[1]):
            word = word[: named.end()] + HIDDEN
            break
    return _URL.sub(lambda url: url[1] + url[2] + (f"/{HIDDEN}" if url[3][1:] else url[3]), word)
