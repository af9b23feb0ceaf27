"""Sessions in which the editor talks to one agent, as saved sessions on the cluster."""

from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from acpq.acp.content import text_block
from acpq.acp.frames import Json, as_object, as_objects, dig
from acpq.acp.peer import RpcError
from acpq.client.client import Client
from acpq.client.options import RunOptions
from acpq.client.session import Session as SavedSession
from acpq.client.session_views import TurnView as PastTurn
from acpq.errors import NotFoundError
from acpq.ids import new_id
from acpq.text import one_line
from acpq_cli.editor.chat import Chat, Editor
from acpq_cli.editor.errands import END_TURN, Errand, Session
from acpq_cli.editor.following import follow_run
from acpq_cli.editor.grammar import attachment_text
from acpq_cli.editor.server import text_field
from acpq_cli.editor.views import TurnView
from acpq_cli.flags import Output, RunFlags
from acpq_cli.render.streams import notice

_COMMANDS = "available_commands_update"
# Those that the session remembers. Given again with each turn, they would undo the editor's choice.
_SETUP = ("model", "config_options")


class Proxy:
    def __init__(self, editor: Editor, flags: RunFlags) -> None:
        self._editor = editor
        self._flags = flags

    async def new(self, cwd: Path, params: Json) -> tuple[Session, Json]:
        options = self._options(cwd, params)
        async with Client(on_notice=notice) as client:
            saved = await client.sessions.new(f"editor-{new_id()}", **options)
            session = ProxySession(Chat(self._editor, saved.id), options)
            return session, {"sessionId": saved.id, **await session.describe(saved)}

    async def load(self, session_id: str, cwd: Path, params: Json) -> tuple[Session, Json]:
        options = self._options(cwd, params)
        session = ProxySession(Chat(self._editor, session_id), options)
        async with Client(on_notice=notice) as client:
            saved = await session.saved(client)
            if saved.cwd != str(cwd):
                raise NotFoundError(f"the session {saved.id} belongs to {saved.cwd}; load it there")
            return session, await session.restore(saved)

    async def list(self, cwd: Path | None) -> list[Json]:
        found, agent = [], self._flags.chosen_agent()
        async with Client(on_notice=notice) as client:
            for each in await client.sessions.list(agent=agent, cwd=cwd):
                is_used = each.turn_count or each.running
                if is_used and not each.closed_at and cwd in (None, Path(each.cwd)):
                    title = each.name
                    if (each.name or "").startswith("editor-"):
                        title = await _title(client, each.session_id, each.running)
                    facts = {"cwd": each.cwd, "updatedAt": each.last_used_at.isoformat()}
                    found.append({"sessionId": each.session_id, "title": title, **facts})
        return found

    def _options(self, cwd: Path, params: Json) -> RunOptions:
        output = Output(verbose=self._editor.is_verbose)
        options = replace(self._flags, cwd=cwd).options(output, interactive=True)
        if theirs := as_objects(params.get("mcpServers")):
            servers = [{k: v for k, v in server.items() if k != "_meta"} for server in theirs]
            options["mcp_servers"] = [*(options.get("mcp_servers") or ()), *servers]
        return options


async def _title(client: Client, session_id: str, running: str | None) -> str | None:
    if running:
        return (await (await client.run(running)).summary()).name
    turns = await (await client.sessions.get(session_id)).history(1)
    return (
        one_line(" ".join(block.get("text", "") for block in turns[0].prompt), 80)
        if turns
        else None
    )


class ProxySession(Session):
    def __init__(self, chat: Chat, options: RunOptions) -> None:
        super().__init__(chat)
        self._options = options.copy()
        for name in _SETUP:
            self._options.pop(name, None)  # type: ignore[misc]
        self._takes_resources = True
        self._commands: Json | None = None
        self._heard = 0  # the cursor in what the agent says between turns
        self._listener: Errand | None = None

    async def saved(self, client: Client) -> SavedSession:
        agent, cwd = self._options.get("agent"), self._options.get("cwd")
        return await client.sessions.get(self.chat.id, agent=agent, cwd=cwd)

    async def describe(self, saved: SavedSession) -> Json:
        """The modes and options, for the response that opens the session."""
        offer = await saved.describe(**self._options)
        abilities = dig(offer.agent, "agentCapabilities", "promptCapabilities")
        self._takes_resources = bool(dig(abilities, "embeddedContext"))
        self._note_commands(offer.updates)
        modes = {"modes": offer.modes} if offer.modes else {}
        return modes | ({"configOptions": offer.config_options} if offer.config_options else {})

    async def restore(self, saved: SavedSession) -> Json:
        async with aclosing(saved.asides(follow=False)) as asides:
            async for event in asides:
                self._heard = event.cursor
                self._note_commands([as_object(event.data.get("update"))])
        summary = await saved.summary()
        going = [*filter(None, [summary.running, *summary.queued])]
        # An attempt that was lost is a turn of the transcript, and its run shows all its attempts.
        turns = {turn.run_id: turn for turn in await saved.history() if turn.run_id not in going}
        for run_id, turn in [*turns.items(), *((run_id, None) for run_id in going)]:
            with suppress(RpcError):
                await self.start(partial(self._replay, run_id, turn)).outcome()
        if going:  # The agent can be asked only after them.
            self.start(self._describe_later)
            return {}
        return await self.describe(saved)

    def welcome(self) -> None:
        super().welcome()
        if self._commands:
            self.chat.update(self._commands)
        self._listen()

    def begin(self, blocks: list[Json]) -> Errand:
        self._listen()
        return self.start(partial(self._take_turn, blocks))

    async def configure(self, method: str, params: Json) -> Json:
        options = self._options.copy()
        if is_mode := method == "session/set_mode":
            options["mode"] = text_field(params, "modeId")
        else:
            options["config_options"] = {
                text_field(params, "configId"): text_field(params, "value")
            }
        async with Client(on_notice=notice) as client:
            now = await (await self.saved(client)).set(**options)
        return {} if is_mode else {"configOptions": now}

    async def _take_turn(self, blocks: list[Json], errand: Errand) -> Json:
        if not self._takes_resources:
            blocks = [
                text_block(attachment_text(b)) if b["type"] == "resource" else b for b in blocks
            ]
        saved = await self.saved(await errand.connect())
        if errand.cancelled.is_set():
            return END_TURN
        handle = await saved.prompt(blocks, **self._options)
        return await follow_run(errand, handle, TurnView(self.chat))

    async def _replay(self, run_id: str, turn: PastTurn | None, errand: Errand) -> Json:
        client = await errand.connect()
        if turn:
            self.chat.replay_prompt(turn.prompt)
        try:
            handle = await client.run(run_id)
        except NotFoundError:  # It has been cleaned, and the transcript is what is left.
            self.chat.chunk(turn.reply if turn else "")
            return END_TURN
        if turn is None:
            self.chat.replay_prompt((await handle.show(steps=False)).input or [])
        return await follow_run(errand, handle, TurnView(self.chat), at_load=True)

    async def _describe_later(self, errand: Errand) -> Json:
        described = await self.describe(await self.saved(await errand.connect()))
        if options := described.get("configOptions"):
            self.chat.update({"sessionUpdate": "config_option_update", "configOptions": options})
        return END_TURN

    def _listen(self) -> None:
        if self._listener is None or self._listener.is_over:
            self._listener = self.start(self._pass_on_asides)

    async def _pass_on_asides(self, errand: Errand) -> Json:
        saved = await self.saved(await errand.connect())
        async with aclosing(saved.asides(self._heard)) as asides:
            async for event in asides:
                self._heard = event.cursor
                self.chat.update(as_object(event.data.get("update")))
        return END_TURN

    def _note_commands(self, updates: list[Json]) -> None:
        for update in updates:
            if update.get("sessionUpdate") == _COMMANDS:
                self._commands = update
