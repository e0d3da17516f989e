"""A Cassandra cluster, and a view of it that does not pass through the proxy."""

import os
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from ssl import SSLContext
from typing import Any

from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile, NoHostAvailable, Session
from cassandra.policies import ConstantReconnectionPolicy, RoundRobinPolicy
from cassandra.query import ConsistencyLevel

from . import CHECKOUT
from .address import Address
from .waiting import eventually

# Everything that the tests create starts with this, and is dropped at the end.
PREFIX = "cqlt_"
DRIVERS = ("python", "java", "node", "gocql", "scylla")
USERS = {name: PREFIX + name for name in (*DRIVERS, "cqlsh")}
PASSWORD = secrets.token_hex(8)
# With one replica, a read at any consistency level sees the last write, and a table must be known on every node.
SINGLE = PREFIX + "single"
REPLICATED = PREFIX + "replicated"

NEWEST_VERSION = "5.0"
VERSION = os.environ.get("CASSANDRA_VERSION", NEWEST_VERSION)
# 4.0 brought protocol v5, system.peers_v2 and the list of clients.
IS_BEFORE_4 = VERSION == "3.11"

SCRIPT = CHECKOUT / "integration/cluster/cassandra.sh"
# The tests' JVMs live for minutes at most, so starting quickly matters more than peak speed.
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xverify:none"]
JVM_OPTIONS = " ".join(QUICK_START) + (
    # A starting node would take seconds to measure the size of a row in its memtables.
    " -Dcassandra.memtable_row_overhead_computation_step=1000"
    # Returns a request's custom payload with its answer.
    " -Dcassandra.custom_query_handler_class=org.apache.cassandra.cql3.CustomPayloadMirroringQueryHandler"
)


class Ring:
    """A running cluster with the tests' roles and keyspaces. Only this object logs in as the administrator."""

    def __init__(
        self,
        contact: Address,
        size: int,
        user: str,
        password: str,
        directory: Path | None = None,
        tls: SSLContext | None = None,
    ) -> None:
        self._admin = user
        self._directory = directory
        self._session = eventually(
            lambda: _log_in(contact, size, user, password, tls), retry_on=(AssertionError, NoHostAvailable)
        )
        hosts = self._session.cluster.metadata.all_hosts()
        self._hosts = {Address(host.endpoint.address, host.endpoint.port): host for host in hosts}
        self.nodes = sorted(self._hosts)
        self.datacenter: str = hosts[0].datacenter

    def execute(self, cql: str, node: Address | None = None) -> list[Any]:
        return list(self._session.execute(cql, host=self._hosts[node] if node else None))

    def await_schema_agreement(self) -> None:
        """Asks each node itself: what one knows of the others comes by gossip, and may agree because it is old."""

        def check() -> None:
            assert len({self.execute("SELECT schema_version FROM system.local", node)[0] for node in self.nodes}) == 1

        eventually(check)

    def clients(self) -> list[tuple[Address, Any]]:
        """Each node's rows of system_views.clients, less this object's own connections."""
        rows = [(node, row) for node in self.nodes for row in self.execute("SELECT * FROM system_views.clients", node)]
        return [(node, row) for node, row in rows if row.username != self._admin]

    def stop_node(self, node: Address) -> None:
        _script("stop-node", self._directory, self.nodes.index(node) + 1)

    def signal_node(self, node: Address, number: int) -> None:
        assert self._directory
        os.kill(int((self._directory / f"node{self.nodes.index(node) + 1}/pid").read_text()), number)

    def start_node(self, node: Address) -> None:
        _script("start-node", self._directory, self.nodes.index(node) + 1)
        eventually(lambda: self.execute("SELECT key FROM system.local", node), retry_on=NoHostAvailable)

    def replicate_logins(self) -> None:
        """Lets users log in while a node is down. Reading at ALL copies the existing rows to the new replicas."""
        self.execute(f"ALTER KEYSPACE system_auth WITH replication = {_replication(len(self.nodes))}")
        self.execute("SELECT * FROM system_auth.roles")

    @contextmanager
    def prepared(self) -> Iterator["Ring"]:
        try:
            self._drop_all()
            for user in USERS.values():
                self.execute(f"CREATE ROLE {user} WITH LOGIN = true AND PASSWORD = '{PASSWORD}'")
            for keyspace, replicas in ((SINGLE, 1), (REPLICATED, len(self.nodes))):
                self.execute(f"CREATE KEYSPACE {keyspace} WITH replication = {_replication(replicas)}")
                self.execute(f"CREATE TABLE {keyspace}.kv (k text PRIMARY KEY, v text)")
            yield self
        finally:
            if self._directory is None:
                self._drop_all()
            self._session.cluster.shutdown()

    def _drop_all(self) -> None:
        for keyspace in (SINGLE, REPLICATED):
            self.execute(f"DROP KEYSPACE IF EXISTS {keyspace}")
        for user in USERS.values():
            self.execute(f"DROP ROLE IF EXISTS {user}")


@contextmanager
def own_ring(
    directory: Path, version: str, nodes: int, subnet: str, *options: str, tls: SSLContext | None = None
) -> Iterator[Ring]:
    """`options` are further arguments of cassandra.sh."""
    try:
        _script("start", directory, "--version", version, "--nodes", nodes, "--subnet", subnet, *options)
        with Ring(Address(f"{subnet}.1", 9042), nodes, "cassandra", "cassandra", directory, tls).prepared() as ring:
            ring.replicate_logins()
            yield ring
    finally:
        _script("stop", directory)


def existing_nodes() -> list[Address]:
    return [Address.parse(node) for node in os.environ.get("CASSANDRA_NODES", "").split(",") if node]


def existing_ring(size: int) -> Ring:
    user, password = (os.environ.get(name, "cassandra") for name in ("CASSANDRA_USER", "CASSANDRA_PASSWORD"))
    return Ring(existing_nodes()[0], size, user, password)


def _script(*arguments: object) -> None:
    subprocess.run([SCRIPT, *map(str, arguments)], check=True, env=os.environ | {"CASSANDRA_JVM_OPTS": JVM_OPTIONS})


def _replication(replicas: int) -> str:
    return f"{{'class': 'SimpleStrategy', 'replication_factor': {replicas}}}"


def _assert_whole(session: Session, size: int) -> None:
    """A node logs a peer as up some time before gossip brings that peer's tokens, and drivers ignore it until then."""
    hosts = session.cluster.metadata.all_hosts()
    assert len(hosts) == size, f"the tests need a cluster of {size} nodes"
    for host in hosts:
        peers = session.execute("SELECT * FROM system.peers", host=host)
        known = [peer for peer in peers if peer.tokens and peer.host_id and peer.rpc_address and peer.rack]
        assert len(known) == size - 1, f"{host} does not know all its peers"


def _log_in(contact: Address, size: int, user: str, password: str, tls: SSLContext | None) -> Session:
    profile = ExecutionProfile(RoundRobinPolicy(), consistency_level=ConsistencyLevel.ALL, request_timeout=60)
    cluster = Cluster(
        [contact.host],
        port=contact.port,
        auth_provider=PlainTextAuthProvider(user, password),
        protocol_version=4,
        ssl_context=tls,
        execution_profiles={EXEC_PROFILE_DEFAULT: profile},
        reconnection_policy=ConstantReconnectionPolicy(1, max_attempts=None),
        schema_metadata_enabled=False,
        control_connection_timeout=30,
        connect_timeout=30,
    )
    try:
        session = cluster.connect(wait_for_all_pools=True)
        _assert_whole(session, size)
    except Exception:
        cluster.shutdown()
        raise
    return session
