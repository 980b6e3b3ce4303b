"""What goes wrong in the field, on the virtual network: bad values, noise and scale."""

import random

import msgpack
import numpy as np
import pytest

from dmfpeer.core.columns import SELF
from dmfpeer.core.config import PeerConfig
from dmfpeer.core.members.cards import member_id
from dmfpeer.core.orders import Contact, Frame, Probe
from dmfpeer.core.peer import Peer
from dmfpeer.core.query.gauges import Gauged
from dmfpeer.core.records import layout
from dmfpeer.core.wire import PeerError
from dmfpeer.sim.links import Conditions
from dmfpeer.sim.network import Mesh
from tests.core.fleet import Fleet, own_card, own_record, parts


def request_fields(fleet, sender, receiver):
    config = fleet.configs[receiver]
    body = parts(fleet.peers[sender]).messages.request(Contact.at(config.card(), light=False))
    return msgpack.unpackb(body)


def serve(fleet, receiver, fields):
    return parts(fleet.peers[receiver]).messages.respond(msgpack.packb(fields), fields["sender"][1])


def probe_of(fleet, host):
    config = fleet.configs[host]
    return Probe(config.name, config.host, config.port)


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf, 65504, -1])
def test_a_record_with_a_wild_number_is_refused_counted_and_never_passed_on(poison):
    fleet = Fleet(5).run(40)
    fields = request_fields(fleet, 1, 0)
    batch = np.frombuffer(fields["records"], layout.RECORD).copy()
    batch["version"] += 1000
    batch["numbers"][:, layout.SCALE] = poison
    serve(fleet, 0, fields | {"records": batch.tobytes()})
    fleet.run(20)
    assert fleet.peers[0].view.status.rejected["bad_record"] == len(batch)
    assert all(parts(peer).records.version.max() < 1000 for peer in fleet.peers.values())
    assert fleet.errors(2).max() < 0.05


@pytest.mark.parametrize(
    "change",
    [
        {"records": b"x" * 100},
        {"told": [float("nan")]},
        {"told": [1e308]},
        {"told": [-1.0]},
        {"cards": [["a\nb"]]},
    ],
)
def test_a_message_with_a_wrong_length_or_value_is_refused(change):
    fleet = Fleet(3).run(20)
    with pytest.raises(PeerError) as refusal:
        serve(fleet, 0, request_fields(fleet, 1, 0) | change)
    assert refusal.value.reason == "malformed"


@pytest.mark.parametrize("rtt_ms", [-1000.0, 3.6e6, 1e21, float("nan"), 20_000.0, 0.01])
def test_one_absurd_rtt_leaves_accuracy_unchanged(rtt_ms):
    fleet = Fleet(8).run(60)
    before = fleet.distance(0, 0, 1).rtt_ms
    fleet.peers[0].probed(probe_of(fleet, 1), rtt_ms, fleet.now)
    for _ in range(20):
        assert fleet.run(1).distance(0, 0, 1).rtt_ms == fleet.distance(1, 0, 1).rtt_ms == before
    assert fleet.errors(2).max() < 0.05


def test_ten_thousand_zero_rtts_change_nothing():
    fleet = Fleet(4).run(40)
    for _ in range(10_000):
        fleet.peers[0].probed(probe_of(fleet, 1), 0.0, fleet.now)
    with np.errstate(divide="raise", invalid="raise"):
        fleet.run(20)
    assert fleet.peers[0].view.status.rejected["bad_rtt"] == 10_000
    assert fleet.errors(0).max() < 0.01


def restarted(fleet, host, saved, downtime_s=2.0):
    peer = fleet.start(host, join=host)
    peer.restore(msgpack.unpackb(msgpack.packb(saved)), fleet.now, downtime_s)
    return peer


def test_good_saved_state_answers_at_once():
    fleet = Fleet(16).run(80)
    before = fleet.errors(0)
    restarted(fleet, 0, fleet.peers[0].save(fleet.now))
    assert np.quantile(fleet.errors(0), 0.9) <= np.quantile(before, 0.9) + 0.01
    assert np.median(fleet.run(5).errors(0)) < 0.02


def test_a_clean_stop_keeps_the_peers_own_vectors():
    fleet = Fleet(8).run(60)
    published = own_record(fleet.peers[0])["learned"]
    fleet.peers[0].leave(fleet.now)
    restarted(fleet, 0, fleet.peers[0].save(fleet.now))
    assert (own_record(fleet.peers[0])["learned"] == published).all()
    predicted_ms = [fleet.distance(0, 0, other).predicted_ms for other in range(1, 8)]
    assert np.median(np.abs(predicted_ms / fleet.links.truth_ms[0, 1:] - 1)) < 0.05
    fleet.until(fleet.all_alive, within=10)


def test_plausible_but_wrong_saved_state_is_unlearned():
    fleet = Fleet(12).run(60)
    elsewhere = Fleet(fleet.links.truth_ms[::-1, ::-1]).run(200)
    restarted(fleet, 0, elsewhere.peers[0].save(elsewhere.now))
    assert np.median(fleet.errors(0)) > 0.2
    fleet.run(120)
    assert all(np.quantile(fleet.errors(asked), 0.9) < 0.05 for asked in (0, 1))


def test_old_saved_state_is_only_a_way_back_in():
    fleet = Fleet(6).run(40)
    peer = restarted(fleet, 0, fleet.peers[0].save(fleet.now), downtime_s=86_400)
    assert peer.view.status.alone
    fleet.until(lambda: fleet.all_alive() and fleet.errors(0).max() < 0.05, within=60)


def sites(per_site, apart_ms):
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(len(apart_ms)), per_site)
    access_ms = rng.uniform(0.03, 0.08, len(site))
    return np.array(apart_ms)[np.ix_(site, site)] + access_ms + access_ms[:, None]


@pytest.mark.parametrize(
    "rtt_ms",
    [sites(36, [[0]]), sites(12, [[0, 20, 150], [20, 0, 140], [150, 140, 0]])],
    ids=["lan", "three-sites"],
)
def test_error_is_small_in_each_rtt_band(rtt_ms):
    fleet = Fleet(rtt_ms, neighbors=10).run(200)
    truth_ms, unmeasured = fleet.links.truth_ms, ~fleet.links.measured
    errors = np.abs(fleet.outcome().predicted_ms - truth_ms) / np.maximum(truth_ms, 1e-9)
    for low_ms, high_ms in ((0, 1), (1, 50), (50, 200)):
        band = (truth_ms > low_ms) & (truth_ms <= high_ms) & unmeasured
        assert not band.any() or np.median(errors[band]) < 0.12, (low_ms, high_ms)


def test_answers_hold_still_under_jitter_and_self_is_zero():
    """One run in ten moves more, so two of three must hold."""
    pairs, moves = [(a, b) for a in range(20) for b in range(a)], []
    for seed in range(3):
        fleet = Fleet(20, neighbors=6, seed=seed, conditions=Conditions(jitter=0.05)).run(150)
        series = np.array(
            [[fleet.distance(0, *pair).rtt_ms for pair in pairs] for _ in range(10) if fleet.run(5)]
        )
        moves.append(np.quantile(np.abs(series[1:] / series[:-1] - 1), 0.95))
    assert np.median(moves) < 0.05  # the jitter's mean
    assert fleet.distance(0, 3, 3)[:2] == (0, "self")


def test_nearest_rarely_flips_between_equals_but_follows_a_real_change():
    rtt_ms = np.full((5, 5), 60.0)
    rtt_ms[0, 1:3] = rtt_ms[1:3, 0] = 10.0, 10.05
    fleet = Fleet(rtt_ms, conditions=Conditions(jitter=0.05)).run(60)
    named = [fleet.run(1).nearest(0, 1)[0] for _ in range(400)]
    assert np.count_nonzero(np.diff(named)) <= 4
    fleet.links.truth_ms[0, named[-1]] = fleet.links.truth_ms[named[-1], 0] = 13.0
    fleet.until(lambda: fleet.nearest(0, 1) == [3 - named[-1]], within=30)


def test_an_hour_keeps_vectors_memory_and_error_bounded():
    fleet = Fleet(6, conditions=Conditions(jitter=0.03, spikes=0.02, loss=0.01)).run(300)
    peer = fleet.peers[0]
    size, norm = len(msgpack.packb(peer.save(fleet.now))), np.linalg.norm(parts(peer).records.vectors)
    fleet.run(3300)
    assert len(msgpack.packb(peer.save(fleet.now))) < 1.1 * size
    assert np.linalg.norm(parts(peer).records.vectors) < 1.5 * norm
    assert np.quantile(fleet.errors(0), 0.9) < 0.05


class SkewedClocks(Fleet):
    def start(self, host, join=None, **changes):
        self.now += 86_400 * host
        peer = super().start(host, join, **changes)
        self.now -= 86_400 * host

        def skewed(method, place):
            return lambda *args: method(*args[:place], args[place] + 86_400 * host, *args[place + 1 :])

        for name, place in {"tick": 0, "probed": 2, "greeted": 1, "serve": 2, "replied": 2}.items():
            setattr(peer, name, skewed(getattr(peer, name), place))
        return peer


def test_clocks_that_differ_by_days_change_nothing():
    skewed, plain = SkewedClocks(8).run(80), Fleet(8).run(80)
    assert np.median(skewed.errors(0)) == pytest.approx(np.median(plain.errors(0)), abs=0.002)
    assert skewed.distance(0, 3, 4).age_s < 60


def load_with_members(count):
    """Probes, bytes and metric series of a settled peer whose other members are copies of one record."""
    peer, other = (Peer(PeerConfig(f"m-{n}", f"127.1.0.{n + 1}"), 0.0, random.Random(n)) for n in range(2))
    cards = [PeerConfig(f"m-{n}", f"127.2.{n >> 8}.{n & 255}").card() for n in range(2, count)]
    peer.introduce(cards)
    other.introduce([*cards, own_card(peer)])
    inside, batch = parts(peer), np.repeat(own_record(Fleet(2).run(30).peers[1]), len(cards))
    batch["id"] = [member_id(card.name) for card in cards]
    batch["numbers"][:, layout.URGENT] = 0
    inside.spreading.merge(batch.tobytes(), [], 0.0)
    parts(other).learner.eager = False
    probes = sent = 0
    for tick in range(1000):
        orders = peer.tick(tick)
        parts(other).context.tick = tick
        for probe in orders.probes:
            peer.probed(probe, 50.0, tick)
        bodies = [inside.messages.request(call.contact) for call in orders.calls]
        for call in orders.calls:
            inside.calls.ended(call, None)
        if tick % 10 == 0:
            request = parts(other).messages.request(Contact("", "127.1.0.1", 7470))
            bodies.append(inside.messages.respond(request, "127.1.0.2"))
        if tick >= 900:
            probes += len(orders.probes)
            sent += sum(map(len, bodies))
    return probes, sent / 100, len(Gauged(peer.view, 64).rows(1000.0))


def test_load_is_the_same_with_500_and_10000_members():
    small, large = load_with_members(500), load_with_members(10_000)
    assert (small[0], small[2]) == (large[0], large[2]) == (100, 64)
    assert large[1] == pytest.approx(small[1], rel=0.1)
    assert large[1] < 1200  # headers and probes take about 300 more


class FaultyMembers(Fleet):
    """The first tenth of the hosts publish wrong vectors, or measure and tell wrong RTTs."""

    fault = ""

    def start(self, host, join=None, **changes):
        peer = super().start(host, join, **changes)
        rng = np.random.default_rng(host)
        if host >= self.links.hosts // 10:
            return peer
        if self.fault == "rtts":
            probed, factors = peer.probed, {}
            peer.probed = lambda probe, rtt_ms, *rest: probed(
                probe, rtt_ms * factors.setdefault(probe.name, 7 ** rng.uniform(-1, 1)), *rest
            )
        elif self.fault:
            store, size = parts(peer).records.store, {"vectors": 1, "huge vectors": 50}[self.fault]

            def store_garbage(rows, batch, *rest):
                if SELF in rows:
                    batch["learned"] = rng.integers(-15_000, 15_000, batch["learned"].shape)
                    batch["numbers"][:, layout.SCALE] *= size
                    batch["numbers"][:, layout.FIRST_TRAIT + layout.SPREAD] = 0.01
                return store(rows, batch, *rest)

            parts(peer).records.store = store_garbage
        return peer

    def healthy_error(self, fault):
        self.fault = fault
        self.run(150)
        healthy = np.arange(self.links.hosts) >= self.links.hosts // 10
        pairs = np.outer(healthy, healthy) & ~self.links.measured & (self.links.truth_ms > 0)
        return np.median(np.abs(self.outcome().predicted_ms[pairs] / self.links.truth_ms[pairs] - 1))


def test_a_tenth_of_faulty_members_costs_the_healthy_little():
    errors = {
        fault: FaultyMembers(60, neighbors=20).healthy_error(fault)
        for fault in ("", "vectors", "huge vectors", "rtts")
    }
    assert max(errors.values()) <= 1.25 * errors[""], errors


def test_unknown_fields_are_ignored():
    fleet = Fleet(3).run(20)
    fields = request_fields(fleet, 1, 0) | {"novelty": {"a": 1}}
    fields["sender"].append("more")
    fields["cards"] = [["new", "127.0.0.9", 1, 0, 0, {}, "", False, {}, "more"]]
    serve(fleet, 0, fields)
    assert fleet.states(0)["new"] == "alive"


def test_an_unreadable_version_is_refused_by_name():
    fleet = Fleet(2).run(5)
    with pytest.raises(PeerError, match="version 7"):
        serve(fleet, 0, {"v": 7, "sender": ["x", "127.0.0.9"]})


class TwoModels(Fleet):
    """The odd hosts' messages look like another model's to the even ones, and the reverse."""

    def start(self, host, join=None, **changes):
        peer = Mesh.start(self, host, join=0)

        def foreign(body):
            fields = msgpack.unpackb(body)
            if int(fields["sender"][0].removeprefix("host-")) % 2 != host % 2:
                fields |= {"model": "other", "records": b"?" * 77}
            return msgpack.packb(fields)

        def translated(frame):
            return (
                frame._replace(body=foreign(frame.body)) if isinstance(frame, Frame) and frame.body else frame
            )

        serve, replied = peer.serve, peer.replied
        peer.serve = lambda request, *rest: serve(translated(request), *rest)
        peer.replied = lambda call, reply, now: replied(call, translated(reply), now)
        return peer


def test_two_models_make_one_cluster_and_never_mix():
    fleet = TwoModels(10).run(80)
    assert fleet.all_alive()
    assert fleet.distance(0, 0, 1).source == "measured"
    assert fleet.distance(0, 1, 3).source == "unknown"
    assert np.median(fleet.errors(0, [0, 2, 4, 6, 8])) < 0.03
