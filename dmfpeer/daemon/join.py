"""The --join addresses: tried until they answer, and seldom ever after, so that a split cluster heals."""

import logging
import random
from dataclasses import dataclass

from dmfpeer.core.orders import Contact
from dmfpeer.core.peer import Peer
from dmfpeer.daemon.address import Address
from dmfpeer.daemon.exchange import ExchangeClient
from dmfpeer.daemon.resolver import Resolver
from dmfpeer.daemon.tasks import Supervisor

log = logging.getLogger(__name__)

# The longest pause between tries of one address while this peer knows nobody.
ALONE_TICKS = 3
# With company, the whole list gets about one try in this many ticks.
SETTLED_TICKS = 30
# A name may have hundreds of records.
MAX_JOINS_A_TICK = 3


@dataclass(slots=True)
class _Seed:
    tried_at_tick: float = float("-inf")
    pause_ticks: float = 0.5
    busy: bool = False
    is_self: bool = False
    error: str | None = None


class Joiner:
    def __init__(
        self, addresses: tuple[Address, ...], peer: Peer, client: ExchangeClient, resolver: Resolver
    ) -> None:
        self._addresses = addresses
        self._peer = peer
        self._client = client
        self._resolver = resolver
        self._seeds: dict[Address, _Seed] = {}
        self._ticks = 0

    @property
    def waiting(self) -> bool:
        """Whether this peer is alone though it was told of others."""
        only_itself = bool(self._seeds) and all(seed.is_self for seed in self._seeds.values())
        return bool(self._addresses) and self._peer.alone and not only_itself

    def tick(self, supervisor: Supervisor) -> None:
        self._ticks += 1
        current = (
            Address(ip, port) for host, port in self._addresses for ip in self._resolver.addresses[host]
        )
        self._seeds = {address: self._seeds.get(address) or _Seed() for address in current}
        longest = ALONE_TICKS if self._peer.alone else SETTLED_TICKS * len(self._seeds)
        due = [
            (seed.tried_at_tick, random.random(), address)
            for address, seed in self._seeds.items()
            if not (seed.busy or seed.is_self)
            and self._ticks - seed.tried_at_tick >= min(seed.pause_ticks, longest)
        ]
        for _, _, address in sorted(due)[:MAX_JOINS_A_TICK]:
            seed = self._seeds[address]
            seed.busy, seed.tried_at_tick = True, self._ticks
            supervisor.spawn("join", self._try(address, seed))

    def problems(self) -> list[str]:
        if not self._peer.alone:
            return []
        failed = [f"{address}: {seed.error}" for address, seed in self._seeds.items() if seed.error]
        if not failed:
            return []
        return [f"cannot join through {'; '.join(failed[:MAX_JOINS_A_TICK])}; still trying"]

    async def _try(self, address: Address, seed: _Seed) -> None:
        failure = await self._client.exchange(Contact("", address.host, address.port))
        seed.busy = False
        seed.is_self = failure is not None and failure.reason == "self"
        seed.error = str(failure) if failure and not seed.is_self else None
        seed.pause_ticks = 2 * seed.pause_ticks if failure else float("inf")
