"""Edges in a temporary file, so that memory does not grow with the log."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from dmfpeer.errors import DmfpeerError
from dmfpeer.fit.kernel import Edges

EDGE_BYTES = 16


class EdgeFile:
    """The file has no name, so it goes away however the process ends. Threads may share it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with self._explained():
            self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115

    def write(self, start: int, edges: Edges) -> None:
        data, offset = edges.reshape(-1).view(np.uint8), start * EDGE_BYTES
        with self._explained():
            while len(data):
                written = os.pwrite(self._file.fileno(), data.data, offset)
                data, offset = data[written:], offset + written

    def read(self, start: int, stop: int) -> Edges:
        edges = np.empty((stop - start, 4), np.int32)
        if stop > start and os.preadv(self._file.fileno(), [edges.data], start * EDGE_BYTES) != edges.nbytes:
            raise DmfpeerError(f"a temporary file in {self.folder} was cut short; check the disk")
        return edges

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DmfpeerError(
                f"cannot keep edges in {self.folder}: {error.strerror}; make room or give another --work-dir"
            ) from None


def spans(start: int, stop: int, length: int) -> list[tuple[int, int]]:
    return [(at, min(at + length, stop)) for at in range(start, stop, length)]
