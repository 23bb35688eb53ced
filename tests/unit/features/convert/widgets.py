"""A kind with an old and a new shape, and its files."""

import json

from tests.support.builders import INTEGER, STRING, crd, obj, version

NAME = "widgets.example.com"
OLD = obj(size=INTEGER, legacyPort=INTEGER | {"description": "Deprecated: use port instead."}, note=STRING)
NEW = obj(size=INTEGER, port=INTEGER, note=STRING)
RENAME = f"{NAME}=if .spec.legacyPort != null then .spec.port = .spec.legacyPort | del(.spec.legacyPort) end"
WEBHOOK = {"strategy": "Webhook", "webhook": {"clientConfig": {"url": "https://127.0.0.1/convert"}}}


def both(old=OLD, new=NEW):
    return crd(versions=[version("v1beta1", old, storage=False), version("v1", new)], conversion=WEBHOOK)


def manifest(spec="size: 1", api="example.com/v1beta1", name="cart"):
    return f"apiVersion: {api}  # API\nkind: Widget\nmetadata:\n  name: {name}\nspec:\n  {spec}\n"


def moved(text):
    return text.replace("v1beta1", "v1").replace("legacyPort", "port")


PINNED = "group: example.com, version: v1beta1, kind: Widget"
PLUGIN = "apiVersion: fn.io/v1\nkind: Fn\nmetadata: {name: f}\n"


def patching(*patches, **more):
    return json.dumps({"resources": ["a.yaml"], "patches": patches} | more)


def marked(marks, **more):
    return manifest(**more).replace("spec:", f"  {marks}\nspec:")
