"""Properties that hold for any input: seeded, so that every run tries the same cases."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dmfpeer.core.config import PeerConfig
from dmfpeer.core.members.cards import ALIVE, DEAD, LEFT, Card, member_id
from dmfpeer.core.orders import TIMEOUT
from dmfpeer.core.peer import Peer
from tests.core.fleet import Fleet, own_card, parts

cards = st.builds(
    lambda name, incarnation, state: Card(name, "127.0.0.2", 7000 + incarnation, incarnation, state),
    st.sampled_from("abc"),
    st.integers(0, 3),
    st.integers(ALIVE, LEFT),
)


def view_after(history):
    inside = parts(Peer(PeerConfig("me", "127.0.0.1", 1), 0.0, random.Random(0)))
    members = inside.members
    for card in [Card(name, "127.0.0.2", 7000) for name in "abc"] + history:
        members.merge(card)
    inside.context.tick += 10
    inside.suspicion.tick()
    assert members.live == np.count_nonzero(members.state < DEAD)
    return [members.cards[members.row_of[member_id(name)]] for name in "abc"]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(cards, max_size=12), st.randoms(use_true_random=False))
def test_any_order_or_repetition_of_cards_gives_the_same_view(history, rng):
    other = history + [card for card in history if rng.random() < 0.5]
    rng.shuffle(other)
    assert view_after(history) == view_after(other)


class UnrulyNetwork(Fleet):
    """Loses requests and replies, and delivers old requests again, late and out of order."""

    unruly = True

    def __init__(self, seed):
        super().__init__(8, seed=seed)
        self.rng, self.old = random.Random(seed), []

    def send(self, host, peer, call, connected=False):
        if self.unruly and call.frame.body and self.rng.random() < 0.6:
            self.old.append((self.route(host, call.contact.host), call.frame.body, host))
            peer.replied(call, TIMEOUT, self.now)
            called, body, caller = self.rng.choice(self.old)
            parts(self.peers[called]).messages.respond(body, self.configs[caller].host)
        else:
            super().send(host, peer, call, connected)


@pytest.mark.parametrize("seed", range(4))
def test_membership_and_answers_converge_after_loss_reordering_and_repetition(seed):
    fleet = UnrulyNetwork(seed)
    for step in range(8):
        fleet.run(8)
        fleet.peers[step].set_tags({"step": str(step)})
        fleet.start(fleet.rng.randrange(8))
    fleet.unruly = False

    def agreed():
        own = [own_card(peer) for peer in fleet.peers.values()]
        return all(card in peer.view.cards for peer in fleet.peers.values() for card in own)

    fleet.until(lambda: agreed() and all(fleet.errors(asked).max() < 0.1 for asked in range(8)), within=90)


@pytest.mark.parametrize("ticks", [8, 90])
def test_one_pair_and_many_pairs_get_the_same_answers(ticks):
    fleet = Fleet(20, neighbors=5, targets={18: [0, 1, 2, 3], 19: [1]})
    fleet.cut([0, 4], [1, 2, 3, 5, 6, 19])
    fleet.run(ticks // 2).links.up[7] = False
    fleet.run(ticks // 2)
    for asked in (0, 9):
        view, now = fleet.peers[asked].view, fleet.now
        rows = view.hosts()
        paired = view.distances(np.repeat(rows, len(rows)), np.tile(rows, len(rows)), now)
        for first, a in enumerate(rows.tolist()):
            from_one, ranked = view.distances(a, rows, now), view.distances(a, rows, now, interval=False)
            assert ranked.rtt_ms == pytest.approx(from_one.rtt_ms, rel=2e-3, nan_ok=True)
            for second, b in enumerate(rows.tolist()):
                one = view.distance(a, b, now)
                for many, place in ((from_one, second), (paired, first * len(rows) + second)):
                    assert many.source[place] == one.source
                    assert [column[place] for column in many] == pytest.approx(
                        one, rel=2e-3, abs=1e-3, nan_ok=True
                    )
                assert np.isnan(one.rtt_ms) or one.low_ms <= one.rtt_ms <= one.high_ms
