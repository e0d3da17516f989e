"""Mutual TLS from drivers to the proxy, and from the proxy to nodes that require it."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from harness.checks import assert_only_proxies_reach_nodes, assert_reads_and_writes, assert_uses_nodes, large_value
from harness.pki import Authority
from harness.proxy import proxy_hosts
from harness.ring import SINGLE, VERSION, Ring, own_ring
from harness.stage import Stage
from harness.waiting import eventually

pytestmark = pytest.mark.own_cluster


@pytest.fixture(scope="module")
def ring(authority: Authority, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Ring]:
    setting = authority.node_encryption(optional=False)
    directory = tmp_path_factory.mktemp("cassandra-tls-")
    with own_ring(directory, VERSION, 3, "127.0.14", "--set", setting, tls=authority.context("admin")) as ring:
        yield ring


def tls_settings(authority: Authority, hosts: list[str]) -> str:
    stem, ca = authority.issue("proxy", *hosts), authority.directory / "ca.pem"
    keys = f'cert_file = "{stem}.pem", key_file = "{stem}.key"'
    return f"""
        tls = {{ {keys}, client_ca_file = "{ca}" }}
        cassandra.tls = {{ {keys}, ca_file = "{ca}", server_name = "db.test" }}
    """


@pytest.mark.parametrize("topology", ["sidecar", "colocated"])
def test_drivers_that_check_host_names_use_every_node(stage: Stage, authority: Authority, topology: str) -> None:
    ring = stage.ring
    hosts = proxy_hosts(ring, topology)
    proxies = stage.topology(topology, settings=tls_settings(authority, hosts), identify_by=("certificate",))
    clients = [stage.client(name, proxies[0], tls=authority.issue(f"{name}-app")) for name in ("python", "java")]

    for client in clients:
        assert_reads_and_writes(client, SINGLE)
        assert_uses_nodes(client, 3)
        large = large_value()
        client.execute(f"INSERT INTO {SINGLE}.kv (k, v) VALUES (?, ?)", "large", large)
        assert (client.execute(f"SELECT v FROM {SINGLE}.kv WHERE k = ?", "large") == [large]) is True
        assert proxies[0].metric("connections", tenant=f"{client.driver}-app") > 0
    assert_only_proxies_reach_nodes(ring, proxies, {client.user for client in clients})


@pytest.mark.parametrize("driver", ["python", "java"])
def test_the_drivers_do_check(stage: Stage, authority: Authority, driver: str) -> None:
    proxy = stage.proxy(settings=tls_settings(authority, ["elsewhere.test"]))
    with pytest.raises(RuntimeError, match="client exited"):
        stage.client(driver, proxy, tls=authority.issue("app"))
    await_logged(proxy.log, '"reason":"tls"')


def test_plain_text_to_such_a_node_is_explained(stage: Stage) -> None:
    proxy = stage.proxy()
    with pytest.raises(RuntimeError, match="client exited"):
        stage.client("python", proxy)
    await_logged(proxy.log, "if it requires TLS, add [cassandra.tls]")


def await_logged(log: Path, words: str) -> None:
    def check() -> None:
        assert words in log.read_text()

    eventually(check)
