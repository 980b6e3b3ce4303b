"""Spreading incidents.

A change rides on the next few messages. Every message also carries a checksum of its sender's incidents. A
peer that finds another calls that sender with a list of what it holds, and the reply brings what it lacks.
"""

import msgspec
import numpy as np

from dmfpeer.core import limits
from dmfpeer.core.context import Context
from dmfpeer.core.gossip.rumors import Rumors
from dmfpeer.core.incidents.incident import NORMAL, Incident
from dmfpeer.core.incidents.ledger import Ledger
from dmfpeer.core.incidents.post import Post
from dmfpeer.core.members.table import Members
from dmfpeer.core.wire import Message


class Bulletin:
    def __init__(self, context: Context, members: Members, ledger: Ledger, post: Post) -> None:
        self._context, self._tuning = context, context.config.tuning
        self._members, self._ledger, self._post = members, ledger, post
        self._news = Rumors(limits.MAX_LASTING_INCIDENTS)
        self._to_ask: int | None = None  # the row
        self._ask_at, self._pause = 0, 1  # ticks

    @property
    def has_news(self) -> bool:
        return bool(self._news)

    def spread(self, number: int) -> None:
        self._news.add(number, self._tuning.news_rides(self._members.live))

    def write(self, message: Message, row: int | None, answering: Message | None = None) -> None:
        ledger = self._ledger
        message.ledger = ledger.checksum
        if answering and answering.holdings is not None:
            held = set(np.frombuffer(answering.holdings, "<u4").tolist())
            owed = [each for fingerprint, each in ledger.by_fingerprint.items() if fingerprint not in held]
            owed.sort(key=lambda each: (each.phase > NORMAL, -each.stamp))
            message.incidents = self._within(owed, self._tuning.eager_room_bytes, at_least=1)
        elif not answering or answering.ledger != message.ledger:
            news = [ledger.entries[number].incident for number in self._news if number in ledger.entries]
            message.incidents = self._within(news, 2 * self._tuning.news_bytes, at_least=0)
        if not answering and row is not None and row == self._to_ask:
            message.holdings, self._to_ask = np.array(list(ledger.by_fingerprint), "<u4").tobytes(), None

    def read(self, message: Message, row: int) -> None:
        now, recent_s = self._context.now, self._tuning.hold_ticks * self._context.config.interval_s
        for aged in message.incidents:
            news = aged.ended is None or aged.ended < recent_s
            if self._ledger.merge(aged.flipped(now), news=news):
                self._ask_at, self._pause = 0, 1
        if message.ledger == self._ledger.checksum:
            self._ask_at, self._pause = 0, 1
        elif message.ledger and self._context.tick >= self._ask_at and not self._news:
            self._to_ask, self._ask_at = row, self._context.tick + self._pause
            self._pause = min(2 * self._pause, self._tuning.hold_ticks)
            self._post.send(row)

    def _within(self, incidents: list[Incident], room: int, at_least: int) -> list[Incident]:
        """One that is too large to push is fetched, and so reaches each peer about once."""
        chosen: list[Incident] = []
        for incident in incidents:
            if (size := len(msgspec.msgpack.encode(incident))) <= room or len(chosen) < at_least:
                chosen.append(incident.flipped(self._context.now))
                room -= size
        return chosen
