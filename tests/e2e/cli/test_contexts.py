import json
import signal
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.charts import when
from tests.support.comments import Comment
from tests.support.plane import free_port
from tests.support.proxy import HangUp, Proxy, Response
from tests.support.reports import check_json
from tests.support.shell import Shell
from tests.support.shop import SMALL, WIDE, WIDER, Shop


def through(proxy, sh):
    return json.loads(Path(proxy.env(sh.home)["KUBECONFIG"]).read_text())


def unreachable(plane):
    return plane.kubeconfig_data(server=f"https://127.0.0.1:{free_port()}")


def verdicts(result):
    check_json(result.json(), closed=True)
    return {cluster["context"]: cluster["verdict"] for cluster in result.json()["clusters"]}


def test_each_cluster_gets_its_own_verdict_and_the_worst_sets_the_exit_code(shop, old_plane, tmp_path):
    sh, staging = shop.sh, Shop(Shell(old_plane, tmp_path / "staging"), shop.group, "default")
    for each in shop, staging:
        each.sh.apply(shop.crd(WIDE))
    shop.create(spec={"colour": "red"})
    sh.use_contexts(
        staging=old_plane.kubeconfig_data(), down=unreachable(sh.plane), prod=sh.plane.kubeconfig_data()
    )
    diff = partial(sh.crdsafe, "diff", "-f", "-", "--detailed-exitcode", stdin=json.dumps(shop.crd(SMALL)))

    everywhere = diff("--all-contexts", "-o", "json", expect=3)
    assert verdicts(everywhere) == {"down": "error", "prod": "blocked", "staging": "safe"}
    down, prod, _ = everywhere.json()["clusters"]
    assert "cannot reach" in down["error"]["message"]
    assert prod["report"] == diff("--context", "prod", "-o", "json", expect=3).json()

    assert diff("--context", "staging", "--context", "typo", expect=1).out.splitlines()[-4:] == [
        "typo      Not checked.",
        "staging   Safe: 1 CRD to update.",
        "",
        "2 clusters: 1 not checked, 1 safe.",
    ]
    comment = Comment(diff("--context", "staging", "--context", "prod", "-o", "markdown", expect=3).out)
    assert comment.rows[1:3] == [["prod", "Blocked by 1 finding."], ["staging", "Safe: 1 CRD to update."]]
    assert f"{shop.namespace}/cart" in comment.unfolded

    status = sh.helm_crdsafe("status", shop.name, "--all-contexts", "-o", "json", expect=1)
    assert verdicts(status) == {"down": "error", "prod": "healthy", "staging": "healthy"}
    assert [c["report"]["crds"][0]["objectCount"] for c in status.json()["clusters"][1:]] == [1, 0]


def test_clusters_are_asked_at_once_and_judge_the_same_piped_objects(shop):
    """No cluster answers until each has been asked."""
    sh, names = shop.sh, "abcdef"
    sh.apply(shop.crd(WIDE))
    shop.create(spec={"size": 9, "colour": "red"})
    rules = [{"rule": "self.size < 5"}, {"rule": "!isIP(self.colour)"}]
    ruled = sh.write("ruled.yaml", shop.crd({**WIDE, "x-kubernetes-validations": rules}))
    piped = "\n---\n".join(json.dumps(shop.widget(f"w{n}", {"size": n, "colour": "x"})) for n in range(200))
    all_asked = threading.Barrier(len(names), timeout=50)

    def hold(request, forward):
        if request.path == "/version":
            all_asked.wait()
        return forward()

    with Proxy(sh.plane, hold) as proxy:
        sh.use_contexts(**dict.fromkeys(names, through(proxy, sh)))
        flags = "--objects", "-", "--all-contexts", "-o", "json"
        result = sh.crdsafe("diff", "-f", ruled, *flags, stdin=piped, expect=3)
    hurt = [sum(f["objectCount"] for f in c["report"]["findings"]) for c in result.json()["clusters"]]
    assert hurt == [1 + 195] * len(names)


def test_a_remote_chart_and_piped_values_are_read_once(shop):
    sh, fetched = shop.sh, []
    sh.apply(shop.crd(WIDE))
    chart = shop.chart(templates=[when(".Values.crds", shop.crd(WIDER))], values={"crds": False})
    sh.helm("package", chart, "--destination", sh.home / "repository")
    sh.use_contexts(**dict.fromkeys("ab", sh.plane.kubeconfig_data()))

    class Repository(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            fetched.append(self.path)

    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(Repository, directory=sh.home / "repository")
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/shop-1.0.0.tgz"
        flags = "--values", "-", "--all-contexts", "--detailed-exitcode", "-o", "json"
        try:
            result = sh.crdsafe("diff", url, *flags, stdin="crds: true", expect=2)
        finally:
            server.shutdown()
    assert (verdicts(result), fetched) == ({"a": "safe", "b": "safe"}, ["/shop-1.0.0.tgz"])


def test_a_broken_login_or_an_address_that_is_no_cluster_stops_no_other(shop):
    sh = shop.sh
    sh.apply(shop.crd())
    login = {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "no-such-login"}}
    with Proxy(sh.plane, lambda *_: Response(200, b"{}")) as website:
        working, locked = sh.plane.kubeconfig_data(), sh.plane.kubeconfig_data(user=login)
        sh.use_contexts(locked=locked, website=through(website, sh), working=working)
        result = shop.crdsafe("diff", shop.crd(), flags=["--all-contexts"], expect=1)
    assert verdicts(result) == {"locked": "error", "website": "error", "working": "unchanged"}


def test_an_interrupt_does_not_wait_for_a_silent_cluster(sh):
    asked, over = threading.Event(), threading.Event()

    def stay_silent(request, forward):
        asked.set()
        over.wait()
        raise HangUp

    with Proxy(sh.plane, stay_silent) as proxy:
        sh.use_contexts(silent=through(proxy, sh))
        command = ["kubectl", "crdsafe", "status", "--all-contexts", "--request-timeout", "1h"]
        with subprocess.Popen(command, env=sh.env, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert asked.wait(120)
                process.send_signal(signal.SIGTERM)
                assert (process.wait(120), process.stderr.read().strip()) == (1, "error: interrupted")
            finally:
                over.set()


@pytest.mark.parametrize(
    "command",
    ["apply -f crd.yaml --yes", "migrate a", "backup a", "restore latest", "protect a", "unstick -A"],
)
def test_no_other_command_takes_the_last_of_several_contexts(shop, command):
    shop.sh.write("crd.yaml", shop.crd())
    result = shop.sh.crdsafe(*command.split(), "--context", "other", "--context", "test", expect=1)
    assert "Only diff, status and outdated take several --context" in result.err
    assert shop.live is None


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--all-contexts --context=test", "not both"),
        ("--context=test --context=", "is empty"),
        ("--all-contexts --token=secret", "each takes its token from the kubeconfig"),
        ("--all-contexts --cluster=test", "each takes its cluster from the kubeconfig"),
        ("--all-contexts --from=crd.yaml", "--from uses no cluster"),
        ("--all-contexts --kubeconfig=/dev/null", "has no context"),
        ("--all-contexts -f missing.yaml", "cannot read missing.yaml"),
    ],
)
def test_bad_input_gets_one_error_and_no_report(shop, flags, complaint):
    result = shop.sh.crdsafe("diff", "-f", shop.sh.write("crd.yaml", shop.crd()), *flags.split(), expect=1)
    assert (result.out, result.err.count(complaint)) == ("", 1)


def test_a_piped_policy_is_read_once_for_all_clusters(shop):
    shop.sh.use_contexts(a=shop.sh.plane.kubeconfig_data(), b=shop.sh.plane.kubeconfig_data())
    diff = "diff", "-f", shop.sh.write("new.yaml", shop.crd()), "--all-contexts", "-o", "json"

    done = shop.sh.crdsafe(*diff, "--policy", "/dev/stdin", stdin=f"exclude: [{shop.name}]")

    assert verdicts(done) == {"a": "unchanged", "b": "unchanged"}
