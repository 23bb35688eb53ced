"""Small CRDs, schemas and objects."""

STRING = {"type": "string"}
INTEGER = {"type": "integer"}


def obj(**properties):
    return {"type": "object", "properties": properties}


def version(name="v1", spec=None, *, served=True, storage=True, **extra):
    """A CRD version whose `.spec` has the schema `spec`."""
    root = obj(spec=obj(size=INTEGER) if spec is None else spec)
    return {"name": name, "served": served, "storage": storage, "schema": {"openAPIV3Schema": root}, **extra}


def crd(group="example.com", spec=None, *, kind="Widget", versions=None, metadata=None, **extra):
    plural = f"{kind.lower()}s"
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}", **(metadata or {})},
        "spec": {
            "group": group,
            "names": {"kind": kind, "plural": plural},
            "scope": "Namespaced",
            "versions": versions or [version(spec=spec)],
            **extra,
        },
    }


def widget(group="example.com", name="cart", spec=None, *, kind="Widget", version="v1", **metadata):
    return {
        "apiVersion": f"{group}/{version}",
        "kind": kind,
        "metadata": {"name": name, "namespace": "default", **metadata},
        "spec": {"size": 1} if spec is None else spec,
    }
