"""New CEL rules for each library, with values that they accept, refuse, and fail on."""

from tests.support.builders import INTEGER, obj
from tests.support.differential import samples
from tests.support.differential.judge import RULES, Case
from tests.support.differential.keyword_table import (
    EMBEDDED,
    INT_OR_STRING,
    NUMBER,
    POD,
    array,
    map_list,
    mapping,
    set_of,
)

# Bounds keep the rules within the server's cost budget.
TEXT = {"type": "string", "maxLength": 80}
TEXTS, INTEGERS = array(TEXT, maxItems=8), array(INTEGER, maxItems=8)
DURATION, TIMESTAMP = {**TEXT, "format": "duration"}, {**TEXT, "format": "date-time"}
PAIR = obj(a=TEXT, b={**INTEGER, "nullable": True})
PAIRS = [{}, {"a": "x"}, {"b": 1}, {"b": None}, {"a": "x", "b": 2}]
LISTS = [[], [1], [1, 2, 3], [3, 1, 1], [2**63 - 1, 1]]
WORDS = ["", "a", "Héllo, World", " a,b,,c ", "a1b22"]


def rules(schema, values, *texts, **options):
    return [Case(schema, {**schema, RULES: [{"rule": text, **options}]}, values) for text in texts]


TYPED_VALUES = [
    *rules(
        NUMBER, [1, 2.5, 3], "self / 2.0 == 1.5", "self > 2", "type(self) == double", "string(self) == '3'"
    ),
    *rules(INTEGER, [0, 3, -(2**63)], "self / 2 == 1", "6 % self == 0", "-self > 0.5", "uint(self) < 2u"),
    *rules(
        INT_OR_STRING, [7, "7%"], "type(self) == int ? self > 7 : self.endsWith('%')", "self > 5", "self == 7"
    ),
    *rules(DURATION, ["90m", "1d", "1ns", "1.5s", "-1.5s"], "self > duration('1h')", "self > duration('0s')"),
    *rules(
        DURATION, ["1.5s", "-1.5s", "2h"], "self.getMilliseconds() in [1500, -1500]", "self.getHours() == 2"
    ),
    *rules(
        obj(start=TIMESTAMP, day={**TEXT, "format": "date"}, ttl=DURATION),
        [
            {"start": f"2024-01-02T{time}", "day": "2024-01-02", "ttl": "1h"}
            for time in ("00:30:00+02:00", "05:00:00Z")
        ],
        *(
            "self.start + self.ttl > self.day",
            "self.start.getHours() == 22",
            "self.start.getDayOfWeek() == 2",
        ),
        "self.start.getHours('-01:00') == 4",
    ),
    *rules({**TEXT, "format": "byte"}, ["aGk=", "AGEA"], "self == b'hi'", "size(self) == 3"),
    *rules(
        PAIR, PAIRS, "has(self.b)", "self.b > 1", "has(self.a) == has(self.b)", "self.b > 1 || has(self.a)"
    ),
    *rules(mapping(INTEGER, maxProperties=4), [{}, {"a-b": 1, "if": 2}], "self['a-b'] == 1", "'if' in self"),
    *rules(
        EMBEDDED, [POD, {**POD, "metadata": {"name": "a"}}], "self.kind == 'Pod' && self.metadata.name == 'a'"
    ),
    *rules(
        obj(**dict.fromkeys(("namespace", "a-b", "a.b/c", "a__b"), INTEGER)),
        [{}, {"namespace": 1, "a-b": 1, "a.b/c": 1, "a__b": 1}],
        *("has(self.__namespace__)", "self.namespace == 1", "self.a__dash__b == 1"),
        "self.a__dot__b__slash__c == self.a__underscores__b",
    ),
    *rules(
        set_of(INTEGER) | {"maxItems": 4},
        [[1, 2], [2, 1], [1]],
        "self == [1, 2]",
        "[1, 2] == self",
        "self != [2, 1]",
    ),
    *rules(
        TEXT,
        ["7", "+7", " 7", "7.0", "1e3", "9" * 20],
        "int(self) == 7",
        "uint(self) == 7u",
        "double(self) == 7.0",
    ),
    *rules(TEXT, samples.DURATIONS, "duration(self) > duration('1s')"),
    *rules(TEXT, samples.TIMESTAMPS, "timestamp(self) > timestamp('2024-01-02T02:00:00Z')"),
    *rules(
        TEXT,
        ["a", "it's )"],
        r"""self == 'it\'s )' || self == r'\d' || self == '''b''' // oldSelf.min(""",
    ),
]

CONVERSIONS = [
    *rules(
        NUMBER,
        [1e5, 1e6, 1e21, 0.0001, 0.00001, 0.1 + 0.2, -1.5],
        "size(string(self)) == 6",
        "int(self) == -1",
    ),
    *rules(
        DURATION, ["1.5s", "-1.5s", "90m", "1ns", "0"], "string(self) in ['1.5s', '-1.5s', '5400s', '0s']"
    ),
    *rules(TEXT, ["t", "T", "True", "1", "yes", "F"], "bool(self)"),
    *rules(
        TEXT, ["\u00a0a\u2003", "\u200ba", "\na\t"], "self.trim() == 'a'", "size(strings.quote(self)) == 7"
    ),
    *rules(
        INTEGER,
        [-1, 0, 1, 2, 3, 4],
        *("'a,b'.charAt(self) == ''", "'a,b'.substring(self) == ''", "'a,b'.substring(1, self) == ''"),
        *(
            "size('a,b'.split(',', self)) == 2",
            "size('a,b'.split('', self)) == 2",
            "'%x%d'.format([self, self]) == '11'",
        ),
        *("'ab'.replace('', '-', self) == '-a-b-'", "'aa'.replace('a', '', self) == ''"),
        "timestamp(self).getDayOfYear() == 0",
    ),
    *rules(TEXT, ["Europe/Paris", "UTC", "+05:30", "05:30"], "timestamp(0).getHours(self) > 0"),
]

OPTIONALS = rules(
    PAIR,
    PAIRS,
    *(
        "self.?b.orValue(0) > 1",
        "self.?a.hasValue()",
        "self.?a.value() == 'x'",
    ),
    *("self.?a.optMap(a, size(a)).or(optional.of(0)).value() == 1", "size([?self.?a]) == 1"),
    *("size(optional.unwrap([self.?a])) == 1", "[self.?a].unwrapOpt() == ['x']"),
)

TRANSITIONS = [
    *rules(INTEGER, [1], "self == oldSelf", "self > oldSelf", "[oldSelf].min() == 2"),
    *rules(INTEGER, [1, 9], "oldSelf.hasValue() || self > 5", "oldSelf.orValue(9) > 5", optionalOldSelf=True),
    *rules(set_of(INTEGER) | {"maxItems": 4}, [[2, 1]], "self == oldSelf", "oldSelf.all(x, !(x in self))"),
    Case(
        array(PAIR),
        map_list({**PAIR, RULES: [{"rule": "self.a != oldSelf.a"}]}, "a") | {"maxItems": 4},
        [[], [{"a": "x"}]],
    ),
]

STRINGS = rules(
    TEXT,
    WORDS,
    *(
        "self.charAt(1) == 'é'",
        "self.indexOf('l') == 2",
        "self.indexOf('l', 3) == 3",
        "self.lastIndexOf('l') == 10",
    ),
    *("self.lastIndexOf('l', 4) == 3", "self.lowerAscii() == self", "self.upperAscii().startsWith('HéL')"),
    *(
        "self.replace(',', '') == ' abc '",
        "self.replace(',', '', 1) == ' ab,,c '",
        "size(self.split(',')) == 4",
    ),
    *(
        "size(self.split(',', 2)) == 2",
        "size(self.split('')) == 0",
        "self.substring(1) == ''",
        "self.trim() == self",
    ),
    *("self.substring(1, 3) == 'él'", "self.indexOf('', 9) == 9", "strings.quote(self) == '\"a\"'"),
    *(
        "'%s:%d'.format([self, 1]) == 'a:1'",
        "size(self) == 12",
        "self.indexOf('') == 0",
        "self.lastIndexOf('') == 1",
    ),
)

LISTS_AND_SETS = [
    *rules(
        INTEGERS,
        LISTS,
        *("self.isSorted()", "self.sum() == 6", "self.sum() == 0", "self.min() == 1", "self.max() == 3"),
        *("self.indexOf(1) == 1", "self.lastIndexOf(1) == 2", "self.indexOf(7) == -1", "self[1] == 2"),
        *("sets.contains(self, [1, 3])", "sets.equivalent(self, [1, 3])", "sets.intersects(self, [2, 9])"),
        *(
            "self.all(x, self.exists_one(y, x == y))",
            "self.all(i, x, x == i + 1)",
            "self.existsOne(i, x, x == 1)",
        ),
        *("self.transformList(i, x, i) == [0]", "self.filter(x, x > 1).map(x, x * 2) == [6]"),
    ),
    *rules(
        TEXTS,
        [[], ["b", "a"], ["a", "é"]],
        "self.isSorted()",
        "self.max() == 'b'",
        "self.join('-') == 'b-a'",
        "self.indexOf('a') == 1",
    ),
    *rules(array(NUMBER, maxItems=4), [[], [0.1, 0.2], [1]], "self.sum() + 0.5 > 1.0", "self.sum() == 0.3"),
    *rules(array(DURATION, maxItems=4), [[], ["1h", "1ns"], ["1h"]], "self.sum() <= duration('1h')"),
    *rules(mapping(INTEGER, maxProperties=4), [{}, {"a": 1}, {"a": 2}], "self.exists(k, v, size(k) == v)"),
]

REGEX = rules(
    TEXT,
    WORDS,
    *("self.matches('^\\\\pL+,')", "self.find('[0-9]+') == '1'", "self.findAll('[0-9]+') == ['1', '22']"),
    *(
        "self.findAll('[0-9]+', 1) == ['1']",
        "size(self.findAll('[0-9]*')) == 3",
        "size(self.findAll('')) == 13",
    ),
)

URL_RULES = (
    *(
        "isURL(self)",
        "url(self).getScheme() == 'https'",
        "url(self).getHost() in ['example.com:8443', '[::1]:80']",
    ),
    *("url(self).getHostname() in ['example.com', '::1']", "url(self).getPort() == ''"),
    "url(self).getEscapedPath() in ['/a%20b/c', '/a%2Fb', '/%C3%A9', '/a']",
    "url(self).getQuery() == {'k': ['1', 'a b'], 'j': ['']}",
)
IP_RULES = (
    *("isIP(self)", "ip(self).family() == 4", "ip.isCanonical(self)", "string(ip(self)) == 'fe80::1'"),
    *("ip(self).isLoopback() || ip(self).isUnspecified()", "ip(self).isGlobalUnicast()"),
    *(
        "ip(self).isLinkLocalUnicast() || ip(self).isLinkLocalMulticast()",
        "cidr('1.2.0.0/16').containsIP(self)",
    ),
)
CIDR_RULES = (
    *("isCIDR(self)", "cidr(self).masked() == cidr(self)", "cidr(self).prefixLength() == 8"),
    *("cidr(self).containsCIDR('10.1.0.0/16')", "cidr('10.0.0.0/9').containsCIDR(cidr(self))"),
    *("cidr(self).ip() == ip('10.1.2.3')", "string(cidr(self)) == self"),
)
QUANTITY_RULES = (
    *("isQuantity(self)", "quantity(self).isInteger()", "quantity(self) == quantity('1')"),
    *("quantity(self).asInteger() > 1000", "quantity(self).isGreaterThan(quantity('1G'))"),
    *("quantity(self).sub(1).isLessThan(quantity('500m'))", "quantity(self).add(quantity('2k')).isInteger()"),
    *("quantity(self).compareTo(quantity('1n')) == 0", "quantity(self).asApproximateFloat() > 1.2"),
    "sign(quantity(self)) == 1",
)
SEMVER_RULES = (
    *(
        "isSemver(self)",
        "isSemver(self, true)",
        "semver(self) == semver('1.2.3')",
        "semver(self, true).minor() == 2",
    ),
    *("semver(self).isLessThan(semver('1.2.3-rc.1'))", "semver(self).isGreaterThan(semver('1.9.0'))"),
    "semver(self).compareTo(semver('1.2.3')) == semver(self).major() + 2 - semver(self).patch()",
)
NAME_RULES = [
    f"!format.{name}().validate(self).hasValue()"
    for name in (
        *("dns1123Label", "dns1123Subdomain", "dns1035Label", "qualifiedName", "labelValue"),
        *("dns1123LabelPrefix", "dns1123SubdomainPrefix", "dns1035LabelPrefix"),
    )
]
# Rules on a text, with the texts that they are about.
TEXT_LIBRARIES = {
    "url": (samples.URLS, URL_RULES),
    "ip": (samples.ADDRESSES, IP_RULES),
    "cidr": (samples.CIDRS, CIDR_RULES),
    "quantity": (samples.QUANTITIES, QUANTITY_RULES),
    "semver": (samples.VERSIONS, SEMVER_RULES),
    "format": (samples.NAMES, NAME_RULES),
}

NAMED_FORMATS = rules(
    TEXT,
    ["uri", "/a", "aGk=", "2024-01-02", "2024-01-02T03:04:05Z", samples.UUIDS[0]],
    *(f"!format.{name}().validate(self).hasValue()" for name in ("uri", "uuid", "byte", "date", "datetime")),
    *("format.named(self).hasValue()", "format.named('date').value().validate(self).hasValue()"),
)
