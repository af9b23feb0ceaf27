"""The commands that an editor is offered."""

from collections.abc import Mapping
from typing import NamedTuple

from acpq.acp.frames import Json


class MenuEntry(NamedTuple):
    hint: str
    description: str


# These commands work with or without a slash.
VERBS = {
    "run": MenuEntry("PRESET [OBJECTIVE] [FLAGS]", "Have a preset's roles work at an objective"),
    "chain": MenuEntry("run A,B [OBJECTIVE] | list", "Run presets in sequence"),
    "loops": MenuEntry("[--all] | show ID | artifacts ID | health", "List or look at loops"),
    "inspect": MenuEntry(
        "TARGET [SELECTOR] [--run ID]", "Show a role loop's prompts, output or state"
    ),
    "guide": MenuEntry("[--run ID] MESSAGE", "Put a message into a role loop's next prompt"),
    "list": MenuEntry("[--json]", "List the presets"),
    "memory": MenuEntry(
        "list | find TEXT | add KIND TEXT | remove ID", "Manage what loops remember"
    ),
    "task": MenuEntry("list | add TEXT | complete ID | remove ID", "Manage a role loop's tasks"),
    "worktree": MenuEntry("list | show ID | diff ID | merge ID | clean", "Manage runs' worktrees"),
    "runs": MenuEntry(
        "list | show ID | cancel ID | retry ID | continue ID TEXT | clean",
        "Manage runs of any kind",
    ),
    "config": MenuEntry("show | set | unset | path", "Show or change settings"),
    "control": MenuEntry("show | interrupt | guide | respond ID", "Steer a role loop"),
    "emit": MenuEntry("EVENT [SUMMARY]", "Emit an event in a role loop"),
    "dashboard": MenuEntry("[start | stop | status] [--port N]", "Serve the web page"),
}
# Too many objectives start with one of these words, so they need the slash.
SLASH_ONLY = {
    "submit": MenuEntry("FLOW.py [--input-json JSON]", "Run a flow"),
    "exec": MenuEntry("[-a AGENT] TEXT", "Send one prompt, in a throwaway session"),
    "loop": MenuEntry("--interval 5m | --cron EXPR TEXT", "Run a prompt or a flow again and again"),
    "watch": MenuEntry("[ID]", "Follow a run or a loop"),
    "approvals": MenuEntry(
        "list | show ID | allow ID | deny ID | answer ID VALUE", "Answer what waits for you"
    ),
}
COMMANDS = VERBS | SLASH_ONLY


def advertised(commands: Mapping[str, MenuEntry]) -> list[Json]:
    return [
        {"name": name, "description": entry.description, "input": {"hint": entry.hint}}
        for name, entry in commands.items()
    ]


def help_text() -> str:
    lines = [f"- `/{name} {hint}`: {description}" for name, (hint, description) in COMMANDS.items()]
    return "\n".join(["Type an objective to run autocode on it, or a command:", "", *lines])
