"""The commands that an editor is offered."""

from collections.abc import Mapping
from typing import NamedTuple

from acpq.acp.frames import Json


class Entry(NamedTuple):
    hint: str
    description: str


# These count with or without a slash.
VERBS = {
    "run": Entry("PRESET [OBJECTIVE] [FLAGS]", "Have a preset's roles work at an objective"),
    "chain": Entry("run A,B [OBJECTIVE] | list", "Run presets in sequence"),
    "loops": Entry("[--all] | show ID | artifacts ID | health", "List or look at loops"),
    "inspect": Entry("TARGET [SELECTOR] [--run ID]", "Show a role loop's prompts, output or state"),
    "guide": Entry("[--run ID] MESSAGE", "Put a message into a role loop's next prompt"),
    "list": Entry("[--json]", "List the presets"),
    "memory": Entry("list | find TEXT | add KIND TEXT | remove ID", "Manage what loops remember"),
    "task": Entry("list | add TEXT | complete ID | remove ID", "Manage a role loop's tasks"),
    "worktree": Entry("list | show ID | diff ID | merge ID | clean", "Manage runs' worktrees"),
    "runs": Entry("list | show ID | cancel ID | retry ID | clean", "Manage runs of any kind"),
    "config": Entry("show | set | unset | path", "Show or change settings"),
    "control": Entry("show | interrupt | guide | respond ID", "Steer a role loop"),
    "emit": Entry("EVENT [SUMMARY]", "Emit an event in a role loop"),
    "dashboard": Entry("[start | stop | status] [--port N]", "Serve the web page"),
}
# Too many objectives start with one of these words, so they need the slash.
SLASH_ONLY = {
    "submit": Entry("FLOW.py [--input-json JSON]", "Run a flow"),
    "exec": Entry("[-a AGENT] TEXT", "Send one prompt, in a throwaway session"),
    "loop": Entry("--interval 5m | --cron EXPR TEXT", "Run a prompt or a flow again and again"),
    "watch": Entry("[ID]", "Follow a run or a loop"),
    "approvals": Entry(
        "list | show ID | allow ID | deny ID | answer ID VALUE", "Answer what waits for you"
    ),
}
COMMANDS = VERBS | SLASH_ONLY


def advertised(commands: Mapping[str, Entry]) -> list[Json]:
    return [
        {"name": name, "description": entry.description, "input": {"hint": entry.hint}}
        for name, entry in commands.items()
    ]


def help_text() -> str:
    lines = [f"- `/{name} {hint}`: {description}" for name, (hint, description) in COMMANDS.items()]
    return "\n".join(["Type an objective to run autocode on it, or a command:", "", *lines])
