"""An HTTPS server on loopback, in a thread, with a certificate that is its own CA."""

import ipaddress
import ssl
import sys
import tempfile
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class LoopbackServer:
    """A subclass gives `handle(exchange)`, and answers with `exchange.reply`."""

    def credentials(self):
        """The CA that clients trust, and the server's TLS context."""
        return _credentials()

    def __enter__(self):
        self.ca_pem, context = self.credentials()
        self._server = _Server(("127.0.0.1", 0), Exchange)
        self._server.owner = self
        self._server.socket = context.wrap_socket(
            self._server.socket, server_side=True, do_handshake_on_connect=False
        )
        self.url = f"https://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.stopped = True
        self._server.shutdown()
        self._server.server_close()


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def reply(self, status, body, headers=None, deliver=None):
        """`deliver(exchange, body)` sends the body in some other way than whole."""
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **(headers or {})}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if deliver:
            deliver(self, body)
            self.hang_up()
        else:
            self.wfile.write(body)

    def hang_up(self):
        self.close_connection = True

    def until_stopped(self, act=lambda: None):
        while not self.server.stopped:
            act()
            time.sleep(0.05)
        self.hang_up()

    def log_message(self, *_):
        pass

    def _handle(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.stopped:
            self.hang_up()
        else:
            self.server.owner.handle(self)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _handle  # noqa: N815


class _Server(ThreadingHTTPServer):
    request_queue_size = 64
    stopped = False

    def handle_error(self, request, client_address):
        # Clients that are killed, or that give up, break their connections.
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


def _credentials():
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "crdsafe tests")])
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    secret = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.TemporaryDirectory() as folder:
        chain = Path(folder) / "chain.pem"
        chain.write_bytes(certificate + secret)
        context.load_cert_chain(chain)
    return certificate, context
