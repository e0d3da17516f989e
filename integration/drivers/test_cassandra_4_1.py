"""The Python suite against two nodes of Cassandra 4.1."""

import signal
import threading
import time
from collections.abc import Iterator

import pytest

from harness.checks import assert_python_suite_passes
from harness.matrix import WIRE_FORMATS
from harness.ring import SINGLE, Ring, own_ring
from harness.stage import Stage
from harness.waiting import eventually

pytestmark = [pytest.mark.own_cluster, pytest.mark.once]


@pytest.fixture(scope="module")
def ring(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Ring]:
    with own_ring(tmp_path_factory.mktemp("cassandra-4.1-"), "4.1", 2, "127.0.11") as ring:
        assert ring.execute("SELECT release_version FROM system.local")[0].release_version.startswith("4.1.")
        yield ring


@pytest.mark.parametrize(
    ("topology", "protocol", "compression"),
    [*(("sidecar", *wire) for wire in WIRE_FORMATS), ("colocated", 5, "lz4"), ("gateway", 5, "lz4")],
)
def test_python_suite(stage: Stage, topology: str, protocol: int, compression: str) -> None:
    assert_python_suite_passes(stage, topology, protocol, compression)


@pytest.mark.long
def test_service_resumes_with_a_node_that_sheds_on_stream_zero_after_a_pause(stage: Stage) -> None:
    """A node sheds what has waited 12 s in its queue, so the pause must begin while that is long."""
    node = stage.ring.nodes[0]
    proxy = stage.proxy(topology="gateway", settings="cassandra.discover = false")
    session = stage.session(proxy, protocol_version=4)
    session.default_timeout = None
    writes = [session.execute_async(f"INSERT INTO {SINGLE}.kv (k, v) VALUES ('shed{n}', 'x')") for n in range(2000)]
    for write in writes:
        write.result()
    ended = threading.Event()
    for _ in range(600):
        scan = session.execute_async(f"SELECT count(*) FROM {SINGLE}.kv")
        scan.add_callbacks(lambda _: ended.set(), lambda _: ended.set())
    # A request's wait counts from when the node read it, which it has done by the time that a scan ends.
    ended.clear()
    assert ended.wait(30)
    stage.ring.signal_node(node, signal.SIGSTOP)
    try:
        time.sleep(13)
    finally:
        stage.ring.signal_node(node, signal.SIGCONT)
    resumed = time.monotonic()

    def no_permit_is_held() -> None:
        assert proxy.metric("in_flight_requests") == 0

    eventually(no_permit_is_held)
    print(
        f"{proxy.metric('node_signals_total', signal='overloaded')} shed; idle after {time.monotonic() - resumed:.1f} s"
    )
    assert time.monotonic() - resumed < 30
    assert proxy.metric("node_signals_total", signal="overloaded") > 0
    session.execute(f"SELECT v FROM {SINGLE}.kv WHERE k = 'absent'")
