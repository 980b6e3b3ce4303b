"""What the daemon's I/O counts. Every label comes from a fixed set, never from the network."""

from collections import Counter
from dataclasses import dataclass, field

PROBE_METHODS = ("icmp", "udp")
PROBE_RESULTS = ("ok", "timeout", "error", "discarded")
EXCHANGE_RESULTS = ("ok", "timeout", "error", "refused", "invalid")
REJECT_REASONS = (
    "key",
    "malformed",
    "version",
    "replay",
    "too_large",
    "slow",
    "connections",
    "stranger",
    "host",
)


@dataclass
class Counters:
    """Known labels start at zero, so that `rate()` sees the first event too."""

    probes: Counter[tuple[str, str]] = field(
        default_factory=lambda: Counter({(m, r): 0 for m in PROBE_METHODS for r in PROBE_RESULTS})
    )
    exchanges: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(EXCHANGE_RESULTS, 0)))
    rejected: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(REJECT_REASONS, 0)))
