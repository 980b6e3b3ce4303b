"""What a user may have meant."""

from collections.abc import Iterable
from itertools import islice

# Comparing one spelling takes tens of microseconds.
MAX_COMPARED = 2000


def closest(text: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    """In any letter case."""
    import difflib  # a daemon may never need it

    folded = {each[:80].casefold(): each for each in islice(known, MAX_COMPARED)}
    close = difflib.get_close_matches(text[:80].casefold(), folded, 1, likeness)
    return folded[close[0]] if close else None


def suggestion(text: str, known: Iterable[str], otherwise: str) -> str:
    close = closest(text, known)
    return otherwise if close is None else f"did you mean {close!r}?"
