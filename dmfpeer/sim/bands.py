"""One peer's error by band of true RTT as text, for the simulator and the testbed. It needs no numpy."""

from collections.abc import Iterable, Mapping
from typing import Any

from dmfpeer.terminal import table

HEADER = ["TRUE RTT ms", "PAIRS", "P50", "P90", "P99", "INSIDE 90% INTERVAL"]


def band_label(from_ms: float, to_ms: float | None) -> str:
    return f"{from_ms:g}+" if to_ms is None else f"{from_ms:g}-{to_ms:g}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def bands_table(bands: Iterable[Mapping[str, Any]]) -> str:
    """`bands` are `scores.AnswerBand`s as JSON has them."""
    rows = [
        [
            band_label(band["from_ms"], band["to_ms"]),
            f"{band['errors']['pairs']:,}",
            *(percent(band["errors"][quantile]) for quantile in ("p50", "p90", "p99")),
            percent(band["interval_coverage"]),
        ]
        for band in bands
    ]
    return table([HEADER, *rows], range(1, len(HEADER)))
