"""A CRD's objects as the API server serves them and as etcd holds them, and a CRD to test backups with."""

import base64
import itertools
import json
import uuid
from collections import Counter

import urllib3

from tests.support.builders import INTEGER, STRING, crd, obj, version
from tests.support.plane import wait_for

MERGE = "application/merge-patch+json"
STATUS = obj(phase=STRING, seen=INTEGER)
_LARGEST_TRANSACTION = 128


def with_status(name="v1", spec=None, **extra):
    """A CRD version with a status subresource."""
    made = version(name, spec, subresources={"status": {}}, **extra)
    made["schema"]["openAPIV3Schema"]["properties"]["status"] = STATUS
    return made


def two_versions(group, storage, **extra):
    return crd(group, versions=[with_status(name, storage=name == storage) for name in ("v1", "v2")], **extra)


class Objects:
    """The objects of one kind in one namespace."""

    def __init__(self, plane, group, namespace="default", kind="Widget", version="v1"):
        self.plane, self.group, self.namespace, self.kind = plane, group, namespace, kind
        self.plural = f"{kind.lower()}s"
        self.crd = f"{self.plural}.{group}"
        self.api_version = f"{group}/{version}"
        self.path = f"/apis/{self.api_version}/namespaces/{namespace}/{self.plural}"

    def at(self, version):
        return Objects(self.plane, self.group, self.namespace, self.kind, version)

    def manifest(self, name, spec=None, **metadata):
        head = {"apiVersion": self.api_version, "kind": self.kind, "metadata": {"name": name, **metadata}}
        return {**head, "spec": {"size": 1} if spec is None else spec}

    def apply(self, name, spec=None, manager="deployer", **metadata):
        """A server-side apply, not forced."""
        path, body = f"{self.path}/{name}?fieldManager={manager}", self.manifest(name, spec, **metadata)
        wait_for(
            lambda: self.plane.request("GET", f"{self.path}?limit=1").status == 200,
            f"{self.path} to be served",
        )
        self.plane.backdate(self.crd)
        return self.plane.api("PATCH", path, body, "application/apply-patch+yaml")

    def patch(self, name, patch):
        return self.plane.api("PATCH", f"{self.path}/{name}?fieldManager=editor", patch, MERGE)

    def set_status(self, name, **status):
        path = f"{self.path}/{name}/status?fieldManager=controller"
        return self.plane.api("PATCH", path, {"status": status}, MERGE)

    def delete(self, name):
        self.plane.api("DELETE", f"{self.path}/{name}")

    def get(self, name):
        return self.plane.api("GET", f"{self.path}/{name}")

    def all(self):
        return {item["metadata"]["name"]: item for item in self.plane.api("GET", self.path)["items"]}

    def in_etcd(self):
        """By name, as stored: before any conversion, pruning or defaulting."""
        prefix = f"/registry/{self.group}/{self.plural}/{self.namespace}"
        keys = {"key": f"{prefix}/", "range_end": f"{prefix}0"}
        query = {name: base64.b64encode(key.encode()).decode() for name, key in keys.items()}
        pairs = urllib3.request("POST", f"{self.plane.etcd_url}/v3/kv/range", json=query, timeout=60).json()
        stored = (json.loads(base64.b64decode(pair["value"])) for pair in pairs.get("kvs", []))
        return {item["metadata"]["name"]: item for item in stored}

    def copy_in_etcd(self, stored, names):
        """Copies of one stored object, in any namespace. The API server would take minutes to create many."""

        def put(name):
            identity = {"namespace": name.namespace, "name": name.name, "uid": str(uuid.uuid4())}
            copy = {**stored, "metadata": stored["metadata"] | identity}
            pair = f"/registry/{self.group}/{self.plural}/{name}", json.dumps(copy)
            key, value = (base64.b64encode(text.encode()).decode() for text in pair)
            return {"requestPut": {"key": key, "value": value}}

        puts, url = map(put, names), f"{self.plane.etcd_url}/v3/kv/txn"
        while batch := list(itertools.islice(puts, _LARGEST_TRANSACTION)):
            answer = urllib3.request("POST", url, json={"success": batch}, timeout=120)
            assert answer.status == 200, answer.data

    def stored_versions(self):
        """How many objects etcd holds at each version."""
        return Counter(item["apiVersion"].rpartition("/")[2] for item in self.in_etcd().values())


def owned_by(owner, **extra):
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], **extra}
    return {**reference, "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]}
