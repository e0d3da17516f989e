"""A certificate authority whose certificates Cassandra, the proxy and the drivers can all read."""

import json
import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
    pkcs12,
)

STORE_PASSWORD = "not-secret"
LOCKED = BestAvailableEncryption(STORE_PASSWORD.encode())


class Authority:
    """Keeps `ca.pem`, `ca.p12` and what it issues in `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._certificate = self._sign("ca", self._key, x509.BasicConstraints(ca=True, path_length=None))
        (directory / "ca.pem").write_bytes(self._certificate.public_bytes(Encoding.PEM))
        trusted = [pkcs12.PKCS12Certificate(self._certificate, b"ca")]
        (directory / "ca.p12").write_bytes(pkcs12.serialize_java_truststore(trusted, LOCKED))

    def issue(self, name: str, *hosts: str) -> Path:
        """Writes NAME.pem, NAME.key and NAME.p12, and gives their path without the suffix."""
        key, stem = ec.generate_private_key(ec.SECP256R1()), self.directory / name
        names = map(_alternative_name, hosts)
        certificate = self._sign(name, key, x509.SubjectAlternativeName([x509.DNSName(name), *names]))
        stem.with_suffix(".pem").write_bytes(certificate.public_bytes(Encoding.PEM))
        stem.with_suffix(".key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        store = pkcs12.serialize_key_and_certificates(name.encode(), key, certificate, [self._certificate], LOCKED)
        stem.with_suffix(".p12").write_bytes(store)
        return stem

    def context(self, name: str) -> ssl.SSLContext:
        """For a client with this name, that checks the chain and no host name."""
        context, stem = ssl.create_default_context(cafile=self.directory / "ca.pem"), self.issue(name)
        context.load_cert_chain(stem.with_suffix(".pem"), stem.with_suffix(".key"))
        context.check_hostname = False
        return context

    def node_encryption(self, optional: bool) -> str:
        """The line of cassandra.yaml for a node that asks for certificates. Its own has a DNS name and no address."""
        options = {
            "enabled": True,
            "optional": optional,
            "require_client_auth": True,
            "store_type": "PKCS12",
            "keystore": f"{self.issue('node', 'db.test')}.p12",
            "truststore": f"{self.directory}/ca.p12",
            "keystore_password": STORE_PASSWORD,
            "truststore_password": STORE_PASSWORD,
        }
        return f"client_encryption_options: {json.dumps(options)}"

    def _sign(self, name: str, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType) -> x509.Certificate:
        subject, issuer = (x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, each)]) for each in (name, "ca"))
        now, day = datetime.now(UTC), timedelta(days=1)
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        return builder.add_extension(extension, critical=False).sign(self._key, hashes.SHA256())


def _alternative_name(text: str) -> x509.GeneralName:
    if "://" in text:
        return x509.UniformResourceIdentifier(text)
    return x509.IPAddress(ip_address(text)) if text[0].isdigit() else x509.DNSName(text)
