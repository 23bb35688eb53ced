"""An HTTP proxy on loopback. It joins every CONNECT to the control plane, whichever host that names."""

import select
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


@contextmanager
def tunnel(plane):
    """Yields its address, and a set that gains each request's target and Proxy-Authorization."""
    asked = set()

    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            asked.add((self.path, self.headers["Proxy-Authorization"]))
            with socket.create_connection(("127.0.0.1", urlsplit(plane.url).port)) as upstream:
                self.send_response(200)
                self.end_headers()
                _relay(self.connection, upstream)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


def _relay(one, other):
    with suppress(ConnectionError):
        while True:
            for source in select.select([one, other], [], [])[0]:
                if not (data := source.recv(65536)):
                    return
                (other if source is one else one).sendall(data)
