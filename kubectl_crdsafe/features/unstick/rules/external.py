"""Finalizers known to guard something outside their object, and what is lost track of without them."""

from fnmatch import fnmatchcase

from kubectl_crdsafe.kube.live_object import LiveObject

_VOLUMES = ("persistentvolumeclaims", "persistentvolumes")
_VOLUME_DATA = "the volume and its data, perhaps while in use"
# What may leak: the patterns of a finalizer's name, or of the API group of the object that it holds.
_GUARDED = {
    _VOLUME_DATA: (
        "kubernetes.io/pv*",
        "external-provisioner*",
        "external-attacher/*",
        "provisioner.storage.kubernetes.io/*",
        "*longhorn.io*",
        "*openebs.io*",
        "*trident.netapp.io*",
        "*linstor*",
        "*portworx*",
        "*topolvm*",
        "*objectbucket.io*",
        "*objectstorage.k8s.io*",
    ),
    "the snapshot or backup in the storage system": ("*snapshot.storage.*", "*velero.io*"),
    "Ceph pools and disks, which may still be serving data": ("*rook.io*",),
    "the cloud load balancer, its addresses and its firewall rules": (
        "service.kubernetes.io/load-balancer-cleanup",
        "*ingress.k8s.aws*",
        "*service.k8s.aws*",
        "*elbv2.k8s.aws*",
        "*networking.gke.io*",
        "gke.networking.io/*",
    ),
    "the cloud resources that Crossplane manages": ("*crossplane.io*", "*upbound.io*"),
    "the Google Cloud resources that Config Connector manages": ("*cnrm.cloud.google.com*",),
    "the Azure resources behind it": ("*azure.com*",),
    "the machines and networks of a Cluster API cluster": ("*cluster.x-k8s.io*",),
    "the cloud instances of its nodes": ("*karpenter.*", "*machine.openshift.io*"),
    "the AWS resources behind it": ("*.k8s.aws*", "*.amazonaws.com*"),
    "the clusters and machines that it provisioned": (
        "*gardener.cloud*",
        "*hive.openshift.io*",
        "*metal3.io*",
        "*provisioning.cattle.io*",
    ),
    "the infrastructure that Terraform or Pulumi made": (
        "*terraform.io*",
        "*tf.contrib.fluxcd.io*",
        "*pulumi.com*",
    ),
    "the hosted database or service instance": (
        "*atlas.mongodb.com*",
        "*aiven.io*",
        "*services.cloud.sap.com*",
    ),
    "everything that the Argo CD application deployed": ("*finalizer.argocd.argoproj.io*",),
    "everything that it deployed": (
        "kustomize.toolkit.fluxcd.io",
        "helm.toolkit.fluxcd.io",
        "*fleet.cattle.io*",
        "*kappctrl.k14s.io*",
        "helm.sdk.operatorframework.io/*",
    ),
    "the dependents that were meant to outlive it": ("orphan",),
}


def what_may_leak(finalizer: str, group: str) -> str | None:
    """The finalizer's own name is asked first, since it is the more exact."""
    for name in finalizer, group:
        for leak, patterns in _GUARDED.items():
            if any(fnmatchcase(name, pattern) for pattern in patterns):
                return leak
    return None


def what_it_guards(finalizer: str, found: LiveObject) -> str | None:
    """Any finalizer keeps a volume from being reclaimed, and people add their own for just that."""
    on_volume = found.resource.qualified_name in _VOLUMES
    return what_may_leak(finalizer, found.resource.group) or (_VOLUME_DATA if on_volume else None)


def holds_data(found: LiveObject) -> bool:
    """Whether deleting it destroys more than its manifest, which is all that a backup has."""
    return found.resource.qualified_name in _VOLUMES
