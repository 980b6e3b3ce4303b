"""Numbers the text ids of a log, in the order in which they first appear."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from dmfpeer.datasets.cells import parse_name


class Names:
    """Polars hashes every cell. Python sees each distinct spelling once, to check and clean it."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.dtype = pl.Categorical(pl.Categories.random())
        self._numbers: dict[str, int] = {}
        self._by_code = np.empty(0, np.int32)
        # Polars forgets its codes once no column uses them.
        self._keep_codes = pl.Series([""], dtype=self.dtype)

    def number(self, name: str) -> int:
        number = self._numbers.setdefault(name, len(self.names))
        if number == len(self.names):
            self.names.append(name)
        return number

    def numbers(self, column: pl.Series) -> NDArray[np.int32]:
        """Raises CellError for a cell that is no name."""
        if column.null_count():
            parse_name("")
        if column.dtype != self.dtype:
            column = column.cast(pl.String).cast(self.dtype)
        codes = column.to_physical().to_numpy()
        if (needed := int(codes.max(initial=0)) + 1) > len(self._by_code):
            self._by_code = np.pad(self._by_code, (0, 2 * needed - len(self._by_code)), constant_values=-1)
        numbers: NDArray[np.int32] = self._by_code.take(codes)
        if (new := numbers < 0).any():
            fresh = column.filter(pl.Series(new)).unique(maintain_order=True)
            found = [self.number(parse_name(cell)) for cell in fresh.cast(pl.String).to_list()]
            self._by_code[fresh.to_physical().to_numpy()] = found
            numbers = self._by_code.take(codes)
        return numbers
