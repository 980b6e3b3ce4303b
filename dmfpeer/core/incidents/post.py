"""Letters between peers. Each gets a light exchange of its own, and is lost if that fails."""

from dmfpeer.core import limits
from dmfpeer.core.incidents.incident import Letter
from dmfpeer.recent import Recent


class Post:
    def __init__(self) -> None:
        self._letters: Recent[int, list[Letter]] = Recent(limits.MAX_LETTERS)  # by the addressee's row

    def send(self, row: int, *letters: Letter) -> None:
        """With no letter, the exchange only tests the path."""
        self._letters[row] = [*self._letters.get(row, ()), *letters][-limits.MAX_LETTERS :]

    def addressees(self) -> list[int]:
        return list(self._letters)

    def take(self, row: int) -> list[Letter]:
        return self._letters.pop(row, [])

    def forget(self, row: int) -> None:
        self._letters.pop(row, None)
