"""Takes objects' values, which can be secret, out of what the server says. Paths and reasons stay.

A webhook sees whole objects and may quote them in any form, so none of its words are kept. The server does
not mark where they are, so what stays after a webhook's name is only what is known to be the server's own.
"""

import os
import re
from collections.abc import Iterator

import orjson

from kubectl_crdsafe.clients.kubeconfig import without_password
from kubectl_crdsafe.kube.objects import dig

WITHHELD = "(withheld)"
_SHOW = "CRDSAFE_SHOW_WEBHOOK_WORDS"
_HOW_TO_SEE = f"(withheld, as it may quote values; to see it, set {_SHOW}=1 and run again)"
_QUOTED = r'"(?:[^"\\]|\\.)*"'
# What comes before a value in a field error, and in the errors of the decoders and of server-side apply.
_BEFORE_VALUE = re.compile(
    r"(?:Invalid value|Unsupported value|Duplicate value|Not found|must be of type [\w,-]+): "
    r"|cannot unmarshal number |parsing time |cannot parse |, got |entries for key |Value:"
)
# A string, a number, a constant, or a composite in JSON or in Go's syntax. The server may also omit it.
_VALUE_START = re.compile(r'["\d\[{(&]|-\d|(?:true|false)\b|map\[|[\w.]+[{(]')
_VALUE_PART = re.compile(rf"{_QUOTED}|interface \{{\}}|.", re.DOTALL)
# A failed check of a type or of a CEL rule gives the type in the value's place.
_TYPES = {f'"{name}"' for name in ("array", "boolean", "integer", "null", "number", "object", "string")}
_LIST_KEY = re.compile(rf"(?<=[\[,])(\w*=)(?:{_QUOTED}|[\w.-]+)(?=[,\]])")
# The server's own phrases, in which a word may equal a value by chance.
_OWN_WORDS = (
    r"(?:admission|calling) webhook \S+(?: denied the request)?|conversion webhook for \S+"
    r"|AdmissionPolicy '\S+' with binding '\S+' denied request|failed to create typed"
    rf"|User {_QUOTED} cannot \w+ resource .*"
    r"|(?<!\S)\S+(?:: (?:[A-Z]\w+ value|Forbidden|Not found|Too \w+)| in body (?:should|must) [^,:]*)"
    rf"|(?:unknown|duplicate) field {_QUOTED}|supported values: {_QUOTED}(?:, {_QUOTED})*"
    rf"|is (?:invalid|forbidden):|{re.escape(WITHHELD)}|{re.escape(_HOW_TO_SEE)}"
)
# Outside quotes, a shorter value cannot be told from a word of the sentence.
_SHORTEST_BARE = 4

_URL_QUERY = re.compile(r"""(://[^\s"?]*)\?[^\s"]*?(?=:?(?:[\s"]|$))""")

# The server's lead-in to what a webhook answered, or to why it did not.
_LEAD_IN = re.compile(
    r"(admission webhook \S+ denied the request: |conversion webhook for \S+ Kind=\S+ failed: "
    r"|failed calling webhook \S+: (?:failed to call webhook: )?)"
)
_DIAGNOSIS = re.compile(
    # The time limit in the address tells the server's call from one that the webhook made.
    r'Post "[^"]+\?timeout=\w+": (?!.*malformed HTTP)'
    r'|service "[\w.-]+" not found|no endpoints available for service |no service port \S+ found'
    r"|could not get REST client: |unable to load root certificates: "
    r"|the server (?:could not find the requested resource|is currently unable to handle the request)"
    r"|received invalid webhook response: (?:webhook response was absent|expected )"
    r"|(?:context deadline exceeded|context canceled|connection refused|no response provided)$"
)
_SERVERS_WARNING = re.compile(
    rf"(?:unknown|duplicate) field {_QUOTED}$|\S+ \w+ is deprecated(?: in v[\w.+, ]+)?(?:; use \S+ \w+)?$"
    rf"|would violate PodSecurity |metadata\.finalizers: {_QUOTED}: prefer a domain-qualified "
)


def without_webhook_words(text: str) -> str:
    """Leaves which webhook it was, and why the server could not call it."""
    if os.environ.get(_SHOW) == "1":
        return text
    opening, *parts = _LEAD_IN.split(text)
    kept = [opening]
    for lead_in, said in zip(parts[::2], parts[1::2], strict=True):
        diagnosis = None if lead_in.startswith("admission") else _DIAGNOSIS.match(said)
        kept += [lead_in, said if diagnosis else f"{_HOW_TO_SEE} "]
    return "".join(kept).removesuffix(" ") if parts else text


def without_url_secrets(text: str) -> str:
    """Drops the `user:password@` and the query, which may be a token, of any URL in it."""
    return _URL_QUERY.sub(r"\1", without_password(text))


def warning_without_values(text: str, sent: object = None) -> str:
    """A warning does not say who wrote it, so any but the server's usual ones may be a webhook's."""
    if os.environ.get(_SHOW) == "1" or _SERVERS_WARNING.match(text):
        return without_values(text, sent)
    return f"the server or a webhook warned about a write {_HOW_TO_SEE}"


def without_values(text: str, sent: object = None) -> str:
    """`sent` is the request's body. CEL rules quote from it in words of their own."""
    text = _LIST_KEY.sub(rf"\1{WITHHELD}", _without_announced(without_webhook_words(text)))
    name_paths = (["kind"], ["apiVersion"], ["metadata", "name"], ["metadata", "namespace"])
    names = {str(dig(sent, *path)) for path in name_paths}
    spellings = {
        spelling
        for value in set(_values(sent)) - names
        for spelling in (value, orjson.dumps(value).decode()[1:-1])
        if spelling.strip() and spelling in text
    }
    if not spellings:
        return text
    found = "|".join(map(_standing_alone, sorted(spellings, key=len, reverse=True)))
    return re.sub(f"({_OWN_WORDS})|{found}", lambda match: match[1] or WITHHELD, text)


def _without_announced(text: str) -> str:
    kept, position = [], 0
    while before := _BEFORE_VALUE.search(text, position):
        end = _end_of_value(text, before.end())
        value = text[before.end() : end]
        kept += [text[position : before.end()], WITHHELD if value and value not in _TYPES else value]
        position = end
    return "".join(kept) + text[position:]


def _end_of_value(text: str, start: int) -> int:
    if not _VALUE_START.match(text, start):
        return start
    depth = 0
    for part in _VALUE_PART.finditer(text, start):
        depth += (part[0] in ("{", "[", "(")) - (part[0] in ("}", "]", ")"))
        ends = part[0].isspace() or (part[0] in (":", ",") and text.startswith(" ", part.end()))
        if depth < 0 or (depth == 0 and ends):
            return part.start()
    return len(text)


def _standing_alone(value: str) -> str:
    """Not as part of a longer word, a path or a name."""
    if len(value) < _SHORTEST_BARE:
        return rf"""(?<=["']){re.escape(value)}(?=["'])"""
    return rf"(?<![\w.-]){re.escape(value)}(?![\w\[-]|\.\w)"


def _values(sent: object) -> Iterator[str]:
    """Those of an object, or of a JSON patch. Of the metadata, only labels and annotations count."""
    if isinstance(sent, list):
        for operation in sent:
            if not re.match("/metadata/(?!labels|annotations)", str(dig(operation, "path"))):
                yield from _leaves(dig(operation, "value"))
    elif isinstance(sent, dict):
        metadata = [dig(sent, "metadata", key) for key in ("labels", "annotations")]
        yield from _leaves({**sent, "metadata": metadata})


def _leaves(node: object) -> Iterator[str]:
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _leaves(child)
    elif node is not None and not isinstance(node, bool):
        yield str(node)
