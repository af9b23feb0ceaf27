"""The help of `acpq` itself and of each group of commands, such as `acpq runs`."""

import textwrap

from acpq_cli.parsing.command import CliCommand
from acpq_cli.parsing.registry import COMMANDS, GROUPS

# Every verb stands here once, under what a person wants to do. Close relatives share a line.
TOPICS = {
    "Ask an agent": {
        "exec": "Send one prompt, in a throwaway session",
        "prompt": "Send a prompt to a saved session (the default command)",
        "sessions": "Start, list, read, export or close saved sessions",
        "status, cancel": "Show the saved session's state, or cancel its turn",
        "set, set-mode": "Change the saved session's model, option or mode",
        "compare": "Give several agents the same prompt",
    },
    "Automate work": {
        "backlog": "Turn labelled tickets into checked pull requests",
        "submit, flow": "Run, check or draw a flow in Python or TypeScript",
        "loop": "Repeat a prompt, flow or preset on a schedule",
        "run, chain, list": "Start a role loop or a chain of them, or list the presets",
    },
    "Follow work and take its results": {
        "runs": "Follow, cancel or retry runs; apply or push their changes",
        "loops": "List, follow, pause or remove loops",
        "approvals": "Answer permission requests and checkpoints",
        "worktree": "List, merge or clean the worktrees of runs",
        "cost, budget": "Show what all runs have cost, or put a ceiling on that",
        "dashboard": "Serve a live web page of runs, loops and cost",
    },
    "Steer a role loop": {
        "inspect": "Show its prompts, output, journal or cost",
        "guide, emit": "Send it a message or an event",
        "control": "Show its state, interrupt its turn or answer its question",
        "task, memory": "List or change its tasks, or what it remembers",
    },
    "Set up": {
        "init": "Propose this repository's agent, set-up command and check",
        "doctor, agents": "Check the installation, or list the known agents",
        "config": "Show or change the settings",
        "notify": "Try the targets of notifications",
        "acp": "Serve an editor over the Agent Client Protocol",
        "completion": "Print a shell's completion script",
        "version": "Print acpq's version",
    },
    "Operate a cluster": {
        "up, down, logs": "Start or stop the local cluster, or show its log",
        "cluster": "Show what is not well, or write a secured cluster's files",
        "coordinator": "Run a coordinator of a shared cluster",
        "worker, workers": "Run a worker, or list and drain workers",
    },
}
PURPOSES = {
    verb: purpose
    for topic in TOPICS.values()
    for verbs, purpose in topic.items()
    for verb in verbs.split(", ")
}

_WIDTH = 79
_INDENT = 19


def overview() -> str:
    lines = ["Usage: acpq [AGENT] COMMAND [FLAGS] [ARGUMENTS]"]
    lines += ["Run coding agents as durable jobs. Flags may come before or after the command."]
    for heading, topic in TOPICS.items():
        lines += ["", f"{heading}:", *(_row(*entry) for entry in topic.items())]
    lines += ["", 'Example: acpq codex --approve-all exec "fix the failing test"']
    return "\n".join([*lines, "Every command takes --help, and those that print data take --json."])


def group_help(group: str) -> str:
    names = [command.split()[1] for command in COMMANDS if command.startswith(f"{group} ")]
    lines = [f"Usage: acpq {group} COMMAND [FLAGS] [ARGUMENTS]", "", "Commands:"]
    for name in names:
        summary = (CliCommand(f"{group} {name}").function.__doc__ or "").partition("\n")[0]
        lines.append(_row(f"{name} (default)" if name == GROUPS[group] else name, summary))
    return "\n".join([*lines, "", f"Example: acpq {group} {names[0]} --help"])


def _row(name: str, purpose: str) -> str:
    start = f"  {name}".ljust(_INDENT)
    return textwrap.fill(purpose, _WIDTH, initial_indent=start, subsequent_indent=" " * _INDENT)
