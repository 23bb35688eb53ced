"""Diagnoses made by hand, for tests of the judging that needs no cluster."""

from datetime import UTC, datetime

from kubectl_crdsafe.core.controllers import Surroundings, workload_of
from kubectl_crdsafe.core.grants import grants_in
from kubectl_crdsafe.features.unstick.stuck import Diagnosis
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import NAMESPACES, Resource
from tests.support.stuck import CLEANUP

NOW = 1_800_000_000
WIDGETS = Resource("shop.acme.io", "v1", "widgets", "Widget", True)


def ago(seconds):
    return datetime.fromtimestamp(NOW - seconds, UTC).isoformat()


def wrote(manager, age, finalizer=None, **extra):
    fields = {"f:metadata": {"f:finalizers": {f'v:"{finalizer}"': {}}}} if finalizer else {}
    return {"manager": manager, "time": ago(age), "fieldsV1": fields, **extra}


def stuck(name="cart", finalizers=(CLEANUP,), resource=WIDGETS, age=600, namespace="shop", **metadata):
    """An `age` of None makes an object that is not being deleted."""
    metadata |= {"name": name, "uid": name, "finalizers": list(finalizers)}
    metadata |= {"namespace": namespace} if resource.namespaced else {}
    metadata |= {} if age is None else {"deletionTimestamp": ago(age)}
    return LiveObject(name, resource, metadata)


def terminating(name="shop"):
    return stuck(name, (), NAMESPACES)


def running(account, *, ready=1, replicas=1, image="images.invalid/program:1", command=None):
    namespace, name = account.split("/")
    pod = {"serviceAccountName": name, "containers": [{"name": "main", "image": image, "command": command}]}
    spec = {"replicas": replicas, "template": {"spec": pod}}
    item = {
        "metadata": {"namespace": namespace, "name": name},
        "spec": spec,
        "status": {"readyReplicas": ready},
    }
    return workload_of("Deployment", item)


def around(rbac=(), *workloads, **more):
    """`rbac` is roles and bindings, as manifests."""
    roles, bindings = ([m for m in rbac if ("roleRef" in m) is wanted] for wanted in (False, True))
    return Surroundings(tuple(grants_in(roles, bindings)), workloads, **more)


def diagnosis(*objects, under=None, **more):
    waits_for = ({under: objects} if under else {}) | dict.fromkeys(objects, ())
    return Diagnosis(NOW, waits_for, **more)
