"""nats-py's client, mended, and with less work for each message.

This overrides private methods, which is why pyproject.toml allows only one minor version.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from nats.aio.client import Client, _validate_subject
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.protocol.command import hpub_cmd, pub_cmd

MessageHandler = Callable[[Msg], None]

_SMALL_BYTES = 64 << 10


def parse_headers(raw: bytes) -> dict[str, str]:
    lines = (line.partition(": ") for line in raw.decode(errors="replace").split("\r\n"))
    return {name: value for name, colon, value in lines if colon}


class NatsClient(Client):
    _parse_header_lines = staticmethod(parse_headers)  # nats-py checks each letter of each name.

    def __init__(self) -> None:
        super().__init__()
        self._handlers: dict[int, MessageHandler] = {}
        self._is_write_due = False

    async def listen(self, subject: str, group: str, handle: MessageHandler) -> Subscription:
        """Call `handle` as each message is read, with no queue and no task in between."""
        number = self._sid + 1
        self._handlers[number] = handle
        try:
            return await self.subscribe(subject, group)
        except BaseException:
            self._remove_sub(number)
            raise

    def send_if_idle(
        self, subject: str, body: bytes, reply: str, headers: dict[str, str] | None
    ) -> bool:
        """Like `publish`, for acpq's own headers. False if the caller has to await that instead."""
        if self._pending_data_size + len(body) > _SMALL_BYTES or self._idle_socket() is None:
            return False
        _validate_subject(subject)
        if headers:
            lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
            command = hpub_cmd(subject, reply, f"NATS/1.0\r\n{lines}\r\n".encode(), body)
        else:
            command = pub_cmd(subject, reply, body)
        self._pending.append(command)
        self._pending_data_size += len(command)
        self._write_soon()
        return True

    def _remove_sub(self, sid: int, max_msgs: int = 0) -> None:
        self._handlers.pop(sid, None)
        super()._remove_sub(sid, max_msgs)

    async def _process_msg(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
    ) -> None:
        if handle := self._handlers.get(sid):
            parsed = await self._process_headers(headers) if headers else None
            try:
                handle(self._build_message(sid, subject, reply, data, parsed))
            except Exception as error:  # An exception would end the reading of all subscriptions.
                await self._error_cb(error)

    async def _flush_pending(self, force_flush: bool = False) -> Any:
        """Write at the loop's next round, which costs less than waking nats-py's flusher task.

        A congested connection still goes through the flusher, which holds publishers back.
        """
        if force_flush or self._idle_socket() is None:
            return await super()._flush_pending(force_flush)
        self._write_soon()
        return None

    def _write_soon(self) -> None:
        if not self._is_write_due:
            self._is_write_due = True
            asyncio.get_running_loop().call_soon(self._write_pending)

    def _write_pending(self) -> None:
        self._is_write_due = False
        # After a disconnection the data stays pending, and nats-py sends it on reconnecting.
        if self._pending and (socket := self._open_socket()):
            pending, self._pending, self._pending_data_size = self._pending, [], 0
            socket.write(b"".join(pending))

    def _open_socket(self) -> asyncio.WriteTransport | None:
        writer: asyncio.StreamWriter | None = getattr(self._transport, "_io_writer", None)
        return (
            writer.transport if writer and self.is_connected and not writer.is_closing() else None
        )

    def _idle_socket(self) -> asyncio.WriteTransport | None:
        socket = self._open_socket()
        return socket if socket and not socket.get_write_buffer_size() else None

    async def _attempt_reconnect(self) -> None:
        # nats-py first closes politely, which over TLS waits 30 s for a broker that is silent.
        if writer := getattr(self._transport, "_io_writer", None):
            writer.transport.abort()
        await super()._attempt_reconnect()

    async def _flusher(self) -> None:
        # If the connection broke at once there is no transport, and nats-py would log a traceback.
        if self._transport:
            await super()._flusher()
