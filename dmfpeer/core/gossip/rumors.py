"""News that does not wait to be asked for: each item rides on the next few messages."""

from collections.abc import Iterator


class Rumors:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._rides_left: dict[int, int] = {}  # by row, the newest last

    def add(self, row: int, rides: int) -> None:
        self.drop(row)
        self._rides_left[row] = rides
        if len(self._rides_left) > self._capacity:
            self.drop(next(iter(self._rides_left)))

    def drop(self, row: int) -> None:
        self._rides_left.pop(row, None)

    def __iter__(self) -> Iterator[int]:
        """The newest first. Each row that is taken has had a ride."""
        for row in reversed(list(self._rides_left)):
            self._rides_left[row] -= 1
            if not self._rides_left[row]:
                self.drop(row)
            yield row
