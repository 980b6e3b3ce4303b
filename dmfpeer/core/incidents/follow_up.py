"""The probes that incidents take: which routine ones are surprises, and who gets the rest of each tick's."""

import math
from dataclasses import dataclass

from dmfpeer.core.columns import SELF
from dmfpeer.core.incidents.case import Case
from dmfpeer.core.incidents.incident import Fault, Letter, Vote
from dmfpeer.core.incidents.inquiry import Inquiry
from dmfpeer.core.incidents.tools import Tools
from dmfpeer.core.incidents.watch import Watch, Watches
from dmfpeer.core.orders import PROBE_TIMEOUT_S, Probe
from dmfpeer.core.paths.quality import Quality
from dmfpeer.core.records.layout import WIDTH


@dataclass(slots=True)
class _Out:
    """A follow-up whose outcome its sender has not yet been given."""

    sender: Case | Watch
    row: int
    sent_at: float
    ended: bool = False
    rtt_ms: float | None = math.nan  # None if it was lost, and NaN if it says nothing


class FollowUp:
    def __init__(self, tools: Tools, quality: Quality, inquiry: Inquiry, watches: Watches) -> None:
        self._context, self._tuning = tools.context, tools.context.config.tuning
        self._members, self._records, self._paths = tools.members, tools.records, tools.paths
        self._quality, self._inquiry, self._watches = quality, inquiry, watches
        self._out: dict[int, _Out] = {}  # by serial, the oldest first
        self._serial = 0

    def choose(self) -> list[Probe]:
        """Cases and watches take turns to go first, so that neither starves the other."""
        self._hand_over()
        room, orders = self._tuning.most_probes - 1, list[tuple[Case | Watch, int]]()
        for part in (self._watches, self._inquiry)[:: 1 if self._context.tick % 3 == 0 else -1]:
            orders += part.probes(room - len(orders))
        probes = []
        for sender, row in orders:
            card, self._serial = self._members.cards[row], self._serial + 1
            self._out[self._serial] = _Out(sender, row, self._context.now)
            where, full_size = (card.name, card.host, card.port), sender.probes_full_size
            probes.append(Probe(*where, follow_up=True, full_size=full_size, serial=self._serial))
        return probes

    def probed(self, probe: Probe, rtt_ms: float | None, retried: bool) -> None:
        """A routine probe, before its path takes it, so that it is held against the path's past."""
        row = self._members.find(probe.name, probe.host, probe.port) or SELF
        path, lost = self._paths[row], rtt_ms is None or retried
        if (
            not self._members.callable[row]
            or not path.samples
            or path.lost_probes
            or self._paths.is_void(row)
        ):
            return
        fault = Fault("loss", full_size=probe.full_size) if lost else None
        if not probe.full_size:
            usual_ms = self._paths.expected_ms(row)
            self._quality.take(row, usual_ms, None if lost else rtt_ms)
            if rtt_ms and not path.samples.wavering and rtt_ms - usual_ms > self._alarm_ms(usual_ms):
                fault = Fault("slow", rtt_ms - usual_ms)
        if fault and self._records.traits.item(SELF, WIDTH):
            self._inquiry.surprised(row, fault)

    def ended(self, probe: Probe, rtt_ms: float | None) -> None:
        """The outcome of a follow-up."""
        if out := self._out.get(probe.serial):
            sound = self._members.cards[out.row].name == probe.name and not self._paths[out.row].refused_pings
            out.ended, out.rtt_ms = True, rtt_ms if sound else math.nan

    def read(self, letters: list[Letter], sender: int) -> None:
        for letter in letters:
            if isinstance(letter, Vote):
                self._watches.read(letter, sender)
            else:
                self._inquiry.read(letter)

    def _hand_over(self) -> None:
        """In the order of sending: a loss is known later than a reply, and would else count too little."""
        waiting, given_up = set[Case | Watch](), self._context.now - 5 * PROBE_TIMEOUT_S
        for serial, out in list(self._out.items()):
            if out.sender in waiting or not (out.ended or out.sent_at < given_up):
                waiting.add(out.sender)
            else:
                del self._out[serial]
                out.sender.take(out.row, out.rtt_ms)

    def _alarm_ms(self, rtt_ms: float) -> float:
        return max(
            self._tuning.alarm_ms(rtt_ms), self._tuning.alarm_jitters * self._quality.own_jitter_ms(rtt_ms)
        )
