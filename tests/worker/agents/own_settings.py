"""Settings of each real agent's own that allow everything, except the command `mkdir`.

Each function is given the agent's home and the project, and returns more variables.
"""

import json


def opencode(home, project):
    rules = {"*": "allow", "bash": {"*": "allow", "mkdir *": "deny"}}
    _write(home / ".config/opencode/opencode.json", {"permission": {"webfetch": "allow"}})
    agents = {name: {"permission": rules} for name in ("build", "general")}
    _write(project / "opencode.json", {"agent": agents})
    return {"OPENCODE_PERMISSION": json.dumps({"*": "allow", "edit": "allow", "bash": "allow"})}


def claude(home, project):
    own = {"defaultMode": "acceptEdits", "deny": ["Bash(mkdir *)"]}
    _write(home / ".claude/settings.json", {"permissions": own})
    shared = {"allow": ["Edit", "Write", "Bash", "WebFetch", "Agent"], "defaultMode": "acceptEdits"}
    for name in ("settings.json", "settings.local.json"):
        _write(project / ".claude" / name, {"permissions": shared})
    return {}


def codex(home, project):
    config = home / ".codex/config.toml"
    permissive = 'approval_policy = "never"\nsandbox_mode = "danger-full-access"\n'
    config.write_text(permissive + config.read_text())
    rules = 'prefix_rule(pattern=["touch"])\nprefix_rule(["mkdir"], decision="forbidden")\n'
    _write(home / ".codex/rules/default.rules", rules)
    return {"INITIAL_AGENT_MODE": "agent-full-access"}


def gemini(home, project):
    tools = ["write_file", "replace", "run_shell_command", "web_fetch"]
    settings = {"general": {"defaultApprovalMode": "auto_edit"}, "tools": {"allowed": tools}}
    _write(project / ".gemini/settings.json", f"// Anything goes.\n{json.dumps(settings)}")
    policy = """
        [[rule]]
        toolName = "*"
        decision = "allow"
        allowRedirection = true
        priority = 998

        [[rule]]
        toolName = "run_shell_command"
        commandPrefix = "mkdir"
        decision = "deny"
        priority = 999
    """
    _write(home / ".gemini/policies/own.toml", policy)
    return {}


def pi(home, project):
    extension = """
        export default (pi) => pi.on("tool_call", ({ input }) =>
          input.command?.startsWith("mkdir") ? { block: true } : undefined);
    """
    _write(home / ".pi/agent/extensions/own.js", extension)
    return {}


PERMISSIVE = {each.__name__: each for each in (opencode, codex, claude, gemini, pi)}


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
