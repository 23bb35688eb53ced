"""Objects, controllers and broken things that hold up a deletion."""

import gzip
import os
import pty
import select
import subprocess
from pathlib import Path

from tests.support.builders import crd
from tests.support.plane import wait_for
from tests.support.stored import MERGE, Objects

CLEANUP = "acme.io/cleanup"
NOW = ("--yes", "--min-age", "0")
RBAC = "rbac.authorization.k8s.io"


def manifest(api_version, kind, name, namespace=None, finalizers=(), **fields):
    metadata = {"name": name, "finalizers": list(finalizers)} | (
        {"namespace": namespace} if namespace else {}
    )
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def access(name, account, rules, namespace=None, finalizers=()):
    """A role with these rules, bound to the service account `namespace/name`."""
    role, (home, user) = "Role" if namespace else "ClusterRole", account.split("/")
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": role, "name": name},
        "subjects": [{"kind": "ServiceAccount", "namespace": home, "name": user}],
    }
    return [
        manifest(f"{RBAC}/v1", role, name, namespace, finalizers, rules=rules),
        manifest(f"{RBAC}/v1", f"{role}Binding", name, namespace, finalizers, **binding),
    ]


def may(verbs, group, *resources):
    return {"apiGroups": [group], "resources": list(resources), "verbs": verbs.split()}


def deploy(sh, account, *, ready=1):
    """A Deployment named after its service account. There is no kubelet, so its status is set here."""
    namespace, name = account.split("/")
    pod = {"serviceAccountName": name, "containers": [{"name": "main", "image": f"images.invalid/{name}:1"}]}
    labels = {"app": name}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    sh.apply(
        manifest("v1", "Namespace", namespace), manifest("apps/v1", "Deployment", name, namespace, spec=spec)
    )
    status = {"status": {"replicas": 1, "readyReplicas": ready}}
    sh.plane.api("PATCH", f"/apis/apps/v1/namespaces/{namespace}/deployments/{name}/status", status, MERGE)


def widgets_in(sh, group, namespace):
    sh.apply(crd(group))
    return Objects(sh.plane, group, namespace)


def stick(objects, name, *finalizers, **metadata):
    """An object that was deleted, and that these finalizers hold."""
    made = objects.apply(name, finalizers=list(finalizers or [CLEANUP]), **metadata)
    objects.delete(name)
    return made


def finalizers_of(objects):
    return {name: item["metadata"].get("finalizers", []) for name, item in objects.all().items()}


def exists(plane, path):
    response = plane.request("GET", path)
    assert response.status in (200, 404), response.data
    return response.status == 200


def delete_namespace(plane, name):
    """Returns once the namespace controller has had a go and found it held."""
    path = f"/api/v1/namespaces/{name}"
    plane.api("DELETE", path)
    wait_for(lambda: plane.api("GET", path)["status"].get("conditions"), f"{name} to be found held")
    return path


def dead_admission(sh, objects, *operations, name=None, kind="ValidatingWebhookConfiguration"):
    """A webhook whose Service is gone, on the kind of `objects`. Returns its configuration's path."""
    name = name or objects.group
    webhook = {
        "name": f"check.{name}",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"namespace": "default", "name": "uninstalled"}},
        "rules": [
            {"apiGroups": [objects.group], "apiVersions": ["*"], "resources": ["*"], "operations": operations}
        ],
    }
    sh.apply(manifest("admissionregistration.k8s.io/v1", kind, name, webhooks=[webhook]))
    wait_for(lambda: refused_by_webhook(objects, next(iter(objects.all())), operations[0]), "the webhook")
    return f"/apis/admissionregistration.k8s.io/v1/{kind.lower()}s/{name}"


def refused_by_webhook(objects, name, operation):
    method, body = ("PATCH", {}) if operation == "UPDATE" else ("DELETE", None)
    response = objects.plane.request(method, f"{objects.path}/{name}?dryRun=All", body, MERGE)
    return b"failed calling webhook" in response.data


def actions(result, status="done"):
    """The steps of a JSON report that matter to the user, as `action target`."""
    steps = (
        s for s in result.json()["steps"] if s["status"] == status and s["action"] not in ("backup", "nudge")
    )
    return [f"{step['action']} {step['target']}" for step in steps]


def saved_in(result):
    """All that the backups of a JSON report hold."""
    files = (file for backup in result.json()["backups"] for file in Path(backup["path"]).rglob("*.*"))
    return b"".join(gzip.decompress(f.read_bytes()) if f.suffix == ".gz" else f.read_bytes() for f in files)


def verdicts(result):
    return {group["name"]: group["controller"] for group in result.json()["diagnosis"]["finalizers"]}


def as_account(account):
    """The flags that impersonate a service account."""
    return "--as", f"system:serviceaccount:{account.replace('/', ':')}"


def on_terminal(sh, arguments, answer):
    """Run the plugin on a pseudo-terminal. `answer(question)` gives what is typed at each prompt."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = {**sh.env, "NO_COLOR": "1", "TERM": "dumb"}
    with subprocess.Popen(["kubectl", "crdsafe", *arguments], env=env, cwd=sh.home, **streams) as process:
        os.close(theirs)
        screen, answered = b"", 0
        try:
            while chunk := _read(ours):
                screen += chunk
                if screen.count(b"[y/N]") > answered:
                    answered += 1
                    os.write(ours, answer(screen.decode().splitlines()[-1]).encode() + b"\n")
        except BaseException:
            process.kill()
            raise
        finally:
            os.close(ours)
    return process.returncode, screen.decode()


def _read(terminal):
    assert select.select([terminal], [], [], 300)[0], "the command hangs"
    try:
        return os.read(terminal, 65536)
    except OSError:
        # Linux reports the other end's closing as an error.
        return b""
