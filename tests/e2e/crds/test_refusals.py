"""What crdsafe says that the server will refuse of a CRD, beside what a real server says to a dry run."""

from functools import reduce
from operator import getitem

import pytest

from kubectl_crdsafe.crds.manifests import parse_manifests
from kubectl_crdsafe.crds.refusals import Redeployed, predicted_refusals
from kubectl_crdsafe.crds.shape import find_flaw, unknown_keys
from kubectl_crdsafe.kube.crd import Crd
from tests.support.builders import INTEGER, STRING, crd, obj, version
from tests.support.corpus import CORPUS, corpus_bytes
from tests.support.differential import cel_table
from tests.support.differential.cel_table import DURATION, TEXT, TEXTS, TIMESTAMP
from tests.support.differential.judge import RULES, Case
from tests.support.differential.keyword_table import INT_OR_STRING, NUMBER, array, mapping
from tests.support.plane import CRDS
from tests.support.planning import compared
from tests.support.shop import on_both_helms

GROUP = "refusals.example.com"
OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
PORT = obj(name=TEXT, port=INTEGER)
SPEC = obj(
    **{
        "name": TEXT,
        "namespace": TEXT,
        "a-b": TEXT,
        "size": INTEGER,
        "ratio": NUMBER,
        "share": INT_OR_STRING,
    },
    on={"type": "boolean"},
    ttl=DURATION,
    at=TIMESTAMP,
    key={**TEXT, "format": "byte"},
    tags=TEXTS,
    ports=array(PORT, maxItems=4),
    grid=array(TEXTS, maxItems=4),
    byName=mapping(PORT, maxProperties=4),
    main=PORT,
    spare=PORT,
    open=OPEN,
    pod={**OPEN, "x-kubernetes-embedded-resource": True},
)


def ruled(rule, schema=SPEC, **options):
    return crd(GROUP, {**schema, RULES: [{"rule": rule, **options}]})


def field(schema):
    return crd(GROUP, obj(a=schema))


def keyed(*path, value=True):
    manifest = crd(GROUP, versions=[version(subresources={"status": {}})])
    reduce(getitem, path[:-1], manifest)[path[-1]] = value
    return manifest


def at_root(rule):
    return keyed("spec", "versions", 0, "schema", "openAPIV3Schema", RULES, value=[{"rule": rule}])


# Each with words that the prediction must have.
REFUSED = [
    (field({**STRING, "descripton": "x"}), ".properties.a.descripton"),
    *((field({**STRING, "lagged": empty}), ".a.lagged") for empty in (False, None, {}, "")),
    (field({**STRING, "anyOf": [{"const": "x"}]}), ".anyOf[0].const"),
    (field({**STRING, "not": {"const": "x"}}), ".not.const"),
    (field({**STRING, "externalDocs": {"link": "x"}}), ".externalDocs.link"),
    (ruled("true", msg="x"), "[0].msg"),
    (keyed("stray"), ": .stray"),
    (keyed("metadata", "label"), ".metadata.label"),
    (keyed("spec", "version", value="v1"), ".spec.version"),
    (keyed("spec", "names", "shortName"), ".names.shortName"),
    (keyed("spec", "versions", 0, "subresources", "state"), ".subresources.state"),
    (keyed("metadata", "name", value=f"widget.{GROUP}"), f"must be widgets.{GROUP}"),
    *((ruled(rule), "does not compile") for rule in ("self.size >", "self.size = 1", "(true", "has(self)")),
    (ruled(r"self.name.matches('\d')"), "escape"),
    (ruled("self.nope == 'x'", TEXT), "string has no field nope"),
    (ruled("self.nope == 1"), "the object at .spec has no field nope"),
    *(
        (ruled(rule), "has no field nope")
        for rule in (
            *("has(self.nope)", "self.?nope.hasValue()", "self.main.nope == 1", "oldSelf.nope == 1"),
            *("self.ports.all(p, p.nope > 0)", "self.ports[0].nope", "self.byName.any.nope"),
            *("self.byName['a'].nope", "self.open.nope", "self.tags.nope", "self.grid[0][0].nope"),
            *("isURL(self.name) && self.nope", "isURL(self.nope)", "self.pod.metadata.nope"),
        )
    ),
    (ruled("oldSelf.value().nope", optionalOldSelf=True), "has no field nope"),
    (at_root("has(self.metadata.labels)"), "has no field labels"),
    (ruled("size > 0"), "size is not defined"),
    (ruled("main.port > 0"), "main is not defined"),
    (ruled("self.size"), "gives int, and must give bool"),
    (ruled("self.tags.map(t, t == '')"), "must give bool"),
    *(
        (ruled(rule), "does not take")
        for rule in (
            *("self.size == '1'", "self.name > 1", "self.size == 1.0", "self.size + self.ratio > 1.0"),
            *("self.size && true", "!self.name", "self.ttl > '1h'", "self.at > 1", "self.key == 'x'"),
            *("size(self.size) > 0", "self.size.startsWith('1')", "1 in self.tags", "'name' in self"),
            *("self.main == self.spare", "self.on ? 1 : 'a'", "self.tags.all(t, t)", "self['name'] == ''"),
        )
    ),
    (ruled("self.name.all(c, true)"), "range of a comprehension"),
    (ruled("true", messageExpression="self.size"), "must give string"),
    (ruled("true", messageExpression="'is ' + self.size"), "has a messageExpression"),
    (ruled("true", messageExpression="not allowed"), "has a messageExpression"),
    (field(array({**TEXT, RULES: [{"rule": "self.nope"}]}, maxItems=4)), ".spec.a[*]"),
    (field({"description": "x"}), "has no type"),
    (field(array({})), "has no type"),
    (field({"type": "int"}), "has the type int"),
    (field({"type": "array"}), "without items"),
    *((field({**PORT, "additionalProperties": more}), "has both") for more in (False, STRING)),
    *(
        (field({**TEXTS, key: value}), f"has {key}")
        for key, value in {"uniqueItems": True, "$ref": "#/a", "$schema": "a", "id": "a"}.items()
    ),
    *(
        (field({**PORT, key: {"a": STRING}}), f"has {key}")
        for key in ("definitions", "dependencies", "patternProperties")
    ),
    *((field({**STRING, "pattern": pattern}), "has a pattern") for pattern in ("(", "^(?!a)", r"(a)\1")),
    (field({**INTEGER, "default": "1"}), "fails `type`"),
    (field({**STRING, "enum": ["a"], "default": "b"}), "fails `enum`"),
    (field({**INTEGER, "minimum": 1, "default": 0}), "fails `minimum`"),
    (field({**obj(b={**INTEGER, "default": 1}), "required": ["b"], "default": {}}), "fails `required`"),
    (field({**PORT, "default": {"nope": 1}}), "default with .nope"),
]
ACCEPTED = [
    field(array({**STRING, "lagged": True})),
    field(mapping(obj(b={**STRING, "lagged": True}))),
    field({**OPEN, "default": {"any": 1}, "example": {"any": 1}, "title": "x", "uniqueItems": False}),
    field({"x-kubernetes-preserve-unknown-fields": True}),
    field({**PORT, "additionalProperties": True}),
    field({**STRING, "pattern": r"^\p{Greek}(?P<a>b)\z"}),
    field({**NUMBER, "default": 1}),
    field({**INT_OR_STRING, "default": "1%"}),
    field(mapping({**INTEGER, "default": "1"})),
    crd(GROUP, obj(items=STRING, lagged=STRING, properties=obj(type=STRING))),
    keyed("metadata", "creationTimestamp", value=None),
    keyed("status", value={"acceptedNames": {"kind": "", "plural": ""}, "storedVersions": None}),
    at_root("self.metadata.name != self.kind && self.apiVersion != '' && self.spec.size > 0"),
    ruled("!oldSelf.hasValue() || oldSelf.value().size <= self.size", optionalOldSelf=True),
    ruled("oldSelf.?size.orValue(0) == 0 && oldSelf.main.port.orValue(0) == 0", optionalOldSelf=True),
    ruled("true", messageExpression="'%s is %d'.format([self.name, self.size])"),
    ruled("true", messageExpression="'not ' + self.name"),
    *map(
        ruled,
        (
            *("self.size < self.ratio", "self.size > 1.5 && .5 < 1e3 && 1u > -1", "self == oldSelf"),
            *("self.share == 1 || self.share == 'a'", "self.share.name == 1", "type(self.share) == string"),
            *("self.?share.orValue(0) == 'a'", "self.?main.port.orValue(0) > 1", "self.main != null"),
            *("self.a__dash__b == self.__namespace__", "self.byName.any.port > 0", "has(self.byName.any)"),
            *("self.pod.kind == self.pod.metadata.name", "self.at + self.ttl > self.at", "self.key == b'a'"),
            *("self.tags.indexOf('a') < 1", "self.tags.isSorted()", "url(self.name).getHost() == ''"),
            *("type(self.ttl) == google.protobuf.Duration", "{'a': 1}.a == 1", "self.tags[?0].hasValue()"),
            *("self.ports.all(p, self.ports.exists_one(q, p.name == q.name))", "true // self.nope"),
            *("self.name != 'self.nope'", "(" * 40 + "true" + ")" * 40, "self.ports[?0].port.hasValue()"),
            "(self.on ? self.share.port : true) == 1",
            "(self.on ? 1 : self.?share.orValue(0)) == 'a'",
            "self.ports.map(p, p.port).sum() > 0 && quantity(self.name).isInteger()",
        ),
    ),
]
# An older server lacks what these use, so no prediction may depend on the version.
ACCEPTED_BY_NEWER = [
    ruled("self.namespace == ''"),
    ruled("!format.dns1123Label().validate(self.name).hasValue()"),
    ruled("type(ip(self.name)) == net.IP && cidr(self.name).containsIP(self.name)"),
    ruled("self.byName.all(k, v, v.port > 0)"),
    ruled("self.tags.all(v, self.byName.transformMap(k, v, v.port).size() > 0)"),
]
NOT_PREDICTED = [
    ruled("self.nope()"),
    ruled("self.share"),
    ruled("url(self.name).nope == 1"),
    field({**TEXT, RULES: [{"rule": "true"}] * 2}),
]


def predicted(manifest):
    assert not find_flaw(manifest)
    as_sent = Redeployed(Crd(manifest), server_side=True)
    found = predicted_refusals(
        compared(None, manifest), applied=True, redeployed=as_sent, dry_run_follows=False
    )
    return "; ".join(finding.message for finding in found)


def refusal(plane, manifest):
    path = f"{CRDS}/{manifest['metadata']['name']}?dryRun=All&fieldManager=test&force=true"
    response = plane.request("PATCH", path, manifest, "application/apply-patch+yaml")
    return response.json()["message"] if response.status >= 400 else ""


@pytest.mark.parametrize("server", ["plane", pytest.param("old_plane", marks=pytest.mark.long)])
def test_the_server_refuses_what_is_predicted(request, server):
    plane = request.getfixturevalue(server)
    answers = [(words, predicted(manifest), refusal(plane, manifest)) for manifest, words in REFUSED]

    assert not [(words, ours, theirs) for words, ours, theirs in answers if words not in ours or not theirs]


def test_nothing_is_predicted_of_what_the_server_accepts(plane):
    answers = [(predicted(manifest), refusal(plane, manifest)) for manifest in ACCEPTED + ACCEPTED_BY_NEWER]

    assert not [answer for answer in answers if any(answer)]


def test_what_is_not_certain_is_left_to_the_server(plane):
    assert all(refusal(plane, manifest) and not predicted(manifest) for manifest in NOT_PREDICTED)


def test_no_rule_of_the_engines_own_tables_is_called_broken():
    tables = (table for table in vars(cel_table).values() if isinstance(table, list))
    schemas = [case.new for table in tables for case in table if isinstance(case, Case)]
    schemas += (
        {**TEXT, RULES: [{"rule": r}]} for _, rules in cel_table.TEXT_LIBRARIES.values() for r in rules
    )

    assert len(schemas) > 100
    assert not list(filter(None, (predicted(field(schema)) for schema in schemas)))


def test_every_key_of_the_servers_own_types_is_known(plane):
    types = plane.api("GET", "/openapi/v3/apis/apiextensions.k8s.io/v1")["components"]["schemas"]

    def sample(schema, within=()):
        if name := (schema.get("allOf") or [schema])[0].get("$ref", "").rpartition("/")[2]:
            return sample(types[name], (*within, name)) if name not in within else {}
        if "items" in schema:
            return [sample(schema["items"], within)]
        return {key: sample(inner, within) for key, inner in schema.get("properties", {}).items()}

    everything = sample(next(schema for name, schema in types.items() if name.endswith("ResourceDefinition")))

    assert "default" in everything["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert not list(unknown_keys(everything))


def test_a_diff_with_no_cluster_predicts_too(shop):
    broken = shop.crd(obj(size=INTEGER, a={**STRING, RULES: [{"rule": "self.nope"}]}))

    found = shop.crdsafe("diff", broken, flags=["--from", shop.sh.write("old.yaml", shop.crd())], expect=3)

    assert found.findings()["server-refuses"]["path"] == ".spec.a"


@on_both_helms
def test_a_key_that_only_helm_sends_stops_it_where_it_applies_server_side(helm_shop):
    shop = helm_shop
    shop.helm("install", shop.chart(templates=[shop.crd()]))
    stray = shop.chart(templates=[shop.crd(metadata={"label": "x"})])
    strict = shop.sh.helm("version", "--short").out.startswith("v4")

    guarded = shop.guarded("upgrade", stray, expect=3 if strict else 0)
    plain = shop.helm("upgrade", stray, expect=1 if strict else 0)

    assert ".metadata.label" in guarded.out + guarded.err
    assert ("field not declared" in plain.err) == strict


def test_the_dry_run_finds_an_unknown_key_beside_a_webhook(shop):
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1/"}}
    conversion = {"strategy": "Webhook", "webhook": webhook}
    shop.sh.apply(shop.crd(conversion=conversion))
    misspelt = shop.crd(obj(size=INTEGER, a={**STRING, "descripton": "x"}), conversion=conversion)

    asked = shop.crdsafe("diff", misspelt, flags=["--dry-run=server"], expect=3)

    assert "descripton" in asked.findings()["server-refuses"]["message"]


@pytest.mark.long
def test_real_crds_are_predicted_to_fail_only_if_they_do(own_plane):
    corpus_bytes("traefik/28.0.0.crds")
    accepted, alarms = 0, []
    for path in sorted(CORPUS.glob("*/*.crds.yaml.gz")):
        name = f"{path.parent.name}/{path.name.removesuffix('.yaml.gz')}"
        for document in parse_manifests(corpus_bytes(name), name):
            if not refusal(own_plane, document.manifest):
                accepted += 1
                alarms += filter(None, [predicted(document.manifest)])

    print(f"The server accepts {accepted} CRDs.")
    assert accepted
    assert not alarms
