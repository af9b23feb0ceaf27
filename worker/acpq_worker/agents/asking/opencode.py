"""OpenCode asks through a plugin, which sees the user's settings once they are merged."""

import json
from pathlib import Path

from acpq.acp.frames import as_object
from acpq_worker.agents.asking.changes import LaunchChanges, PlainLaunch, parse_settings

_CONFIG = "OPENCODE_CONFIG_CONTENT"
_PLUGIN = Path(__file__).with_name("opencode_plugin.mjs")


def launch_changes(plain: PlainLaunch) -> LaunchChanges:
    config = parse_settings(plain.variables.get(_CONFIG, ""), _CONFIG)
    plugins = config.get("plugin")
    config["plugin"] = [*(plugins if isinstance(plugins, list) else []), _PLUGIN.as_uri()]
    # Otherwise the first refusal ends the turn, with no reply.
    experimental = as_object(config.get("experimental"))
    config["experimental"] = {"continue_loop_on_deny": True, **experimental}
    return LaunchChanges(variables={_CONFIG: json.dumps(config), **plain.read_variables})
