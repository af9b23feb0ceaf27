"""Targets for notifications: a command that logs, and a web server on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def set_targets(home, *targets):
    Path(home).mkdir(mode=0o700, parents=True, exist_ok=True)
    (Path(home) / "config.json").write_text(json.dumps({"notify": targets}))


class CommandTarget:
    def __init__(self, path, **more):
        self.path = path
        self.setting = {"command": ["sh", "-c", 'cat >> "$0"', str(path)], **more}

    def messages(self, run=None):
        lines = self.path.read_text().split("\n")[:-1] if self.path.exists() else []
        return [m for m in map(json.loads, lines) if run in (None, m["runId"])]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if (status := self.server.status) == 200:
            self.server.received.append(body)
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def web_target():
    """A server for Apprise's `json://`. It answers with `status`, and keeps what it `received`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.status, server.received = 200, []
        server.url = f"json://127.0.0.1:{server.server_port}/hook/s3cret-path"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
