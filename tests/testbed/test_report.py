"""The scoring, on answers chosen so that the right score is known."""

import contextlib
from types import SimpleNamespace

import numpy as np

from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.testbed.display import report_text
from dmfpeer.testbed.links import Links
from dmfpeer.testbed.report import Scorer


def test_unmeasured_pairs_are_scored_apart_and_silence_counts_as_wrong():
    links = Links(LatencyMatrix(tuple("abcd"), np.full((1, 4, 4), 100.0)))
    links.cut([2], [3])
    # The peer lists hosts in its own order, knows a stranger, and has not heard of d.
    matrix = {
        "names": ["c", "stranger", "a", "b"],
        "rtt_ms": [[0, 1, 110, 80], [1, 0, 1, 1], [110, 1, 0, 101], [80, 1, 101, 0]],
        "predicted_ms": [[150] * 4] * 4,
        "sources": ["sppp", "pspp", "ppsm", "ppms"],
    }
    measured = [["b"], [], [], ["a", "b"]]
    client = SimpleNamespace(
        matrix=lambda predicted: matrix,
        peers=list,
        incidents=lambda since: [],
        distances=lambda pairs: [
            {"low_ms": 90, "high_ms": 100 + 5 * ("a" in pair)}
            if "b" in pair
            else {"low_ms": None, "high_ms": None}
            for pair in pairs
        ],
    )
    cluster = SimpleNamespace(
        names=links.names,
        started_at=0,
        faults=[],
        network=SimpleNamespace(links=links, router=SimpleNamespace(shaping="netem"), description="a test"),
        is_running=lambda host: True,
        client=lambda host: contextlib.nullcontext(client),
        status=lambda host: {"measured": measured[host], "neighbors": []},
    )
    scorer = Scorer(cluster)
    scorer.note_measured()
    measured[0] = []  # a measurement that is forgotten was still made
    report = scorer.report()

    assert report["all_pairs"] == {"pairs": 5, "unanswered": 2, "median_error": 0.2, "p90_error": 1}
    assert report["unmeasured_pairs"] == {
        "pairs": 2,
        "unanswered": 0,
        "median_error": 0.15,
        "p90_error": 0.19,
    }
    assert [(band["from_ms"], band["interval_coverage"]) for band in report["bands"]] == [(100, 0.4)]
    assert report["model_alone"]["median_error"] == 0.5
    assert report["broken_pairs"] == {"pairs": 1, "noticed": 0}
    assert "b c predicted 100.00 80.00 150.00 -20.0%" in " ".join(report_text(report).split())
