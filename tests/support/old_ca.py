"""A proxy to the control plane under a CA like that of an early EKS cluster: it has no key identifiers."""

import ipaddress
import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.support.proxy import Proxy


class OldCaProxy(Proxy):
    def credentials(self):
        ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
        ca = _certificate("kubernetes", ca_key, ca_key, x509.BasicConstraints(ca=True, path_length=None))
        leaf = _certificate("kube-apiserver", key, ca_key, address)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.TemporaryDirectory() as folder:
            chain = Path(folder) / "chain.pem"
            chain.write_bytes(leaf + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
            context.load_cert_chain(chain)
        return ca, context


def _certificate(subject, key, ca_key, extension):
    now = datetime.now(UTC)
    names = (x509.Name.from_rfc4514_string(f"CN={name}") for name in ("kubernetes", subject))
    return (
        x509.CertificateBuilder(*names, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(extension, critical=True)
        .sign(ca_key, hashes.SHA256())
        .public_bytes(Encoding.PEM)
    )
