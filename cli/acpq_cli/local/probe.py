"""Notices a broker that lives but does not answer."""

import json
import socket
import time
from contextlib import suppress

_CHECK_SECONDS = 2.0
# Ten seconds, so that the broker is back before running steps lose their leases. Checks are
# counted and not timed, because a machine that was asleep has not waited for an answer.
_CHECKS_WHILE_LISTENING = 5
# Recovering a large store takes long.
_CHECKS_WHILE_STARTING = 300
_CONNECT_SECONDS = 0.2
_REPLY = b"_INBOX.supervisor"


class BrokerProbe:
    """Sends JetStream a request, and looks for the reply at the next check.

    The probe never blocks, because the supervisor must keep reading the broker's log.
    """

    def __init__(self, port: int, token: str) -> None:
        self.check_at = time.monotonic() + _CHECK_SECONDS
        self._port = port
        self._token = token
        self._is_listening = False
        self._misses = 0
        self._socket: socket.socket | None = None
        self._received = b""

    def start_asking(self) -> None:
        self._is_listening, self._misses = True, 0
        self._ask()

    def is_hung(self) -> bool:
        if time.monotonic() < self.check_at:
            return False
        self.check_at = time.monotonic() + _CHECK_SECONDS
        self._misses = 0 if self._has_answered() else self._misses + 1
        if not self._is_listening:
            return self._misses >= _CHECKS_WHILE_STARTING
        if self._socket is None:
            self._ask()
        return self._misses >= _CHECKS_WHILE_LISTENING

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket, self._received = None, b""

    def _ask(self) -> None:
        self.close()
        hello = json.dumps({"auth_token": self._token, "verbose": False}).encode()
        question = b"CONNECT %b\r\nSUB %b 1\r\nPUB $JS.API.INFO %b 0\r\n\r\n"
        with suppress(OSError):
            self._socket = socket.create_connection(("127.0.0.1", self._port), _CONNECT_SECONDS)
            self._socket.setblocking(False)
            self._socket.sendall(question % (hello, _REPLY, _REPLY))

    def _has_answered(self) -> bool:
        if self._socket is None:
            return False
        is_open = False
        try:
            while data := self._socket.recv(65536):
                self._received += data
        except OSError as error:
            is_open = isinstance(error, BlockingIOError)
        has_answered = b"MSG " + _REPLY in self._received
        if has_answered or not is_open:
            self.close()
        return has_answered
