"""`acp`: the server that an editor starts."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from acpq.errors import UsageError
from acpq_cli.acp_server.chat import Editor
from acpq_cli.acp_server.server import SessionProvider, serve
from acpq_cli.flags.common import RunFlags, text
from acpq_cli.parsing.parameters import Option

_CONSOLE = {"promptCapabilities": {"embeddedContext": True}}
# The agent's capabilities are unknown until it starts, so offer all. A prompt with content that
# the agent does not support is refused later.
_PROXY = {
    "promptCapabilities": {"embeddedContext": True, "image": True, "audio": True},
    "mcpCapabilities": {"http": True, "sse": True},
}


async def acp(
    flags: RunFlags,
    proxy: Annotated[
        str | None, text("Act as this agent, which runs on the cluster.", metavar="AGENT")
    ] = None,
    project_dir: Annotated[
        Path | None, text("The dashboard's project. [the session's directory]", metavar="DIR")
    ] = None,
    verbose: Annotated[
        bool, Option("--verbose", "-v", help="Log to stderr, and show details as thoughts.")
    ] = False,
) -> None:
    """Serve an editor over the Agent Client Protocol, on stdin and stdout.

    The run flags given here are the defaults for each run that the editor starts.

    Example: acpq acp -a claude --approve-all
    """
    if flags.cwd:
        raise UsageError("each session has the directory that the editor gives; leave out --cwd")
    if proxy is not None and (flags.agent or flags.agent_name):
        raise UsageError("both --proxy and another flag name the agent; keep one")
    if proxy is not None and flags.worktree:
        raise UsageError("a saved session stays in its directory; leave out --worktree")
    project = project_dir or os.environ.get("ACPQ_PROJECT_DIR")

    def open_service(editor: Editor) -> SessionProvider:
        if proxy is None:
            from acpq_cli.acp_server.console import Console

            return Console(editor, flags, Path(project).resolve() if project else None)
        from acpq_cli.acp_server.proxy import Proxy

        return Proxy(editor, replace(flags, agent=proxy))

    await serve(open_service, _CONSOLE if proxy is None else _PROXY, is_verbose=verbose)
