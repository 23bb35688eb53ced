"""Small pieces of English that messages share."""

from collections.abc import Mapping, Sequence


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def some_of(names: Sequence[object], total: int | None = None, limit: int = 3) -> str:
    """`a, b, c and 4 more`."""
    shown = names[:limit]
    hidden = (len(names) if total is None else total) - len(shown)
    return ", ".join(map(str, shown)) + (f" and {hidden:,} more" if hidden > 0 else "")


def numbered(lines: Sequence[str]) -> str:
    return "".join(f"{number}. {line}\n" for number, line in enumerate(lines, 1))


def refusals(reasons: Mapping[str, str], limit: int = 50) -> str:
    """An indented line for each reason and the names that it is about, to follow a colon."""
    names: dict[str, list[str]] = {}
    first_wording: dict[str, str] = {}
    for name, reason in reasons.items():
        # The server quotes the object's own name.
        own = name.replace(" ", "/").rpartition("/")[2]
        alike = reason.replace(f'"{own}"', "")
        names.setdefault(first_wording.setdefault(alike, reason), []).append(name)
    lines = [f"{some_of(these, limit=10)}: {reason}" for reason, these in list(names.items())[:limit]]
    rest = [f"and {len(names) - limit:,} more"] if len(names) > limit else []
    return "".join(f"\n  {line}" for line in (*lines, *rest))
