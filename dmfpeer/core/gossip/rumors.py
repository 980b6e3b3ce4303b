"""News that does not wait to be asked for: each item rides on the next few messages."""

from collections.abc import Iterator

from dmfpeer.recent import Recent


class Rumors:
    def __init__(self, capacity: int) -> None:
        self._rides: Recent[int, Iterator[int]] = Recent(capacity)  # by row, the newest last

    def add(self, row: int, rides: int) -> None:
        self._rides[row] = reversed(range(rides))

    def drop(self, row: int) -> None:
        self._rides.pop(row, None)

    def __len__(self) -> int:
        return len(self._rides)

    def __iter__(self) -> Iterator[int]:
        """The newest first. Each row that is taken has had a ride."""
        for row in reversed(list(self._rides)):
            if not next(self._rides[row]):
                self.drop(row)
            yield row
