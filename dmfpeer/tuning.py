"""Every tunable number and every rule of cluster size, in one frozen object.

None of these is a setting of the daemon. A test or a benchmark passes its own `Tuning` to a peer.
`live` is the number of live members, and times are in ticks, so that they follow `--interval`.
"""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # Weighing the measurements. A residual of 1 is an error of about 100%.
    spread_per_median: float = 1.5  # the scale of ordinary residuals, unless a fifth of them are far out
    fitted_paths: float = 18  # a fit to few paths hides residuals: the median rises by this over their count
    tolerance_decay: float = 0.9  # by the step
    faulty_residual: float = 1.5  # no route explains one this large, so its weight falls to nothing
    usual_gaps: float = 4  # vectors count half once their directions differ by this many times the usual,
    gap_share: float = 0.04  # plus this share of the typical root

    # The prior. Its sizes are for a typical RTT of 1.
    prior_strength: float = 1.1  # of the pull toward the hosts that look most like this one
    alike_hosts: float = 3  # about how many those are
    alike_radius: float = 0.1  # nearer hosts count for more, down to this RTT
    prior_freedom: float = 0.002  # the variance allowed beyond theirs, over k on dimension k
    bias_freedom: float = 0.01  # the same for the bias
    prior_decay: float = 0.97  # of its absence, by the step: fine structure does not grow under a firm prior
    sparse_share: float = 0.35  # with fewer pairs unmeasured than this, it relaxes
    ridge: float = 0.7  # times k on dimension k, which keeps the vectors from drifting
    caution: float = 0.7  # the share of the neighbors' uncertainty that adds to the ridge
    seed_size: float = 0.01  # of each host's fixed random offset

    # Steps, and the interval.
    step: float = 0.7  # of the way to the solution. Neighbors move at the same time, so 1 oscillates.
    quick_steps: int = 25  # a new fit takes these at once, one a tick
    trained_steps: int = 10  # before the vectors mean anything,
    trained_peers: int = 6  # and the measured members that it takes
    left_out_power: float = 1.6  # how much a pair's leverage at both ends hides of its residual
    selection_power: float = 2.5  # a member is measured more often by about this power of its deviation

    # Sites. A gap is the ratio of the RTTs just outside a site to those just inside.
    founding_gap: float = 1.6
    kept_gap: float = 1.2
    thin_tail: float = (
        4  # a gap counts in full unless this many times more hosts are before it than just past it
    )
    gap_floor_ms: float = 0.01  # is added to both, so that a clock's noise makes no gap
    site_share: float = 0.05  # of the typical RTT, beyond `short_ms`: the vectors resolve anything larger
    settled_locates: int = 3  # a position that has stopped moving is renewed once in so many updates
    site_spread: float = 0.04  # the scale of ordinary relative errors within a site
    rough_width: float = 0.2  # heights that need a wider interval give way to the vectors, if those can do it
    lone_width: float = 0.3  # of the interval that rests on one pair
    level_pairs: int = 10  # that a peer measures at each level, and keeps as neighbors
    nearest_sites: int = 8  # across the world, that it makes sure to measure,
    fewest_site_hosts: int = 3  # if they have so many hosts
    grouped_share: float = 0.25  # of a level's hosts: once so many are in inner sites, all others are tried
    sibling_tries: int = 3  # for each place of a neighbor, before that search slows down,
    sibling_retry_ticks: int = 10  # to one in this long

    # Samples of one path.
    window: int = 8  # samples near the floor that the RTT is taken from
    remembered_samples: int = 32  # of any size
    surprise_share: float = 0.08  # a sample this far from the RTT needs another to confirm it
    surprise_floor_ms: float = 0.05  # scheduling noise on the hosts themselves
    margin_share: float = 0.03  # a few samples understate how far the RTT may be from them
    false_rise_chance: float = 1e-5  # that a run of slow samples on a wavering path is no new route
    shift_paths: int = 6  # that move by one amount before the host's own link is blamed
    stale_drift: float = 0.004  # the mean square relative change at which measurements are out of date
    memory_ticks: int = 3600  # for which a path that nobody probes is kept
    held_out_ticks: int = 144  # until the vectors have forgotten a pair that is left out of the fit

    # Whom to probe.
    quick_share: float = 0.5  # of the places fill at once. The rest wait for vectors to guide the choice,
    guided_ticks: int = 230  # and take this long, so that each choice learns from the last,
    slowest_ticks: int = 6  # but come at least this often
    tenure_ticks: int = 4200  # a place changes hands once in this long. A new peer is quicker, until it
    enough_share: float = 0.28  # has had this share of the members as neighbors,
    enough_per_neighbor: float = 1.6  # or this many for each place
    slowest_pace: float = 0.2  # of a neighbor in a crowded site, beside one that is alone in its own
    kept_nearest: int = 4  # neighbors that never lose their places
    short_ms: float = 5  # errors count as relative on paths well above this RTT
    erratic_widths: float = 3.5  # a member whose intervals are so much wider than usual is measured more
    measured_lost_share: float = 0.04  # all measure the members that fit nothing, if they are this few
    near_every: int = 5  # while places fill at once, every so-manyth may be a try for the nearest member
    near_tries: int = 10  # before that search rests, unless one
    near_gain: float = 0.2  # shortens the nearest RTT by this share
    near_retry_ticks: int = 300  # to earn a try back
    predicted_share: float = 0.3  # of the tries go to a member that the vectors themselves put nearest
    firewall_cuts: int = 8  # past these, each further cut makes the peer try all members,
    sweep_ticks: int = 30  # for this long

    # Targets.
    target_ticks: int = 20  # between probes of one
    fewest_probers: int = 3  # that one is placed from
    lookalikes: int = 8  # about how many members supply its prior,
    general_share: float = 0.1  # and the weight of all members beside them
    target_spread: float = 0.04  # the scale of its ordinary residuals

    # Members.
    cut_failures: int = 4  # in a row, of exchanges or of a target's probes
    checks: int = 2  # light exchanges in one tick
    cut_retry_ticks: int = 5  # between tries of a cut path
    roam_ticks: int = 10  # between calls to a dead member, or a random one
    isolated_ticks: int = 8  # of silence, before a peer whose calls fail is isolated
    closed_ticks: int = 2  # that a suspect has to answer, if its host refuses connections
    report_ticks: int = 5  # between the calls to its watcher, of a member that only connects outward
    most_observers: int = 10  # that it may take to make a suspect
    uncalled_exchanges: int = 6  # that a peer begins without being called, before it asks for a call
    fanout: int = 4  # peers called at once, to join, to leave or with news
    tombstone_ticks: int = 900  # for which a dead member is listed
    housekeeping_ticks: int = 20  # between passes over whole tables
    share_gain: float = 0.1  # of running shares and rates

    # Services.
    check_ticks: int = 2  # between checks of one
    fall_decay: float = 0.995  # by the check, of how often it has lately failed

    # Gossip. Sizes are of one message.
    settled_room_bytes: int = 1700  # that a caller offers for records,
    resting_room_bytes: int = 800  # more for each further tick that it has waited,
    eager_room_bytes: int = 5600  # after a start or a change,
    most_room_bytes: int = 60_000  # and while it learns the members
    forming_share: float = 0.08  # while more of the arriving records bring new sites, it asks as if eager
    resting_ticks: int = 24  # between the full exchanges of a peer at rest
    partners: int = 3  # that it keeps for those, about
    arrivals_share: float = 0.1  # of the members: so many new ones make a peer eager again
    news_calls: float = 1.2  # a tick, that a stream of news may take
    news_bytes: int = 600  # of cards, and again of urgent records
    urgent_rides: int = 4  # messages that an urgent record rides on
    urgent_ticks: int = 40  # after a start or a change, records travel as news
    neighbor_priority: float = 3  # of a record that the caller trains on
    record_half_life_ticks: int = 10  # a record of this age is half as much needed
    publish_share: float = 0.2  # of the spread: predictions that have moved this far are published
    reported_share: float = 0.05  # a published measurement that has moved this far is published again
    position_share: float = 0.02  # and a position whose answers have moved this far
    misfit_share: float = 0.1  # of the root of its RTT: a pair that is predicted this badly is reported
    largest_version_step: int = 32  # a version rises by the size of the change, up to this

    # Incidents. Evidence is the logarithm of a likelihood ratio.
    most_probes: int = 10  # in one tick
    alarm_share: float = 0.13  # a sample is followed up if it is over its path's past by this share,
    alarm_floor_ms: float = 1.4  # by this time,
    alarm_jitters: float = 5  # and by this many times the jitter
    hold_ticks: int = 60  # for which a rise is kept from the vectors, while it may become an incident
    past_share: float = 0.025  # by which a path's past may be off
    visible_noises: float = 2.5  # a path tells nothing of a delay that is under this many times its noise
    delay_spread: float = 0.12  # of one fault's delay, from path to path
    least_loss: float = 0.001  # that is taken to be usual
    loss_probes: int = 3000  # that a host's usual loss is counted over
    probes_a_loss: float = 0.065  # a tick, that following up on the usual loss may take
    full_size_ticks: int = 32  # between full-size probes
    anchor_probes: int = 3  # that confirm a delay or a cut
    panel_hosts: int = 6  # of each kind, that a case or a watch probes
    path_evidence: float = 4  # the most that one path gives for or against a group
    blame_margin: float = 5  # by which a group must beat every other
    certain: float = 7  # the evidence of a loss that each end needs
    same_share: float = 0.7  # of their pairs: two incidents that share so many are about one fault
    most_path_incidents: int = 4  # that are open at once, of single paths
    keepers: int = 5  # that watch an incident
    repaired: float = 12  # the evidence that closes it, from a majority of them together,
    watch_ticks: int = 35  # which they can gather in this long

    # Decisions.
    loss_cost_ms: float = (
        1000  # for each round trip that is lost: TCP waits this long to open a connection again
    )
    tolerated_loss: float = 0.005  # beyond twice the typical loss, that costs nothing
    runners_up: int = 32  # candidates whose intervals are looked at, beyond those asked for
    sure_reach: float = 1.1  # an interval that ends above this many RTTs counts as cost
    sure_gain: float = 0.4  # of the interval's reach: the least gain of a detour

    def passes_needed(self, falls: float) -> int:
        """Checks in a row, before a service is healthy. A flapping one waits up to two minutes."""
        return round(2 ** min(falls, 6))

    def as_near_ms(self, rtt_ms: float) -> float:
        """A host that is no more than this farther away is as near: as the racks of one zone are."""
        return 0.1 * rtt_ms + 0.2

    def surprise_ms(self, rtt_ms: float) -> float:
        return self.surprise_share * rtt_ms + self.surprise_floor_ms

    def alarm_ms(self, rtt_ms: float) -> float:
        return max(self.alarm_share * rtt_ms, self.alarm_floor_ms)

    def spread_ticks(self, live: int) -> float:
        """For news to reach everyone."""
        return 2 + 2 * math.log10(live)

    def onset_ticks(self, loss: float) -> float:
        """By which two peers may differ on when a fault began. A rare loss takes long to notice."""
        return max(self.hold_ticks, 6 / (loss or 1))

    def case_ticks(self, lossy: bool) -> int:
        return self.hold_ticks * 8 if lossy else self.hold_ticks // 2

    def rest_ticks(self, unexplained: int) -> int:
        """After so many cases in a row that no group fits."""
        return 5 << min(unexplained, 6)

    def normal_ticks(self, slow: bool) -> int:
        """After which an incident is the new normal. Anything but a delay is worth a day's attention."""
        return 1800 if slow else 86_400

    def catch_up_ticks(self, live: int) -> float:
        """For the vectors to learn a new normal, and to reach everyone."""
        return 300 + 2 * self.travel_ticks(live)

    def reported_margin_ms(self, rtt_ms: float) -> float:
        return self.reported_share * rtt_ms + self.gap_floor_ms

    def largest_site_ms(self, typical_ms: float) -> float:
        return self.short_ms + self.site_share * typical_ms

    def longest_call_ms(self, rtt_ms: float) -> float:
        """A handshake and a request, with time to answer it."""
        return 2.5 * rtt_ms + 10

    def held_out_pairs(self, measured: int) -> float:
        return 0 if measured < 3 else 1 + 0.02 * (measured - 10)

    def pace(self, live: int) -> float:
        """What a step counts for: less where the others' vectors are renewed slowly."""
        return min(max(1000 / live, 0.5), 1)

    def mature_steps(self, live: int) -> int:
        """After which the prior has all but a hundredth of its strength."""
        return math.ceil(math.log(0.01, self.prior_decay) / self.pace(live))

    def update_ticks(self, live: int, eager: bool, gap_ticks: int = 1) -> int:
        """An update is of little use until new records have come."""
        return max((3 if eager else 5) + min(live // 140, 5), 2 * gap_ticks)

    def eager_ticks(self, live: int, neighbors: int) -> float:
        """A few rounds of the neighbors."""
        return min(max(4 * min(neighbors, live / 3), 45), 300)

    def forming_ticks(self, live: int) -> float:
        """By which the sites of a new cluster are known to everyone."""
        return live / 3

    def gap_ticks(self, calm: float) -> int:
        """`calm` is the time since the last change, in spells of eagerness."""
        return max(min(int(calm**3), self.resting_ticks), 1)

    def room_bytes(self, tick: int, eager: bool, waited_ticks: int) -> int:
        """A new peer lacks every record."""
        if eager:
            return max(self.eager_room_bytes, self.most_room_bytes * 12 // (12 + tick))
        return self.settled_room_bytes + self.resting_room_bytes * min(
            max(waited_ticks - 1, 0), self.resting_ticks
        )

    def digest_bytes(self, room: int) -> int:
        return min(max(room // 6, 480), 5120)

    def heartbeat_ticks(self, live: int) -> int:
        """The longest that a peer goes without publishing. All heartbeats together fit the resting room."""
        return max(150, live * 2 // 3)

    def travel_ticks(self, live: int) -> float:
        """For a record that is no news to reach everyone."""
        return live * 0.4 + 3 * self.resting_ticks

    def measured_life_ticks(self, neighbors: int) -> int:
        """A few rounds of the neighbors."""
        return max(400, 3 * neighbors)

    def published_life_ticks(self, live: int, neighbors: int) -> float:
        """A measurement waits for a probe, then for a heartbeat, and then it travels."""
        waits = neighbors + self.heartbeat_ticks(live) + self.travel_ticks(live)
        return max(self.measured_life_ticks(neighbors), waits)

    def silence_ticks(self, live: int) -> int:
        """Without a record, before a member that only connects outward is a suspect."""
        return 3 * self.heartbeat_ticks(live)

    def news_rides(self, live: int) -> int:
        return math.ceil(3 * math.log10(live + 1)) + 1

    def observers_needed(self, mistaken_share: float) -> int:
        """More, the more exchanges fail although the member is there."""
        return min(2 + int(30 * mistaken_share), self.most_observers)

    def suspect_ticks(self, live: int, failing_share: float) -> float:
        """For the charge to reach the member, and its answer to come back."""
        return 6 * max(1, math.log10(live)) * (1 + 4 * failing_share)

    @property
    def out_of_touch_ticks(self) -> int:
        """A peer without news drops its members before the others can have forgotten one of them."""
        return self.tombstone_ticks * 8 // 9

    def join_ticks(self, seeds: int, live: int) -> int:
        """The longest pause between tries of one seed. All members together make about a try a tick."""
        return 3 if live == 1 else max(60, live) * seeds


DEFAULT = Tuning()
