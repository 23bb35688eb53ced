"""JSON requests to the API server, each with a time limit, retried past passing faults.

A write may be sent twice when its reply is lost, so every write must carry a precondition or be idempotent.
"""

import re
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from time import perf_counter
from typing import TypeVar
from urllib.parse import urlencode, urljoin, urlsplit

import orjson
import urllib3

from kubectl_crdsafe.clients.credentials import Channel, open_channel
from kubectl_crdsafe.clients.kubeconfig import Target, is_loopback, without_password
from kubectl_crdsafe.clients.log import log
from kubectl_crdsafe.clients.withholding import warning_without_values, without_values
from kubectl_crdsafe.errors import ApiError, ClusterError, UnreachableError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import CRDS, Json, dig

JSON = "application/json"
_DEFAULT_TIMEOUT = 60.0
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
_MOST_REDIRECTS = 10
_WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')

Reply = TypeVar("Reply")


class ExpiredListError(ApiError):
    """A continue token ran out. `resume` is the one that the server offers in its place, if any."""

    resume = ""


class OversizedReplyError(ClusterError):
    """The reply was longer than the caller would take, and was dropped."""


@frozen
class _Response:
    status: int
    headers: Mapping[str, str]
    data: bytes
    redirect: str
    # In place of `data`, where the request streams and the server has taken it.
    stream: urllib3.BaseHTTPResponse | None = None


@frozen
class _Request:
    method: str
    path: str
    url: str
    headers: dict[str, str]
    body: object
    doing: str
    most_bytes: int | None
    streams: bool = False

    def __str__(self) -> str:
        return f"{self.method} {re.sub('(?<=[?&]continue=)[^&]*', '...', self.url)}"

    @property
    def is_about_objects(self) -> bool:
        """A CRD is no secret, and whoever must fix it needs the server's whole answer."""
        return self.path != "/version" and not self.path.startswith(f"/apis/{CRDS.group}/")

    def fit_to_show(self, said: str) -> str:
        return without_values(said, self.body) if self.is_about_objects else said


class Transport:
    def __init__(self, target: Target, timeout: float = 0) -> None:
        self._target = target
        self._seconds = timeout or _DEFAULT_TIMEOUT
        self._timeout = urllib3.Timeout(connect=min(self._seconds, _CONNECT_TIMEOUT), read=self._seconds)
        self._compress = not (target.cluster.get("disable-compression") or is_loopback(target.server))
        self._channel: Channel | None = None
        self._login = threading.Lock()
        self._warnings: dict[str, object] = {}

    def log_in(self) -> None:
        """Otherwise the first request does."""
        self._open()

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
        most_bytes: int | None = None,
    ) -> Json:
        """`doing` completes "cannot ..." in an error. Without `retry`, only throttling is waited out."""
        parameters = urlencode({key: value for key, value in (query or {}).items() if value})
        url = self._target.server + path + (f"?{parameters}" if parameters else "")
        headers = {"Accept": accept, "Accept-Encoding": "gzip" if self._compress else "identity"}
        if body is not None:
            headers["Content-Type"] = content_type
        data = self._persist(_Request(method, path, url, headers, body, doing, most_bytes), retry).data
        try:
            answer = orjson.loads(data)
        except orjson.JSONDecodeError:
            answer = None
        if not isinstance(answer, dict):
            problem = f"cannot {doing}: {self._target.server} did not answer with JSON"
            raise ClusterError(problem, "Check that this is the address of a Kubernetes API server.")
        return answer

    def stream(self, path: str, *, doing: str, query: Mapping[str, object]) -> urllib3.BaseHTTPResponse:
        """A reply that is read as it comes."""
        url = f"{self._target.server}{path}?{urlencode(query)}"
        headers = {"Accept": JSON, "Accept-Encoding": "identity"}
        response = self._persist(_Request("GET", path, url, headers, None, doing, None, streams=True), True)
        assert response.stream
        return response.stream

    def _persist(self, request: _Request, retry: bool) -> _Response:
        pauses, throttled_pauses = iter(_PAUSES if retry else ()), iter(_THROTTLED_PAUSES)
        timeouts, renewed, resent, channel = 0, False, False, self._open()
        while True:
            try:
                response = self._follow(channel, request)
            except (urllib3.exceptions.HTTPError, TimeoutError) as error:
                log.debug("%s failed: %s", request, type(error).__name__)
                timeouts += _is_timeout(error)
                pause = next(pauses, None)
                if pause is None or timeouts > 1 or _is_bad_certificate(error):
                    raise self._unreachable(request.doing, error) from error
                resent = True
            else:
                if response.status < 300:
                    return response
                if response.status == 401 and not renewed:
                    log.debug("logging in again to retry %s", request)
                    renewed, channel = True, self._open(expired=channel)
                    continue
                pause = next(throttled_pauses if response.status == 429 else pauses, None)
                if pause is None or not _may_pass(response):
                    refusal = _api_error(request, response)
                    refusal.resent = resent
                    raise refusal
                resent |= response.status != 429
                asked = response.headers.get("Retry-After", "")
                pause = min(float(asked), _LONGEST_PAUSE) if asked.isdecimal() else pause
            log.debug("retrying %s in %g s", request, pause)
            time.sleep(pause)

    def _follow(self, channel: Channel, request: _Request) -> _Response:
        for _ in range(_MOST_REDIRECTS):
            response = self._send(channel, request)
            if not response.redirect:
                return response
            request = _redirected(request, response.status, urljoin(request.url, response.redirect))
        problem = f"cannot {request.doing}: {self._target.server} keeps redirecting"
        raise ClusterError(problem, "Check the server's address.")

    def _send(self, channel: Channel, request: _Request) -> _Response:
        # A caller's hook that renews the token need not be safe in threads.
        with self._login:
            headers = channel.current_headers()
        headers.update(request.headers)
        body = None if request.body is None else orjson.dumps(request.body)
        started = perf_counter()
        # A socket's time limit is for one read, so it ends neither a reply that trickles nor a name lookup.
        exchange = in_background(lambda: self._exchange(channel, request, headers, body))
        response = exchange.result(self._seconds)
        log.debug("%s: %d in %.0f ms", request, response.status, (perf_counter() - started) * 1000)
        self._pass_on_warnings(request, response)
        return response

    def _exchange(
        self, channel: Channel, request: _Request, headers: Mapping[str, str], body: bytes | None
    ) -> _Response:
        stream = channel.pool.urlopen(
            request.method,
            request.url,
            redirect=False,
            headers=headers,
            body=body,
            timeout=self._timeout,
            retries=False,
            preload_content=False,
        )
        if request.streams and stream.status < 300:
            return _Response(stream.status, stream.headers, b"", "", stream)
        data = stream.read(request.most_bytes)
        if len(data) == request.most_bytes:
            stream.close()
            stream.release_conn()
            raise OversizedReplyError(f"cannot {request.doing}: the reply is too long")
        return _Response(stream.status, stream.headers, data, stream.get_redirect_location() or "")

    def _pass_on_warnings(self, request: _Request, response: _Response) -> None:
        # Reading objects draws only a deprecation, in any words, of a version that crdsafe chose to read.
        if request.method == "GET" and request.is_about_objects:
            return
        for quoted in _WARNING.findall(response.headers.get("Warning", "")):
            text = re.sub(r"\\(.)", r"\1", quoted).encode("latin-1").decode(errors="replace")
            warning = warning_without_values(text, request.body) if request.is_about_objects else text
            # One step, so that only one of several threads is the first.
            if self._warnings.setdefault(warning, mark := object()) is mark:
                log.warning("%s", warning)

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
        problem = f"cannot {doing}: cannot reach {self._target.server} (context {self._target.name}): {cause}"
        advice = "Check the context, your network and the cluster with: kubectl get --raw /readyz"
        return UnreachableError(problem, advice)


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


def _redirected(request: _Request, status: int, url: str) -> _Request:
    """kubectl would also take its token to another host, and turn a write into a read that succeeds."""
    here, there = urlsplit(request.url), urlsplit(url)
    same_server = there.hostname == here.hostname and there.scheme in (here.scheme, "https")
    if same_server and (request.method == "GET" or status in (307, 308)):
        return replace(request, url=url)
    place = without_password(url).partition("?")[0]
    raise ClusterError(
        f"cannot {request.doing}: the server answers with a redirect ({status}) to {place}",
        "If the cluster is there, put its address in the kubeconfig. If that is a login page, log in first.",
    )


def _may_pass(response: _Response) -> bool:
    return response.status in (429, *_PASSING) and not any(words in response.data for words in _LASTING)


def _is_timeout(error: Exception) -> bool:
    refused = isinstance(error, urllib3.exceptions.NewConnectionError)
    return isinstance(error, TimeoutError | urllib3.exceptions.TimeoutError) and not refused


def _is_bad_certificate(error: Exception) -> bool:
    return isinstance(error, urllib3.exceptions.SSLError) and "certificate" in str(error).lower()


def _api_error(request: _Request, response: _Response) -> ApiError:
    try:
        status = orjson.loads(response.data)
    except orjson.JSONDecodeError:
        status = {"message": response.data[:300].decode(errors="replace").strip()}
    doing, reason = request.doing, dig(status, "reason") or ""
    message = request.fit_to_show(str(dig(status, "message") or f"HTTP {response.status}"))
    if response.status == 410:
        expired = ExpiredListError(doing, 410, reason, message)
        expired.resume = dig(status, "metadata", "continue") or ""
        return expired
    return ApiError(doing, response.status, reason, message, _NEXT_STEPS.get(response.status, ""))
