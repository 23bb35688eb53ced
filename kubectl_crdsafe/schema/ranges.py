"""The ranges of numeric types and formats, which Kubernetes checks from 1.36 on."""

from kubectl_crdsafe.kube.objects import Json

INT64 = -(2**63), 2**63 - 1
# The largest double that Go still rounds to a finite 32-bit float.
_FLOAT = float(2**128 - 2**103)
_BY_FORMAT: dict[tuple[object, object], tuple[float, float]] = {
    ("integer", "int32"): (-(2**31), 2**31 - 1),
    ("number", "float"): (-_FLOAT, _FLOAT),
}


def value_range(schema: Json) -> tuple[float, float] | None:
    if schema.get("x-kubernetes-int-or-string"):
        return INT64
    by_type = INT64 if schema.get("type") == "integer" else None
    return _BY_FORMAT.get((schema.get("type"), schema.get("format")), by_type)


def unfit_bound(schema: Json) -> str | None:
    """The keyword whose own number the node's type cannot hold. The server then refuses every value."""
    if schema.get("x-kubernetes-int-or-string") or not (limits := value_range(schema)):
        return None
    for keyword in "minimum", "maximum", "multipleOf":
        if schema.get(keyword) is not None:
            bound = float(schema[keyword])
            # The server checks a double's shortest digits, which for -2**63 lie just outside the range.
            is_whole = bound.is_integer() and bound != INT64[0]
            if not limits[0] <= bound <= limits[1] or (schema["type"] == "integer" and not is_whole):
                return keyword
    return None
