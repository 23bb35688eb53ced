"""JSON requests to the API server, each with a time limit, retried past passing faults.

A write may be sent twice when its reply is lost, so every write must carry a precondition or be idempotent.
"""

import ipaddress
import threading
import time
from collections.abc import Mapping
from urllib.parse import urlencode

import orjson
import urllib3

from kubectl_crdsafe.clients.credentials import Channel, open_channel
from kubectl_crdsafe.clients.kubeconfig import Target
from kubectl_crdsafe.model.errors import ApiError, ClusterError, UnreachableError
from kubectl_crdsafe.model.objects import Json, dig

JSON = "application/json"
DEFAULT_TIMEOUT = 60.0
_CONNECT_TIMEOUT = 10.0
_PAUSES = (0.1, 0.3, 0.8, 2.0)
_LONGEST_PAUSE = 30.0
_PASSING = (429, 500, 502, 503, 504)
_NEXT_STEPS = {
    401: "Log in again, and check with: kubectl auth whoami",
    403: "Ask for that permission, or use an account that has it.",
}


class ExpiredListError(ApiError):
    """A continue token ran out. `resume` is the one that the server offers in its place, if any."""

    resume = ""


class Transport:
    def __init__(self, target: Target, timeout: float = 0) -> None:
        self._target = target
        seconds = timeout or DEFAULT_TIMEOUT
        self._timeout = urllib3.Timeout(connect=min(seconds, _CONNECT_TIMEOUT), read=seconds)
        self._compress = not (target.cluster.get("disable-compression") or _is_loopback(target.server))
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
        response = self._persist(method, url, headers, payload, doing, retry)
        if response.status >= 300:
            raise _api_error(doing, response)
        try:
            answer: Json = orjson.loads(response.data)
        except orjson.JSONDecodeError as error:
            raise ClusterError(
                f"cannot {doing}: {self._target.server} did not answer with JSON",
                "Check that this is the address of a Kubernetes API server.",
            ) from error
        return answer

    def _persist(
        self, method: str, url: str, headers: dict[str, str], body: bytes | None, doing: str, retry: bool
    ) -> urllib3.BaseHTTPResponse:
        pauses = iter(_PAUSES)
        timeouts, renewed, channel = 0, False, self._open()
        while True:
            pause = next(pauses, None)
            try:
                response = self._send(channel, method, url, headers, body)
            except urllib3.exceptions.HTTPError as error:
                timeouts += _is_timeout(error)
                if pause is None or not retry or timeouts > 1 or _is_bad_certificate(error):
                    raise self._unreachable(doing, error) from error
            else:
                if response.status == 401 and not renewed:
                    renewed, channel = True, self._open(expired=channel)
                    continue
                if pause is None or not _may_pass(response, retry):
                    return response
                asked = response.headers.get("Retry-After", "")
                pause = min(float(asked), _LONGEST_PAUSE) if asked.isdigit() else pause
            time.sleep(pause)

    def _send(
        self, channel: Channel, method: str, url: str, headers: dict[str, str], body: bytes | None
    ) -> urllib3.BaseHTTPResponse:
        merged = channel.headers | headers
        return channel.pool.urlopen(
            method, url, redirect=False, headers=merged, body=body, timeout=self._timeout, retries=False
        )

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


def _may_pass(response: urllib3.BaseHTTPResponse, retry: bool) -> bool:
    # The server reports a dead webhook and an unknown field as 500s too, and those do not pass.
    lasting = b"webhook" in response.data or b"failed to create typed" in response.data
    return (response.status in _PASSING and not lasting) if retry else response.status == 429


def _is_timeout(error: Exception) -> bool:
    refused = isinstance(error, urllib3.exceptions.NewConnectionError)
    return isinstance(error, urllib3.exceptions.TimeoutError) and not refused


def _is_bad_certificate(error: Exception) -> bool:
    return isinstance(error, urllib3.exceptions.SSLError) and "certificate" in str(error).lower()


def _is_loopback(server: str) -> bool:
    try:
        return ipaddress.ip_address((urllib3.util.parse_url(server).host or "").strip("[]")).is_loopback
    except ValueError:
        return False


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
