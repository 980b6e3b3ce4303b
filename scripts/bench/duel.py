"""dmfpeer against Vivaldi on the same matrix, seed and conditions, scored on the same pairs."""

import time
from dataclasses import dataclass

from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.sim.links import Conditions
from dmfpeer.sim.scores import Errors, errors, interval_coverage, nearest_regret_ms, scorable
from dmfpeer.sim.simulation import DAEMON_NEIGHBORS, Simulation
from dmfpeer.tuning import DEFAULT, Tuning

# A host may hold this share of the others as neighbors, so that many pairs stay unmeasured at any size.
NEIGHBOR_SHARE = 1 / 4


@dataclass(frozen=True)
class Standing:
    """Both sides' errors on the pairs that ours never measured. Vivaldi has measured most of them."""

    ours: Errors
    vivaldi: Errors
    our_regret_ms: float
    vivaldi_regret_ms: float
    coverage: float | None
    unmeasured_share: float
    probes_per_host: float
    bytes_per_host_tick: float

    def lead(self, statistic: str) -> float:
        """Vivaldi's error over ours, for a field of `Errors`."""
        return float(getattr(self.vivaldi, statistic) / getattr(self.ours, statistic))


class Duel:
    def __init__(
        self,
        matrix: LatencyMatrix,
        seed: int,
        *,
        ticks: int = 600,
        directed: bool = False,
        conditions: Conditions | None = None,
        algorithm: str = "dmfpeer",
        tuning: Tuning = DEFAULT,
    ) -> None:
        neighbors = min(DAEMON_NEIGHBORS, int(len(matrix.names) * NEIGHBOR_SHARE))
        self.sides = self.ours, self.vivaldi = [
            Simulation(
                matrix,
                name,
                ticks=ticks,
                neighbors=neighbors,
                seed=seed,
                directed=directed,
                conditions=conditions,
                tuning=tuning,
            )
            for name in (algorithm, "vivaldi")
        ]
        self.our_cpu_s = 0.0  # spent on ticks, not on scoring

    def run_until(self, tick: int) -> None:
        started_s = time.process_time()
        self.ours.run_until(tick)
        self.our_cpu_s += time.process_time() - started_s
        self.vivaldi.run_until(tick)

    def standing(self) -> Standing:
        links = self.ours.links
        pairs = scorable(links)
        unmeasured = pairs & ~links.measured
        outcomes = [side.outcome() for side in self.sides]
        ours, vivaldi = (errors(links.truth_ms, outcome.predicted_ms, unmeasured) for outcome in outcomes)
        if ours is None or vivaldi is None:
            raise ValueError("every pair has been measured; use a larger matrix or fewer ticks")
        regrets_ms = [nearest_regret_ms(links.truth_ms, outcome.answered_ms, pairs) for outcome in outcomes]
        return Standing(
            ours,
            vivaldi,
            our_regret_ms=regrets_ms[0] or 0.0,
            vivaldi_regret_ms=regrets_ms[1] or 0.0,
            coverage=interval_coverage(links.truth_ms, outcomes[0], unmeasured),
            unmeasured_share=float(unmeasured.sum() / pairs.sum()),
            probes_per_host=float(links.probes.mean()),
            bytes_per_host_tick=float(outcomes[0].bytes_sent.mean()) / self.ours.tick,
        )
