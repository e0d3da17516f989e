"""Fixtures, and the choice of tests that the cluster allows."""

import gc
import signal
import socket
from collections.abc import Iterator
from ipaddress import ip_address

import pytest

pytest.register_assert_rewrite("harness")

from harness.pki import Authority  # noqa: E402
from harness.ring import (  # noqa: E402
    IS_BEFORE_4,
    NEWEST_VERSION,
    VERSION,
    Ring,
    existing_nodes,
    existing_ring,
    own_ring,
)
from harness.stage import Stage  # noqa: E402


def unavailable_markers() -> list[str]:
    nodes = existing_nodes()
    if not nodes:
        if VERSION == NEWEST_VERSION:
            return []
        return ["once", "since_4"] if IS_BEFORE_4 else ["once"]
    local = all(ip_address(socket.gethostbyname(node.host)).is_loopback for node in nodes)
    return ["own_cluster"] if local else ["own_cluster", "local_nodes"]


def pytest_configure() -> None:
    # Like Ctrl-C, these then unwind the fixtures, which stop the servers.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    # The driver makes many objects for each request, and by default the collector takes much of a load's time.
    gc.set_threshold(100_000)


def pytest_report_header() -> list[str]:
    return [f"for this cluster, deselecting tests marked {marker}" for marker in unavailable_markers()]


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    markers = unavailable_markers()
    deselected = [item for item in items if any(map(item.get_closest_marker, markers))]
    config.hook.pytest_deselected(items=deselected)
    items[:] = [item for item in items if item not in deselected]


@pytest.fixture(scope="session")
def ring(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Ring]:
    """Three nodes of Cassandra, or the existing cluster."""
    if existing_nodes():
        context = existing_ring(3).prepared()
    else:
        context = own_ring(tmp_path_factory.mktemp(f"cassandra-{VERSION}-"), VERSION, 3, "127.0.10")
    with context as ring:
        yield ring


@pytest.fixture(scope="module")
def authority(tmp_path_factory: pytest.TempPathFactory) -> Authority:
    return Authority(tmp_path_factory.mktemp("pki"))


@pytest.fixture
def stage(ring: Ring, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Stage]:
    with Stage(ring, tmp_path_factory.mktemp("stage")) as stage:
        yield stage
