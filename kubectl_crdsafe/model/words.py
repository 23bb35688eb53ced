"""Small pieces of English that messages share."""

from collections.abc import Mapping, Sequence


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def some_of(names: Sequence[object], total: int | None = None, limit: int = 3) -> str:
    """`a, b, c and 4 more`."""
    shown = names[:limit]
    hidden = (len(names) if total is None else total) - len(shown)
    return ", ".join(map(str, shown)) + (f" and {hidden:,} more" if hidden > 0 else "")


def refusals(reasons: Mapping[str, str], limit: int = 50) -> str:
    """An indented line for each name and its reason, to follow a colon."""
    lines = [f"{name}: {reason}" for name, reason in list(reasons.items())[:limit]]
    rest = [f"and {len(reasons) - limit:,} more"] if len(reasons) > limit else []
    return "".join(f"\n  {line}" for line in (*lines, *rest))
