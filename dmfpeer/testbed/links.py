"""What the emulated network does to each pair of hosts: the matrix, and the faults laid over it."""

import fnmatch
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.errors import InputError
from dmfpeer.sim.scenario import pairs_between
from dmfpeer.testbed.limits import DEFAULT_JITTER, MAX_HOSTS, MAX_RTT_MS

NAME_STEM_LENGTH = 56  # leaves room for a number within a DNS label's 63 characters


def choose_hosts(matrix: LatencyMatrix, hosts: int, seed: int = 0) -> LatencyMatrix:
    """A random `hosts` of the first frame's, in order: files tend to be sorted by provider or by region."""
    if hosts > len(matrix.names):
        raise InputError(f"the matrix has only {len(matrix.names)} hosts: ask for no more peers than that")
    kept = np.sort(np.random.default_rng(seed).permutation(len(matrix.names))[:hosts])
    rtt_ms = matrix.rtt_ms[0][np.ix_(kept, kept)]
    return LatencyMatrix(tuple(matrix.names[i] for i in kept), rtt_ms[None], matrix.unit)


def host_names(labels: Sequence[str]) -> tuple[str, ...]:
    """Distinct names that are safe for a peer, a file and a terminal: `New York` becomes `new-york`."""
    names: list[str] = []
    for label in labels:
        plain = unicodedata.normalize("NFKD", label.casefold()).encode("ascii", "ignore").decode()
        name = stem = re.sub(r"[^a-z0-9]+", "-", plain)[:NAME_STEM_LENGTH].strip("-") or "host"
        copies = 1
        while name in names:
            copies += 1
            name = f"{stem}-{copies}"
        names.append(name)
    return tuple(names)


class Links:
    """Symmetric arrays over the hosts. A pair that the matrix lacks is cut for good.

    Each direction takes half of `rtt_ms`, give or take the fraction `jitter`, and loses the fraction `loss`.
    """

    def __init__(self, matrix: LatencyMatrix, jitter: float = DEFAULT_JITTER) -> None:
        if not 2 <= len(matrix.names) <= MAX_HOSTS:
            raise InputError(f"a testbed holds 2 to {MAX_HOSTS} hosts, not {len(matrix.names)}")
        self.labels = matrix.names  # as a scenario has them
        self.names = host_names(matrix.names)
        self.jitter = jitter
        self.matrix_ms = matrix.symmetric().rtt_ms[0]
        if (self.matrix_ms > MAX_RTT_MS).any():
            raise InputError(f"the matrix has an RTT above {MAX_RTT_MS} ms: check --unit")
        self.heal()

    @property
    def truth_ms(self) -> NDArray[np.float64]:
        """The true RTT now; NaN where no packet gets through."""
        return np.where(self.loss < 1, self.rtt_ms, np.nan)

    def find(self, *patterns: str) -> list[int]:
        """The hosts with these names, where `*` and `?` match as in a shell."""
        found: set[int] = set()
        for pattern in patterns:
            names = fnmatch.filter(self.names, pattern.lower())
            if not names:
                raise InputError(f"no host is named {pattern!r}: 'dmfpeer testbed hosts' lists them")
            found.update(map(self.names.index, names))
        return sorted(found)

    def slow(self, hosts: Sequence[int], others: Sequence[int] | None, by_ms: float) -> None:
        """Add to the RTT between `hosts` and `others`, or everyone."""
        if not 0 <= by_ms <= MAX_RTT_MS:
            raise InputError(f"the added delay must be from 0 to {MAX_RTT_MS} ms, not {by_ms}")
        pairs = self._between(hosts, others)
        self.rtt_ms[pairs] = np.minimum(self.rtt_ms[pairs] + by_ms, MAX_RTT_MS)

    def lose(self, hosts: Sequence[int], others: Sequence[int] | None, percent: float) -> None:
        """Drop this share of packets in each direction. A pair that is cut stays cut."""
        if not 0 <= percent <= 100:
            raise InputError(f"the loss must be from 0 to 100 percent, not {percent}")
        self.loss[self._between(hosts, others) & (self.loss < 1)] = percent / 100

    def cut(self, hosts: Sequence[int], others: Sequence[int] | None) -> None:
        self.lose(hosts, others, 100)

    def partition(self, hosts: Sequence[int]) -> None:
        """Cut `hosts` off from the rest; each side still works within itself."""
        rest = [host for host in range(len(self.names)) if host not in hosts]
        if not rest:
            raise InputError("that is every host: name the hosts of one side only")
        self.cut(hosts, rest)

    def heal(self) -> None:
        self.rtt_ms = np.nan_to_num(self.matrix_ms)
        self.loss = np.isnan(self.matrix_ms).astype(np.float64)

    def impose(self, added_ms: NDArray[np.float64], round_trip_loss: NDArray[np.float64]) -> None:
        """Put these in the place of all faults so far."""
        self.heal()
        self.rtt_ms = np.minimum(self.rtt_ms + added_ms, MAX_RTT_MS)
        self.loss = np.maximum(self.loss, 1 - np.sqrt(1 - round_trip_loss))

    def _between(self, hosts: Sequence[int], others: Sequence[int] | None) -> NDArray[np.bool_]:
        everyone = np.arange(len(self.rtt_ms))
        pairs = pairs_between(
            np.isin(everyone, hosts), np.isin(everyone, everyone if others is None else others)
        )
        if not pairs.any():
            raise InputError("a pair takes two different hosts")
        return pairs
