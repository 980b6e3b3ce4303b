"""What is known of the ways to probe one member: which of them works, and when to look again."""

import time
from dataclasses import dataclass
from enum import IntEnum

# The methods are compared again after 1, 2, 4, ... routine probes of a path, up to this many.
MAX_PROBES_BETWEEN_CHECKS = 32
# One ping that the echo outlives is chance; this many in a row are a firewall.
LOSSES_TO_SWITCH = 2
# An echo this much slower than the ping, twice running, went further than the ping did.
GATEWAY_RATIO = 1.2
GATEWAY_MARGIN_MS = 0.5
# After this many unanswered follow-ups in a row, it may be the method that has failed and not the path.
LOSSES_TO_SEARCH = 5
# Follow-ups make no comparisons, so they rely on a fallback only this long after the last one.
FALLBACK_LIFE_S = 600.0

DROPPED = "ICMP gets no answer"
INTERCEPTED = "something nearer than the peer answers its pings"


class Method(IntEnum):
    """Best first."""

    FRESH_PORT = 1  # the echo from a new source port, which may take any of the parallel routes
    PEER_PORT = 2  # the echo from the peer port, for firewalls that pass no other
    PING = 3


def went_further(echo_ms: float, ping_ms: float) -> bool:
    return echo_ms > ping_ms * GATEWAY_RATIO + GATEWAY_MARGIN_MS


@dataclass(slots=True)
class Methods:
    can_ping: bool
    working: Method | None = None  # the best that is known to be answered
    silent: bool = False  # none has been answered lately
    ping_fault: str | None = None
    last_rtt_ms: float = 0.0
    until_check: int = 0
    _check_gap: int = 1
    _ping_losses: int = 0
    _compared_at: float = 0.0
    _unanswered: int = 0  # follow-ups
    _turn: int = 0

    @property
    def usable(self) -> list[Method]:
        """Those whose answer would be the member's."""
        pings = self.can_ping and self.ping_fault != INTERCEPTED
        return [method for method in Method if pings or method is not Method.PING]

    @property
    def unknown(self) -> bool:
        """Whether a single packet would be a guess."""
        recent = time.monotonic() < self._compared_at + FALLBACK_LIFE_S
        return not (self.silent or self.working is Method.FRESH_PORT or (self.working and recent))

    def forget(self) -> None:
        self.working = None

    def settle(self, method: Method) -> None:
        """Take a method that was answered, even if a better one used to be."""
        if method is not (self.working or Method.FRESH_PORT):
            self._check_soon()
            self._compared_at = time.monotonic()
        self.working, self.silent, self._unanswered = method, False, 0
        if method is Method.PING:
            self.ping_fault = None

    def answered(self, method: Method) -> None:
        if method <= (self.working or Method.FRESH_PORT):
            self.settle(method)
        self.silent, self._unanswered = False, 0

    def begin_check(self) -> list[Method]:
        """The methods to compare with the working one."""
        self.until_check, self._compared_at = self._check_gap, time.monotonic()
        self._check_gap = min(2 * self._check_gap, MAX_PROBES_BETWEEN_CHECKS)
        better = [method for method in Method if method < (self.working or Method.FRESH_PORT)]
        pings = self.can_ping and self.working is not Method.PING
        return better + ([Method.PING] if pings else [])

    def ping_stands_in(self, ping_ms: float) -> bool:
        """Whether a ping says what the echo has been saying, so that no echo need follow it."""
        trusted = self.working is Method.FRESH_PORT and not self.ping_fault and not self._ping_losses
        return trusted and self.last_rtt_ms > 0 and not went_further(self.last_rtt_ms, ping_ms)

    def compare(self, echo_ms: float, ping_ms: float | None) -> None:
        if ping_ms is not None:
            self._ping_losses = 0
            self.ping_fault = INTERCEPTED if went_further(echo_ms, ping_ms) else None
            if self.working is Method.FRESH_PORT and not self.ping_fault:
                self.until_check = self._check_gap = MAX_PROBES_BETWEEN_CHECKS
            return
        self._ping_losses += 1
        if self._ping_losses < LOSSES_TO_SWITCH:
            self._check_soon()
        else:
            self.ping_fault = self.ping_fault or DROPPED

    def next_follow_up(self) -> Method:
        """Where none works they take turns, since any of them may be the one that comes back."""
        self._unanswered += 1
        self._turn += 1
        return self.working or self.usable[self._turn % len(self.usable)]

    def follow_up_lost(self, method: Method) -> bool:
        """Whether that counts: the method works on this path, or none does."""
        if self._unanswered >= LOSSES_TO_SEARCH:
            self.working, self.silent = None, True
        return self.silent or method is self.working

    def _check_soon(self) -> None:
        self.until_check, self._check_gap = 1, 2
