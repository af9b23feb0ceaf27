"""A proxied agent that works on a copy of the editor's checkout."""

from acpq.acp.frames import Json, as_objects
from acpq.client.client import Client
from acpq.client.runs.handle import RunHandle
from acpq.client.sessions.handle import Session as SavedSession
from acpq.config.options import RunOptions
from acpq.errors import AcpqError, ConflictError
from acpq.history.views import RunSummary
from acpq_cli.acp_server.chat import Chat, fenced
from acpq_cli.acp_server.grammar import typed_text, unwrap
from acpq_cli.acp_server.paths import map_paths
from acpq_cli.acp_server.proxy_session import COMMANDS_UPDATE, ProxySession
from acpq_cli.acp_server.session_tasks import END_TURN, SessionTask
from acpq_cli.acp_server.views import TurnNarrator
from acpq_cli.render.worktrees import count_files

_LONGEST_PATCH = 200_000
_OURS = [
    {"name": "diff", "description": "Show what the agent has changed in its copy"},
    {"name": "apply", "description": "Merge the agent's changes into your files"},
]


class ShippedSession(ProxySession):
    def __init__(self, chat: Chat, options: RunOptions) -> None:
        super().__init__(chat, options)
        self.commands = {"sessionUpdate": COMMANDS_UPDATE, "availableCommands": []}
        self._here = self._there = ""

    async def saved(self, client: Client) -> SavedSession:
        saved = await (await super().saved(client)).settled()
        self._here, self._there = (mirror := saved.mirror()).here, mirror.there
        return saved

    def begin(self, blocks: list[Json]) -> SessionTask:
        if (text := unwrap(typed_text(blocks))) in ("/diff", "/apply"):
            return self.start(self._diff if text == "/diff" else self._apply)
        return super().begin(blocks)

    async def send(self, saved: SavedSession, blocks: list[Json]) -> RunHandle:
        mapped = map_paths(blocks, self._here, self._there)
        return await saved.prompt(mapped, reship=True, **self.options)

    def for_editor(self, value: Json) -> Json:
        if value.get("sessionUpdate") == COMMANDS_UPDATE:
            theirs = as_objects(value.get("availableCommands"))
            others = [each for each in theirs if each.get("name") not in ("diff", "apply")]
            return {**value, "availableCommands": [*others, *_OURS]}
        return dict(map_paths(value, self._there, self._here))

    def view(self) -> TurnNarrator:
        return _ShippedView(self.chat, self.for_editor)

    async def _diff(self, task: SessionTask) -> Json:
        patch = await (await self.saved(await task.connect())).mirror().diff()
        text = patch[:_LONGEST_PATCH].decode(errors="replace")
        self.chat.say(fenced(text, "diff") if patch else "The agent has changed nothing more.")
        if len(patch) > _LONGEST_PATCH:
            self.chat.say(f"… and {len(patch) - _LONGEST_PATCH:,} more bytes.")
        return END_TURN

    async def _apply(self, task: SessionTask) -> Json:
        try:
            applied = await (await self.saved(await task.connect())).mirror().apply()
        except ConflictError as conflict:
            raise AcpqError(str(conflict).replace("`acpq runs diff`", "/diff")) from None
        if applied.files:
            self.chat.say(f"Changed {count_files(applied.files)} in {applied.directory}:")
            self.chat.say(fenced("\n".join(applied.files)))
        else:
            self.chat.say(f"Nothing to do: {applied.directory} has the agent's changes.")
        return END_TURN


class _ShippedView(TurnNarrator):
    async def conclude(self, handle: RunHandle, run: RunSummary) -> Json:
        if run.has_changes:
            self.chat.say("The agent's changes are on the cluster: see `/diff`, and `/apply` them.")
        return await super().conclude(handle, run)
