"""The addresses to join through: tried until they answer, and seldom ever after, so that a split heals."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from dmfpeer.core.context import Context
from dmfpeer.core.members.cards import address_text
from dmfpeer.core.orders import Contact, Failure


@dataclass(slots=True)
class _Seed:
    tried_at_tick: float = -math.inf
    pause_ticks: float = 0.5
    busy: bool = False
    failure: Failure | None = None

    @property
    def is_self(self) -> bool:
        """So far. A load balancer may lead to another peer next time."""
        return self.failure is not None and self.failure.result == "self"


class Seeds:
    def __init__(self, context: Context) -> None:
        self._context, self._tuning = context, context.config.tuning
        self._seeds: dict[tuple[str, int], _Seed] = {}

    @property
    def only_self(self) -> bool:
        return bool(self._seeds) and all(seed.is_self for seed in self._seeds.values())

    def replace(self, addresses: Iterable[tuple[str, int]]) -> None:
        self._seeds = {address: self._seeds.get(address) or _Seed() for address in addresses}

    def due(self, live: int) -> list[Contact]:
        tick = self._context.tick
        joined = live > 1 and tick >= self._tuning.urgent_ticks
        if joined and tick % self._tuning.roam_ticks:
            return []
        longest = self._tuning.join_ticks(len(self._seeds), live)
        due = [
            (seed.tried_at_tick, self._context.rng.random(), address)
            for address, seed in self._seeds.items()
            if not seed.busy and tick - seed.tried_at_tick >= min(seed.pause_ticks, longest)
        ]
        chosen = [address for _, _, address in sorted(due)[: 1 if joined else self._tuning.fanout]]
        for address in chosen:
            self._seeds[address].busy, self._seeds[address].tried_at_tick = True, tick
        return [Contact("", *address) for address in chosen]

    def ended(self, contact: Contact, failure: Failure | None) -> None:
        if seed := self._seeds.get((contact.host, contact.port)):
            seed.busy, seed.failure = False, failure
            seed.pause_ticks = 2 * seed.pause_ticks if failure else math.inf

    def problems(self) -> list[str]:
        """For a peer that is alone."""
        failed = [
            f"{address_text(*address)}: {seed.failure.text}"
            for address, seed in self._seeds.items()
            if seed.failure and not seed.is_self
        ]
        shown = "; ".join(failed[: self._tuning.fanout])
        return [f"cannot join through {shown}; still trying"] if failed else []
