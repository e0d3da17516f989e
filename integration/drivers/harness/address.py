"""Socket addresses."""

from typing import NamedTuple, Self

import psutil


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, port = text.rsplit(":", 1)
        return cls(host, int(port))

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def sockets_of(pid: int) -> set[tuple[Address, Address]]:
    """The local and remote ends of a process's connected TCP sockets."""
    return {
        (_plain(*socket.laddr), _plain(*socket.raddr))
        for socket in psutil.Process(pid).net_connections("tcp")
        if socket.laddr and socket.raddr and socket.status == psutil.CONN_ESTABLISHED
    }


def _plain(host: str, port: int) -> Address:
    # The JVM reaches IPv4 addresses through IPv6 sockets.
    return Address(host.removeprefix("::ffff:"), port)
