"""A forwarded port, as Docker or an SSH tunnel gives."""

import socket
import socketserver
import threading
import time
from contextlib import suppress

from .address import Address
from .ring import IS_BEFORE_4


class Forwarder(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target: Address) -> None:
        # Before 4.0 a node does not tell its peers' ports, so they are dialled at the contact point's.
        super().__init__(("127.0.19.1", target.port) if IS_BEFORE_4 else ("127.0.0.1", 0), _Relay)
        self.target = target
        self.address = Address(*self.socket.getsockname())
        # How long each read is held, in seconds. With infinity the network is cut, and heals when this changes.
        self.delay: float = 0
        # A read that holds these bytes is dropped.
        self.swallows: bytes | None = None
        self.source_ports: set[int] = set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self) -> None:
        self.delay = 0
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    server: Forwarder

    def handle(self) -> None:
        with socket.create_connection(self.server.target) as node:
            self.server.source_ports.add(node.getsockname()[1])
            answers = threading.Thread(target=_copy, args=(node, self.request, self.server), daemon=True)
            answers.start()
            _copy(self.request, node, self.server)
            answers.join()


def _copy(source: socket.socket, sink: socket.socket, link: Forwarder) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            read = time.monotonic()
            while time.monotonic() < read + link.delay:
                time.sleep(0.01)
            if not (link.swallows and link.swallows in data):
                sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
