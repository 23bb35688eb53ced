"""Each command that writes, with a small job to do.

`check_safe` holds however the command ends, and `check_finished` once it has succeeded.
"""

import itertools

from tests.support.builders import crd
from tests.support.charts import own
from tests.support.shop import SMALL, WIDE
from tests.support.stored import Objects, two_versions, with_status
from tests.support.stuck import NOW, dead_admission, finalizers_of, stick

_numbers = itertools.count()


class Case:
    """Has a kind and a release of its own, so that one test can make many."""

    def __init__(self, shop):
        self.shop, self.sh, self.group = shop, shop.sh, shop.group
        self.kind = f"Kind{next(_numbers)}"
        self.objects = Objects(self.sh.plane, self.group, shop.namespace, self.kind)
        self.command = self.again = self.prepare()

    def crd(self, spec=SMALL):
        return crd(self.group, kind=self.kind, versions=[with_status(spec=spec)])

    def fill(self, *names):
        for name in names:
            self.objects.apply(name)
        self.before = self.essence()

    def essence(self):
        return {name: (o["metadata"]["uid"], o["spec"]) for name, o in self.objects.in_etcd().items()}

    def is_wide(self):
        return "colour" in str(self.sh.crd(self.objects.crd)["spec"])

    def check_safe(self):
        assert self.essence() == self.before


class KubectlCase(Case):
    def crdsafe(self, *words):
        return "kubectl", "crdsafe", *words, "--yes", "-o", "json"

    def check_account(self, result):
        report = result.json()
        assert (result.code, bool(report["error"])) in ((0, False), (1, True)), result
        if report["error"]:
            assert report["error"]["message"] in result.err
        else:
            assert {step["status"] for step in report["steps"]} == {"done"}
            self.check_finished()
        for step in report["steps"]:
            if step["status"] != "failed" and (landed := self.has_landed(step)) is not None:
                assert landed == (step["status"] == "done"), report["steps"]


class Apply(KubectlCase):
    """Updates a CRD that takes a change of field managers first, and creates another."""

    def prepare(self):
        self.sh.kubectl("create", "-f", self.sh.write("old.json", self.crd()))
        self.fill("a")
        self.added = crd(self.group, kind=f"New{self.kind}")
        return self.crdsafe("apply", "-f", self.sh.write("new.json", self.crd(WIDE), self.added))

    def has_landed(self, step):
        if step["action"] == "apply-crd":
            return self.is_wide() if step["target"] == self.objects.crd else bool(self.sh.crd(step["target"]))
        return None

    def check_finished(self):
        assert self.is_wide()
        assert self.sh.crd(self.added["metadata"]["name"])


class Migrate(KubectlCase):
    def prepare(self):
        self.sh.apply(two_versions(self.group, "v1", kind=self.kind))
        self.fill("a", "b")
        self.sh.apply(two_versions(self.group, "v2", kind=self.kind))
        return self.crdsafe("migrate", self.objects.crd)

    def is_trimmed(self):
        return self.sh.crd(self.objects.crd)["status"]["storedVersions"] == ["v2"]

    def has_landed(self, step):
        return self.is_trimmed() if step["action"] == "migrate" else None

    def check_safe(self):
        super().check_safe()
        assert not self.is_trimmed() or self.objects.stored_versions() == {"v2": 2}

    def check_finished(self):
        assert self.is_trimmed()


class Restore(KubectlCase):
    """Brings back a deleted object with its status, beside one that never went."""

    def prepare(self):
        self.sh.apply(self.crd())
        self.fill("stays")
        self.objects.apply("lost", {"size": 7})
        self.objects.set_status("lost", phase="Ready")
        saved = self.sh.crdsafe("backup", self.objects.crd, "-o", "json").json()["backups"][0]["id"]
        self.objects.delete("lost")
        return self.crdsafe("restore", saved)

    def is_back(self):
        lost = self.objects.all().get("lost")
        found = lost and (lost["spec"], lost.get("status"), lost["metadata"].get("annotations"))
        return found == ({"size": 7}, {"phase": "Ready"}, None)

    def has_landed(self, step):
        return None if step["action"] == "backup" else self.is_back()

    def check_safe(self):
        assert self.essence()["stays"] == self.before["stays"]

    def check_finished(self):
        assert self.is_back()


class Unstick(KubectlCase):
    """Frees an object from behind a dead admission webhook."""

    def prepare(self):
        self.sh.apply(self.crd())
        self.fill("live")
        stick(self.objects, "stuck")
        self.webhook = dead_admission(self.sh, self.objects, "UPDATE", name=self.objects.crd)
        self.rules = self.sh.plane.api("GET", self.webhook)["webhooks"]
        target = f"{self.objects.crd}/stuck", "-n", self.objects.namespace
        return self.crdsafe("unstick", *target, *NOW[1:], "--allow", "dead-webhook")

    def is_bypassed(self):
        return self.sh.plane.api("GET", self.webhook)["webhooks"] != self.rules

    def has_landed(self, step):
        return "stuck" not in self.objects.all() if step["action"] == "remove-finalizer" else None

    def check_account(self, result):
        owned_up = any(step["action"] == "remove-finalizer" for step in result.json()["steps"])
        assert owned_up or "stuck" in self.objects.all(), result.out
        assert self.is_bypassed() <= ("is still there" in result.err), result.err
        super().check_account(result)

    def check_safe(self):
        assert self.essence()["live"] == self.before["live"]

    def check_finished(self):
        assert (finalizers_of(self.objects), self.is_bypassed()) == ({"live": []}, False)
        # It would hold the next case's objects too.
        self.sh.plane.api("DELETE", self.webhook)


class HelmCase(Case):
    def __init__(self, shop):
        if not (shop.sh.home / "helm-crdsafe").exists():
            shop.sh.install_helm_plugin()
        super().__init__(shop)

    def helm(self, verb, *words):
        return verb, self.kind.lower(), *words, "-n", self.shop.namespace

    def guarded(self, verb, *words):
        return "helm", "crdsafe", *self.helm(verb, *words)

    def chart(self, spec=SMALL, *others):
        marker = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": self.kind.lower()}}
        data = {"data": {"chart": "{{ .Chart.Version }}"}}
        return self.shop.chart(templates=[self.crd(spec), marker | data, *others])

    def statuses(self):
        path = f"/api/v1/namespaces/{self.shop.namespace}/secrets?labelSelector=name={self.kind.lower()}"
        return [record["metadata"]["labels"]["status"] for record in self.sh.plane.api("GET", path)["items"]]

    def is_pending(self):
        return any(status.startswith("pending") for status in self.statuses())

    def check_account(self, result):
        assert not self.is_pending(), result.err
        if "Stopped after" in result.err:
            assert result.code != 0
            helm_ran = "run helm" not in result.err.partition("Not started:")[2].partition("error:")[0]
            assert helm_ran or self.statuses() == self.began_with, result.err
        else:
            assert "\nDone" in result.err, result.err
            self.check_finished()


class Install(HelmCase):
    def __init__(self, shop):
        super().__init__(shop)
        self.again = self.guarded("upgrade", self.source, "--install")

    def prepare(self):
        self.source, self.before, self.began_with = self.chart(WIDE), {}, []
        return self.guarded("install", self.source)

    def check_finished(self):
        assert (self.is_wide(), self.statuses()[-1]) == (True, "deployed")


class Upgrade(HelmCase):
    def prepare(self):
        self.sh.helm(*self.helm("install", self.chart()))
        self.fill("a")
        self.began_with = self.statuses()
        return self.guarded("upgrade", self.chart(WIDE))

    def check_finished(self):
        assert (self.is_wide(), self.statuses()[0], self.statuses()[-1]) == (True, "superseded", "deployed")


class Rollback(HelmCase):
    def prepare(self):
        self.sh.helm(*self.helm("install", self.chart()))
        self.sh.helm(*self.helm("upgrade", self.chart(WIDE)))
        self.fill("a")
        self.began_with = self.statuses()
        return self.guarded("rollback", "1")

    def check_finished(self):
        assert (self.is_wide(), self.statuses()[1], self.statuses()[-1]) == (False, "superseded", "deployed")


class Uninstall(HelmCase):
    """Takes the release's own object, and keeps the CRD for someone else's."""

    def __init__(self, shop):
        super().__init__(shop)
        self.again = (*self.command, "--ignore-not-found")

    def prepare(self):
        self.sh.helm(*self.helm("install", self.chart()))
        self.fill("theirs")
        self.sh.helm(*self.helm("upgrade", self.chart(SMALL, own(self.objects.manifest("ours")))))
        self.began_with = self.statuses()
        return self.guarded("uninstall", "--keep-crds")

    def check_safe(self):
        assert self.essence()["theirs"] == self.before["theirs"]

    def check_finished(self):
        assert (list(self.objects.all()), self.statuses()) == (["theirs"], [])


KUBECTL_CASES = (Apply, Migrate, Restore, Unstick)
HELM_CASES = (Install, Upgrade, Rollback, Uninstall)
