"""OpenCode asks through a plugin, which sees the user's settings once they are merged."""

import json
from pathlib import Path

from acpq.acp.frames import as_object
from acpq_worker.agents.asking.changes import LaunchChanges, PlainLaunch, parse_settings

_CONFIG = "OPENCODE_CONFIG_CONTENT"
_PLUGIN = Path(__file__).with_name("opencode_plugin.mjs")
# OpenCode loads no plugin until it has installed a package from npm, or has given up. With no
# registry in reach, npm's retries take minutes. The plugin unsets these for commands.
_SHORT_NPM_WAITS = {
    "npm_config_fetch_retry_mintimeout": "100",
    "npm_config_fetch_retry_maxtimeout": "100",
    "npm_config_fetch_timeout": "10000",
}


def launch_changes(plain: PlainLaunch) -> LaunchChanges:
    config = parse_settings(plain.variables.get(_CONFIG, ""), _CONFIG)
    plugins = config.get("plugin")
    config["plugin"] = [*(plugins if isinstance(plugins, list) else []), _PLUGIN.as_uri()]
    # Otherwise the first refusal ends the turn, with no reply.
    experimental = as_object(config.get("experimental"))
    config["experimental"] = {"continue_loop_on_deny": True, **experimental}
    given = {name.lower() for name in plain.variables}
    npm = {name: value for name, value in _SHORT_NPM_WAITS.items() if name not in given}
    variables = {_CONFIG: json.dumps(config), **npm, "ACPQ_OPENCODE_UNSET": " ".join(npm)}
    return LaunchChanges(variables=variables | plain.read_variables)
