"""The names in `disallowed_tools`, as the rules of a policy."""

import re

# Agents name their tools differently, so each of these names stands for a kind of request.
_KINDS = {
    name: kind
    for kind, names in {
        "edit": ("edit", "write", "multiedit", "apply_patch", "write_file", "fs_write"),
        "execute": ("bash", "shell", "execute", "run_shell_command", "execute_bash"),
        "fetch": ("webfetch", "websearch", "fetch", "web_fetch", "web_search"),
        "read": ("read", "read_file", "fs_read"),
    }.items()
    for name in names
}
_WITH_PATTERN = re.compile(r"(\w+)\((.*)\)", re.DOTALL)


def rules_for(tool: str) -> tuple[str, ...]:
    """Takes a name, a rule of a policy, or Claude's form, such as `Bash(git push:*)`."""
    found = _WITH_PATTERN.fullmatch(tool)
    name, pattern = (found[1], found[2].strip()) if found else (tool, "*")
    if name.lower() == "notebookedit":
        return ("edit:*.ipynb",)
    if (kind := _KINDS.get(name.lower())) is None:
        return (name,)
    if pattern == "*":
        return ("edit", "delete", "move") if kind == "edit" else (kind,)
    if kind == "fetch" and pattern.startswith("domain:"):
        return (f"fetch:*://{pattern.removeprefix('domain:')}",)
    if kind == "execute":
        return (f"execute:{re.sub(r':[*]$', ' *', pattern)}",)
    # In Claude's form `//x` is absolute, and `/x` and `./x` are in the project.
    return (f"{kind}:{re.sub(r'^[.]?/', '', pattern)}",)


def forbids_all_edits(tools: tuple[str, ...]) -> bool:
    return {"edit", "write"} <= {tool.lower() for tool in tools}


def removable(tools: tuple[str, ...]) -> list[str]:
    """The tools that an agent can do without. It emits from its shell, and edits its notes."""
    return [tool for tool in tools if not rules_for(tool)[0].startswith(("edit", "execute"))]
