"""The `dashboard` command in an editor. A dashboard started here stops when the editor leaves."""

import io
from contextlib import suppress
from pathlib import Path

import anyio

from acpq.acp.frames import Json
from acpq.config.home import Home
from acpq.errors import AcpqError, UsageError
from acpq_cli.acp_server.session_tasks import END_TURN, SessionTask
from acpq_cli.context import CommandContext
from acpq_cli.invoke import invoke
from acpq_cli.render.streams import OutputStream


async def control_dashboard(task: SessionTask, words: list[str], home: Home, project: Path) -> Json:
    """Replies are not saved in the session's file, since the link holds a token."""

    async def said(*words: str) -> str:
        stream = OutputStream(text := io.StringIO())
        await invoke(words, CommandContext(task.connect, home, project, stream, stream))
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
        task.chat.say((await said(*words)).replace("\nhttp", "\n\nhttp"))
    except UsageError:
        raise
    except AcpqError as error:
        task.chat.say(f"[error] {error}")
        return {"stopReason": "refusal"}
    if not before and (now := await link()):
        task.chat.editor.tasks.start_soon(end_with_the_editor, now)
    return END_TURN
