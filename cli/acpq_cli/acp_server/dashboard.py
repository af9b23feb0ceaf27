"""The `dashboard` verb. One that an editor started ends with that editor."""

import io
from contextlib import suppress
from pathlib import Path

import anyio

from acpq.acp.frames import Json
from acpq.config.home import Home
from acpq.errors import AcpqError, UsageError
from acpq_cli.acp_server.session_tasks import END_TURN, Errand
from acpq_cli.context import Context
from acpq_cli.invoke import invoke
from acpq_cli.render.streams import Stream


async def control_dashboard(errand: Errand, words: list[str], home: Home, project: Path) -> Json:
    """What it says is not recorded, since the link holds a token."""

    async def said(*words: str) -> str:
        stream = Stream(text := io.StringIO())
        await invoke(words, Context(errand.connect, home, project, stream, stream))
        return text.getvalue()

    async def link() -> str:
        return await said("dashboard", "status", "--format=quiet")

    async def end_with_the_editor(ours: str) -> None:
        try:
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True), suppress(AcpqError):
                if await link() == ours:
                    await said("dashboard", "stop")

    before = await link()
    try:
        errand.chat.say((await said(*words)).replace("\nhttp", "\n\nhttp"))
    except UsageError:
        raise
    except AcpqError as error:
        errand.chat.say(f"[error] {error}")
        return {"stopReason": "refusal"}
    if not before and (now := await link()):
        errand.chat.editor.tasks.start_soon(end_with_the_editor, now)
    return END_TURN
