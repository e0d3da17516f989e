"""A swap of the binary, and a drain, under writes that are not idempotent."""

from collections import Counter
from functools import cache, partial

import pytest

from harness.matrix import TOPOLOGIES
from harness.proxy import Proxy
from harness.stage import Stage
from harness.writers import APPEND, Writers


def every_driver_writing(stage: Stage, proxy: Proxy) -> Writers:
    """One writer for each driver, and eight more that share the connections of one Python session."""
    session = stage.session(proxy)
    prepare = cache(session.prepare)

    def write(key: str) -> None:
        session.execute(prepare(APPEND), [key])

    return Writers(stage.ring, [*(partial(each.execute, APPEND) for each in stage.all_clients(proxy)), *[write] * 8])


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_an_upgrade_fails_no_request_and_repeats_none(stage: Stage, topology: str) -> None:
    proxies = stage.topology(topology, drain="20s")

    with every_driver_writing(stage, proxies[0]) as writers:
        writers.await_progress(30)
        # A driver's first requests can time out on a cold machine, with or without a proxy.
        early = set(writers.errors)
        for proxy in proxies:
            proxy.upgrade()
            writers.await_progress(30)

    assert [error for key, error in writers.errors.items() if key not in early] == []
    stored = {key: count for key, count in writers.stored().items() if key not in early}
    assert stored == dict.fromkeys(writers.acknowledged, 1)


@pytest.mark.local_nodes
def test_a_drain_fails_at_most_the_request_that_crosses_a_close(stage: Stage) -> None:
    proxies = stage.topology("colocated", drain="4s")

    with every_driver_writing(stage, proxies[0]) as writers:
        writers.await_progress(30)
        early = set(writers.errors)
        proxies[0].stop()
        writers.await_progress(30)

    errors = [error for key, error in writers.errors.items() if key not in early]
    print(f"{len(writers.acknowledged)} acknowledged; errors: {errors}")
    # Python sends such a request to the next node. gocql has two connections to each node, and the others one.
    assert Counter(str(error).split(":")[0] for error in errors) <= Counter(java=1, node=1, gocql=2, scylla=1)
    stored = {key: count for key, count in writers.stored().items() if key not in early}
    assert stored == dict.fromkeys(writers.acknowledged, 1)
