"""Writes a model's predictions as CSV."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from dmfpeer.datasets.cells import is_number, quoted, spreadsheet_text
from dmfpeer.datasets.columns import names_both_ends
from dmfpeer.datasets.origin import Origin
from dmfpeer.fit.logs import Chunk, LogReader
from dmfpeer.fit.model import UNSEEN, Model, Positions
from dmfpeer.fit.scales import Floats

HEADER = b"source,destination,predicted\n"
# Sources times destinations ranked at a time: 16 MB.
NEAREST_CELLS = 1 << 22
NEAREST_SAMPLE_RATIO = 8
# Rows predicted at a time, so that the factors gathered for them stay in the cache.
PREDICTED_ROWS = 1 << 12
SHOWN_UNSEEN = 3


class Predictions:
    """Nothing is written until the first rows are ready, so a file that is refused leaves no output."""

    def __init__(self, model: Model, out: BinaryIO) -> None:
        self._model, self._out = model, out
        self._header = HEADER
        self._unseen: dict[str, None] = {}
        self._unseen_rows = 0
        self.origins: list[Origin] = []

    def pairs(self, path: Path, columns: Sequence[str] | None) -> None:
        reader = self._reader(columns)
        model, names = self._model, reader.names.names
        labels = pl.Series(dtype=pl.String)
        rows = columns_at = np.empty(0, np.intp)
        for chunk in reader.read(path):
            new = names[len(labels) :]
            labels = pl.concat([labels, _as_text(new)], rechunk=True)
            rows = np.concatenate([rows, model.sources.positions(new)])
            columns_at = np.concatenate([columns_at, model.destinations.positions(new)])
            sources, destinations = rows[chunk.sources], columns_at[chunk.destinations]
            self._note_unseen(names, chunk, sources, destinations)
            cuts = range(PREDICTED_ROWS, len(sources), PREDICTED_ROWS)
            values = np.concatenate(
                list(map(model.predict, np.split(sources, cuts), np.split(destinations, cuts)))
            )
            self._write(labels.gather(chunk.sources), labels.gather(chunk.destinations), values)
        self._out.write(self._header)

    def sources_in(self, path: Path, columns: Sequence[str] | None) -> list[str]:
        reader = self._reader(columns)
        found = dict.fromkeys(number for chunk in reader.read(path) for number in chunk.sources.tolist())
        return [reader.names.names[number] for number in found]

    def nearest(self, names: list[str], count: int) -> None:
        """For each source, the `count` destinations of the lowest value, the lowest first."""
        model = self._model
        labels, destinations = _as_text(names), _as_text(model.destinations.names)
        sources = model.sources.positions(names)
        self._unseen = {name: None for name, at in zip(names, sources, strict=True) if at == UNSEEN}
        # A host is not its own neighbor, but client 7 and site 7 are two things.
        same_ids = model.sources.known.keys() == model.destinations.known.keys()
        selves = model.destinations.positions(
            name if same_ids or not is_number(name) else "" for name in names
        )
        for at, best, deviations in self._lowest(sources, selves, min(count, len(destinations))):
            self._unseen_rows += int((sources[at] == UNSEEN).sum())
            self._write(labels.gather(at), destinations.gather(best), model.values(deviations))
        self._out.write(self._header)

    def warning(self) -> str | None:
        if not self._unseen:
            return None
        shown = ", ".join(map(quoted, list(self._unseen)[:SHOWN_UNSEEN]))
        return (
            f"unseen ids: {len(self._unseen):,} (such as {shown}), in {self._unseen_rows:,} of the rows; "
            "those predictions rest on the biases alone"
        )

    def _reader(self, columns: Sequence[str] | None) -> LogReader:
        reader = LogReader(columns, HeaderTest(self._model, columns or ()))
        self.origins = reader.origins
        return reader

    def _lowest(
        self, sources: Positions, selves: Positions, count: int
    ) -> Iterator[tuple[Positions, Positions, Floats]]:
        height = max(1, NEAREST_CELLS // len(self._model.destinations.names))
        for start in range(0, len(sources), height):
            at = np.arange(start, min(start + height, len(sources)))
            deviations = self._model.deviations_from(sources[at])
            own = np.flatnonzero(selves[at] != UNSEEN)
            deviations[own, selves[at][own]] = np.inf
            # The count-th lowest of a sample bounds the answer, and leaves few values to sort.
            sample = deviations[:, : max(count + 1, deviations.shape[1] // NEAREST_SAMPLE_RATIO)]
            bound = np.partition(sample, count - 1, axis=1)[:, count - 1 : count]
            rows, best = np.divmod(np.flatnonzero(deviations <= bound), deviations.shape[1])
            lowest = deviations[rows, best]
            order = np.lexsort((lowest, rows))
            place = np.arange(len(rows)) - np.searchsorted(rows, rows)
            kept = order[(place < count) & (lowest[order] < np.inf)]
            yield at[rows[kept]], best[kept], lowest[kept]

    def _note_unseen(
        self, names: list[str], chunk: Chunk, sources: Positions, destinations: Positions
    ) -> None:
        self._unseen_rows += int(((sources == UNSEEN) | (destinations == UNSEEN)).sum())
        for numbers, positions in ((chunk.sources, sources), (chunk.destinations, destinations)):
            self._unseen.update(
                (names[number], None) for number in np.unique(numbers[positions == UNSEEN]).tolist()
            )

    def _write(self, sources: pl.Series, destinations: pl.Series, values: Floats) -> None:
        frame = pl.DataFrame(
            {"source": sources, "destination": destinations, "value": values.astype(np.float32)}
        )
        self._out.write(self._header + frame.write_csv(include_header=False).encode())
        self._header = b""


class HeaderTest:
    """A pair of names looks just like a header, so a row is one only on good evidence."""

    def __init__(self, model: Model, chosen: Sequence[str]) -> None:
        self._model = model
        self._expected = [
            {label.casefold() for label in labels} for labels in (model.about.labels, chosen) if labels
        ]
        self._pairs_began = False

    def __call__(self, cells: list[str]) -> bool:
        labels = {cell.casefold() for cell in cells}
        if not self._pairs_began and any(expected <= labels for expected in self._expected):
            return True
        sides = self._model.sources, self._model.destinations
        self._pairs_began |= any(cell in side.known for cell in cells for side in sides)
        plain = names_both_ends(cells) and not any(map(str.isdigit, "".join(cells)))
        return not self._pairs_began and (plain or sum(map(bool, cells)) > 2)


def _as_text(names: list[str]) -> pl.Series:
    return pl.Series([spreadsheet_text(name) for name in names], dtype=pl.String)
