"""One agent's session, passed through from a saved session on the cluster."""

from contextlib import aclosing, suppress
from functools import partial

from acpq.acp.content import text_block
from acpq.acp.frames import Json, as_objects, dig
from acpq.acp.peer import RpcError
from acpq.client.client import Client
from acpq.client.places import where_in
from acpq.client.runs.handle import RunHandle
from acpq.client.sessions.handle import Session
from acpq.client.sessions.views import TurnView
from acpq.config.options import RunOptions
from acpq.errors import NotFoundError
from acpq.wire.run_events import StrayUpdateEvent
from acpq_cli.acp_server.chat import Chat
from acpq_cli.acp_server.following import follow_run
from acpq_cli.acp_server.grammar import attachment_text
from acpq_cli.acp_server.server import text_field
from acpq_cli.acp_server.session_tasks import END_TURN, EditorSession, SessionTask
from acpq_cli.acp_server.views import TurnNarrator
from acpq_cli.render.streams import notice

COMMANDS_UPDATE = "available_commands_update"
# The session remembers these options. Sending them with each turn would undo the editor's choice.
_SETUP = ("model", "config_options")


class ProxySession(EditorSession):
    def __init__(self, chat: Chat, options: RunOptions) -> None:
        super().__init__(chat)
        self.options = options.copy()
        for name in _SETUP:
            self.options.pop(name, None)  # type: ignore[misc]
        self.warning: str | None = None  # for the first turn, where it will be seen
        self._takes_resources = True
        self.commands: Json | None = None
        self._cursor = 0  # the cursor of the agent's updates between turns
        self._listener: SessionTask | None = None

    async def saved(self, client: Client) -> Session:
        agent = self.options.get("agent")
        return await client.sessions.get(self.chat.id, agent=agent, **where_in(self.options))

    async def send(self, saved: Session, blocks: list[Json]) -> RunHandle:
        return await saved.prompt(blocks, **self.options)

    def for_editor(self, value: Json) -> Json:
        return value

    def view(self) -> TurnNarrator:
        return TurnNarrator(self.chat)

    async def describe(self, saved: Session) -> Json:
        """The modes and options, for the response that opens the session."""
        choices = await saved.describe(**self.options)
        capabilities = dig(choices.agent, "agentCapabilities", "promptCapabilities")
        self._takes_resources = bool(dig(capabilities, "embeddedContext"))
        self._note_commands(choices.updates)
        modes = {"modes": choices.modes} if choices.modes else {}
        return modes | ({"configOptions": choices.config_options} if choices.config_options else {})

    async def restore(self, saved: Session) -> Json:
        async with aclosing(saved.asides(follow=False)) as asides:
            async for event in asides:
                self._cursor = event.cursor
                self._note_commands([StrayUpdateEvent(event.data).update])
        summary = await saved.summary()
        going = [*filter(None, [summary.running, *summary.queued])]
        # A lost attempt is also a turn in the transcript. Keep one turn per run, since replaying a
        # run shows all its attempts.
        turns = {turn.run_id: turn for turn in await saved.history() if turn.run_id not in going}
        for run_id, turn in [*turns.items(), *((run_id, None) for run_id in going)]:
            with suppress(RpcError):
                await self.start(partial(self._replay, run_id, turn)).outcome()
        if going:  # The agent can be asked for its options only after these runs.
            self.start(self._describe_later)
            return {}
        return await self.describe(saved)

    def welcome(self) -> None:
        super().welcome()
        if self.commands:
            self.chat.update(self.for_editor(self.commands))
        self._listen()

    def begin(self, blocks: list[Json]) -> SessionTask:
        self._listen()
        return self.start(partial(self._take_turn, blocks))

    async def configure(self, method: str, params: Json) -> Json:
        options = self.options.copy()
        if is_mode := method == "session/set_mode":
            options["mode"] = text_field(params, "modeId")
        else:
            options["config_options"] = {
                text_field(params, "configId"): text_field(params, "value")
            }
        async with Client(on_notice=notice) as client:
            now = await (await self.saved(client)).set(**options)
        return {} if is_mode else {"configOptions": now}

    async def _take_turn(self, blocks: list[Json], task: SessionTask) -> Json:
        if not self._takes_resources:
            blocks = [
                text_block(attachment_text(b)) if b["type"] == "resource" else b for b in blocks
            ]
        saved = await self.saved(await task.connect())
        if task.cancelled.is_set():
            return END_TURN
        if self.warning:
            self.chat.warn(self.warning)
            self.warning = None
        return await follow_run(task, await self.send(saved, blocks), self.view())

    async def _replay(self, run_id: str, turn: TurnView | None, task: SessionTask) -> Json:
        client = await task.connect()
        if turn:
            self.chat.replay_prompt([*map(self.for_editor, turn.prompt)])
        try:
            handle = await client.run(run_id)
        except NotFoundError:  # It has been cleaned, and the transcript is what is left.
            self.chat.chunk(turn.reply if turn else "")
            return END_TURN
        if turn is None:
            if (await handle.summary()).kind == "control":
                return END_TURN
            prompt = (await handle.show(steps=False)).input
            self.chat.replay_prompt([*map(self.for_editor, as_objects(prompt))])
        return await follow_run(task, handle, self.view(), at_load=True)

    async def _describe_later(self, task: SessionTask) -> Json:
        described = await self.describe(await self.saved(await task.connect()))
        if options := described.get("configOptions"):
            self.chat.update({"sessionUpdate": "config_option_update", "configOptions": options})
        return END_TURN

    def _listen(self) -> None:
        if self._listener is None or self._listener.is_over:
            self._listener = self.start(self._pass_on_asides)

    async def _pass_on_asides(self, task: SessionTask) -> Json:
        saved = await self.saved(await task.connect())
        async with aclosing(saved.asides(self._cursor)) as asides:
            async for event in asides:
                self._cursor = event.cursor
                self.chat.update(self.for_editor(StrayUpdateEvent(event.data).update))
        return END_TURN

    def _note_commands(self, updates: list[Json]) -> None:
        for update in updates:
            if update.get("sessionUpdate") == COMMANDS_UPDATE:
                self.commands = update
