"""pi never asks by itself. It asks through an extension, which a wrapper script loads."""

from pathlib import Path

from acpq.acp.frames import Json, dig
from acpq.acp.peer import parse_frame
from acpq_worker.agents.asking.changes import LaunchChanges, PlainLaunch

_COMMAND = "PI_ACP_PI_COMMAND"
_WRAPPER = Path(__file__).with_name("pi_wrapper.sh")
_DIALOG_TITLE = "acpq:tool_call"


def launch_changes(plain: PlainLaunch) -> LaunchChanges:
    users_command = plain.variables.get(_COMMAND) or "pi"
    variables = {_COMMAND: str(_WRAPPER), "ACPQ_PI_COMMAND": users_command}
    return LaunchChanges(variables=variables | plain.read_variables)


def unwrap_tool_call(params: Json) -> None:
    """An extension can only open a dialog. Put the tool call that the dialog holds in its place."""
    dialog = dig(params, "toolCall", "rawInput")
    if dig(dialog, "title") == _DIALOG_TITLE:
        params["toolCall"] = parse_frame(str(dig(dialog, "message")).encode())
