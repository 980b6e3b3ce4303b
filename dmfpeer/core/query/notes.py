"""The members' notes, which list their cuts and their results for targets, as one sorted table of pairs."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dmfpeer.core.members.cards import target_id
from dmfpeer.core.members.table import Members
from dmfpeer.core.records.ends import Each, End
from dmfpeer.core.records.table import Records
from dmfpeer.model.vectors import Floats

# Keys in order; and for each the RTT, NaN if it fails, and its age.
_Entries = tuple[NDArray[np.int64], Floats]


class NoteIndex:
    def __init__(self, members: Members, records: Records) -> None:
        self._members, self._records = members, records
        self._by_reporter: dict[int, _Entries] = {}

    def changed(self, reporter: int) -> None:
        self._by_reporter.pop(reporter, None)
        self.__dict__.pop("_all", None)

    @property
    def values(self) -> Floats:
        return self._all[1]

    def find(self, reporter: End, other: End) -> Each:
        """The place in `values` of what `reporter` has noted of its path to `other`, or 0."""
        keys, wanted = self._all[0], _key(reporter, self._members.short_ids[other])
        places = keys.searchsorted(wanted, "right") - 1
        return places * (keys[places] == wanted)

    @cached_property
    def _all(self) -> _Entries:
        for reporter in self._records.notes.keys() - self._by_reporter.keys():
            self._by_reporter[reporter] = self._entries(reporter)
        parts = [(np.array([-1]), np.zeros((1, 2))), *(each for _, each in sorted(self._by_reporter.items()))]
        keys, values = zip(*parts, strict=True)
        return np.concatenate(keys), np.concatenate(values)

    def _entries(self, reporter: int) -> _Entries:
        members, note = self._members, self._records.notes[reporter]
        entries = dict.fromkeys(np.frombuffer(note.cuts, "<u4").tolist(), (np.nan, 0.0))
        for name, (rtt_ms, age_s) in note.targets.items():
            if row := members.row_of.get(target_id(name)):
                entries[members.short_ids.item(row)] = rtt_ms or np.nan, age_s
        others = sorted(entries)
        values = np.array([entries[other] for other in others]).reshape(-1, 2)
        return _key(reporter, np.array(others, np.int64)), values


def _key(reporter: End, short_id: Each) -> Each:
    return (reporter << 33) + short_id
