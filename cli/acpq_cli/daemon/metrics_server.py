"""The HTTP server of a metrics port. Requests run in threads, and pages on the event loop."""

import asyncio
import errno
import socket
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

import anyio

from acpq.errors import UsageError

_CLIENT_SECONDS = 10


class HttpResponse(NamedTuple):
    status: int
    text: str
    content_type: str = "text/plain; charset=utf-8"


Pages = Mapping[str, Callable[[], Coroutine[Any, Any, HttpResponse]]]


class MetricsServer(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64
    timeout = 0

    def __init__(self, address: tuple[str, int]) -> None:
        """Bind the port, or raise a UsageError that says why not."""
        host, port = address
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host.strip("[]"), port), _Handler)
        except (OSError, ValueError, TypeError) as error:
            if getattr(error, "errno", None) == errno.EADDRINUSE:
                problem = f"port {port} is in use on {host}; give another --metrics-port"
            else:
                cause = getattr(error, "strerror", None) or error
                problem = (
                    f"cannot listen on {host!r}, port {port}: {cause}; "
                    "check --metrics-host and --metrics-port"
                )
            raise UsageError(problem) from error

    async def serve(self, pages: Pages) -> None:
        self.pages, self.loop = pages, asyncio.get_running_loop()
        self.socket.setblocking(False)
        with self:
            while True:
                await anyio.wait_readable(self.socket)
                self.handle_request()


class _Handler(BaseHTTPRequestHandler):
    server: MetricsServer
    timeout = _CLIENT_SECONDS
    # Without this, the reply to a malformed request line has no status.
    default_request_version = "HTTP/1.0"
    error_content_type = "text/plain; charset=utf-8"
    error_message_format = "%(explain)s; GET /metrics, /healthz or /readyz\n"

    def handle(self) -> None:
        # The client has disconnected, or the daemon is stopping.
        with suppress(OSError, CancelledError):
            super().handle()

    def do_GET(self) -> None:
        if (page := self.server.pages.get(self.path.partition("?")[0])) is None:
            self.send_error(404, explain="No such page")
            return
        answer = asyncio.run_coroutine_threadsafe(page(), self.server.loop).result(_CLIENT_SECONDS)
        body = answer.text.encode()
        self.send_response(answer.status)
        self.send_header("Content-Type", answer.content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self) -> None:
        self.do_GET()

    def log_message(self, *_: Any, **__: Any) -> None:
        pass
