"""What keytool and openssl make by default, between a real driver and a real node that requires mutual TLS."""

import json
import ssl
from pathlib import Path

from harness.proxy import BINARY
from harness.ring import SINGLE, own_ring
from harness.shipped import output
from harness.stage import Stage

MAKE_FILES = """
    echo changeit >password
    openssl req -x509 -newkey rsa -subj /CN=ca -keyout ca.key -out ca.pem -nodes
    openssl req -newkey rsa -subj /CN=app -keyout app.key -out app.csr -nodes
    openssl x509 -req -in app.csr -CA ca.pem -CAkey ca.key -out app.pem
    openssl pkcs12 -export -in app.pem -inkey app.key -out app.p12 -passout file:password
    tool() { keytool -noprompt -storepass changeit "$@"; }
    tool -genkeypair -keyalg EC -alias node -dname CN=node -keystore node.jks -storetype JKS -keypass changeit
    tool -exportcert -rfc -alias node -keystore node.jks -file node.pem
    tool -importcert -alias node -keystore trust.p12 -file node.pem
    tool -importcert -alias ca -keystore trust.p12 -file ca.pem
"""


def test_the_node_s_own_stores_serve_the_proxy(tmp_path: Path) -> None:
    output("sh", "-ec", MAKE_FILES, cwd=tmp_path)
    context = ssl.create_default_context(cafile=tmp_path / "node.pem")
    context.load_cert_chain(tmp_path / "app.pem", tmp_path / "app.key")
    context.check_hostname = False
    options = {
        "enabled": True,
        "optional": False,
        "require_client_auth": True,
        "keystore": f"{tmp_path}/node.jks",
        "truststore": f"{tmp_path}/trust.p12",
        "keystore_password": "changeit",
        "truststore_password": "changeit",
    }
    setting = f"client_encryption_options: {json.dumps(options)}"
    passwords = "".join(f"{store}_password_file = '{tmp_path}/password'\n" for store in ("keystore", "truststore"))

    with (
        own_ring(tmp_path / "ring", "5.0", 1, "127.0.18", "--set", setting, tls=context) as ring,
        Stage(ring, tmp_path) as stage,
    ):
        for keystore in ("node.jks", "app.p12"):
            settings = f"""
                [tls]
                keystore = '{tmp_path}/node.jks'
                client_truststore = '{tmp_path}/trust.p12'
                {passwords}
                [cassandra.tls]
                keystore = '{tmp_path}/{keystore}'
                truststore = '{tmp_path}/trust.p12'
                verify = 'ca'
                {passwords}
            """
            session = stage.session(stage.proxy(settings=settings), ssl_context=context)
            session.execute(f"INSERT INTO {SINGLE}.kv (k, v) VALUES ('tls', '{keystore}')")
            assert session.execute(f"SELECT v FROM {SINGLE}.kv WHERE k = 'tls'").one().v == keystore

        def check(tls: str) -> str:
            (tmp_path / "checked.toml").write_text(f"cassandra.nodes = '{ring.nodes[0]}'\n{tls}")
            return output("sh", "-c", '"$0" check --config checked.toml --connect; true', BINARY, cwd=tmp_path)

        assert "answers over TLS" in check(settings)
        assert "if it requires TLS, add [cassandra.tls]" in check("")
        assert "may require a certificate" in check("cassandra.tls = { ca_file = 'node.pem', verify = 'ca' }")
