"""A swap of the binary, and a drain, under writes that are not idempotent."""

from collections.abc import Callable
from functools import cache, partial

import pytest

from harness.client import Client
from harness.matrix import TOPOLOGIES
from harness.pki import Authority
from harness.proxy import proxy_hosts
from harness.ring import DRIVERS
from harness.stage import Stage
from harness.writers import APPEND, Writers

Write = Callable[[str], object]


def writes_by(clients: list[Client]) -> list[Write]:
    return [partial(client.execute, APPEND) for client in clients]


def assert_no_write_fails_or_repeats(stage: Stage, writes: list[Write], changes: list[Callable[[], None]]) -> None:
    with Writers(stage.ring, writes) as writers:
        writers.await_progress(30)
        # A driver's first requests can time out on a cold machine, with or without a proxy.
        early = set(writers.errors)
        for change in changes:
            change()
            writers.await_progress(30)

    print(f"{len(writers.acknowledged)} acknowledged")
    assert [error for key, error in writers.errors.items() if key not in early] == []
    stored = {key: count for key, count in writers.stored().items() if key not in early}
    assert stored == dict.fromkeys(writers.acknowledged, 1)


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_an_upgrade_fails_no_request_and_repeats_none(stage: Stage, topology: str) -> None:
    proxies = stage.topology(topology, drain="20s")
    session = stage.session(proxies[0])
    prepare = cache(session.prepare)

    def write_on_shared_connections(key: str) -> None:
        session.execute(prepare(APPEND), [key])

    writes = [*writes_by(stage.all_clients(proxies[0])), *[write_on_shared_connections] * 8]
    assert_no_write_fails_or_repeats(stage, writes, [proxy.upgrade for proxy in proxies])


@pytest.mark.parametrize(
    "topology",
    [pytest.param("sidecar", marks=pytest.mark.long), pytest.param("colocated", marks=pytest.mark.local_nodes)],
)
def test_an_upgrade_that_has_to_close_tls_connections_fails_no_request(
    stage: Stage, authority: Authority, topology: str
) -> None:
    stem = authority.issue("proxy", *proxy_hosts(stage.ring, topology))
    settings = f'tls = {{ cert_file = "{stem}.pem", key_file = "{stem}.key" }}'
    # A sidecar's drivers need time to reconnect to one node before they lose the next.
    proxy = stage.topology(topology, settings=settings, drain="20s" if topology == "sidecar" else "4s")[0]
    clients = [stage.client(driver, proxy, tls=authority.issue(driver)) for driver in DRIVERS if driver != "scylla"]

    assert_no_write_fails_or_repeats(stage, writes_by(clients), [proxy.upgrade])


@pytest.mark.local_nodes
def test_a_drain_with_no_successor_fails_no_request(stage: Stage) -> None:
    proxy = stage.topology("colocated", drain="4s")[0]

    assert_no_write_fails_or_repeats(stage, writes_by(stage.all_clients(proxy)), [proxy.stop])
