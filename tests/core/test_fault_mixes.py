"""After any mix of faults ends, every peer comes right within a bound, and none stops gossiping meanwhile."""

import random

import numpy as np
import pytest

from dmfpeer.tuning import DEFAULT
from tests.core.fleet import Fleet

HOSTS, FAULT_TICKS, RECOVERY_TICKS = 10, 120, 90
# The longest that a peer with a working path to another may go without completing a full exchange.
LONGEST_PAUSE_TICKS = 2 * DEFAULT.resting_ticks


class Stormy(Fleet):
    def __init__(self, seed):
        super().__init__(HOSTS, seed=seed)
        self.rng = random.Random(seed)
        self.lost_replies = {}  # by the pair: the share
        self.saved = {}

    def loses_reply(self, called, host):
        return super().loses_reply(called, host) or self.rng.random() < self.lost_replies.get(
            (host, called), 0
        )

    def strike(self):
        links, rng = self.links, self.rng
        some, others = (rng.sample(range(HOSTS), rng.choice([1, 1, 2, 3])) for _ in range(2))
        others = rng.choice([others, range(HOSTS)])
        pairs = [(a, b) for a in some for b in others if a != b]
        pairs = rng.choice([pairs, [pair[::-1] for pair in pairs], pairs + [pair[::-1] for pair in pairs]])
        match rng.choice(["kill", "leave", "freeze", "cut", "refuse", "block", "lose replies", "heal"]):
            case "kill":
                self.saved |= {host: self.peers[host].save(self.now) for host in some}
                links.killed.update(some)
            case "leave" if self.runs(some[0]):
                self.leave(some[0])
            case "freeze":
                links.up[some] = False
            case "cut":
                for pair in pairs:
                    links.cut[pair] = True
            case "refuse":
                links.refused.update(pairs)
            case "block":
                links.blocked.update(pairs)
            case "lose replies":
                self.lost_replies |= dict.fromkeys(pairs, rng.choice([0.3, 1]))
            case "heal":
                self.heal()

    def heal(self):
        links = self.links
        links.up[:], links.cut[:] = True, False
        for faults in (links.refused, links.blocked, self.lost_replies):
            faults.clear()
        for host in sorted(links.killed):
            peer = self.start(host, join=host)
            peer.set_seeds((config.host, config.port) for config in list(self.configs.values())[:3])
            if host in self.saved and self.rng.random() < 0.5:
                peer.restore(self.saved.pop(host), self.now, 10)

    def can_gossip(self, host):
        links = self.links
        faulty = links.refused | links.blocked | set(self.lost_replies)
        return self.runs(host) and any(
            self.runs(other) and not links.cut[host, other] and (host, other) not in faulty
            for other in self.nearest(host)
        )

    def is_right(self):
        return self.all_alive() and all(
            len(self.nearest(host)) == HOSTS - 1
            and self.errors(host).max() < 0.1
            and not peer.view.status.problems()
            for host, peer in self.peers.items()
        )


@pytest.mark.parametrize("seed", range(8))
def test_every_peer_comes_right_after_any_mix_of_faults_and_keeps_gossiping_meanwhile(seed):
    fleet = Stormy(seed).run(30)
    pauses = np.zeros(HOSTS)
    for _ in range(FAULT_TICKS):
        if fleet.rng.random() < 0.07:
            fleet.strike()
        before = fleet.exchanges.copy()
        fleet.run(1)
        stalled = [fleet.exchanges[host] == before[host] and fleet.can_gossip(host) for host in range(HOSTS)]
        pauses = (pauses + 1) * stalled
        assert pauses.max() <= LONGEST_PAUSE_TICKS
    fleet.heal()
    fleet.until(fleet.is_right, within=RECOVERY_TICKS)
