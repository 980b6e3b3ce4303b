"""What is known of the ways to probe one member: which of them works, and when to look again."""

from dataclasses import dataclass, field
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
# Follow-ups that try the better methods again, after a search has found a worse one.
TRIALS = 4

DROPPED = "ICMP gets no answer"
INTERCEPTED = "something nearer than the peer answers its pings"


class Method(IntEnum):
    """Best first."""

    FRESH_PORT = 1  # the echo from a new source port, which may take any of the parallel routes
    PEER_PORT = 2  # the echo from the peer port, for firewalls that pass no other
    PING = 3


_SEARCH_ORDER = (Method.FRESH_PORT, Method.PING, Method.PEER_PORT)


def went_further(echo_ms: float, ping_ms: float) -> bool:
    return echo_ms > ping_ms * GATEWAY_RATIO + GATEWAY_MARGIN_MS


@dataclass(slots=True)
class Methods:
    can_ping: bool
    working: Method | None = None  # the best that is known to be answered
    ping_fault: str | None = None
    last_rtt_ms: float = 0.0
    until_check: int = 0
    _check_gap: int = 1
    _ping_losses: int = 0
    # Follow-ups are single packets, so they search for a method by taking turns.
    _turn: int = 0
    _trials: int = 0
    _unanswered: int = 0
    _silent: set[Method] = field(default_factory=set)

    @property
    def usable(self) -> list[Method]:
        """Those whose answer would be the member's."""
        pings = self.can_ping and self.ping_fault != INTERCEPTED
        return [method for method in _SEARCH_ORDER if pings or method is not Method.PING]

    def settle(self, method: Method) -> None:
        """Take a method that was answered, even if a better one used to be."""
        if method is not self.working and (self.working is not None or method is not Method.FRESH_PORT):
            self._check_soon()
        self.working, self._unanswered = method, 0
        if method is Method.PING:
            self.ping_fault = None

    def answered(self, method: Method) -> None:
        if self.working is None or method <= self.working:
            self.settle(method)

    def none_answered(self) -> None:
        self._silent = set(Method)

    def begin_check(self) -> list[Method]:
        """The methods to compare with the working one."""
        self.until_check = self._check_gap
        self._check_gap = min(2 * self._check_gap, MAX_PROBES_BETWEEN_CHECKS)
        pings = self.can_ping and self.working is not Method.PING
        return self._better() + ([Method.PING] if pings else [])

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
        if self.working is None:
            choices = self.usable
        elif self._trials and (choices := self._better()):
            self._trials -= 1
        else:
            self._unanswered += 1
            return self.working
        self._turn += 1
        return choices[(self._turn - 1) % len(choices)]

    def follow_up_answered(self, method: Method) -> None:
        if self.working is None:
            self._trials = TRIALS
        self.answered(method)

    def follow_up_failed(self, method: Method, *, refused: bool) -> bool:
        """Whether that is a loss: the method works on this path, or none does."""
        if self.working is None:
            self._silent.add(method)
            return self._silent.issuperset(self.usable)
        if method is not self.working:
            return False
        if refused:  # the daemon has stopped, or a firewall rejects: only the other methods can tell which
            self._search(silent={method})
        elif self._unanswered >= LOSSES_TO_SEARCH:
            self._search(silent=set(Method))
        return not refused

    def _search(self, silent: set[Method]) -> None:
        self.working, self._silent, self._turn = None, silent, 1

    def _better(self) -> list[Method]:
        return [method for method in Method if self.working is not None and method < self.working]

    def _check_soon(self) -> None:
        self.until_check, self._check_gap = 1, 2
