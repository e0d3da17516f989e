"""Tenants and limits, as real drivers meet them."""

import time

import pytest
from cassandra import ConsistencyLevel
from cassandra.concurrent import execute_concurrent_with_args
from cassandra.protocol import OptionsMessage, QueryMessage, SupportedMessage

from harness.client import DriverError
from harness.matrix import PROTOCOLS_SINCE_V4
from harness.proxy import Proxy
from harness.ring import DRIVERS, PREFIX, SINGLE, USERS
from harness.stage import Stage
from harness.waiting import eventually

READ = f"SELECT v FROM {SINGLE}.kv WHERE k = 'absent'"


def test_a_users_limit_leaves_other_users_alone(stage: Stage) -> None:
    proxy = stage.proxy(settings=f'[[tenants]]\nname = "{USERS["python"]}"\nrate = "1/h"\non_limit = "reject"')
    limited, other = stage.client("python", proxy), stage.client("gocql", proxy)
    limited.query(READ)

    with pytest.raises(DriverError, match=f'tenant "{limited.user}" exceeded rate'):
        limited.query(READ)
    for _ in range(20):
        other.query(READ)

    assert proxy.metric("decisions_total", tenant=limited.user, outcome="admitted") == 1
    # The Python driver tries each node once.
    assert proxy.metric("decisions_total", tenant=limited.user, outcome="refused", limit="rate") == 3
    assert proxy.metric("decisions_total", tenant=other.user, outcome="admitted") == 20


@pytest.mark.parametrize("driver", ["java", "node", "scylla"])
def test_applications_of_one_user_are_told_apart_by_name(stage: Stage, driver: str) -> None:
    settings = '[[tenants]]\nname = "etl"\nmatch = { application = ["etl-*"] }\nrate = "1/h"\non_limit = "reject"'
    proxy = stage.proxy(settings=settings, identify_by=("application", "user"))
    etl, shop = (stage.client(driver, proxy, application=name) for name in ("etl-nightly", "shop"))
    etl.query(READ)

    with pytest.raises(DriverError, match='tenant "etl" exceeded rate'):
        etl.query(READ)
    for _ in range(20):
        shop.query(READ)

    assert proxy.metric("decisions_total", tenant="shop", outcome="admitted") == 20


def spent_proxy(stage: Stage, on_limit: str) -> Proxy:
    """A proxy whose only tenant has 1/s, and a batch's debt that keeps it spent for longer than a test may run."""
    proxy = stage.proxy(
        settings=f"""
            [[tenants]]
            name = "spent"
            match = {{ user = ["{PREFIX}*"] }}
            rate = "1/s"
            on_limit = "{on_limit}"
            max_wait = "10m"
        """
    )
    stage.client("python", proxy).batch(f"DELETE FROM {SINGLE}.kv WHERE k = ?", [("absent",)] * 1000)
    return proxy


def test_new_drivers_connect_and_load_the_schema_when_the_limit_is_spent(stage: Stage) -> None:
    proxy = spent_proxy(stage, "reject")

    for driver in DRIVERS:
        client = stage.client(driver, proxy)
        assert len(client.nodes()) == 3, driver
        assert client.columns(SINGLE, "kv") == {"k", "v"}, driver
    shell = stage.cqlsh(proxy).run(f"USE {SINGLE}", "SELECT keyspace_name FROM system_schema.keyspaces")
    assert (shell.returncode, SINGLE in shell.stdout) == (0, True)

    assert proxy.metric("decisions_total", outcome="refused") == 0
    with pytest.raises(DriverError, match=r'tenant "spent" exceeded rate \(1/s\)'):
        client.query(READ)


@pytest.mark.parametrize("protocol", PROTOCOLS_SINCE_V4)
def test_a_heartbeat_overtakes_a_request_that_waits_on_its_connection(stage: Stage, protocol: int) -> None:
    proxy = spent_proxy(stage, "backpressure")
    connection = stage.connection(stage.session(proxy, protocol_version=protocol), proxy.address)
    answers: list[object] = []
    with connection.lock:
        stream = connection.get_request_id()
    connection.send_msg(QueryMessage(READ, ConsistencyLevel.ONE), stream, answers.append)

    assert isinstance(connection.wait_for_response(OptionsMessage(), timeout=60), SupportedMessage)

    assert answers == []
    assert proxy.metric("queue_depth", tenant="spent") == 1


def test_a_drivers_own_heartbeats_keep_its_connections_open_when_the_limit_is_spent(stage: Stage) -> None:
    proxy = spent_proxy(stage, "reject")
    stage.session(proxy, idle_heartbeat_interval=0.2)
    connections = proxy.metric("connections", tenant="spent")
    closed = proxy.metric("connections_closed_total")
    exempt = proxy.metric("decisions_total", outcome="exempt")

    def many_rounds_passed() -> None:
        assert proxy.metric("decisions_total", outcome="exempt") >= exempt + 5 * connections

    eventually(many_rounds_passed)
    assert proxy.metric("connections_closed_total") == closed
    assert proxy.metric("decisions_total", outcome="refused") == 0


def test_backpressure_slows_a_client_with_1000_in_flight_without_an_error(stage: Stage) -> None:
    """They take a second at this rate. The Python driver may wait 2.25 s, and the nodes' queues differ in length."""
    requests, rate, burst = 4000, 1000, 50
    proxy = stage.proxy(settings=f'[defaults]\nrate = "{rate}/s"\nburst = {burst}\non_limit = "backpressure"')
    session = stage.session(proxy)
    insert = session.prepare(f"INSERT INTO {SINGLE}.kv (k, v) VALUES (?, 'bulk')")
    keys = [(f"bulk{number}",) for number in range(requests)]

    started = time.monotonic()
    results = execute_concurrent_with_args(session, insert, keys, concurrency=1000, raise_on_first_error=False)
    elapsed = time.monotonic() - started

    assert [outcome for succeeded, outcome in results if not succeeded] == []
    assert len(results) == requests
    assert elapsed >= (requests - burst) / rate
    assert proxy.metric("decisions_total", outcome="delayed", limit="rate") > 0
    assert proxy.metric("decisions_total", outcome="refused") == 0
