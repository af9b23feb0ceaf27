"""Every command, and where its function is. Only the one that is run gets imported."""

COMMANDS = {
    "exec": "prompts:exec_",
    "prompt": "prompts:prompt",
    "submit": "flows:submit",
    "flow run": "flows:submit",
    "runs list": "runs:list_",
    "runs show": "runs:show",
    "runs wait": "runs:wait",
    "runs watch": "runs:watch",
    "runs cancel": "runs:cancel",
    "runs resume": "runs:resume",
    "runs retry": "runs:retry",
    "runs clean": "clean:clean",
    "approvals list": "approvals:list_",
    "approvals allow": "approvals:allow",
    "approvals deny": "approvals:deny",
    "approvals answer": "approvals:answer",
    "agents": "fleet:agents",
    "workers": "fleet:workers",
    "version": "fleet:version",
    "up": "local:up",
    "down": "local:down",
    "coordinator": "roles:coordinator",
    "worker": "roles:worker",
}

# What each group is for, and the command that it means when none is named.
GROUPS: dict[str, tuple[str, str | None]] = {
    "flow": ("Run, check or draw a flow.", None),
    "runs": ("List, follow, cancel or repair runs, from any machine.", "list"),
    "approvals": ("Answer what waits for a person.", "list"),
}

VERBS = frozenset(command.split()[0] for command in COMMANDS)

# Flags that take no value. The verb cannot be told from a flag's value without knowing them.
SWITCHES = frozenset(
    {
        "--approve-all",
        "--approve-reads",
        "--deny-all",
        "--dry-run",
        "--fresh",
        "--fs",
        "--help",
        "--json-strict",
        "--no-fs",
        "--no-terminal",
        "--no-wait",
        "--suppress-reads",
        "--terminal",
        "--verbose",
        "--version",
        "--wait",
        "-V",
        "-h",
        "-v",
    }
)
