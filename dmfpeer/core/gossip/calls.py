"""Whom to exchange with and when, and what the end of an exchange says about the member.

Records are asked for at the peer's pace. News and doubts do not wait for a tick: they go out at once, from an
allowance that keeps a stream of them to about one exchange a tick.
"""

from collections import deque

import numpy as np

from dmfpeer.core.columns import SELF, Rows
from dmfpeer.core.context import Context
from dmfpeer.core.gossip.bulletin import Bulletin
from dmfpeer.core.gossip.pace import Pace
from dmfpeer.core.gossip.spreading import Spreading
from dmfpeer.core.incidents.post import Post
from dmfpeer.core.members.cards import DEAD
from dmfpeer.core.members.identity import Identity
from dmfpeer.core.members.outward import Outward
from dmfpeer.core.members.suspicion import Suspicion
from dmfpeer.core.members.table import Members
from dmfpeer.core.orders import CLOSED, Call, Contact, Failure
from dmfpeer.core.paths.probing import Probing
from dmfpeer.core.paths.table import Paths


class Calls:
    def __init__(
        self, context: Context, members: Members, paths: Paths, *,
        identity: Identity, suspicion: Suspicion, outward: Outward, probing: Probing,
        pace: Pace, spreading: Spreading, bulletin: Bulletin, post: Post,
    ) -> None:  # fmt: skip
        self._context, self._tuning = context, context.config.tuning
        self._members, self._paths, self._probing = members, paths, probing
        self._identity, self._suspicion, self._outward = identity, suspicion, outward
        self._pace, self._spreading, self._bulletin, self._post = pace, spreading, bulletin, post
        self._to_call_back: deque[int] = deque(maxlen=self._tuning.checks)
        self._partners: deque[int] = deque(maxlen=self._tuning.partners)
        self._differing: int | None = None  # the row of a member that holds other cards or incidents
        self._both_ways = False  # a digest only fetches, so that member is to send one in turn
        self._retry_at = 0  # the tick
        self._allowance = 0.0  # of exchanges for news
        self._checks_left = 0  # in this tick

    def due(self) -> list[Contact]:
        """In a tick: at most one exchange to give or get something, and light ones that check on others."""
        members, paths, tick = self._members, self._paths, self._context.tick
        self._allowance = min(self._allowance + self._tuning.news_calls, self._tuning.fanout)
        self._checks_left = self._tuning.checks
        partner = self._probing.partner(routine=self._pace.eager)
        full = self._pace.waited >= (1 if partner is None else 0.5)  # one connection may serve both ends
        # A peer that nobody calls or greets has only its own calls to hear news by.
        full |= self._identity.uncalled or self._differing is not None
        urgent = self._spreading.has_records or self._has_news() or self._suspicion.doubting
        if partner is None and (full or urgent):
            partner = self._familiar() if self._pace.resting and not urgent else self._anyone()
        contacts = [] if partner is None else [self._gossip(partner, full)]
        alone = (full or urgent) and partner is None
        contacts += self._check(self._retries(alone))
        if self._to_call_back:
            row = self._to_call_back.popleft()
            if members.state[row] < DEAD and not paths[row].calling:
                contacts.append(self._contact(row, light=True))
        for row in self._post.addressees():
            if not members.callable[row] or paths.failing[row]:
                self._post.forget(row)
            elif not paths[row].calling:
                contacts.append(self._contact(row, light=True))
        if members.cards[SELF].outward_only and tick % self._tuning.report_ticks == 0:
            contacts += self._report()
        # So that any partition heals, and nobody goes unwatched.
        if tick % self._tuning.roam_ticks == 0 or alone:
            dead = members.dead_cards()
            if dead and (alone or self._context.rng.random() < 0.5):
                contacts.append(Contact.at(self._context.rng.choice(dead), light=not alone))
            elif self._pace.eager and (anyone := self._anyone()) is not None:
                contacts.append(self._contact(anyone, light=True))
        return contacts

    def prompt(self) -> list[Contact]:
        """Between ticks."""
        contacts = self._check([])
        if self._allowance >= 1 and self._differing is not None:
            row = self._differing if self._is_free(self._differing) else self._anyone()
            contacts += [] if row is None else [self._gossip(row, full=True)]
        # One call passes a doubt on. News goes to several, since each that hears it does the same.
        wanted = self._tuning.fanout if self._has_news() else self._suspicion.has_new_doubt
        for _ in range(min(wanted, int(self._allowance))):
            if (row := self._anyone()) is not None:
                contacts.append(self._gossip(row, full=False))
        return contacts

    def compare_with(self, row: int, both_ways: bool) -> None:
        self._differing, self._both_ways = row, both_ways

    def call_back(self, row: int) -> None:
        self._to_call_back.append(row)

    def retry_soon(self) -> None:
        """Cuts tend to heal together."""
        self._retry_at = 0

    def farewells(self) -> list[Contact]:
        rows = self._answering().tolist()
        chosen = self._context.rng.sample(rows, min(self._tuning.fanout, len(rows)))
        return [self._contact(row, light=True) for row in chosen]

    def ended(self, call: Call, failure: Failure | None) -> None:
        members, paths, contact = self._members, self._paths, call.contact
        row, failures = members.find(contact.name, contact.host, contact.port), 0
        if row is not None:
            paths.call_ended(row, np.inf if failure else self._context.now - call.sent_at)
        if row is not None and failure:
            self._post.forget(row)
            if members.state[row] <= DEAD and not members.cards[row].outward_only:
                failures = paths.call_failed(row, failure.text, call.sent_at)
                if failure.reason == CLOSED and not paths.outages[row].blocked:
                    self._suspicion.found_closed(row)
        if failure:
            self._suspicion.failed(row, failures, len(self._answering()), paths.cuts)

    def _has_news(self) -> bool:
        return self._spreading.has_cards or self._bulletin.has_news

    def _gossip(self, row: int, full: bool) -> Contact:
        self._allowance = max(self._allowance - 1, 0)
        compares = full and self._differing is not None and self._both_ways
        self._differing = None if full else self._differing
        return self._contact(row, light=not full)._replace(compares=compares)

    def _contact(self, row: int, *, light: bool) -> Contact:
        return Contact.at(self._members.cards[row], light=light, told=self._paths.calling(row))

    def _check(self, retries: list[int]) -> list[Contact]:
        """Others' doubts come first, then members that missed a probe, this peer's failures, and suspects."""
        suspicion, contacts = self._suspicion, list[Contact]()
        for row in (*suspicion.to_check, *self._probing.unanswered, *retries, *suspicion.to_ask):
            if len(contacts) == self._checks_left:
                break
            self._probing.unanswered.pop(row, None)
            suspicion.to_ask.pop(row, None)
            if self._members.callable[row] and not self._paths[row].calling:
                contacts.append(self._contact(row, light=True))
        self._checks_left -= len(contacts)
        return contacts

    def _retries(self, alone: bool) -> list[int]:
        """The members whose last exchange failed, and now and then one for which that has lasted."""
        paths = self._paths
        failing = [row for row in paths.outages if self._members.callable[row] and not paths[row].calling]
        rows = [row for row in failing if not paths.given_up(row)]
        lasting = [row for row in failing if row not in rows]
        if lasting and len(rows) < self._tuning.checks and (alone or self._context.tick >= self._retry_at):
            self._retry_at = self._context.tick + self._tuning.cut_retry_ticks
            rows.append(lasting[0])
        return rows

    def _report(self) -> list[Contact]:
        outward = self._outward
        if not self._members.callable[outward.watcher] or self._paths.cut[outward.watcher]:
            outward.watcher = self._anyone() or SELF
        idle = outward.watcher != SELF and not self._paths[outward.watcher].calling
        return [self._contact(outward.watcher, light=True)] if idle else []

    def _familiar(self) -> int | None:
        """Mostly one of the last few partners, whose ticket is still good: that saves a round trip."""
        few = self._partners
        renew = len(few) < self._tuning.partners or self._context.rng.random() < 1 / (1 + len(few))
        row = self._anyone() if renew or not self._is_free(few[0]) else few[0]
        few.extend([] if row is None else [row])
        return row

    def _is_free(self, row: int) -> bool:
        return bool(self._members.callable[row]) and not (
            self._paths.failing[row] or self._paths[row].calling
        )

    def _answering(self) -> Rows:
        return np.flatnonzero(self._members.callable & ~self._paths.failing)

    def _anyone(self) -> int | None:
        rows = self._answering()
        start = self._context.rng.randrange(len(rows) or 1)
        in_turn = (rows.item((start + step) % len(rows)) for step in range(len(rows)))
        return next((row for row in in_turn if not self._paths[row].calling), None)
