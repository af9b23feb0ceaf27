"""A loopback port that passes connections on to another, and that a test can take down."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class _RelayedConnection(socketserver.BaseRequestHandler):
    def handle(self):
        relay = self.server
        with suppress(OSError), socket.create_connection(("127.0.0.1", relay.target)) as upstream:
            other = {self.request: upstream, upstream: self.request}
            while True:
                for source in select.select(other, [], [])[0]:
                    if not (data := source.recv(65536)):
                        return
                    if relay.is_down:
                        relay.dropped.append(data)
                        return
                    other[source].sendall(data)


class PortRelay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _RelayedConnection)
        self.target, self.url = target, f"http://127.0.0.1:{self.server_address[1]}"
        self.is_down, self.dropped = False, []


@contextmanager
def relay_to(url):
    with PortRelay(int(url.rpartition(":")[2])) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
