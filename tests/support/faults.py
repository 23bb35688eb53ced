"""Hooks for the proxy, each a way for a request to go wrong, and a command that a test can stop."""

import itertools
import json
import os
import signal
import socket
import struct
import subprocess
import threading
from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from tests.support.proxy import Hang, HangUp, Proxy, Response
from tests.support.shell import Result

exhaustive = pytest.mark.skipif(not os.environ.get("CRDSAFE_ALL_FAULTS"), reason="run by `make faults`")


def rarely(*values):
    return pytest.param(*values, marks=exhaustive)


def answering(code, message, retry_after=None, **metadata):
    status = json.dumps({"kind": "Status", "code": code, "message": message, "metadata": metadata}).encode()
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return lambda request, forward: Response(code, status, headers)


throttled = answering(429, "Too many requests, please try again later.", retry_after=0)
failing = answering(500, "etcdserver: leader changed")
unavailable = answering(503, "the server is shutting down", retry_after=0)
unauthorized = answering(401, "Unauthorized")


def passing(request, forward):
    return forward()


def reply_lost(request, forward):
    forward()
    raise HangUp


def failing_after_the_write(request, forward):
    forward()
    return answering(500, "etcdserver: request timed out")(request, forward)


def reset_in_mid_body(request, forward):
    def deliver(exchange, body):
        exchange.wfile.write(body[: len(body) // 2])
        exchange.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        exchange.connection.close()

    return replace(forward(), deliver=deliver)


def hanging(request, forward):
    raise Hang


def stalling_in_mid_body(request, forward):
    return Response(200, b" " * 1000, deliver=lambda exchange, _: exchange.until_stopped())


def trickling(request, forward):
    def deliver(exchange, _):
        exchange.until_stopped(lambda: exchange.wfile.write(b" "))

    return Response(200, b" " * 1_000_000, deliver=deliver)


def in_turn(*hooks, where=lambda request: True):
    """The requests chosen by `where` meet these hooks, one each. All others pass."""
    due = iter(hooks)
    return lambda request, forward: (next(due, passing) if where(request) else passing)(request, forward)


class Storm:
    """Every request of crdsafe's fails at first. Every write does so after it has gone through."""

    def __init__(self):
        self.met = Counter()
        self._reads = itertools.cycle([throttled, failing, unavailable, reset_in_mid_body, reply_lost])
        self._writes = itertools.cycle([reply_lost, reset_in_mid_body, failing_after_the_write])
        self._bodies = defaultdict(set)
        self._lock = threading.Lock()

    def __call__(self, request, forward):
        with self._lock:
            # A write that is made anew has a new body, and must get through in the end.
            bodies = self._bodies[request.method, request.path, request.headers.get("Content-Type")]
            fault = passing
            if request.by_crdsafe and request.body not in bodies and len(bodies) < 3:
                bodies.add(request.body)
                self.met["writes" if request.writes else "reads"] += 1
                fault = next(self._writes if request.writes else self._reads)
        return fault(request, forward)


class Running:
    """A command behind a proxy, in a process group of its own as under a shell."""

    def __init__(self, sh, command):
        self._sh, self._command = sh, [str(word) for word in command]
        self._started = threading.Event()

    def through(self, hook):
        """Waits for the end of the output, and so for a plugin that outlives Helm too."""
        with Proxy(self._sh.plane, hook) as proxy:
            self._process = subprocess.Popen(
                self._command,
                cwd=self._sh.home,
                env=self._sh.env | proxy.env(self._sh.home),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                process_group=0,
            )
            self._started.set()
            try:
                out, err = self._process.communicate(timeout=240)
            except subprocess.TimeoutExpired:
                self.signal_group(signal.SIGKILL)
                raise
        assert "Traceback" not in err, err
        return Result(self._process.returncode, out, err)

    @property
    def pid(self):
        self._started.wait()
        return self._process.pid

    def signal_group(self, number):
        os.killpg(self.pid, number)

    def signal_leader(self, number):
        os.kill(self.pid, number)
