"""What drivers are told about the ring, however they ask."""

import pytest
from cassandra.query import SimpleStatement

from harness.address import Address
from harness.checks import (
    assert_everyday_operations_work,
    assert_only_proxies_reach_nodes,
    assert_reads_and_writes,
    assert_uses_nodes,
)
from harness.matrix import TOPOLOGIES
from harness.ring import DRIVERS, IS_BEFORE_4, SINGLE, VERSION, Ring
from harness.stage import Stage
from harness.waiting import eventually

# The columns that tell a driver where to connect. The old peers table has no port.
CLIENT_COLUMNS = {
    "local": ("rpc_address", "rpc_port"),
    "peers": ("rpc_address",),
    "peers_v2": ("native_address", "native_port"),
}
if IS_BEFORE_4:
    CLIENT_COLUMNS = {"local": ("rpc_address",), "peers": ("rpc_address",)}
# The columns that tell a driver what a node is.
IDENTITY = "host_id, data_center, rack, release_version, tokens"


def spellings(table: str) -> list[str]:
    """Statements that all return the client columns of a table first. Those with `*` are read by name."""
    columns = CLIENT_COLUMNS[table]
    chosen = ", ".join(columns)
    aliased = ", ".join(f"{column} AS alias{index}" for index, column in enumerate(columns))
    quoted = ", ".join(f'"{column}"' for column in columns)
    return [
        f"SELECT * FROM system.{table}",
        f"SELECT {chosen} FROM system.{table}",
        f"SELECT {aliased}, host_id AS {columns[0]} FROM system.{table}",
        f'SELECT {quoted} FROM "system"."{table}";',
        f"/* ring */ select {chosen.upper()} -- FROM elsewhere\n from SYSTEM . {table.upper()} limit 10",
        f"SELECT * FROM {table}",
        f"SELECT {aliased} FROM {table}",
    ]


@pytest.mark.parametrize(
    ("protocol", "compression"),
    [
        (3, "snappy"),
        (4, False),
        (4, "lz4"),
        pytest.param(5, False, marks=pytest.mark.since_4),
        pytest.param(5, "lz4", marks=pytest.mark.since_4),
    ],
)
@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_every_way_of_reading_the_ring_gives_proxy_addresses(
    stage: Stage, ring: Ring, topology: str, protocol: int, compression: str | bool
) -> None:
    proxy = stage.topology(topology)[0]
    session = stage.session(proxy, protocol_version=protocol, compression=compression)
    session.execute("USE system")
    hosts = {Address(host.endpoint.address, host.endpoint.port): host for host in session.cluster.metadata.all_hosts()}
    assert len(hosts) == (1 if topology == "gateway" else 3)
    assert {address.port for address in hosts} == {proxy.address.port}
    if topology != "colocated":
        assert {address.host for address in hosts}.isdisjoint(node.host for node in ring.nodes)

    for table, columns in CLIENT_COLUMNS.items():
        for cql in spellings(table):
            statements = [SimpleStatement(cql)]
            # Cassandra 4.0 warns of preparing a statement without its keyspace, and fails to send that in v3.
            if (VERSION, protocol) != ("4.0", 3) or f"FROM {table}" not in cql:
                statements.append(session.prepare(cql).bind(()))
            for statement in statements:
                for asked, page_size in zip(hosts, (1, 5000, None), strict=False):
                    statement.fetch_size = page_size
                    rows = session.execute(statement, host=hosts[asked])
                    told = [tuple(getattr(row, c) for c in columns) if "T *" in cql else row for row in rows]
                    expected = [asked] if table == "local" else [other for other in hosts if other != asked]
                    width = len(columns)
                    assert sorted(row[:width] for row in told) == sorted(node[:width] for node in expected), cql


def test_a_sidecar_leaves_the_identity_of_nodes_alone(stage: Stage, ring: Ring) -> None:
    proxy = stage.proxy()
    session = stage.session(proxy)
    contact = session.cluster.metadata.get_host(*proxy.address)

    for table in CLIENT_COLUMNS:
        cql = f"SELECT {IDENTITY}, {'broadcast_address' if table == 'local' else 'peer'} FROM system.{table}"
        assert list(session.execute(cql, host=contact)) == ring.execute(cql, ring.nodes[0])


def test_a_gateway_spreads_connections_over_the_nodes(stage: Stage, ring: Ring) -> None:
    proxy = stage.proxy(topology="gateway")
    clients = stage.all_clients(proxy)

    for client in clients:
        assert client.nodes() == [proxy.address], client.driver
        assert client.coordinators(1), client.driver
    assert_only_proxies_reach_nodes(ring, [proxy], {client.user for client in clients})
    if IS_BEFORE_4:
        assert {remote for _, remote in proxy.sockets()} >= set(ring.nodes)
    else:
        assert {node for node, row in ring.clients() if row.username} == set(ring.nodes)


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_table_made_through_a_gateway_can_be_written_at_once(stage: Stage, ring: Ring, driver: str) -> None:
    # With its default 2 s the Java driver can time out on DDL on a busy machine, as it does directly.
    proxy = stage.proxy(topology="gateway", settings='defaults.max_wait = "20s"' if driver == "java" else "")
    client = stage.client(driver, proxy, settings="basic.request.timeout=20s")

    client.query(f"CREATE TABLE {SINGLE}.at_once_{driver} (k text PRIMARY KEY)")

    assert len({ring.execute("SELECT schema_version FROM system.local", node)[0] for node in ring.nodes}) == 1
    for key in "abcdefghij":
        client.execute(f"INSERT INTO {SINGLE}.at_once_{driver} (k) VALUES (?)", key)


@pytest.mark.local_nodes
def test_a_ring_works_while_only_some_nodes_have_their_colocated_proxy(stage: Stage, ring: Ring) -> None:
    first = stage.colocated(ring.nodes[0])
    port = first.address.port
    proxies = [first, stage.colocated(ring.nodes[1], port)]
    clients = stage.all_clients(first, reconnect="1s")
    users = {client.user for client in clients}

    for client in clients:
        assert client.nodes() == [Address(node.host, port) for node in ring.nodes], client.driver
        assert_uses_nodes(client, 2)
        assert_reads_and_writes(client, SINGLE)
    assert_only_proxies_reach_nodes(ring, proxies, users)

    proxies.append(stage.colocated(ring.nodes[2], port))

    for client in clients:
        assert_uses_nodes(client, 3)
    assert_only_proxies_reach_nodes(ring, proxies, users)


@pytest.mark.since_4
def test_a_contact_node_is_dialled_at_its_forwarded_port_and_not_where_it_advertises(stage: Stage, ring: Ring) -> None:
    forwarder = stage.forwarder(ring.nodes[0])
    clients = stage.all_clients(stage.proxy([forwarder.address]))

    for client in clients:
        assert len(client.nodes()) == 3, client.driver
        assert_uses_nodes(client, 3)
    assert_everyday_operations_work(clients[0])

    def all_forwarded() -> None:
        rows = [row for node, row in ring.clients() if node == ring.nodes[0]]
        assert {row.username for row in rows} == {client.user for client in clients}
        assert {row.port for row in rows} <= forwarder.source_ports

    eventually(all_forwarded)
