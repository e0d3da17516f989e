"""What one test starts around a ring. All of it is stopped when the test ends."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import Cluster, Session
from cassandra.connection import Connection, DefaultEndPoint

from .address import Address
from .client import Client, Cqlsh
from .forwarder import Forwarder
from .proxy import Proxy
from .ring import DRIVERS, PASSWORD, USERS, Ring


class Stage(ExitStack):
    def __init__(self, ring: Ring, directory: Path) -> None:
        super().__init__()
        self.ring = ring
        self._directory = directory

    def proxy(self, nodes: list[Address] | None = None, **options: Any) -> Proxy:
        """By default, a sidecar that is told of the first node only."""
        directory = Path(tempfile.mkdtemp(prefix="proxy-", dir=self._directory))
        proxy = Proxy(directory, nodes or self.ring.nodes[:1], **options)
        self.callback(proxy.stop)
        proxy.start()
        return proxy

    def colocated(self, node: Address, port: int = 0, **options: Any) -> Proxy:
        return self.proxy([node], topology="colocated", listen=Address(node.host, port), **options)

    def topology(self, topology: str, **options: Any) -> list[Proxy]:
        """Every proxy that a topology needs. The first is the contact point."""
        if topology != "colocated":
            return [self.proxy(topology=topology, **options)]
        first = self.colocated(self.ring.nodes[0], **options)
        return [first, *(self.colocated(node, first.address.port, **options) for node in self.ring.nodes[1:])]

    def client(self, driver: str, proxy: Proxy, **options: object) -> Client:
        client = Client(driver, proxy.address, self.ring.datacenter, **options)
        self.callback(client.close)
        client.await_connected()
        return client

    def all_clients(self, proxy: Proxy, **options: object) -> list[Client]:
        return [self.client(driver, proxy, **options) for driver in DRIVERS]

    def cqlsh(self, proxy: Proxy) -> Cqlsh:
        shell = Cqlsh(proxy.address, self._directory)
        self.callback(shell.close)
        return shell

    def session(self, proxy: Proxy, user: str = USERS["python"], password: str = PASSWORD, **options: Any) -> Session:
        """The Python driver in this process, for what the clients' protocol does not reach."""
        credentials = PlainTextAuthProvider(user, password)
        cluster = Cluster([proxy.address.host], port=proxy.address.port, auth_provider=credentials, **options)
        self.callback(cluster.shutdown)
        return cluster.connect(wait_for_all_pools=True)

    def connection(self, session: Session, address: Address) -> Connection:
        """One more logged-in connection with the session's settings, outside its pools."""
        connection = session.cluster.connection_factory(DefaultEndPoint(*address))
        self.callback(connection.close)
        return connection

    def events(self, session: Session, address: Address, kind: str) -> list[dict[str, Any]]:
        """A list that grows with the events of one kind that arrive from an address."""
        events: list[dict[str, Any]] = []
        self.connection(session, address).register_watcher(kind, events.append, register_timeout=30)
        return events

    def forwarder(self, target: Address) -> Forwarder:
        forwarder = Forwarder(target)
        self.callback(forwarder.close)
        return forwarder
