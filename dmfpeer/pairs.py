"""KEY=VALUE items, as tags and targets are written in settings, commands and queries."""

from collections.abc import Iterable


def parse_pairs(items: Iterable[str], form: str = "KEY=VALUE") -> dict[str, str]:
    """Raises ValueError."""
    pairs: dict[str, str] = {}
    for item in items:
        key, equals, value = item.partition("=")
        if not key or not equals:
            raise ValueError(f"{item[:80]!r} is not {form}")
        if pairs.setdefault(key, value) != value:
            raise ValueError(f"{key[:80]!r} is given twice, with different values")
    return pairs
