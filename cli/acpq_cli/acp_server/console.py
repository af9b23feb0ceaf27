"""Sessions in which the editor talks to acpq itself."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from acpq.acp.content import text_block
from acpq.acp.frames import Json
from acpq.acp.peer import RpcError
from acpq.config.home import Home
from acpq.errors import AcpqError, BrokerError, NotFoundError, UsageError
from acpq.history.views import Approval
from acpq.wire.graph import PRESET
from acpq_cli.acp_server import grammar, menu
from acpq_cli.acp_server.chat import Chat, Editor, fenced
from acpq_cli.acp_server.dashboard import control_dashboard
from acpq_cli.acp_server.dispatch import Dispatcher, StartedCommand, WatchRequest
from acpq_cli.acp_server.following import follow_loop, follow_run
from acpq_cli.acp_server.narration import narrator_for
from acpq_cli.acp_server.records import (
    SessionFile,
    SessionFileLine,
    forget_old_records,
    list_records,
)
from acpq_cli.acp_server.session_tasks import END_TURN, EditorSession, SessionTask
from acpq_cli.acp_server.subcommands import CommandOutput
from acpq_cli.flags.common import RunFlags

_STILL_GOING = (
    "Nothing was started, for {} is still going. Follow it with `/watch`, steer it with `/guide`, "
    f"or start another run with `/run {grammar.DEFAULT_PRESET}`."
)


class Console:
    def __init__(self, editor: Editor, flags: RunFlags, project: Path | None) -> None:
        self.flags = flags
        self.project = project
        self.home = Home.current()
        self._editor = editor
        forget_old_records(self.home)

    async def new(self, cwd: Path, params: Json) -> tuple[EditorSession, Json]:
        (record := SessionFile(self.home, cwd)).create()
        return ConsoleSession(Chat(self._editor, record.id), self, record), {"sessionId": record.id}

    async def load(self, session_id: str, cwd: Path, params: Json) -> tuple[EditorSession, Json]:
        record = SessionFile(self.home, cwd, session_id)
        session = ConsoleSession(Chat(self._editor, record.id), self, record)
        for line in record.read():
            await session.replay(line)
        return session, {}

    async def list(self, cwd: Path | None) -> list[Json]:
        return list_records(self.home, cwd)


class ConsoleSession(EditorSession):
    def __init__(self, chat: Chat, console: Console, record: SessionFile) -> None:
        super().__init__(chat)
        self._console = console
        self._record = record

    def welcome(self) -> None:
        super().welcome()
        commands = menu.advertised(menu.COMMANDS)
        self.chat.update(
            {"sessionUpdate": "available_commands_update", "availableCommands": commands}
        )

    def begin(self, blocks: list[Json]) -> SessionTask:
        asker = next((task for task in self.session_tasks if task.question), None)
        return self.start(partial(self._handle_prompt, blocks, asker))

    async def replay(self, line: SessionFileLine) -> None:
        if line.prompt is not None:
            return self.chat.replay_prompt([text_block(line.prompt)])
        if line.reply is not None:
            return self.chat.say(line.reply)
        task = self.start(partial(self._reattach, line))
        try:
            await task.outcome()
        except RpcError as error:
            if error.data is None:  # A run's own failure has been shown already.
                self.chat.warn(error.message)
        return None

    async def _reattach(self, line: SessionFileLine, task: SessionTask) -> Json:
        client = await task.connect()
        if line.loop:
            loop = await client.loops.get(line.loop)
            return await follow_loop(task, loop, await loop.cursor(), at_load=True)
        handle = await client.run(line.run or "")
        view = narrator_for(self.chat, await handle.summary())
        return await follow_run(task, handle, view, at_load=True)

    async def _handle_prompt(
        self, blocks: list[Json], asker: SessionTask | None, task: SessionTask
    ) -> Json:
        text = grammar.unwrap(typed := grammar.typed_text(blocks))
        self._record.add(prompt=text)
        try:
            if asker and asker.question and text and not text.startswith("/"):
                return await self._answer(task, asker, asker.question, text)
            return await self._read(task, grammar.read_prompt(typed), blocks)
        except (UsageError, NotFoundError) as error:
            return self._reply(f"[error] {error}", error.exit_code)

    async def _read(self, task: SessionTask, reading: grammar.Reading, blocks: list[Json]) -> Json:
        match reading:
            case grammar.Help():
                return self._reply(menu.help_text())
            case grammar.Unclear(message):
                return self._reply(message, UsageError.exit_code)
            case grammar.Objective(text):
                # Typing "go on" in a reloaded session must not start, and pay for, the same work
                # again.
                if going := [
                    task.subject for task in self.session_tasks if task.subject and not task.is_over
                ]:
                    return self._reply(_STILL_GOING.format(going[-1]), UsageError.exit_code)
                earlier = await self._last_role_loop(task)
                flags = ["--follow-up", earlier] if earlier else []
                words, is_bare = ["run", grammar.DEFAULT_PRESET, *flags, "--", text], False
            case grammar.Invocation(words, is_bare):
                pass
        try:
            response = await self._carry_out(task, words, grammar.attachments(blocks))
        except (UsageError, NotFoundError) as error:
            if not is_bare or task.subject:
                raise
            return self._reply(grammar.both_readings(str(error)), error.exit_code)
        if is_bare and (words[0] == "guide" or words[:2] == ["task", "add"]):
            self.chat.say(
                f"If that was an objective, send it after `/run {grammar.DEFAULT_PRESET}`."
            )
        return response

    async def _last_role_loop(self, task: SessionTask) -> str | None:
        """The role loop that an objective follows up, if this session has run one."""
        for run_id in reversed([line.run for line in self._record.read() if line.run]):
            with suppress(NotFoundError):  # It has been cleaned.
                run = await (await (await task.connect()).run(run_id)).summary()
                if run.kind == PRESET:
                    return run_id
        return None

    async def _carry_out(self, task: SessionTask, words: list[str], attached: str) -> Json:
        console = self._console
        if words[0] == "dashboard":
            project = console.project or self._record.cwd
            return await control_dashboard(task, words, console.home, project)
        dispatcher = Dispatcher(task, console.home, self._record, console.flags)
        try:
            result = await dispatcher.carry_out(words, attached)
        except (UsageError, NotFoundError, BrokerError):
            raise
        except AcpqError as error:
            if task.subject:
                raise
            return self._reply(f"[error] {error}", error.exit_code)
        if isinstance(result, CommandOutput):
            text = (result.out + result.err).rstrip()
            return self._reply(fenced(text) if text else "(no output)", result.code)
        if isinstance(result, WatchRequest):
            return await self._watch(task, result.name)
        return (
            await self._follow_started(task, result)
            if isinstance(result, StartedCommand)
            else result
        )

    async def _follow_started(self, task: SessionTask, started: StartedCommand) -> Json:
        handle = started.handle
        try:
            self._record.add(run=handle.run_id)
        except AcpqError as error:
            self.chat.warn(f"loading this session will not find the run {handle.run_id}: {error}")
        if not started.is_followed and not task.cancelled.is_set():
            self.chat.say(f"Accepted. Follow it with `/watch {handle.run_id}`.")
            return {**END_TURN, "_meta": {"acpq": {"runId": handle.run_id, "status": "queued"}}}
        return await follow_run(task, handle, narrator_for(self.chat, await handle.summary()))

    async def _watch(self, task: SessionTask, name: str | None) -> Json:
        client = await task.connect()
        started = [found for line in self._record.read() if (found := line.run or line.loop)]
        if name is None and not started:
            raise UsageError(
                "this session has started nothing; give an id from `/runs` or `/loops`"
            )
        name = started[-1] if name is None else name
        for other in self.session_tasks:
            if name and (other.subject or "").startswith(name) and not other.is_over:
                return await self._wait_for(task, other)
        try:
            handle = await client.run(name)
        except NotFoundError as no_run:
            try:
                loop = await client.loops.get(name)
            except NotFoundError:
                raise no_run from None
            cursor = await loop.cursor()
            return await follow_loop(task, loop, cursor, is_ours=loop.loop_id in started)
        view = narrator_for(self.chat, await handle.summary())
        return await follow_run(task, handle, view, is_ours=handle.run_id in started)

    async def _wait_for(self, task: SessionTask, other: SessionTask) -> Json:
        if question := other.question:
            waiting = await (await task.connect()).approvals.list(question.run_id)
            if any(each.id == question.id for each in waiting):
                return self._reply(f"The run waits for you: {question.summary}")
            other.question = None
        return await self.join(task, other)

    async def _answer(
        self, task: SessionTask, asker: SessionTask, question: Approval, text: str
    ) -> Json:
        client = await task.connect()
        try:
            await client.approvals.answer_text(question.id, text)
        except NotFoundError:
            self._settle(asker, question)
            late = "That question no longer waits, so nothing was done with your message."
            return self._reply(
                f"{late} Send it again to start a run on it.", NotFoundError.exit_code
            )
        self._settle(asker, question)
        if asker.question:  # The next question has already arrived.
            return END_TURN
        return await self.join(task, asker)

    def _settle(self, asker: SessionTask, question: Approval) -> None:
        if asker.question is question:
            asker.question = None

    def _reply(self, text: str, exit_code: int = 0) -> Json:
        self.chat.say(text)
        self._record.add(reply=text)
        return {**END_TURN, "_meta": {"acpq": {"exitCode": exit_code}}} if exit_code else END_TURN
