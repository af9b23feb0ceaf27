"""One session as the editor sees it: sending it updates, and asking it questions."""

import re
from collections import Counter
from dataclasses import dataclass

import anyio
import msgspec
from anyio.abc import TaskGroup

from acpq.acp.content import text_block
from acpq.acp.frames import Json, dig
from acpq.acp.peer import Peer
from acpq.util.text import inert, well_formed
from acpq_cli.acp_server.stdio import FrameWriter


@dataclass
class Editor:
    peer: Peer
    writer: FrameWriter
    tasks: TaskGroup  # cancelled when the editor disconnects
    is_verbose: bool
    capabilities: Json

    @property
    def has_forms(self) -> bool:
        return dig(self.capabilities, "elicitation", "form") is not None

    def put(self, frame: Json) -> None:
        self.writer.put(msgspec.json.encode({"jsonrpc": "2.0", **frame}) + b"\n")


class Chat:
    def __init__(self, editor: Editor, session_id: str) -> None:
        self.editor = editor
        self.id = session_id
        self.is_open = anyio.Event()  # the editor has had the response that opens the session
        self._is_mid_message = False
        self._uses: Counter[str] = Counter()

    def unique(self, name: str) -> str:
        """A fresh tool call id, so that a second watch does not overwrite the first display."""
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}-{self._uses[name]}"

    def update(self, update: Json) -> None:
        self._is_mid_message |= update.get("sessionUpdate") == "agent_message_chunk"
        params = {"sessionId": self.id, "update": update}
        self.editor.put({"method": "session/update", "params": params})

    def chunk(self, text: str, speaker: str = "agent_message") -> None:
        self.update({"sessionUpdate": f"{speaker}_chunk", "content": text_block(well_formed(text))})

    def say(self, text: str) -> None:
        """Show a paragraph from acpq, set apart from the agent's text."""
        self.chunk("\n\n" * self._is_mid_message + inert(text).rstrip("\n") + "\n\n")
        self._is_mid_message = False

    def warn(self, text: str) -> None:
        self.say(f"[warn] {text}")

    def debug(self, text: str) -> None:
        if self.editor.is_verbose:
            self.chunk(inert(text).rstrip("\n") + "\n", "agent_thought")

    def begin_turn(self) -> None:
        self._is_mid_message = False

    def replay_prompt(self, blocks: list[Json]) -> None:
        for block in blocks:
            self.update({"sessionUpdate": "user_message_chunk", "content": block})
        self.begin_turn()

    async def ask(self, method: str, params: Json) -> Json:
        """Send a request to the editor. If the wait is cancelled, the request is cancelled too."""
        await self.is_open.wait()
        call = await self.editor.peer.call(method, {**params, "sessionId": self.id})
        try:
            return await call.result()
        finally:
            if not call.settled.is_set():
                withdrawn = {"requestId": call.request["id"]}
                self.editor.put({"method": "$/cancel_request", "params": withdrawn})


def fenced(text: str, language: str = "") -> str:
    """Wrap text in a code fence, so that the editor does not render it as Markdown."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
