"""JSON requests to the API server, each with a time limit, retried past passing faults.

A write may be sent twice when its reply is lost, so every write must carry a precondition or be idempotent.
"""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import TypeVar
from urllib.parse import urlencode

import orjson
import urllib3

from kubectl_crdsafe.clients.credentials import Channel, open_channel
from kubectl_crdsafe.clients.kubeconfig import Target
from kubectl_crdsafe.clients.proxies import is_loopback
from kubectl_crdsafe.model.errors import ApiError, ClusterError, UnreachableError
from kubectl_crdsafe.model.objects import Json, dig

JSON = "application/json"
DEFAULT_TIMEOUT = 60.0
_CONNECT_TIMEOUT = 10.0
_PAUSES = (0.1, 0.3, 0.8, 2.0)
_THROTTLED_PAUSES = (1.0,) * 10
_LONGEST_PAUSE = 30.0
_PASSING = (500, 502, 503, 504)
# The server reports a dead webhook and an unknown field with those codes too, and they do not pass.
_LASTING = (b"webhook ", b"failed to create typed")
_NEXT_STEPS = {
    401: "Log in again, and check with: kubectl auth whoami",
    403: "Ask for that permission, or use an account that has it.",
    429: "The server is overloaded. Run the same command again later.",
}

Reply = TypeVar("Reply")


class ExpiredListError(ApiError):
    """A continue token ran out. `resume` is the one that the server offers in its place, if any."""

    resume = ""


class Transport:
    def __init__(self, target: Target, timeout: float = 0) -> None:
        self._target = target
        self._seconds = timeout or DEFAULT_TIMEOUT
        self._timeout = urllib3.Timeout(connect=min(self._seconds, _CONNECT_TIMEOUT), read=self._seconds)
        self._compress = not (target.cluster.get("disable-compression") or is_loopback(target.server))
        self._channel: Channel | None = None
        self._login = threading.Lock()

    def request(
        self,
        method: str,
        path: str,
        *,
        doing: str,
        query: Mapping[str, object] | None = None,
        body: object = None,
        content_type: str = JSON,
        accept: str = JSON,
        retry: bool = True,
    ) -> Json:
        """`doing` completes "cannot ..." in an error. Without `retry`, only throttling is waited out."""
        parameters = urlencode({key: value for key, value in (query or {}).items() if value})
        url = self._target.server + path + (f"?{parameters}" if parameters else "")
        headers = {"Accept": accept, "Accept-Encoding": "gzip" if self._compress else "identity"}
        payload = None
        if body is not None:
            payload, headers["Content-Type"] = orjson.dumps(body), content_type
        data = self._persist(method, url, headers, payload, doing, retry)
        try:
            answer = orjson.loads(data)
        except orjson.JSONDecodeError:
            answer = None
        if not isinstance(answer, dict):
            raise ClusterError(
                f"cannot {doing}: {self._target.server} did not answer with JSON",
                "Check that this is the address of a Kubernetes API server.",
            )
        return answer

    def _persist(
        self, method: str, url: str, headers: dict[str, str], body: bytes | None, doing: str, retry: bool
    ) -> bytes:
        pauses, throttled_pauses = iter(_PAUSES if retry else ()), iter(_THROTTLED_PAUSES)
        timeouts, renewed, resent, channel = 0, False, False, self._open()
        while True:
            try:
                response = self._send(channel, method, url, headers, body)
            except (urllib3.exceptions.HTTPError, TimeoutError) as error:
                timeouts += _is_timeout(error)
                pause = next(pauses, None)
                if pause is None or timeouts > 1 or _is_bad_certificate(error):
                    raise self._unreachable(doing, error) from error
                resent = True
            else:
                if response.status < 300:
                    return response.data
                if response.status == 401 and not renewed:
                    renewed, channel = True, self._open(expired=channel)
                    continue
                pause = next(throttled_pauses if response.status == 429 else pauses, None)
                if pause is None or not _may_pass(response):
                    refusal = _api_error(doing, response)
                    refusal.resent = resent
                    raise refusal
                resent |= response.status != 429
                asked = response.headers.get("Retry-After", "")
                pause = min(float(asked), _LONGEST_PAUSE) if asked.isdecimal() else pause
            time.sleep(pause)

    def _send(
        self, channel: Channel, method: str, url: str, headers: dict[str, str], body: bytes | None
    ) -> urllib3.BaseHTTPResponse:
        merged = channel.headers | headers
        # A socket's time limit is for one read, so it ends neither a reply that trickles nor a name lookup.
        return in_background(
            lambda: channel.pool.urlopen(
                method, url, redirect=False, headers=merged, body=body, timeout=self._timeout, retries=False
            )
        ).result(self._seconds)

    def _open(self, expired: Channel | None = None) -> Channel:
        with self._login:
            if self._channel is None or self._channel is expired:
                self._channel = open_channel(self._target)
            return self._channel

    def _unreachable(self, doing: str, error: Exception) -> UnreachableError:
        if _is_timeout(error):
            cause = "no answer in time"
        else:
            cause = str(error.__cause__ or (error.args[-1] if error.args else error))
        return UnreachableError(
            f"cannot {doing}: cannot reach {self._target.server} (context {self._target.name}): {cause}",
            "Check the context, your network and the cluster with: kubectl get --raw /readyz",
        )


def in_background(request: Callable[[], Reply]) -> Future[Reply]:
    """On a thread that, unlike an executor's, does not keep the process alive."""
    reply: Future[Reply] = Future()

    def attempt() -> None:
        try:
            reply.set_result(request())
        except Exception as error:
            reply.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    return reply


def _may_pass(response: urllib3.BaseHTTPResponse) -> bool:
    return response.status in (429, *_PASSING) and not any(words in response.data for words in _LASTING)


def _is_timeout(error: Exception) -> bool:
    refused = isinstance(error, urllib3.exceptions.NewConnectionError)
    return isinstance(error, TimeoutError | urllib3.exceptions.TimeoutError) and not refused


def _is_bad_certificate(error: Exception) -> bool:
    return isinstance(error, urllib3.exceptions.SSLError) and "certificate" in str(error).lower()


def _api_error(doing: str, response: urllib3.BaseHTTPResponse) -> ApiError:
    try:
        status = orjson.loads(response.data)
    except orjson.JSONDecodeError:
        status = {"message": response.data[:300].decode(errors="replace").strip()}
    reason, message = dig(status, "reason") or "", dig(status, "message") or f"HTTP {response.status}"
    if response.status == 410:
        expired = ExpiredListError(doing, 410, reason, message)
        expired.resume = dig(status, "metadata", "continue") or ""
        return expired
    return ApiError(doing, response.status, reason, message, _NEXT_STEPS.get(response.status, ""))
