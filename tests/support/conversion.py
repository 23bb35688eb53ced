"""A real conversion webhook on loopback.

with ConversionWebhook(renaming({"v1": "size", "v2": "replicas"})) as webhook:
    sh.apply(crd(group, versions=[...], conversion=webhook.conversion))

Leaving the block stops it, which makes it a dead webhook.
"""

import base64
import json

from tests.support.tls import LoopbackServer


def renaming(field_by_version):
    """A conversion in which one field of `.spec` has another name in each version."""

    def convert(manifest, source, target):
        spec = manifest.get("spec", {})
        if field_by_version[source] in spec:
            spec[field_by_version[target]] = spec.pop(field_by_version[source])

    return convert


def scaling(factor_by_version):
    """A conversion that no schema shows: `.spec.size` has another unit in each version."""

    def convert(manifest, source, target):
        manifest["spec"]["size"] = (
            manifest["spec"]["size"] * factor_by_version[target] // factor_by_version[source]
        )

    return convert


def behind_service(namespace):
    config = {"service": {"namespace": namespace, "name": "converter"}}
    return {"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": config}}


def service(name="converter"):
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name},
        "spec": {"ports": [{"port": 443}]},
    }


class ConversionWebhook(LoopbackServer):
    def __init__(self, convert=lambda manifest, source, target: None):
        """`convert` edits the manifest in place, or raises ValueError to refuse."""
        self.convert = convert
        self.converted = 0

    @property
    def client_config(self):
        return {"url": f"{self.url}/convert", "caBundle": base64.b64encode(self.ca_pem).decode()}

    @property
    def conversion(self):
        """A CRD's `.spec.conversion`."""
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": self.client_config}
        return {"strategy": "Webhook", "webhook": webhook}

    def handle(self, exchange):
        review = json.loads(exchange.body)
        request = review.pop("request")
        try:
            objects = [self._converted(item, request["desiredAPIVersion"]) for item in request["objects"]]
            response = {"result": {"status": "Success"}, "convertedObjects": objects}
        except ValueError as refusal:
            response = {"result": {"status": "Failure", "message": str(refusal)}}
        exchange.reply(200, json.dumps({**review, "response": {"uid": request["uid"], **response}}).encode())

    def _converted(self, manifest, api_version):
        self.convert(manifest, manifest["apiVersion"].rpartition("/")[2], api_version.rpartition("/")[2])
        self.converted += 1
        return {**manifest, "apiVersion": api_version}
