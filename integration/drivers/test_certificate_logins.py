"""A node that gives the holder of a certificate a role, which through the proxy would be the proxy's."""

import json
from collections.abc import Iterator

import pytest
from cassandra.cluster import NoHostAvailable

from harness.pki import Authority
from harness.ring import USERS, Ring, own_ring
from harness.stage import Stage

pytestmark = [pytest.mark.own_cluster, pytest.mark.once]

IDENTITY = "spiffe://example.test/proxy"
ROLE = USERS["java"]


@pytest.fixture(scope="module")
def ring(authority: Authority, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Ring]:
    """Clients in plain text log in by password."""
    authenticator = {
        "class_name": "org.apache.cassandra.auth.MutualTlsWithPasswordFallbackAuthenticator",
        "parameters": {"validator_class_name": "org.apache.cassandra.auth.SpiffeCertificateValidator"},
    }
    options = ["--set", authority.node_encryption(optional=True)]
    options += ["--set", f"authenticator: {json.dumps(authenticator)}"]
    with own_ring(tmp_path_factory.mktemp("cassandra-mtls-"), "5.0", 1, "127.0.16", *options) as ring:
        ring.execute(f"ADD IDENTITY '{IDENTITY}' TO ROLE '{ROLE}'")
        yield ring


@pytest.fixture
def settings(authority: Authority) -> str:
    stem, ca = authority.issue("proxy", IDENTITY), authority.directory / "ca.pem"
    return f'cassandra.tls = {{ cert_file = "{stem}.pem", key_file = "{stem}.key", ca_file = "{ca}", verify = "ca" }}'


@pytest.mark.parametrize("topology", ["gateway", "colocated"])
def test_a_shared_proxy_does_not_lend_its_role(stage: Stage, settings: str, topology: str) -> None:
    proxy = stage.topology(topology, settings=settings)[0]
    with pytest.raises(NoHostAvailable, match="the node logs clients in by certificate"):
        stage.session(proxy, user="anyone", password="anything")


def test_a_sidecar_has_its_role_and_the_client_cannot_choose_a_tenant(stage: Stage, ring: Ring, settings: str) -> None:
    proxy = stage.proxy(settings=settings)
    stage.session(proxy, user="payments", password="anything")

    assert {row.username for _, row in ring.clients() if row.username} == {ROLE}
    assert proxy.metric("connections", tenant="payments") == 0
    assert proxy.metric("connections", tenant="127.0.0.1") > 0
