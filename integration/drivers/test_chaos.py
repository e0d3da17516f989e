"""Faults of nodes, of the network and of the proxy, under writes from two tenants that are both over their limits."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import pytest
from cassandra import ConsistencyLevel
from cassandra.cluster import EXEC_PROFILE_DEFAULT, ExecutionProfile
from cassandra.policies import ConstantReconnectionPolicy, FallthroughRetryPolicy

from harness.checks import assert_reads_and_writes
from harness.client import DriverError
from harness.forwarder import Forwarder
from harness.ring import REPLICATED, USERS, Ring
from harness.stage import Stage
from harness.waiting import eventually
from harness.writers import APPEND, Writers

SETTINGS = f"""
    timeouts = {{ answer = "5s", handshake = "5s" }}

    [[tenants]]
    name = "{USERS["python"]}"
    rate = "60/s"
    on_limit = "queue"
    max_wait = "30ms"

    [[tenants]]
    name = "{USERS["java"]}"
    rate = "20/s"
    on_limit = "reject"
"""
JAVA = "basic.request.consistency=QUORUM advanced.reconnection-policy.max-delay=1second"

# Longer than timeouts.answer, so that the proxy gives up on the node.
FAULT_SECONDS = 7


@contextmanager
def killed(ring: Ring, number: int) -> Iterator[None]:
    ring.signal_node(ring.nodes[number], signal.SIGKILL)
    try:
        yield
    finally:
        ring.stop_node(ring.nodes[number])
        ring.start_node(ring.nodes[number])


@contextmanager
def frozen(ring: Ring, number: int) -> Iterator[None]:
    ring.signal_node(ring.nodes[number], signal.SIGSTOP)
    try:
        yield
    finally:
        ring.signal_node(ring.nodes[number], signal.SIGCONT)


@contextmanager
def delayed(link: Forwarder, seconds: float) -> Iterator[None]:
    link.delay = seconds
    yield
    link.delay = 0


@pytest.mark.own_cluster
@pytest.mark.timeout(900)
def test_every_acknowledged_write_can_be_read_and_none_that_was_refused_exists(stage: Stage, ring: Ring) -> None:
    link = stage.forwarder(ring.nodes[0])
    proxy = stage.proxy([link.address], settings=SETTINGS)
    # With no retry, an error is the outcome of the only attempt.
    profile = ExecutionProfile(retry_policy=FallthroughRetryPolicy(), consistency_level=ConsistencyLevel.QUORUM)
    reconnection = ConstantReconnectionPolicy(1, max_attempts=None)
    session = stage.session(proxy, execution_profiles={EXEC_PROFILE_DEFAULT: profile}, reconnection_policy=reconnection)
    java, gocql = stage.client("java", proxy, settings=JAVA), stage.client("gocql", proxy)

    def write(key: str) -> None:
        session.execute(APPEND.replace("?", "%s"), [key])

    faults = [delayed(link, 0.3), delayed(link, float("inf")), frozen(ring, 2), killed(ring, 1)]
    with Writers(ring, [partial(java.execute, APPEND), *[write] * 6]) as writers:
        writers.await_progress(20)
        for fault in faults:
            with fault:
                time.sleep(FAULT_SECONDS)
                writers.await_progress(20)
                eventually(partial(assert_reads_and_writes, gocql, REPLICATED), retry_on=DriverError)
            writers.await_progress(20)
        proxy.kill()
        proxy.start()
        writers.await_progress(20)

    stored = eventually(writers.stored, retry_on=Exception)
    refused = [key for key, error in writers.errors.items() if 'cql-throttle: tenant "' in str(error)]
    print(f"{len(writers.acknowledged)} acknowledged, {len(refused)} refused; {dict(writers.kinds_of_error())}")
    assert set(stored.values()) == {1}
    assert set(writers.acknowledged) <= set(stored)
    assert len(refused) > 100
    assert set(refused).isdisjoint(stored)
