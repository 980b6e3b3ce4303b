"""Whom to exchange with in each tick, and what the end of an exchange says about the member."""

from collections import deque

import numpy as np

from dmfpeer.core.columns import SELF, Rows
from dmfpeer.core.context import Context
from dmfpeer.core.incidents.post import Post
from dmfpeer.core.members.cards import ALIVE, DEAD
from dmfpeer.core.members.suspicion import Suspicion
from dmfpeer.core.members.table import Members
from dmfpeer.core.orders import Call, Contact, Failure
from dmfpeer.core.paths.table import Paths
from dmfpeer.core.records.table import Records


class Calls:
    def __init__(
        self,
        context: Context,
        members: Members,
        records: Records,
        paths: Paths,
        suspicion: Suspicion,
        post: Post,
    ) -> None:
        self._context, self._tuning = context, context.config.tuning
        self._members, self._records, self._paths, self._suspicion = members, records, paths, suspicion
        self._post = post
        self._to_call_back: deque[int] = deque(maxlen=self._tuning.checks)
        self._retry_at = 0  # the tick
        self._watched_since: dict[int, float] = {}  # the members that only connect outward

    def due(self, partner: int | None) -> list[Contact]:
        """One full exchange with a member that answers, and light ones that check on others."""
        members, paths, tick = self._members, self._paths, self._context.tick
        partner = self._anyone() if partner is None else partner
        contacts = [] if partner is None else [self._contact(partner, light=False)]
        contacts += [self._contact(row, light=True) for row in self._checks(idle=partner is None)]
        if self._to_call_back:
            row = self._to_call_back.popleft()
            if members.state[row] < DEAD and not paths[row].calling:
                contacts.append(self._contact(row, light=True))
        for row in self._post.addressees():
            if not members.callable[row] or paths.failing[row]:
                self._post.forget(row)
            elif not paths[row].calling:
                contacts.append(self._contact(row, light=True))
        # So that any partition heals, and nobody goes unwatched.
        if tick % self._tuning.roam_ticks == 0 or partner is None:
            dead = members.dead_cards()
            if dead and (partner is None or self._context.rng.random() < 0.5):
                contacts.append(Contact.at(self._context.rng.choice(dead), light=partner is not None))
            elif (anyone := self._anyone()) is not None:
                contacts.append(self._contact(anyone, light=True))
        if tick % self._tuning.housekeeping_ticks == 0:
            self._miss_the_silent()
        return contacts

    def call_back(self, row: int) -> None:
        self._to_call_back.append(row)

    def retry_soon(self) -> None:
        """Cuts tend to heal together."""
        self._retry_at = 0

    def card_changed(self, row: int) -> None:
        self._watched_since.pop(row, None)
        if row != SELF and self._members.state[row] == ALIVE and self._members.cards[row].outward_only:
            self._watched_since[row] = self._context.now

    def farewells(self) -> list[Contact]:
        rows = self._answering().tolist()
        chosen = self._context.rng.sample(rows, min(self._tuning.fanout, len(rows)))
        return [self._contact(row, light=True) for row in chosen]

    def ended(self, call: Call, failure: Failure | None) -> None:
        members, paths, contact = self._members, self._paths, call.contact
        row, failures = members.find(contact.name, contact.host, contact.port), 0
        if row is not None:
            paths.call_ended(row, np.inf if failure else self._context.now - call.sent_at)
            if failure and members.state[row] <= DEAD and not members.cards[row].outward_only:
                failures = paths.call_failed(row, failure.text, call.sent_at)
        if failure and row is not None:
            self._post.forget(row)
        if failure:
            self._suspicion.failed(row, failures, len(self._answering()), paths.cuts)

    def _contact(self, row: int, *, light: bool) -> Contact:
        return Contact.at(self._members.cards[row], light=light, told=self._paths.calling(row))

    def _checks(self, idle: bool) -> list[int]:
        """Others' doubts come first, then this peer's own failures, and now and then one that has lasted."""
        paths, most = self._paths, self._tuning.checks
        failing = [row for row in paths.outages if self._members.callable[row] and not paths[row].calling]
        rows = [row for row in self._suspicion.to_check if not paths[row].calling]
        rows = list(dict.fromkeys(rows + [row for row in failing if not paths.given_up(row)]))[:most]
        lasting = [row for row in failing if row not in rows]
        if lasting and len(rows) < most and (idle or self._context.tick >= self._retry_at):
            self._retry_at = self._context.tick + self._tuning.cut_retry_ticks
            rows.append(lasting[0])
        return rows

    def _answering(self) -> Rows:
        return np.flatnonzero(self._members.callable & ~self._paths.failing)

    def _anyone(self) -> int | None:
        rows = self._answering()
        start = self._context.rng.randrange(len(rows) or 1)
        in_turn = (rows.item((start + step) % len(rows)) for step in range(len(rows)))
        return next((row for row in in_turn if not self._paths[row].calling), None)

    def _miss_the_silent(self) -> None:
        """Nobody can call a member that only connects outward, so its records are its sign of life."""
        oldest = self._context.ago(self._tuning.silence_ticks(self._members.live))
        for row, since in list(self._watched_since.items()):
            if max(since, self._records.published_at[row], self._paths.probed_at[row]) < oldest:
                self._suspicion.suspect(row)
