"""With the same kubeconfig, flags and environment, crdsafe presents itself as kubectl does."""

import base64
import json

import pytest

from tests.support.mounts import with_private_mounts
from tests.support.proxy import Proxy, Response
from tests.support.tls import PlainHttp
from tests.support.tunnel import tunnel

EXEC_VERSION = "client.authentication.k8s.io/v1"


class Recorder(Proxy):
    """Notes who each request says it is, and passes it on as the administrator. /old redirects."""

    def __init__(self, plane):
        super().__init__(plane)
        self.seen = set()

    def handle(self, exchange):
        headers = exchange.headers
        names = sorted({name.lower() for name in headers if name.lower().startswith(("autho", "imperso"))})
        self.seen.add(
            tuple(
                f"{name}: {value}".encode("latin-1").decode()
                for name in names
                for value in headers.get_all(name)
            )
        )
        if exchange.path.startswith("/old/"):
            return exchange.reply(307, b"", {"Location": exchange.path.removeprefix("/old")})
        for name in names:
            del headers[name]
        headers["Authorization"] = f"Bearer {self.plane.token}"
        return super().handle(exchange)


class PlainRecorder(PlainHttp, Recorder):
    pass


def plugin(script="", token="from-plugin", **more):
    answer = json.dumps({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": {"token": token}})
    command = {"command": "sh", "args": ["-c", f"{script}\necho '{answer}'"]}
    return {"exec": {"apiVersion": EXEC_VERSION, "interactiveMode": "IfAvailable", **command, **more}}


def both(shop, config, *flags, tail="", env=None, expect=0):
    """Runs kubectl and then crdsafe, and yields each result."""
    env = {"KUBECONFIG": str(shop.sh.write("kubeconfig", json.dumps(config) + tail)), **(env or {})}
    yield shop.sh.kubectl("get", "crd", shop.name, "--ignore-not-found", *flags, env=env, expect=expect)
    yield shop.crdsafe("diff", shop.crd(), flags=flags, env=env, expect=expect)


def through(recorder, shop, user, server=None):
    config = shop.sh.plane.kubeconfig_data(user=user, server=server or recorder.url)
    config["clusters"][0]["cluster"]["certificate-authority"] = str(
        shop.sh.write("ca", recorder.ca_pem.decode())
    )
    config["users"].append({"name": "nobody", "user": {}})
    return config


def basic(login):
    return f"authorization: Basic {base64.b64encode(login.encode()).decode()}"


TOKEN, BEARER = {"token": "t"}, "authorization: Bearer t"
CERTIFICATE = ["--client-certificate={certificate}", "--client-key={key}"]
EXTRAS = {"as": "a", "as-groups": ["g", "h"], "as-user-extra": {"urn:a/b%": ["x", "y"]}}
# The user, the server, the flags, and the headers that the server must get.
IDENTITIES = {
    "an empty user": (TOKEN, "{tls}", ["--user=nobody", *CERTIFICATE], []),
    "a plugin": (plugin(), "{tls}", [], ["authorization: Bearer from-plugin"]),
    "a certificate outranks a plugin": (plugin("exit 1"), "{tls}", CERTIFICATE, []),
    "a password outranks a plugin": (
        plugin("exit 1") | {"username": "ann", "password": "pö"},
        "{tls}",
        [],
        [basic("ann:pö")],
    ),
    "a password in the address": (TOKEN, "https://ann:p%40@{tls_host}", [], [basic("ann:p@")]),
    "no token over http": (TOKEN, "http://{plain}", ["--as=a"], ["impersonate-user: a"]),
    "no plugin over http": (plugin("exit 1"), "{tls}", ["--server=http://{plain}"], []),
    "no scheme in the flag": (TOKEN, "{tls}", ["--server={plain}"], []),
    "no scheme in the file": (TOKEN, "{plain}", [], []),
    "a redirect": (TOKEN, "{tls}/old", [], [BEARER]),
    "beyond ASCII": (
        TOKEN,
        "{tls}",
        ["--as=zoë", "--as-group=運用"],
        [BEARER, "impersonate-group: 運用", "impersonate-user: zoë"],
    ),
    "extras": (
        TOKEN | EXTRAS,
        "{tls}",
        [],
        [
            BEARER,
            *(f"impersonate-extra-urn%3aa%2fb%25: {value}" for value in "xy"),
            *(f"impersonate-group: {group}" for group in "gh"),
            "impersonate-user: a",
        ],
    ),
}


@pytest.mark.parametrize(("user", "server", "flags", "sent"), IDENTITIES.values(), ids=IDENTITIES)
def test_the_same_identity_is_sent(shop, user, server, flags, sent):
    plane = shop.sh.plane
    with Recorder(plane) as tls, PlainRecorder(plane) as plain:
        plain.seen = tls.seen
        places = {
            "tls": tls.url,
            "tls_host": tls.url.removeprefix("https://"),
            "plain": plain.url.removeprefix("http://"),
        }
        places |= {"certificate": plane.admin_certificate, "key": plane.admin_key}
        config = through(tls, shop, user, server.format(**places))
        for _ in both(shop, config, *(flag.format(**places) for flag in flags), tail="\n---\n"):
            assert tls.seen == {tuple(sent)}
            tls.seen.clear()


def test_a_plugin_is_heard_off_a_terminal_and_gets_the_same_cluster_info(shop):
    script = 'echo "enter the code ABCD" >&2; echo "$KUBERNETES_EXEC_INFO" > info'
    config = shop.sh.plane.kubeconfig_data(user=plugin(script, shop.sh.plane.token, provideClusterInfo=True))
    config["clusters"][0]["cluster"]["extensions"] = [
        {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "shop"}}
    ]

    told = []
    for result in both(shop, config):
        assert "enter the code ABCD" in result.err
        told.append(json.loads((shop.sh.home / "info").read_text()))

    assert told[0] == told[1]
    assert base64.b64decode(told[1]["spec"]["cluster"]["certificate-authority-data"]).startswith(b"-----")


@pytest.mark.parametrize(
    ("user", "flags", "cause"),
    [(plugin(interactiveMode="Always"), [], "terminal"), (TOKEN, ["--as-group=g"], "without")],
)
def test_the_same_is_refused(shop, user, flags, cause):
    for result in both(shop, shop.sh.plane.kubeconfig_data(user=user), *flags, expect=1):
        assert cause in result.err


def test_a_plugin_that_kuberc_forbids_is_run_neither_by_crdsafe_nor_by_its_helm(shop):
    config = shop.sh.plane.kubeconfig_data(user=plugin("touch ran", shop.sh.plane.token))
    shop.sh.write(".kube/kuberc", {"kind": "Preference", "credentialPluginPolicy": "DenyAll"})
    env = {"KUBECONFIG": str(shop.sh.write("kubeconfig", config))}

    refused = shop.guarded("install", shop.chart(), env=env, expect=1)

    assert "does not allow the credential plugin sh" in refused.err
    assert not (shop.sh.home / "ran").exists()


@pytest.mark.parametrize(
    ("status", "place"), [(302, "{url}/moved"), (307, "https://localhost:1"), (307, "http://127.0.0.1:1")]
)
def test_a_write_is_not_redirected_into_a_read_or_off_the_server(shop, status, place):
    def redirect(request, forward):
        location = place.format(url=proxy.url) + request.path
        return Response(status, b"", {"Location": location}) if request.writes else forward()

    with Proxy(shop.sh.plane, redirect) as proxy:
        failed = shop.crdsafe("apply", shop.crd(), env=proxy.env(shop.sh.home), expect=1)

    assert f"a redirect ({status}) to {place.format(url=proxy.url)}" in failed.err


def test_the_same_proxy_is_chosen(shop):
    hosts = shop.sh.write("hosts", "127.0.0.1 localhost api.shop.test\n")
    with_private_mounts(shop.sh, f"mount --bind {hosts} /etc/hosts")
    config = shop.sh.plane.kubeconfig_data(server=shop.sh.plane.url.replace("127.0.0.1", "api.shop.test"))
    config["clusters"][0]["cluster"]["tls-server-name"] = "kubernetes"
    unlike = ".api.shop.test,*.api.shop.test,hop.test,shop.test:1"
    with tunnel(shop.sh.plane) as (first, by_first), tunnel(shop.sh.plane) as (second, by_second):
        for env, expected in [
            ({"ALL_PROXY": first, "HTTP_PROXY": first}, (False, False)),
            ({"HTTPS_PROXY": first, "https_proxy": second}, (True, False)),
            ({"HTTPS_PROXY": "", "https_proxy": second}, (False, True)),
            ({"HTTPS_PROXY": first, "NO_PROXY": "a.test, *.Shop.test", "no_proxy": "b.test"}, (False, False)),
            ({"HTTPS_PROXY": first, "no_proxy": ".shop.test"}, (False, False)),
            ({"HTTPS_PROXY": first, "NO_PROXY": unlike}, (True, False)),
        ]:
            for _ in both(shop, config, env=env):
                assert (bool(by_first), bool(by_second)) == expected, env
                by_first.clear()
                by_second.clear()
