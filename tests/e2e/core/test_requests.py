"""One request or one list, against each fault."""

import json
import sys
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

import pytest

from kubectl_crdsafe.clients import credentials, transport
from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.errors import ApiError, InputError, UnreachableError
from kubectl_crdsafe.kube.connection import Connection
from kubectl_crdsafe.kube.objects import CONFIG_MAPS, NAMESPACES, ObjectName
from tests.support import faults
from tests.support.faults import answering, in_turn, passing
from tests.support.proxy import Proxy


@pytest.fixture
def proxy(plane):
    with Proxy(plane) as running:
        yield running


@pytest.fixture
def connect(proxy, tmp_path):
    def connected(hook, user=None, **options):
        proxy.hook = hook
        return Cluster(Connection(kubeconfig=proxy.env(tmp_path, user)["KUBECONFIG"], **options))

    return connected


def read(cluster):
    return cluster.get(NAMESPACES, "default")["metadata"]["name"]


def test_throttling_is_waited_out_for_as_long_as_the_server_asks(connect, monkeypatch):
    pauses = []
    monkeypatch.setattr(transport, "time", type("Clock", (), {"sleep": pauses.append}))
    asked = [answering(429, "slow down", seconds) for seconds in (7, 3600, "soon", 0, 0, 0)]

    assert read(connect(in_turn(*asked))) == "default"
    assert pauses == [7, 30, 1, 0, 0, 0]
    with pytest.raises(ApiError, match="Too many requests"):
        read(connect(faults.throttled))


def test_a_dead_webhook_is_not_retried_but_a_kind_named_after_webhooks_is(connect):
    named = answering(503, "unable to handle the request (get validatingwebhookconfigurations)", 0)
    assert read(connect(in_turn(named))) == "default"
    with pytest.raises(ApiError, match="failed calling"):
        read(connect(in_turn(answering(500, 'failed calling webhook "check.example.com"'))))


@pytest.mark.parametrize("fault", [faults.hanging, faults.stalling_in_mid_body, faults.trickling])
def test_a_reply_that_never_ends_is_given_up_on(connect, fault):
    with pytest.raises(UnreachableError, match="no answer in time"):
        read(connect(fault, request_timeout=0.3))


def test_one_hang_is_retried(connect):
    hangs = []

    def hang(request, forward):
        hangs.append(request)
        return faults.hanging(request, forward)

    # The answer is canned, so that a busy machine cannot make the second attempt late too.
    answer = connect(in_turn(hang, answering(200, "here")), request_timeout=3).get(NAMESPACES, "default")

    assert (len(hangs), answer["message"]) == (1, "here")


def plugin(code):
    return {
        "exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": sys.executable,
            "args": ["-c", code],
        }
    }


@pytest.mark.parametrize("source", ["file", "plugin"])
def test_a_token_is_renewed_each_time_it_expires(connect, plane, tmp_path, source):
    current = tmp_path / "token"
    printing = f"import json; print(json.dumps({{'status': {{'token': open({str(current)!r}).read()}}}}))"

    def accept_the_current_token(request, forward):
        if request.headers["Authorization"] != f"Bearer {current.read_text()}":
            return faults.unauthorized(request, forward)
        request.headers["Authorization"] = f"Bearer {plane.token}"
        return forward()

    user = {"tokenFile": str(current)} if source == "file" else plugin(printing)
    cluster = connect(accept_the_current_token, user)
    for token in "first", "second", "third":
        current.write_text(token)
        assert read(cluster) == "default"
    with pytest.raises(ApiError, match="Unauthorized"):
        read(connect(faults.unauthorized, user))


def test_a_credential_plugin_that_hangs_or_gives_nothing_is_one_error(connect, monkeypatch):
    with pytest.raises(InputError, match="no token and no certificate"):
        read(connect(passing, plugin("print('{\"status\": null}')")))
    monkeypatch.setattr(credentials, "TIMEOUT", 0.2)
    with pytest.raises(InputError, match="gave no answer"):
        read(connect(passing, plugin("import time; time.sleep(3600)")))


@pytest.fixture
def listed(plane, namespace):
    """ConfigMaps in etcd's order, in which `a-b/` and `a0/` lie on either side of `a/`."""
    places = [f"{namespace}-b", namespace, f"{namespace}0"]
    names = [ObjectName(place, name) for place in places for name in ("x", "x-1", "x.1")]
    for place in places[::2]:
        plane.api("POST", "/api/v1/namespaces", {"metadata": {"name": place}})
    for name in names:
        metadata = {"name": name.name, "labels": {"test": namespace}}
        plane.api("POST", f"/api/v1/namespaces/{name.namespace}/configmaps", {"metadata": metadata})
    return names


def names_in(cluster, namespace):
    return [
        ObjectName.of(item) for item in cluster.list(CONFIG_MAPS, labels=f"test={namespace}", page_size=2)
    ]


def expired(request, forward):
    return answering(410, "The provided continue parameter is too old")(request, forward)


def expired_with_replacement(request, forward):
    token = parse_qs(urlsplit(request.path).query)["continue"][0]
    return answering(410, "The provided continue parameter is too old", **{"continue": token})(
        request, forward
    )


def continues(request):
    return "continue=" in request.path


def test_a_list_whose_token_expires_gives_each_object_once(connect, listed, namespace):
    for fault in expired, expired_with_replacement:
        for page in range(4):
            hook = in_turn(*[passing] * page, fault, passing, expired, where=continues)
            assert names_in(connect(hook), namespace) == listed
        with pytest.raises(ApiError, match="too old"):
            names_in(connect(in_turn(*[fault] * 100, where=continues)), namespace)


def test_a_list_in_another_order_loses_nothing(connect, listed, namespace):
    def shuffled(then):
        def hook(request, forward):
            response = then(request, forward)
            page = json.loads(response.body)
            page.get("items", []).reverse()
            return replace(response, body=json.dumps(page).encode())

        return connect(hook)

    for hook in passing, in_turn(expired_with_replacement, where=continues):
        assert sorted(names_in(shuffled(hook), namespace)) == sorted(listed)
    with pytest.raises(ApiError, match="too old"):
        names_in(shuffled(in_turn(expired, where=continues)), namespace)
