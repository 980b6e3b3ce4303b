"""What the daemon's I/O counts. Every label comes from a fixed set, never from the network."""

from collections import Counter

PROBE_METHODS = ("icmp", "udp")
PROBE_RESULTS = ("ok", "timeout", "refused", "error", "discarded")
EXCHANGE_RESULTS = ("ok", "timeout", "error", "refused", "invalid")
MESSAGE_REFUSALS = ("key", "malformed", "version", "replay", "too_large", "stranger")
CLIENT_REFUSALS = ("slow", "connections", "host")
DNS_RESULTS = ("noerror", "nodata", "nxdomain", "servfail", "refused", "formerr", "dropped")


class Counters:
    """Known labels start at zero, so that `rate()` sees the first event too."""

    def __init__(self) -> None:
        self.probes = Counter({(method, result): 0 for method in PROBE_METHODS for result in PROBE_RESULTS})
        self.exchanges = Counter(dict.fromkeys(EXCHANGE_RESULTS, 0))
        self.dns = Counter(dict.fromkeys(DNS_RESULTS, 0))
        self.rejected = Counter(dict.fromkeys(MESSAGE_REFUSALS + CLIENT_REFUSALS, 0))
