"""Each driver, with its default settings, through a sidecar."""

import re
from pathlib import Path

import pytest

from harness.checks import (
    assert_everyday_operations_work,
    assert_logins_use,
    assert_only_proxies_reach_nodes,
    assert_uses_nodes,
    digest,
    large_value,
)
from harness.client import DriverError
from harness.ring import DRIVERS, IS_BEFORE_4, REPLICATED, SINGLE, USERS, Ring
from harness.stage import Stage

WITHOUT_V5 = ("node", "scylla")
OVERLOADED = {
    "python": "NoHostAvailable",
    "java": "OverloadedException",
    "node": "ResponseError 4097",
    "gocql": "*gocql.RequestErrOverloaded",
    "scylla": "DbError::Overloaded",
}
ONE_AN_HOUR = '[defaults]\nrate = "1/h"\non_limit = "reject"'
READ = f"SELECT v FROM {SINGLE}.kv WHERE k = 'absent'"


def refusal(user: str) -> re.Pattern[str]:
    return re.compile(rf'cql-throttle: tenant "{user}" exceeded rate \(1/h\); retry after \d+')


@pytest.mark.parametrize("driver", DRIVERS)
def test_driver_works_and_reaches_every_node_through_the_proxy(stage: Stage, ring: Ring, driver: str) -> None:
    proxy = stage.proxy()
    client = stage.client(driver, proxy)

    assert_everyday_operations_work(client)

    nodes = client.nodes()
    assert len(set(nodes)) == len(nodes) == 3
    assert proxy.address in nodes
    assert {node.port for node in nodes} == {proxy.address.port}
    assert_uses_nodes(client, 3)
    assert_only_proxies_reach_nodes(ring, [proxy], {client.user})
    assert_logins_use(ring, 4 if driver in WITHOUT_V5 else 5)


@pytest.mark.parametrize("driver", DRIVERS)
def test_application_gets_our_refusal_as_its_drivers_overloaded_error(stage: Stage, driver: str) -> None:
    proxy = stage.proxy(settings=ONE_AN_HOUR)
    client = stage.client(driver, proxy)
    assert client.query(READ) == []

    with pytest.raises(DriverError, match=refusal(client.user)) as raised:
        client.query(READ)

    assert raised.value.kind == OVERLOADED[driver]
    # Only the Python driver tries the other nodes.
    assert proxy.metric("decisions_total", outcome="refused") == (3 if driver == "python" else 1)


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_request_that_waited_too_long_gets_the_same_error(stage: Stage, driver: str) -> None:
    client = stage.client(driver, stage.proxy(settings='[defaults]\nrate = "1/h"\nmax_wait = "50ms"'))
    assert client.query(READ) == []

    with pytest.raises(DriverError, match=rf"{refusal(client.user).pattern} ms; waited \d+ ms") as raised:
        client.query(READ)

    assert raised.value.kind == OVERLOADED[driver]


@pytest.mark.parametrize("driver", DRIVERS)
def test_prepared_and_paged_read_of_peers_gives_proxy_addresses(stage: Stage, driver: str) -> None:
    proxy = stage.proxy()
    client = stage.client(driver, proxy)
    advertised = {node.host for node in client.nodes()}

    aliased = "rpc_address AS a FROM system.peers" if IS_BEFORE_4 else "native_address AS a FROM system.peers_v2"
    for cql in ("SELECT rpc_address FROM system.peers", f"SELECT {aliased}"):
        whole = set(client.execute(cql))
        assert len(whole) == 2
        assert whole < advertised

        # A driver may ask another node for each page, and each node has other peers, so the rows vary.
        addresses, pages = client.paged(cql, page_size=1)
        assert addresses
        assert set(addresses) <= advertised
        assert pages > 1


def test_cqlsh_works_through_the_proxy(stage: Stage, ring: Ring, tmp_path: Path) -> None:
    proxy = stage.proxy()
    shell = stage.cqlsh(proxy)
    assert_only_proxies_reach_nodes(ring, [proxy], {shell.user})
    assert_logins_use(ring, 5)

    table, large = f"{SINGLE}.cqlsh", large_value()
    ring.execute(f"INSERT INTO {SINGLE}.kv (k, v) VALUES ('large', '{large}')")
    rows = [f"copied{number:02}" for number in range(25)]
    (tmp_path / "rows.csv").write_text("".join(f"{row},{row}\n" for row in rows))
    result = shell.run(
        f"CREATE TABLE {table} (k text PRIMARY KEY, v text)",
        # COPY FROM is how cqlsh prepares statements.
        f"COPY {table} FROM '{tmp_path}/rows.csv' WITH ERRFILE = '{tmp_path}/errors'",
        f"BEGIN BATCH INSERT INTO {table} (k, v) VALUES ('a', 'batched1');"
        f" INSERT INTO {table} (k, v) VALUES ('b', 'batched2'); APPLY BATCH",
        f"INSERT INTO {table} (k, v) VALUES ('lwt', 'winner') IF NOT EXISTS",
        f"INSERT INTO {table} (k, v) VALUES ('lwt', 'loser') IF NOT EXISTS",
        "PAGING 10",
        f"SELECT v FROM {table}",
        f"SELECT v FROM {SINGLE}.kv WHERE k = 'large'",
    )

    assert result.returncode == 0, result.stdout[:5000]
    words = result.stdout.split()
    assert [word for word in words if word in ("True", "False")] == ["True", "False"]
    assert {*rows, "batched1", "batched2", "winner"} <= {word for word in words if len(word) < 100}
    assert "(28" in words
    assert digest(large) in map(digest, words)


def test_cqlsh_sees_three_nodes(stage: Stage) -> None:
    proxy = stage.proxy()
    advertised = {node.host for node in stage.client("python", proxy).nodes()}

    result = stage.cqlsh(proxy).run(f"SHOW REPLICAS 0 {REPLICATED}")

    assert set(re.findall(r"'([\d.]+)'", result.stdout)) == advertised, result.stdout
    assert len(advertised) == 3


def test_cqlsh_prints_our_refusal(stage: Stage) -> None:
    output = stage.cqlsh(stage.proxy(settings=ONE_AN_HOUR)).run(READ, READ).stdout

    assert "(0 rows)" in output
    assert "NoHostAvailable" in output
    assert refusal(USERS["cqlsh"]).search(output)
