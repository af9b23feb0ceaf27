"""Sessions in which the editor talks to one agent, as saved sessions on the cluster."""

from dataclasses import replace
from pathlib import Path

from acpq.acp.content import prompt_text
from acpq.acp.frames import Json, as_objects
from acpq.client.client import Client
from acpq.client.places import where_in
from acpq.client.sessions.views import SessionSummary
from acpq.config.home import Home
from acpq.config.options import RunOptions
from acpq.errors import NotFoundError
from acpq.util.ids import new_id
from acpq.util.text import one_line
from acpq_cli.acp_server.chat import Chat, Editor
from acpq_cli.acp_server.proxy_session import ProxySession
from acpq_cli.acp_server.session_tasks import EditorSession
from acpq_cli.acp_server.shipping import ShippedSession
from acpq_cli.flags.common import OutputFlags, RunFlags
from acpq_cli.render.streams import notice

_NAME = "editor-"


class Proxy:
    def __init__(self, editor: Editor, flags: RunFlags) -> None:
        self._editor = editor
        self._flags = flags
        # The agent works on the worker's files, whichever directory the editor has open.
        self._is_away = not flags.ship and bool(flags.pool or flags.workspace or flags.repo)

    async def new(self, cwd: Path, params: Json) -> tuple[EditorSession, Json]:
        options = self._options(cwd, params)
        async with Client(on_notice=notice) as client:
            name = _NAME + new_id()
            session = self._session(
                (await client.sessions.new(name, **options)).id, options, params
            )
            choices = await session.describe(await session.saved(client))
            return session, {"sessionId": session.chat.id, **choices}

    async def load(self, session_id: str, cwd: Path, params: Json) -> tuple[EditorSession, Json]:
        session = self._session(session_id, self._options(cwd, params), params)
        async with Client(on_notice=notice) as client:
            saved = await session.saved(client)
            if not self._is_away and self._directory(saved.cwd) != cwd:
                raise NotFoundError(f"the session {saved.id} belongs to {saved.cwd}; load it there")
            return session, await session.restore(saved)

    async def list(self, cwd: Path | None) -> list[Json]:
        found, options = [], self._options(cwd or Path.cwd(), {})
        async with Client(on_notice=notice) as client:
            for each in await client.sessions.list(agent=options["agent"], **where_in(options)):
                place = (cwd or Path.cwd()) if self._is_away else self._directory(each.cwd)
                is_here = place.is_absolute() and cwd in (None, place)
                if is_here and not each.closed_at and (each.turn_count or each.running):
                    facts = {"title": await _title(client, each), "cwd": str(place)}
                    when = each.last_used_at.isoformat()
                    found.append({"sessionId": each.session_id, "updatedAt": when, **facts})
        return found

    def _session(self, session_id: str, options: RunOptions, params: Json) -> ProxySession:
        kind = ShippedSession if self._flags.ship else ProxySession
        session = kind(Chat(self._editor, session_id), options)
        if (servers := as_objects(params.get("mcpServers"))) and not self._takes_servers:
            names = one_line(", ".join(str(server.get("name")) for server in servers))
            session.warning = (
                f"the editor's MCP servers ({names}) are left out, since the agent runs on "
                "another machine; give it that machine's with --mcp-config"
            )
        return session

    @property
    def _takes_servers(self) -> bool:
        return not self._flags.ship and not self._is_away

    def _directory(self, scope: str) -> Path:
        return Path(scope.removeprefix(f"{Home.current().host_id}:"))

    def _options(self, cwd: Path, params: Json) -> RunOptions:
        output = OutputFlags(verbose=self._editor.is_verbose)
        flags = replace(self._flags, cwd=None if self._is_away else cwd)
        options = flags.options(output, interactive=True)
        if self._takes_servers and (theirs := as_objects(params.get("mcpServers"))):
            servers = [{k: v for k, v in server.items() if k != "_meta"} for server in theirs]
            options["mcp_servers"] = [*(options.get("mcp_servers") or ()), *servers]
        return options


async def _title(client: Client, session: SessionSummary) -> str | None:
    """Its name if a person gave it one, or else its latest prompt."""
    if not (session.name or _NAME).startswith(_NAME):
        return session.name
    if session.running:
        return (await (await client.run(session.running)).summary()).name
    turns = await (await client.sessions.get(session.session_id)).history(1)
    return one_line(prompt_text(turns[0].prompt), 80) if turns else None
