"""A swap of the binary under writes that are not idempotent."""

from functools import cache, partial

import pytest

from harness.ring import Ring
from harness.stage import Stage
from harness.writers import APPEND, Writers


@pytest.mark.parametrize("topology", ["sidecar", pytest.param("colocated", marks=pytest.mark.local_nodes), "gateway"])
def test_every_acknowledged_write_exists_exactly_once(stage: Stage, ring: Ring, topology: str) -> None:
    proxies = stage.topology(topology, drain="20s")
    session, java = stage.session(proxies[0]), stage.client("java", proxies[0])
    prepare = cache(session.prepare)

    def write(key: str) -> None:
        session.execute(prepare(APPEND), [key])

    with Writers(ring, [partial(java.execute, APPEND), *[write] * 8]) as writers:
        writers.await_progress()
        for proxy in proxies:
            proxy.upgrade()
            writers.await_progress()

    print(f"{topology}: {len(writers.acknowledged)} acknowledged; errors: {dict(writers.kinds_of_error())}")
    assert writers.stored() == dict.fromkeys(writers.acknowledged, 1)
