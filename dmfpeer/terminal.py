"""Text from elsewhere, made safe for a terminal or a log."""

from collections.abc import Collection, Iterable, Sequence


def printable(text: str) -> str:
    """`text` with line breaks, escape sequences and other control characters spelled out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def table(rows: Iterable[Sequence[str]], right_aligned: Collection[int] = ()) -> str:
    """Rows of cells in aligned columns."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pads = [str.rjust if n in right_aligned else str.ljust for n in range(len(widths))]
    return "\n".join(
        "  ".join(pad(cell, width) for cell, pad, width in zip(row, pads, widths, strict=True)).rstrip()
        for row in cells
    )
