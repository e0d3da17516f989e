"""Drivers that stay open while the contact node and the proxy restart. All run at once, as recovery is slow."""

from functools import partial

import pytest

from harness.address import Address
from harness.checks import assert_only_proxies_reach_nodes, assert_reads_and_writes, assert_uses_nodes
from harness.client import Client, DriverError
from harness.ring import REPLICATED, Ring
from harness.stage import Stage
from harness.waiting import eventually


@pytest.fixture(autouse=True)
def rows_on_every_replica(ring: Ring) -> None:
    for key in "abcdefghij":
        ring.execute(f"INSERT INTO {REPLICATED}.kv (k, v) VALUES ('{key}', '{key.upper()}')")


def assert_carry_on(clients: list[Client], nodes: int) -> None:
    for client in clients:
        assert_uses_nodes(client, nodes)
        eventually(partial(assert_reads_and_writes, client, REPLICATED), retry_on=DriverError)


def assert_gocql_marks_down(clients: list[Client], nodes: list[Address]) -> None:
    assert next(client for client in clients if client.driver == "gocql").nodes_down() == nodes


@pytest.mark.own_cluster
def test_drivers_carry_on_through_a_restart_of_the_contact_node(stage: Stage, ring: Ring) -> None:
    proxy = stage.proxy()
    clients = stage.all_clients(proxy)
    assert_carry_on(clients, 3)
    before = [client.nodes() for client in clients]
    survivor = next(node for node in before[0] if node != proxy.address)
    session = stage.session(proxy)
    events = stage.events(session, survivor, "STATUS_CHANGE")

    ring.stop_node(ring.nodes[0])
    try:
        assert_carry_on(clients, 2)
        eventually(partial(assert_gocql_marks_down, clients, [proxy.address]))
    finally:
        ring.start_node(ring.nodes[0])

    assert_carry_on(clients, 3)
    assert [client.nodes() for client in clients] == before
    assert_only_proxies_reach_nodes(ring, [proxy], {client.user for client in clients})

    def events_name_the_proxy() -> None:
        assert {(event["change_type"], event["address"]) for event in events} == {
            ("DOWN", proxy.address),
            ("UP", proxy.address),
        }

    eventually(events_name_the_proxy)


def test_drivers_carry_on_through_a_restart_of_the_proxy(stage: Stage, ring: Ring) -> None:
    proxy = stage.proxy()
    clients = stage.all_clients(proxy)
    assert_carry_on(clients, 3)
    before = [client.nodes() for client in clients]

    proxy.stop()
    for client in clients:
        with pytest.raises(DriverError):
            client.coordinators(1)
    eventually(partial(assert_gocql_marks_down, clients, before[0]))
    proxy.start()

    assert_carry_on(clients, 3)
    assert [client.nodes() for client in clients] == before
    assert_only_proxies_reach_nodes(ring, [proxy], {client.user for client in clients})
