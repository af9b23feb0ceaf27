"""How to launch each real agent against the scripted model, with nothing of the user's in reach.

Each gets an empty home, a cleared environment and a dummy key. Run them only where loopback is
the whole network (see `namespace`), and `tools.install` them before going there.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

from tests.rig import tools

DUMMY_KEY = "dummy"


class Launch(NamedTuple):
    argv: list[str]
    env: dict[str, str]  # the whole environment, not additions to ours

    def cleared_argv(self):
        """One command that carries its environment, for an entry in a table of agents."""
        return ["env", "-i", *(f"{name}={value}" for name, value in self.env.items()), *self.argv]


def opencode(model_url: str, home: Path) -> Launch:
    model = {
        "tool_call": True,
        "limit": {"context": 200_000, "output": 8000},
        "cost": {"input": 3, "output": 15},
    }
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{model_url}/v1", "apiKey": DUMMY_KEY},
        "models": {"m": model},
    }
    config = {
        "model": "mock/m",
        "small_model": "mock/m",
        "enabled_providers": ["mock"],
        "share": "disabled",
        "permission": {"edit": "ask", "bash": "ask"},
        "provider": {"mock": provider},
    }
    unwanted = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "CLAUDE_CODE")
    env = {
        "OPENCODE_CONFIG_CONTENT": json.dumps(config),
        **{f"OPENCODE_DISABLE_{feature}": "1" for feature in unwanted},
    }
    return _launch("opencode", ["opencode", "acp"], home, env)


def claude(model_url: str, home: Path) -> Launch:
    # Sessions otherwise start in the mode `auto`, which does not ask.
    _write(home / ".claude/settings.json", {"permissions": {"defaultMode": "default"}})
    env = {
        "ANTHROPIC_BASE_URL": model_url,
        "ANTHROPIC_API_KEY": DUMMY_KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_ERROR_REPORTING": "1",
    }
    return _launch("claude", ["claude-agent-acp"], home, env)


def codex(model_url: str, home: Path) -> Launch:
    config = f"""\
model = "mock-model"
model_provider = "mock"
check_for_update_on_startup = false
web_search = "disabled"
analytics = {{ enabled = false }}
feedback = {{ enabled = false }}
features = {{ plugins = false, apps = false }}

[model_providers.mock]
name = "mock"
base_url = "{model_url}/v1"
env_key = "MOCK_KEY"
wire_api = "responses"
request_max_retries = 1
stream_max_retries = 1
"""
    _write(home / ".codex/config.toml", config)
    env = {
        "CODEX_HOME": str(home / ".codex"),
        "MOCK_KEY": DUMMY_KEY,
        "NO_BROWSER": "1",
        "INITIAL_AGENT_MODE": "read-only",  # so that it asks before it writes
    }
    return _launch("codex", ["codex-acp"], home, env)


def gemini(model_url: str, home: Path) -> Launch:
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {
            "maxAttempts": 2,
            "enableAutoUpdate": False,
            "enableAutoUpdateNotification": False,
        },
        "model": {"disableLoopDetection": True},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "tools": {"useRipgrep": False},
    }
    _write(home / ".gemini/settings.json", settings)
    env = {
        "GOOGLE_GEMINI_BASE_URL": model_url,
        "GEMINI_API_KEY": DUMMY_KEY,
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
        "GEMINI_CLI_NO_RELAUNCH": "true",
    }
    return _launch("gemini", ["gemini", "--acp", "-m", "gemini-2.5-flash"], home, env)


def pi(model_url: str, home: Path) -> Launch:
    provider = {
        "baseUrl": f"{model_url}/v1",
        "api": "openai-completions",
        "apiKey": DUMMY_KEY,
        "models": [{"id": "m"}],
    }
    settings = {
        "defaultProvider": "mock",
        "defaultModel": "m",
        "retry": {"maxRetries": 1, "baseDelayMs": 200},
    }
    _write(home / ".pi/agent/models.json", {"providers": {"mock": provider}})
    _write(home / ".pi/agent/settings.json", settings)
    env = {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}
    return _launch("pi", ["pi-acp"], home, env)


def fast_agent(model_url: str, home: Path, workspace: Path | None = None) -> Launch:
    """Its own shell runs beside its config file, so give `workspace` unless it gets terminals."""
    config = (workspace or home) / "fastagent.config.yaml"
    _write(config, "llm_retries: 0\n")
    # The package's console script imports a module that its wheel lacks.
    main = "from fast_agent.cli.commands.acp import main; main()"
    argv = ["python", "-c", main, "--config-path", str(config), "--model", "generic.m", "--shell"]
    env = {"GENERIC_BASE_URL": f"{model_url}/v1", "GENERIC_API_KEY": DUMMY_KEY}
    return _launch("fast-agent", argv, home, env)


AGENTS = {
    "opencode": opencode,
    "codex": codex,
    "claude": claude,
    "gemini": gemini,
    "pi": pi,
    "fast-agent": fast_agent,
}


def _launch(tool, argv, home, env):
    executables = tools.install(tool)
    scratch = home / "tmp"
    scratch.mkdir(parents=True, exist_ok=True)
    path = [executables, tools.node().parent, "/usr/bin", "/bin"]
    base = {
        "HOME": str(home),
        "TMPDIR": str(scratch),
        "PATH": os.pathsep.join(map(str, path)),
        "LANG": "C.UTF-8",
        "npm_config_offline": "true",
    }
    return Launch([str(executables / argv[0]), *argv[1:]], base | env)


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
