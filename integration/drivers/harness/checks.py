"""Assertions that several tests share."""

import base64
import hashlib
import random
import uuid

import psutil
from cassandra.cluster import NoHostAvailable

from .address import sockets_of
from .client import Client, DriverError
from .proxy import Proxy
from .ring import IS_BEFORE_4, SINGLE, Ring
from .stage import Stage
from .waiting import eventually

# gocql looks for lost nodes once a minute, and other drivers back off for about as long.
RECONNECT_SECONDS = 180


def large_value() -> str:
    """5 MB of text. Half of it compresses and half does not, as the two take different paths in v5."""
    return base64.b64encode(random.randbytes(1_875_000)).decode() + "0123456789" * 250_000


def digest(text: str) -> str:
    """Keeps megabytes out of a failed assertion's report."""
    return hashlib.sha256(text.encode()).hexdigest()


def assert_everyday_operations_work(client: Client) -> None:
    name = f"{client.driver}_{uuid.uuid4().hex[:8]}"
    table = f"{SINGLE}.{name}"
    client.query(f"CREATE TABLE {table} (k text, c text, v text, PRIMARY KEY (k, c))")
    assert eventually(lambda: client.columns(SINGLE, name), retry_on=DriverError) == {"k", "c", "v"}

    insert = f"INSERT INTO {table} (k, c, v) VALUES (?, ?, ?)"
    select = f"SELECT v FROM {table} WHERE k = ?"
    for key in "abcdefghij":
        client.execute(insert, key, "", f"value of {key}")
        assert client.execute(select, key) == [f"value of {key}"]
    assert client.query(f"SELECT v FROM {table} WHERE k = 'a'") == ["value of a"]

    values = [f"row {number:02}" for number in range(25)]
    client.batch(insert, [("batch", value, value) for value in values])
    assert client.paged(select, "batch", page_size=10) == (values, 3)

    assert client.execute(f"{insert} IF NOT EXISTS", "lwt", "", "first") == ["true"]
    assert client.execute(f"{insert} IF NOT EXISTS", "lwt", "", "second") == ["false"]

    large = large_value()
    client.execute(insert, "large", "", large)
    assert [digest(value) for value in client.execute(select, "large")] == [digest(large)]


def assert_reads_and_writes(client: Client, keyspace: str) -> None:
    """Uses enough keys to touch every node. All stay the same, so that a lagging replica gives the same answer."""
    for key in "abcdefghij":
        client.execute(f"INSERT INTO {keyspace}.kv (k, v) VALUES (?, ?)", key, key.upper())
        assert client.execute(f"SELECT v FROM {keyspace}.kv WHERE k = ?", key) == [key.upper()], client.driver


def assert_uses_nodes(client: Client, count: int) -> None:
    def check() -> None:
        assert len(eventually(client.coordinators, retry_on=DriverError)) == count, client.driver

    eventually(check, RECONNECT_SECONDS)


def assert_only_proxies_reach_nodes(ring: Ring, proxies: list[Proxy], users: set[str]) -> None:
    """The users are connected, and each connection that a node lists is a socket of a proxy's process."""

    # Retried because the proxy's own probes come and go between the two readings. A driver's connections stay.
    def check() -> None:
        clients = ring.clients()
        owned = {(local.port, remote) for proxy in proxies for local, remote in proxy.sockets()}
        assert {row.username for _, row in clients} == users
        assert {(row.port, node) for node, row in clients} <= owned

    def check_by_sockets() -> None:
        """For a node that has no list of clients. The drivers are the other children of this process."""
        reached = {each.pid for each in psutil.Process().children() if _is_connected(each.pid, ring)}
        assert reached
        assert reached <= {proxy.pid for proxy in proxies}

    # On a busy machine a new node can drop the administrator's own connection, which the driver then replaces.
    eventually(check_by_sockets if IS_BEFORE_4 else check, retry_on=(AssertionError, NoHostAvailable))


def _is_connected(pid: int, ring: Ring) -> bool:
    return any(remote in ring.nodes for _, remote in sockets_of(pid))


def assert_logins_use(ring: Ring, protocol: int, compression: str | None = None) -> None:
    """As the nodes report it, which they do since 4.0, and the compression since 4.1."""
    for _, row in [] if IS_BEFORE_4 else ring.clients():
        if row.username:
            assert row.protocol_version == protocol
            if compression and hasattr(row, "client_options"):
                assert row.client_options.get("COMPRESSION", "none") == compression


def assert_python_suite_passes(stage: Stage, topology: str, protocol: int, compression: str) -> None:
    ring = stage.ring
    proxies = stage.topology(topology)
    client = stage.client("python", proxies[0], protocol=protocol, compression=compression)

    assert_everyday_operations_work(client)
    if topology == "gateway":
        assert client.nodes() == [proxies[0].address]
    else:
        assert len(client.nodes()) == len(ring.nodes)
        assert_uses_nodes(client, len(ring.nodes))
    if topology == "colocated":
        assert client.nodes() == [proxy.address for proxy in proxies]

    assert_only_proxies_reach_nodes(ring, proxies, {client.user})
    assert_logins_use(ring, protocol, compression)
