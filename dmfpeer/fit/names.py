"""Numbers the text ids of a log, in the order in which they first appear."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from dmfpeer.datasets.cells import parse_name

# With at least this many slots for each spelling, under 6% of them lose their slot to another.
SLOTS_PER_SPELLING = 8


class Names:
    """A dictionary holds the truth, behind a cache that answers for a whole column at once.

    The cache maps a cell's hash to one spelling, and counts as a hit only if the two texts are equal. Python
    sees the distinct cells that miss. A Categorical column does the same job more slowly.
    """

    def __init__(self) -> None:
        self.names: list[str] = []
        # Every clean name, and every other way that one was written.
        self._numbers: dict[str, int] = {}
        self._misses = 0
        self._spellings = pl.Series([None], dtype=pl.String)
        self._cached_numbers = np.zeros(1, np.int32)
        self._slots = np.zeros(1, np.uint32)

    def number(self, cell: str) -> int:
        """Raises CellError for a cell that is no name."""
        number = self._numbers.get(cell)
        if number is None:
            name = parse_name(cell)
            number = self._numbers[cell] = self._numbers.setdefault(name, len(self.names))
            if number == len(self.names):
                self.names.append(name)
        return number

    def numbers(self, column: pl.Series) -> NDArray[np.int32]:
        column = column.cast(pl.String)
        if column.null_count():
            column = column.fill_null("")
        # Filling the cache costs about as much as missing once for each entry.
        if self._misses >= len(self._numbers) > len(self._spellings) - 1:
            self._fill_cache()
        guesses = self._slots.take(self._slot_of(column))
        numbers = self._cached_numbers.take(guesses)
        missed = self._spellings.gather(guesses).ne_missing(column)
        if missed.any():
            cells = column.filter(missed)
            distinct = cells.unique(maintain_order=True)
            found = pl.Series([self.number(cell) for cell in distinct.to_list()], dtype=pl.Int32)
            numbers[missed.to_numpy()] = cells.replace_strict(distinct, found).to_numpy()
            self._misses += len(cells)
        return numbers

    def _slot_of(self, column: pl.Series) -> NDArray[np.int64]:
        return column.hash().to_numpy().view(np.int64) & (len(self._slots) - 1)

    def _fill_cache(self) -> None:
        """Entry 0 is the empty slot's, and equals no cell."""
        self._spellings = pl.Series([None, *self._numbers], dtype=pl.String)
        self._cached_numbers = np.array([0, *self._numbers.values()], np.int32)
        self._slots = np.zeros(1 << (SLOTS_PER_SPELLING * len(self._numbers)).bit_length(), np.uint32)
        self._slots[self._slot_of(self._spellings[1:])] = np.arange(1, len(self._spellings))
        self._misses = 0
