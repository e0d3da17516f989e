"""The Python suite against two nodes of Cassandra 4.1."""

from collections.abc import Iterator

import pytest

from harness.checks import assert_python_suite_passes
from harness.matrix import WIRE_FORMATS
from harness.ring import Ring, own_ring
from harness.stage import Stage

pytestmark = pytest.mark.own_cluster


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
