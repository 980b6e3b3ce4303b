"""Writes a model's predictions as CSV."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from dmfpeer.datasets.cells import is_number, quoted
from dmfpeer.datasets.columns import names_both_ends
from dmfpeer.fit.logs import Chunk, LogReader
from dmfpeer.fit.model import UNSEEN, Model, Positions
from dmfpeer.fit.scales import Floats

HEADER = b"source,destination,predicted\n"
# Sources times destinations ranked at a time: 16 MB.
NEAREST_CELLS = 1 << 22
# Rows predicted at a time, so that the factors gathered for them stay in the cache.
PREDICTED_ROWS = 1 << 14
SHOWN_UNSEEN = 3


class Predictions:
    """Nothing is written until the first rows are ready, so a file that is refused leaves no output."""

    def __init__(self, model: Model, out: BinaryIO) -> None:
        self._model, self._out = model, out
        self._header = HEADER
        self._unseen: dict[str, None] = {}
        self._unseen_rows = 0

    def pairs(self, path: Path, columns: Sequence[str] | None) -> None:
        reader = LogReader(columns, HeaderTest(self._model, columns or ()))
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
        reader = LogReader(columns, HeaderTest(self._model, columns or ()))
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

    def _lowest(
        self, sources: Positions, selves: Positions, count: int
    ) -> Iterator[tuple[Positions, Positions, Floats]]:
        height = max(1, NEAREST_CELLS // len(self._model.destinations.names))
        for start in range(0, len(sources), height):
            at = np.arange(start, min(start + height, len(sources)))
            deviations = self._model.deviations_from(sources[at])
            own = np.flatnonzero(selves[at] != UNSEEN)
            deviations[own, selves[at][own]] = np.inf
            best = np.argpartition(deviations, count - 1, axis=1)[:, :count]
            best = np.take_along_axis(best, np.take_along_axis(deviations, best, 1).argsort(axis=1), 1)
            lowest = np.take_along_axis(deviations, best, 1).ravel()
            kept = lowest < np.inf
            yield np.repeat(at, count)[kept], best.ravel()[kept], lowest[kept]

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

    def __call__(self, cells: list[str]) -> bool:
        if any(expected <= {cell.casefold() for cell in cells} for expected in self._expected):
            return True
        if any(cell in self._model.sources.known or cell in self._model.destinations.known for cell in cells):
            return False
        return sum(map(bool, cells)) > 2 or (
            names_both_ends(cells) and not any(map(str.isdigit, "".join(cells)))
        )


def _as_text(names: list[str]) -> pl.Series:
    """A spreadsheet would run a name such as `=cmd()`. A leading apostrophe keeps it text."""
    marked = ["'" + name if name[0] in "=+-@" and not is_number(name) else name for name in names]
    return pl.Series(marked, dtype=pl.String)
