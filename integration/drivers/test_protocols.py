"""The Python driver on every protocol version and compression, in every topology."""

import pytest
from cassandra import AuthenticationFailed
from cassandra.cluster import NoHostAvailable, Session
from cassandra.query import SimpleStatement

from harness.checks import assert_python_suite_passes
from harness.matrix import NEWEST_PROTOCOL, TOPOLOGIES, WIRE_FORMATS, WIRE_FORMATS_SINCE_V4
from harness.proxy import Proxy
from harness.ring import SINGLE, Ring
from harness.stage import Stage
from harness.waiting import eventually


@pytest.mark.parametrize(("protocol", "compression"), WIRE_FORMATS)
@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_python_suite(stage: Stage, topology: str, protocol: int, compression: str) -> None:
    assert_python_suite_passes(stage, topology, protocol, compression)


@pytest.fixture
def proxy(stage: Stage) -> Proxy:
    return stage.proxy()


@pytest.fixture
def session(stage: Stage, proxy: Proxy, request: pytest.FixtureRequest) -> Session:
    protocol, compression = request.param
    return stage.session(proxy, protocol_version=protocol, compression=compression != "none" and compression)


def on(formats: list[tuple[int, str]]) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("session", formats, indirect=True, ids=lambda wire: f"{wire[0]}-{wire[1]}")


@on(WIRE_FORMATS)
def test_tracing_passes_through(session: Session) -> None:
    cql = f"SELECT v FROM {SINGLE}.kv WHERE k = 'traced'"

    trace = session.execute(cql, trace=True).get_query_trace(max_wait_sec=60)

    assert trace.parameters["query"] == cql


@on(WIRE_FORMATS_SINCE_V4)
def test_warnings_pass_through(session: Session) -> None:
    result = session.execute(f"SELECT count(*) FROM {SINGLE}.kv WHERE k IN ('a', 'b')")

    assert result.response_future.warnings == ["Aggregation query used on multiple partition keys (IN restriction)"]


@pytest.mark.own_cluster
@pytest.mark.since_4
@on(WIRE_FORMATS_SINCE_V4)
def test_custom_payloads_pass_both_ways_also_around_rewritten_rows(session: Session, proxy: Proxy) -> None:
    payload = {"customer": b"\x00\xffacme", "empty": b""}
    cql = "SELECT native_port FROM system.peers_v2"

    for statement in (SimpleStatement(cql), session.prepare(cql)):
        result = session.execute(statement, custom_payload=payload, trace=True)
        assert result.response_future.custom_payload == payload
        assert result.response_future.get_query_trace_ids()
        assert [row.native_port for row in result] == [proxy.address.port] * 2


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_schema_events_pass_through(stage: Stage, ring: Ring, topology: str) -> None:
    proxy = stage.topology(topology)[0]
    listeners = [
        stage.events(
            stage.session(proxy, protocol_version=protocol, compression=compression != "none" and compression),
            proxy.address,
            "SCHEMA_CHANGE",
        )
        for protocol, compression in ((3, "snappy"), (4, "none"), (NEWEST_PROTOCOL, "lz4"))
    ]

    ring.execute(f"CREATE TYPE {SINGLE}.announced_{topology} (field int)")

    def all_told() -> None:
        for events in listeners:
            assert ("CREATED", f"announced_{topology}") in [(told["change_type"], told.get("type")) for told in events]

    eventually(all_told)


def test_a_wrong_password_gets_the_nodes_own_error(stage: Stage, proxy: Proxy) -> None:
    with pytest.raises(NoHostAvailable, match="password are incorrect") as raised:
        stage.session(proxy, password="wrong")

    assert [type(error) for error in raised.value.errors.values()] == [AuthenticationFailed]
