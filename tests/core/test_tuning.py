"""The rules of cluster size must agree with each other, from the smallest cluster to the largest."""

import dataclasses
import math

import pytest

from dmfpeer.core import limits
from dmfpeer.core.config import PeerConfig
from dmfpeer.core.orders import CALL_DEADLINE_S
from dmfpeer.core.records import layout
from dmfpeer.core.records.positions import POSITION
from dmfpeer.tuning import DEFAULT, Tuning
from tests.core.fleet import Fleet

SIZES = [2, 3, 10, 48, 139, 140, 500, 1000, 1600, 1601, 2500, 10_000, limits.MAX_MEMBERS]
NEIGHBORS = [1, 16, PeerConfig.neighbors, limits.MAX_NEIGHBORS]
every_size = pytest.mark.parametrize("live", SIZES)


@every_size
@pytest.mark.parametrize("neighbors", NEIGHBORS)
def test_a_measurement_outlives_the_time_that_it_takes_to_be_renewed_and_to_travel(live, neighbors):
    assert DEFAULT.measured_life_ticks(neighbors) >= 2 * neighbors  # targets take every other probe
    renewed = neighbors + DEFAULT.heartbeat_ticks(live) + DEFAULT.travel_ticks(live)
    assert renewed <= DEFAULT.published_life_ticks(live, neighbors) < layout.MAX_AGE_S
    assert DEFAULT.measured_life_ticks(neighbors) <= DEFAULT.memory_ticks


@every_size
def test_the_heartbeats_of_all_members_fit_in_what_a_resting_peer_asks_for(live):
    room = DEFAULT.room_bytes(10**6, False, DEFAULT.resting_ticks)
    records_a_tick = room / DEFAULT.resting_ticks / (layout.RECORD.itemsize + POSITION.itemsize)
    assert live / DEFAULT.heartbeat_ticks(live) < records_a_tick
    assert DEFAULT.travel_ticks(live) >= live / records_a_tick


@every_size
def test_a_heartbeat_waits_for_no_update_and_arrives_before_its_member_is_missed(live):
    assert DEFAULT.update_ticks(live, eager=True) <= DEFAULT.update_ticks(live, eager=False)
    assert DEFAULT.update_ticks(live, False, DEFAULT.resting_ticks) <= DEFAULT.heartbeat_ticks(live) / 3
    assert DEFAULT.silence_ticks(live) > 2 * DEFAULT.heartbeat_ticks(live) + DEFAULT.travel_ticks(live)


@every_size
def test_the_calls_to_a_seed_do_not_grow_with_the_cluster(live):
    assert live / DEFAULT.join_ticks(1, live) <= 1


@every_size
def test_a_suspect_has_time_to_hear_the_charge_and_to_answer(live):
    # Each exchange spreads news both ways, so those who know about triple in a tick.
    spreads_ticks = math.log(live, 3)
    assert DEFAULT.news_rides(live) > spreads_ticks
    assert DEFAULT.suspect_ticks(live, 0) >= max(2 * spreads_ticks, 2 * CALL_DEADLINE_S)
    assert DEFAULT.suspect_ticks(live, 1) < DEFAULT.out_of_touch_ticks < DEFAULT.tombstone_ticks


@every_size
def test_a_pair_is_held_out_for_long_enough_that_the_vectors_forget_it(live):
    updates = DEFAULT.held_out_ticks // DEFAULT.update_ticks(live, False, DEFAULT.resting_ticks)
    assert (1 - DEFAULT.step) ** updates < 0.05


@pytest.mark.parametrize("tick", [0, 10, 100, 10**6])
@pytest.mark.parametrize("eager", [False, True])
def test_what_a_peer_asks_for_fits_in_one_message(tick, eager):
    room = DEFAULT.room_bytes(tick, eager, waited_ticks=tick)
    assert layout.RECORD.itemsize <= room <= DEFAULT.most_room_bytes < limits.MAX_BODY_BYTES / 2
    assert DEFAULT.digest_bytes(room) < room


def test_a_tuning_is_frozen_and_reaches_the_peers_that_are_given_it():
    with pytest.raises(dataclasses.FrozenInstanceError):
        DEFAULT.step = 1
    fleet = Fleet(4, tuning=Tuning(trained_steps=1000)).run(40)
    assert fleet.distance(0, 0, 1).predicted_ms is None
    assert Fleet(4).run(40).distance(0, 0, 1).predicted_ms > 0
