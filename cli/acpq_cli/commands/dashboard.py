"""`dashboard`: the web page."""

from typing import Annotated, Literal

import anyio.to_thread

from acpq_cli.context import CommandContext
from acpq_cli.dashboard import control
from acpq_cli.dashboard.guard import LOOPBACK
from acpq_cli.flags.common import text
from acpq_cli.parsing.parameters import Argument, Option
from acpq_cli.render.streams import out

Action = Annotated[
    Literal["start", "stop", "status"] | None, Argument(metavar="[start|stop|status]")
]
Port = Annotated[
    int | None,
    Option("-p", "--port", metavar="N", help="The port; 0 picks a free port. [default: 4800]"),
]
Host = Annotated[str | None, text("Where to listen. [default: 127.0.0.1]", metavar="ADDRESS")]


async def dashboard(
    context: CommandContext, action: Action = None, port: Port = None, host: Host = None
) -> None:
    """Serve a live web page of runs, approvals, loops, workers and cost, until Ctrl-C.

    `start` leaves it in the background, `status` gives its link again, and `stop` ends it.

    Example: acpq dashboard start --port 4801
    """
    home, in_thread = context.home, anyio.to_thread.run_sync
    if action == "stop":
        was_running = await in_thread(control.stop, home)
        words = f"The dashboard {'has stopped' if was_running else 'was not running'}."
        context.show({"stopped": was_running}, words, [])
    elif action == "status":
        _show(context, await in_thread(control.status, home), "is running")
    elif action == "start" or context.out is not out:  # An editor always detaches it.
        address, is_new = await in_thread(control.start, home, context.cwd, host, port)
        _show(context, address, "is running" if is_new else "was already running")
    else:
        from acpq_cli.dashboard.server import serve

        with control.claim_listener(home, host, port) as claimed:
            if isinstance(claimed, control.DashboardAddress):
                return _show(context, claimed, "was already running")
            address, how = claimed.address, "is running, until Ctrl-C"
            await serve(claimed, home, context.cwd, lambda: _show(context, address, how))
    return None


def _show(context: CommandContext, address: control.DashboardAddress | None, how: str) -> None:
    if address is None:
        words = "The dashboard is not running; start it with `acpq dashboard start`."
        context.show({"running": False, "url": None}, words, [])
        return
    if address.host not in LOOPBACK:
        context.err.line("Other machines can reach this page, and it is not encrypted.", "dim")
    words = f"The dashboard {how}. Whoever has this link can run code as you:\n{address.url}"
    context.show({"running": True, "url": address.url}, words, [address.url])
    context.out.flush()
