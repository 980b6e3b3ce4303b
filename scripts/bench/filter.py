"""Compare sample filters on RTT time series with labelled change points, and print a Markdown table.

SERIES is an npz file with `rtt_ms`, `changepoint` (paths, samples) and `length` (paths). A path's true RTT
is the median of its samples between two change points.
"""

import argparse
import statistics

import numpy as np
from accuracy import print_table

from dmfpeer.model.filter import SampleFilter
from dmfpeer.tuning import DEFAULT


def windowed(size, statistic):
    return lambda samples: [
        statistic(samples[max(0, end - size) : end]) for end in range(1, len(samples) + 1)
    ]


def dmfpeer(samples):
    path = SampleFilter(samples[0], DEFAULT)
    estimates = [path.rtt_ms]
    for sample in samples[1:]:
        path.add(sample)
        estimates.append(path.rtt_ms)
    return estimates


FILTERS = {
    "last sample": windowed(1, min),
    "median of 3 (Serf)": windowed(3, statistics.median),
    "minimum of 3": windowed(3, min),
    "minimum of 8": windowed(8, min),
    "median of 8": windowed(8, statistics.median),
    "dmfpeer": dmfpeer,
}


def paths(series):
    for rtt_ms, changed, length in zip(
        series["rtt_ms"], series["changepoint"], series["length"], strict=True
    ):
        answered = rtt_ms[:length] > 0
        samples, stretch = rtt_ms[:length][answered], changed[:length].cumsum()[answered]
        truth = np.empty(len(samples))
        for each in np.unique(stretch):
            truth[stretch == each] = np.median(samples[stretch == each])
        yield samples.tolist(), truth


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("series", metavar="SERIES")
    data = list(paths(np.load(parser.parse_args().series)))
    rows = []
    for name, run in FILTERS.items():
        estimates = [np.array(run(samples)) for samples, _ in data]
        errors = np.concatenate(
            [abs(found / truth - 1) for found, (_, truth) in zip(estimates, data, strict=True)]
        )
        moves = np.concatenate([abs(found[1:] / found[:-1] - 1) > 0.02 for found in estimates])
        rows.append(
            [name, *(f"{share:.2%}" for share in (errors.mean(), (errors > 0.1).mean(), moves.mean()))]
        )
    print_table(("filter", "mean error", "over 10% off", "moves by over 2%"), rows)
