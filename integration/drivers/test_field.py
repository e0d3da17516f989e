"""Faults that users of other proxies and of drivers have met, where a real driver is part of the case."""

import socket
import time
from collections import Counter

import pytest
from cassandra import OperationTimedOut
from cassandra.concurrent import execute_concurrent_with_args

from harness.address import Address
from harness.checks import assert_reads_and_writes
from harness.flood import Flood
from harness.ring import IS_BEFORE_4, REPLICATED, SINGLE, USERS, Ring
from harness.stage import Stage
from harness.waiting import eventually

READ = f"SELECT v FROM {REPLICATED}.kv WHERE k = ?"
IDEMPOTENT = "basic.request.default-idempotence=true"


def limit(driver: str, settings: str) -> str:
    return f'[[tenants]]\nname = "{USERS[driver]}"\n{settings}\n'


def test_50_000_requests_over_the_limit_each_get_one_reply_on_the_same_connection(
    stage: Stage, caplog: pytest.LogCaptureFixture
) -> None:
    # The driver warns of each refusal, and pytest would format and keep every warning.
    caplog.set_level("ERROR", "cassandra")
    proxy = stage.proxy(topology="gateway", settings=limit("python", 'rate = "100/s"\non_limit = "reject"'))
    session = stage.session(proxy)
    read, closed = session.prepare(READ), proxy.metric("connections_closed_total")

    results = execute_concurrent_with_args(session, read, [("a",)] * 50_000, 500, raise_on_first_error=False)

    refused = [outcome for succeeded, outcome in results if not succeeded]
    assert all("exceeded rate" in str(error) for error in refused)
    assert len(refused) == proxy.metric("decisions_total", outcome="refused") > 25_000
    assert len(results) - len(refused) == proxy.metric("node_requests_total")
    assert proxy.metric("connections_closed_total") == closed


def test_speculative_executions_count_against_the_limit(stage: Stage) -> None:
    proxy = stage.proxy(settings=limit("java", 'rate = "5/s"\nburst = 1\non_limit = "queue"\nmax_wait = "20ms"'))
    policy = ["class=ConstantSpeculativeExecutionPolicy", "max-executions=3", "delay=5milliseconds"]
    settings = [IDEMPOTENT, *(f"advanced.speculative-execution-policy.{key}" for key in policy)]
    client, began = stage.client("java", proxy, settings=" ".join(settings)), time.monotonic()

    outcomes = client.burst(READ, count=100, in_flight=1)

    sent = proxy.metric("node_requests_total")
    assert outcomes["ok"] <= sent <= 2 + 5 * (time.monotonic() - began)
    assert outcomes["ok"] > 0
    assert sent + proxy.metric("decisions_total", outcome="refused") > 150


def test_a_tight_loop_of_retried_reads_gets_its_rate_and_leaves_another_tenant_alone(stage: Stage) -> None:
    proxy = stage.proxy(settings=limit("java", 'rate = "20/s"\nburst = 10\non_limit = "reject"'))
    quiet = stage.enter_context(Flood(stage.session(proxy), READ, lambda _: ["a"], 1))
    client, began = stage.client("java", proxy, settings=IDEMPOTENT), time.monotonic()

    outcomes = client.burst(READ, count=3000, in_flight=16)

    assert 10 < outcomes.pop("ok") <= 11 + 20 * (time.monotonic() - began)
    assert set(outcomes) == {"AllNodesFailedException"}
    assert (quiet.results > 0, quiet.errors) == (True, 0)


def test_heartbeats_keep_connections_open_while_their_sockets_are_paused(stage: Stage) -> None:
    """The pause is always shorter than max_wait, and heartbeats are given longer than that, as by default."""
    proxy = stage.proxy(settings='[defaults]\nrate = "50/s"\nmax_queue = 8\nmax_wait = "10s"')
    session = stage.session(proxy, idle_heartbeat_interval=0.5)
    settings = "advanced.heartbeat.interval=100milliseconds basic.request.timeout=30seconds"
    java = stage.client("java", proxy, settings=settings)
    closed = proxy.metric("connections_closed_total")
    flood = stage.enter_context(Flood(session, READ, lambda _: ["a"], 100))

    assert java.burst(READ, count=700, in_flight=100) == {"ok": 700}

    assert all(proxy.metric("paused_seconds_total", tenant=USERS[name]) > 5 for name in ("java", "python"))
    assert (flood.errors, proxy.metric("connections_closed_total")) == (0, closed)
    assert all(host.is_up for host in session.cluster.metadata.all_hosts())


def test_a_backlog_is_refused_before_the_driver_times_out_and_never_reaches_a_node(stage: Stage) -> None:
    proxy = stage.proxy(settings=limit("java", 'rate = "20/s"\non_limit = "queue"'))

    outcomes = stage.client("java", proxy).burst(READ, count=200, in_flight=200)

    assert set(outcomes) == {"ok", "OverloadedException"}
    assert outcomes["ok"] == proxy.metric("node_requests_total")


def test_a_statement_that_is_never_answered_fails_alone(stage: Stage, ring: Ring) -> None:
    """The link loses the statement, since one that really ran away would keep a core of the ring busy for good."""
    link = stage.forwarder(ring.nodes[0])
    link.swallows = b"runaway"
    settings = 'cassandra.discover = false\ntimeouts.answer = "2s"'
    proxy = stage.proxy([link.address], topology="gateway", settings=settings)
    session = stage.session(proxy, protocol_version=4, compression=False)
    closed = proxy.metric("connections_closed_total")

    with pytest.raises(OperationTimedOut):
        session.execute(f"SELECT v FROM {REPLICATED}.kv WHERE k = 'runaway'", timeout=0.5)

    def others_are_served_until_its_permit_is_free() -> None:
        session.execute(f"SELECT v FROM {REPLICATED}.kv WHERE k = 'a'")
        assert proxy.metric("in_flight_requests") == 0

    eventually(others_are_served_until_its_permit_is_free)
    assert proxy.metric("connections_closed_total") == closed


@pytest.mark.since_4
def test_a_prepared_select_of_all_columns_sees_one_that_is_added(stage: Stage, ring: Ring) -> None:
    session, table = stage.session(stage.proxy(), protocol_version=5), f"{SINGLE}.growing"
    session.execute(f"CREATE TABLE {table} (k text PRIMARY KEY, a text)")
    ring.await_schema_agreement()
    session.execute(f"INSERT INTO {table} (k, a) VALUES ('k', 'a')")
    select = session.prepare(f"SELECT * FROM {table} WHERE k = ?")
    assert session.execute(select, ["k"]).one() == ("k", "a")

    ring.execute(f"ALTER TABLE {table} ADD b text")
    ring.await_schema_agreement()

    assert session.execute(select, ["k"]).one()._asdict() == {"k": "k", "a": "a", "b": None}


def test_no_driver_dials_port_9042_at_an_address_that_it_was_told(stage: Stage) -> None:
    proxy = stage.proxy(listen=Address("127.0.15.1", 0), settings='cassandra.local_range = "127.0.16.0/24"')
    decoys = [stage.enter_context(socket.create_server((n.host, 9042))) for n in stage.client("python", proxy).nodes()]

    for client in stage.all_clients(proxy):
        assert_reads_and_writes(client, SINGLE)

    for decoy in decoys:
        decoy.setblocking(False)
        with pytest.raises(BlockingIOError):
            decoy.accept()


def test_gocql_finds_the_same_three_nodes_each_time_that_it_connects(stage: Stage) -> None:
    proxy = stage.proxy()
    seen: Counter[tuple[Address, ...]] = Counter()
    for _ in range(20):
        client = stage.client("gocql", proxy)
        seen[tuple(client.nodes())] += 1
        client.process.kill()

    assert [(len(nodes), count) for nodes, count in seen.items()] == [(3, 20)]


def test_the_java_driver_sends_each_request_to_the_one_replica(stage: Stage, capfd: pytest.CaptureFixture[str]) -> None:
    client = stage.client("java", stage.proxy())

    def check() -> None:
        assert all(client.reaches_replica(f"SELECT v FROM {SINGLE}.kv WHERE k = ?", str(key)) for key in range(30))

    eventually(check)
    warnings = [line for line in capfd.readouterr().err.splitlines() if "WARN" in line]
    # Before 4.0, system.local has no column for the port.
    assert [line for line in warnings if not (IS_BEFORE_4 and "Unable to determine broadcast RPC port" in line)] == []
